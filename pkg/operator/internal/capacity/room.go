// Package capacity knows what the rack has room for before it is asked: a ledger of the silo's quota,
// and a memory of the refusals that the quota does not explain.
package capacity

import (
	"fmt"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// Plenty is the most launches that a Room counts.
const Plenty = 10000

// Room is the free quota at one moment. The zero value is a quota that could not be read, which limits nothing.
type Room struct {
	Known bool
	// Free is negative where the silo uses more than we may.
	Free     oxide.Resources
	Earmarks []Earmark
}

// Earmark keeps what a node frees for the NodePool's next launch of the same shape.
type Earmark struct {
	NodePool  string
	Resources oxide.Resources
}

func (e Earmark) isFor(nodePool string, need oxide.Resources) bool {
	return e.NodePool == nodePool && e.Resources.CPUs == need.CPUs && e.Resources.Memory == need.Memory
}

// freeFor leaves out what is earmarked for others. An earmark is made before its node has stopped, so a launch
// that has one ignores the rest: two relaunches would otherwise wait for each other.
func (r Room) freeFor(nodePool string, need oxide.Resources) oxide.Resources {
	free := r.Free
	for _, earmark := range r.Earmarks {
		if earmark.isFor(nodePool, need) {
			return r.Free
		}
		free = minus(free, earmark.Resources)
	}
	return free
}

// Count is how many launches of one size a NodePool has room for.
func (r Room) Count(nodePool string, need oxide.Resources) int {
	if !r.Known {
		return Plenty
	}
	free := r.freeFor(nodePool, need)
	return int(min(times(free.CPUs, need.CPUs), times(free.Memory, need.Memory), times(free.Storage, need.Storage)))
}

// FitsAfter reports whether need fits once freed has been given back.
func (r Room) FitsAfter(freed, need oxide.Resources) bool {
	return Room{Known: r.Known, Free: plus(r.Free, freed)}.Count("", need) > 0
}

// Shortage explains why need does not fit. It is nil if it does.
func (r Room) Shortage(nodePool string, need oxide.Resources) *Refusal {
	if r.Count(nodePool, need) > 0 {
		return nil
	}
	free := r.freeFor(nodePool, need)
	switch {
	case times(free.CPUs, need.CPUs) == 0:
		return Refuse(Quota, fmt.Sprintf("%d vCPUs are needed and %d are free", need.CPUs, max(free.CPUs, 0)))
	case times(free.Memory, need.Memory) == 0:
		return Refuse(Quota, fmt.Sprintf("%d GiB of memory are needed and %d are free", need.Memory/oxide.GiB, max(free.Memory, 0)/oxide.GiB))
	}
	return Refuse(Quota, fmt.Sprintf("%d GiB of storage are needed and %d are free", need.Storage/oxide.GiB, max(free.Storage, 0)/oxide.GiB))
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
