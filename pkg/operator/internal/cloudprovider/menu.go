package cloudprovider

import (
	"slices"
	"time"

	karpcloud "sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instancetype"
)

// menu is one NodePool's instance types. Karpenter asks for them in every simulation, so each is kept
// until its offer changes, and then shares all but its offerings with the one before.
type menu struct {
	// key is the prediction key of the NodeClass that the menu was built from.
	key      string
	variants []variant
	items    []item
	used     time.Time
	// relaunchOnly is set while some shape can be launched only after a node of it has gone.
	relaunchOnly bool
}

type item struct {
	shape      instancetype.Shape
	launchable bool
	offer      offer
	// instanceType has one offering for each variant. Karpenter may be reading it, so it is never changed.
	instanceType *karpcloud.InstanceType
}

func newMenu(nodeClass *v1alpha1.OxideNodeClass, where site, entries []instancetype.Entry) *menu {
	m := &menu{key: instancetype.PredictionKey(nodeClass), variants: variantsOf(nodeClass)}
	for _, entry := range entries {
		offerings := make(karpcloud.Offerings, len(m.variants))
		for i, v := range m.variants {
			offerings[i] = &karpcloud.Offering{Requirements: where.offeringRequirements(entry.Shape, v), Price: entry.Price}
		}
		m.items = append(m.items, item{
			shape:        entry.Shape,
			launchable:   entry.Launchable && instancetype.Usable(nodeClass, entry.Shape),
			instanceType: instancetype.New(nodeClass, entry.Shape, offerings),
		})
	}
	return m
}

func (m *menu) lists(shapes []instancetype.Shape) bool {
	for _, shape := range shapes {
		if !slices.ContainsFunc(m.items, func(it item) bool { return it.shape == shape }) {
			return false
		}
	}
	return true
}

// instanceTypes returns a new slice each time, because Karpenter sorts it.
func (m *menu) instanceTypes(now *market) []*karpcloud.InstanceType {
	types := make([]*karpcloud.InstanceType, len(m.items))
	m.relaunchOnly = false
	for i := range m.items {
		it := &m.items[i]
		if it.launchable {
			it.update(now.offer(it.shape), m.variants)
		}
		m.relaunchOnly = m.relaunchOnly || it.offer.isRelaunchOnly(m.variants)
		types[i] = it.instanceType
	}
	return types
}

func (it *item) update(o offer, variants []variant) {
	if o == it.offer {
		return
	}
	old := it.instanceType
	offerings := make(karpcloud.Offerings, len(variants))
	for i, v := range variants {
		offerings[i] = &karpcloud.Offering{Requirements: old.Offerings[i].Requirements, Price: old.Offerings[i].Price, Available: o.isAvailable(i)}
		if v.reserved {
			offerings[i].ReservationCapacity = o.slots
		}
	}
	it.offer = o
	it.instanceType = &karpcloud.InstanceType{
		Name: old.Name, Requirements: old.Requirements, Capacity: old.Capacity, Overhead: old.Overhead,
		VolumeAttachmentLimits: old.VolumeAttachmentLimits, Offerings: offerings,
	}
}
