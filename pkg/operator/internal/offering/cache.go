package offering

import (
	"slices"
	"sync"

	karpcloud "sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/providerstatus"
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
	shape instancetype.Shape
	// never is set for a shape that is not launched however much room there is.
	never        *providerstatus.Reason
	availability availability
	// instanceType has one offering for each spec.
	instanceType *karpcloud.InstanceType
}

func newInstanceTypeCache(nodeClass *v1alpha1.OxideNodeClass, where topology, entries []instancetype.Entry) *instanceTypeCache {
	c := &instanceTypeCache{key: instancetype.PredictionKey(nodeClass), specs: specsOf(nodeClass)}
	for _, entry := range entries {
		instanceType := instancetype.New(nodeClass, entry.Shape, where.offerings(entry, c.specs))
		instanceType.Requirements.Add(scheduling.NewLabelRequirements(where.typeLabels()).Values()...)
		c.types = append(c.types, cachedType{
			shape:        entry.Shape,
			never:        neverLaunched(nodeClass, entry),
			instanceType: instanceType,
		})
	}
	return c
}

// isFor reports whether the types are those of the NodeClass as it is now, and include the shapes in use.
func (c *instanceTypeCache) isFor(nodeClass *v1alpha1.OxideNodeClass, inUse []instancetype.Shape) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.key == instancetype.PredictionKey(nodeClass) && c.specs[0].reserved == nodeClass.Spec.ReservedCapacity && !slices.ContainsFunc(inUse, func(shape instancetype.Shape) bool {
		return !slices.ContainsFunc(c.types, func(t cachedType) bool { return t.shape == shape })
	})
}

// list returns a new slice each time, because Karpenter sorts it. It also reports whether the quota rules out any type.
func (c *instanceTypeCache) list(now *limits) (listed []*karpcloud.InstanceType, short bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	listed = make([]*karpcloud.InstanceType, len(c.types))
	for i := range c.types {
		t := &c.types[i]
		if t.never == nil {
			current := now.availability(t.shape, c.specs)
			t.update(current, c.specs)
			short = short || current.short
		}
		listed[i] = t.instanceType
	}
	return listed, short
}

// reasons says, by the name of each type, why its offerings cannot be launched.
func (c *instanceTypeCache) reasons(now *limits) map[string][]*providerstatus.Reason {
	c.mu.Lock()
	defer c.mu.Unlock()
	all := make(map[string][]*providerstatus.Reason, len(c.types))
	for _, t := range c.types {
		reasons := make([]*providerstatus.Reason, len(c.specs))
		for i, spec := range c.specs {
			if reasons[i] = t.never; t.never == nil {
				reasons[i] = now.reason(t.shape, spec)
			}
		}
		all[t.instanceType.Name] = reasons
	}
	return all
}

func neverLaunched(nodeClass *v1alpha1.OxideNodeClass, entry instancetype.Entry) *providerstatus.Reason {
	switch {
	case !entry.Launchable:
		return &providerstatus.Reason{Reason: "NotOffered", Permanent: true,
			Message: "The instance type is listed only because a node has it. Add it to the catalogue, or raise --max-instance-size."}
	case !instancetype.Usable(nodeClass, entry.Shape):
		return &providerstatus.Reason{Reason: "NoRoomForPods", Permanent: true,
			Message: "What the kubelet reserves leaves no room for pods on the instance type. Allow larger types, or reserve less in the NodeClass."}
	}
	return nil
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
