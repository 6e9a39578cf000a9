package cloudprovider

import (
	"slices"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/capacity"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instance"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instancetype"
)

// market is all that decides what one NodePool can launch at one moment.
type market struct {
	nodePool string
	template *instance.Template
	variants []variant
	// allowed has a bit for each variant whose CPU platform the NodePool accepts.
	allowed uint8
	room    capacity.Room
	rests   capacity.Rests
	// lasting are the rests that removing a node is not expected to cure.
	lasting capacity.Rests
	// inUse are the shapes of the NodePool's nodes, and freedStorage is what removing one gives back.
	inUse        []instancetype.Shape
	freedStorage int64
}

// offer is the state of one shape's offerings.
type offer struct {
	// available has a bit for each variant.
	available uint8
	// slots is the capacity of the reserved ones.
	slots int
}

func (o offer) isAvailable(variantIndex int) bool { return o.available&(1<<variantIndex) != 0 }

// isRelaunchOnly is what makes Karpenter remove a node before it launches the replacement.
func (o offer) isRelaunchOnly(variants []variant) bool {
	return variants[0].reserved && o.available != 0 && o.slots == 0
}

func (m *market) offer(shape instancetype.Shape) offer {
	var o offer
	need := m.template.Need(variant{}.size(shape))
	count := m.room.Count(m.nodePool, need)
	for i, v := range m.variants {
		if count > 0 && m.allowed&(1<<i) != 0 && m.template.Resting(m.rests, v.size(shape)) == nil {
			o.available |= 1 << i
		}
	}
	if !m.variants[0].reserved {
		return o
	}
	if o.available != 0 {
		o.slots = count
		return o
	}
	for i, v := range m.variants {
		if v.reserved && m.allowed&(1<<i) != 0 && m.canRelaunch(shape, v) {
			o.available |= 1 << i
		}
	}
	return o
}

// canRelaunch reports whether removing a node of the shape would make room for a new one.
func (m *market) canRelaunch(shape instancetype.Shape, v variant) bool {
	if !slices.Contains(m.inUse, shape) {
		return false
	}
	need := m.template.Need(v.size(shape))
	freed := need
	freed.Storage = m.freedStorage
	return m.room.FitsAfter(freed, need) && m.template.Resting(m.lasting, v.size(shape)) == nil
}
