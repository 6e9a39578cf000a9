package offering

import (
	"slices"
	"sync"

	karpcloud "sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instancetype"
)

// instanceTypeCache is one NodePool's instance types.
//
// Karpenter asks for them in every scheduling simulation, and an InstanceType works out what is allocatable only once.
// So each is handed out again until its availability changes. Karpenter may still be reading it then, so it is
// replaced by a copy and never changed.
type instanceTypeCache struct {
	// key is the prediction key of the NodeClass that the types were built from.
	key   string
	specs []offeringSpec

	mu    sync.Mutex
	types []cachedType
}

type cachedType struct {
	shape        instancetype.Shape
	launchable   bool
	availability availability
	// instanceType has one offering for each spec.
	instanceType *karpcloud.InstanceType
}

func newInstanceTypeCache(nodeClass *v1alpha1.OxideNodeClass, where topology, entries []instancetype.Entry) *instanceTypeCache {
	c := &instanceTypeCache{key: instancetype.PredictionKey(nodeClass), specs: specsOf(nodeClass)}
	for _, entry := range entries {
		offerings := make(karpcloud.Offerings, len(c.specs))
		for i, spec := range c.specs {
			offerings[i] = &karpcloud.Offering{Requirements: where.offeringRequirements(entry.Shape, spec), Price: entry.Price}
		}
		instanceType := instancetype.New(nodeClass, entry.Shape, offerings)
		instanceType.Requirements.Add(scheduling.NewLabelRequirements(where.typeLabels()).Values()...)
		c.types = append(c.types, cachedType{
			shape:        entry.Shape,
			launchable:   entry.Launchable && instancetype.Usable(nodeClass, entry.Shape),
			instanceType: instanceType,
		})
	}
	return c
}

// isFor reports whether the types are those of the NodeClass as it is now, and include the shapes in use.
func (c *instanceTypeCache) isFor(nodeClass *v1alpha1.OxideNodeClass, inUse []instancetype.Shape) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.key == instancetype.PredictionKey(nodeClass) && !slices.ContainsFunc(inUse, func(shape instancetype.Shape) bool {
		return !slices.ContainsFunc(c.types, func(t cachedType) bool { return t.shape == shape })
	})
}

// list returns a new slice each time, because Karpenter sorts it.
func (c *instanceTypeCache) list(now *limits) []*karpcloud.InstanceType {
	c.mu.Lock()
	defer c.mu.Unlock()
	listed := make([]*karpcloud.InstanceType, len(c.types))
	for i := range c.types {
		t := &c.types[i]
		if t.launchable {
			t.update(now.availability(t.shape, c.specs), c.specs)
		}
		listed[i] = t.instanceType
	}
	return listed
}

func (t *cachedType) update(a availability, specs []offeringSpec) {
	if a.slots == t.availability.slots && slices.Equal(a.available, t.availability.available) {
		return
	}
	t.availability, t.instanceType = a, t.instanceType.DeepCopy()
	for i, offering := range t.instanceType.Offerings {
		if offering.Available = a.available[i]; specs[i].reserved {
			offering.ReservationCapacity = a.slots
		}
	}
}
