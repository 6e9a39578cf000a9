package scenario

import (
	"fmt"
	"slices"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

// headroom says what a rack has left for new nodes.
type headroom rack.State

// problems says what the rack lacks for a node of at least a shape.
func (h headroom) problems(least shape, storage rack.Bytes) []string {
	quota, left, memory := h.Quota, h.left(), rack.Bytes(least.gib)*rack.GiB
	var problems []string
	if left.CPUs < least.cpus {
		problems = append(problems, fmt.Sprintf("The quota has %d of %d vCPUs left, and a node for this pod needs at least %d.", left.CPUs, quota.CPUs, least.cpus))
	}
	if left.Memory < memory {
		problems = append(problems, fmt.Sprintf("The quota has %s of %s of memory left, and a node for this pod needs at least %s.", left.Memory, quota.Memory, memory))
	}
	if left.Storage < storage {
		problems = append(problems, fmt.Sprintf("The quota has %s of %s of storage left, and a node's disks need %s.", left.Storage, quota.Storage, storage))
	}
	if !slices.ContainsFunc(h.Sleds, func(s rack.Sled) bool {
		return !s.Lost && !s.Silent && s.CPUs-s.UsedCPUs >= least.cpus && s.Memory-s.UsedMemory >= memory
	}) {
		problems = append(problems, fmt.Sprintf("No sled has room for a node of %d vCPUs and %s, the least that this pod needs.", least.cpus, memory))
	}
	return problems
}

func (h headroom) left() rack.Resources {
	quota, used := h.Quota, h.Used
	return rack.Resources{CPUs: max(quota.CPUs-used.CPUs, 0), Memory: max(quota.Memory-used.Memory, 0), Storage: max(quota.Storage-used.Storage, 0)}
}

func (h headroom) quotaLeft() string {
	left := h.left()
	return fmt.Sprintf("The quota has %d vCPUs, %s of memory and %s of storage left.", left.CPUs, left.Memory, left.Storage)
}

func storageOf(class v1alpha1.OxideNodeClass) rack.Bytes {
	total := class.Spec.BootDisk.Size.Value()
	for _, disk := range class.Spec.DataDisks {
		total += disk.Size.Value()
	}
	return rack.Bytes(total)
}
