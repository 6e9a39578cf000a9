package status

import (
	"cmp"
	"fmt"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/output"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// NodePool is what one has of its limits and of the quota.
type NodePool struct {
	Name string `json:"name"`
	// Replicas is set for a static NodePool.
	Replicas *int64 `json:"replicas,omitempty"`
	// Used is as Karpenter counts it against Limits. Its memory is what the guests see, which is less than the rack charges.
	Used   corev1.ResourceList `json:"used"`
	Limits corev1.ResourceList `json:"limits,omitempty"`
	// Quota is what the rack charges, if the rack was read.
	Quota *Charge `json:"quota,omitempty"`
}

// Charge is an amount of the quota. Memory and storage are in bytes.
type Charge struct {
	CPUs    int64 `json:"cpus"`
	Memory  int64 `json:"memory"`
	Storage int64 `json:"storage"`
}

func nodePoolsOf(f Facts) []NodePool {
	charges, pools := chargesOf(f), []NodePool{}
	for i := range f.NodePools {
		pool := &f.NodePools[i]
		used := resources.Merge(pool.Status.Resources)
		entry := NodePool{Name: pool.Name, Replicas: pool.Spec.Replicas, Used: used, Limits: corev1.ResourceList(pool.Spec.Limits)}
		if f.Inventory != nil {
			entry.Quota = new(charges[pool.Name])
		}
		pools = append(pools, entry)
	}
	return pools
}

// chargesOf sums the marked instances and disks by the NodePool of their NodeClaim.
func chargesOf(f Facts) map[string]Charge {
	if f.Inventory == nil {
		return nil
	}
	poolOf, charges := map[string]string{}, map[string]Charge{}
	for i := range f.NodeClaims {
		poolOf[f.NodeClaims[i].Name] = f.NodeClaims[i].Labels[karpv1.NodePoolLabelKey]
	}
	charge := func(description string, more Charge) {
		if mark, ours := ownership.Ours(description, f.ClusterID, ownership.NodeClaim); ours {
			sum := charges[poolOf[mark.Name]]
			charges[poolOf[mark.Name]] = Charge{sum.CPUs + more.CPUs, sum.Memory + more.Memory, sum.Storage + more.Storage}
		}
	}
	for _, instance := range f.Inventory.Instances {
		if !instance.State.IsDown() && instance.State != oxide.Creating {
			charge(instance.Description, Charge{CPUs: instance.CPUs, Memory: instance.Memory})
		}
	}
	for _, disk := range f.Inventory.Disks {
		charge(disk.Description, Charge{Storage: disk.Size})
	}
	return charges
}

func (s Status) printNodePools(page *output.Page) {
	if len(s.NodePools) == 0 {
		return
	}
	rows := [][]string{{"POOL", "NODES", "VCPU", "MEMORY"}}
	if s.RackError == "" {
		rows[0] = append(rows[0], "OF THE QUOTA")
	}
	count := func(q resource.Quantity) string { return strconv.FormatInt(q.Value(), 10) }
	for _, pool := range s.NodePools {
		row := []string{pool.Name, pool.use(resources.Node, count), pool.use(corev1.ResourceCPU, count),
			pool.use(corev1.ResourceMemory, func(q resource.Quantity) string { return output.Size(q.Value()) })}
		if pool.Replicas != nil {
			row[1] += fmt.Sprintf(" (%s)", output.Count(int(*pool.Replicas), "replica"))
		}
		if q := pool.Quota; q != nil {
			row = append(row, fmt.Sprintf("%s vCPU, %s memory, %s storage", s.Quota.CPUs.percent(q.CPUs), s.Quota.Memory.percent(q.Memory), s.Quota.Storage.percent(q.Storage)))
		}
		rows = append(rows, row)
	}
	section(page, "NodePools", rows)
}

func (p NodePool) use(name corev1.ResourceName, format func(resource.Quantity) string) string {
	if limit, limited := p.Limits[name]; limited {
		return format(p.Used[name]) + " of " + format(limit)
	}
	return format(p.Used[name])
}

func (s Share) percent(part int64) string {
	return fmt.Sprintf("%.0f%%", 100*float64(part)/float64(cmp.Or(s.Total, 1)))
}

func (s Status) printRolls(page *output.Page) {
	if len(s.Rolls) > 0 {
		page.Heading("Rolls")
	}
	for _, roll := range s.Rolls {
		const width = 30
		bar := output.Bar(width, int64(roll.Nodes-roll.Drifted), int64(roll.Leaving), int64(roll.Nodes))
		page.Linef("  %s   %s   %s", output.Plain(roll.NodePool), bar, roll.Progress())
		for _, blocked := range roll.Blocked {
			entryWithFix(page, subject("Node", blocked.Names), blocked.Message, blocked.Fix)
		}
	}
}
