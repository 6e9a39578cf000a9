// Package capacity knows what the rack has room for before it is asked.
//
// Karpenter's scheduler assumes a cloud that is nearly always able to launch, and learns otherwise only from the
// offerings that the provider marks unavailable. A rack is finite, and a refused launch costs it several writes.
// Two things limit a launch, and each has a type here:
//
//   - The silo's quota, which a tenant can read. QuotaTracker follows it.
//   - Sleds, addresses and drives, which a tenant cannot see. UnavailableOfferings learns them from refusals.
package capacity

import (
	"fmt"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// Plenty is the most launches that a Headroom counts.
const Plenty = 10000

// Headroom is the free quota at one moment. The zero value is a quota that could not be read, which limits nothing.
type Headroom struct {
	Known bool
	// Free is negative where the silo uses more than we may.
	Free  oxide.Resources
	Holds []ReplacementHold
}

// ReplacementHold keeps what a node frees for the NodePool's next launch of the same shape. When a node is removed
// before its replacement is launched, any pending pod could otherwise take its quota and leave its pods without a node.
type ReplacementHold struct {
	NodePool  string
	Resources oxide.Resources
}

func (r ReplacementHold) isFor(nodePool string, need oxide.Resources) bool {
	return r.NodePool == nodePool && r.Resources.CPUs == need.CPUs && r.Resources.Memory == need.Memory
}

// freeFor leaves out what is held for others. A hold is made before its node has stopped, so a launch
// that has one ignores all others: two replacements would otherwise wait for each other.
func (h Headroom) freeFor(nodePool string, need oxide.Resources) oxide.Resources {
	free := h.Free
	for _, hold := range h.Holds {
		if hold.isFor(nodePool, need) {
			return h.Free
		}
		free = minus(free, hold.Resources)
	}
	return free
}

// Count is how many launches of one size a NodePool has room for.
func (h Headroom) Count(nodePool string, need oxide.Resources) int {
	if !h.Known {
		return Plenty
	}
	free := h.freeFor(nodePool, need)
	return int(min(times(free.CPUs, need.CPUs), times(free.Memory, need.Memory), times(free.Storage, need.Storage)))
}

// FitsAfter reports whether need fits once freed has been given back.
func (h Headroom) FitsAfter(freed, need oxide.Resources) bool {
	return Headroom{Known: h.Known, Free: plus(h.Free, freed)}.Count("", need) > 0
}

// Shortage explains why need does not fit. It is nil if it does.
func (h Headroom) Shortage(nodePool string, need oxide.Resources) *Refusal {
	if h.Count(nodePool, need) > 0 {
		return nil
	}
	free := h.freeFor(nodePool, need)
	switch {
	case times(free.CPUs, need.CPUs) == 0:
		return Refuse(Quota, fmt.Sprintf("%d vCPUs are needed and %d are free", need.CPUs, max(free.CPUs, 0)))
	case times(free.Memory, need.Memory) == 0:
		return Refuse(Quota, fmt.Sprintf("%d GiB of memory are needed and %d are free", need.Memory/oxide.GiB, max(free.Memory, 0)/oxide.GiB))
	}
	return Refuse(Quota, fmt.Sprintf("%d GiB of storage are needed and %d are free", need.Storage/oxide.GiB, max(free.Storage, 0)/oxide.GiB))
}

// Scarcity is Shortage without its figures, which change with every launch in the silo.
func (h Headroom) Scarcity(nodePool string, need oxide.Resources) *Refusal {
	if h.Count(nodePool, need) > 0 {
		return nil
	}
	free := h.freeFor(nodePool, need)
	switch {
	case times(free.CPUs, need.CPUs) == 0:
		return Refuse(Quota, "too few vCPUs are free")
	case times(free.Memory, need.Memory) == 0:
		return Refuse(Quota, "too little memory is free")
	}
	return Refuse(Quota, "too little storage is free")
}

func times(free, need int64) int64 {
	if need <= 0 {
		return Plenty
	}
	return min(max(free, 0)/need, Plenty)
}

func plus(a, b oxide.Resources) oxide.Resources {
	return oxide.Resources{CPUs: a.CPUs + b.CPUs, Memory: a.Memory + b.Memory, Storage: a.Storage + b.Storage}
}

func minus(a, b oxide.Resources) oxide.Resources {
	return oxide.Resources{CPUs: a.CPUs - b.CPUs, Memory: a.Memory - b.Memory, Storage: a.Storage - b.Storage}
}
