package capture

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// derivedLabels are set again by the simulated kubelet and the CCM.
var derivedLabels = []string{
	corev1.LabelHostname, corev1.LabelOSStable, corev1.LabelArchStable, corev1.LabelInstanceTypeStable,
	corev1.LabelTopologyRegion, corev1.LabelTopologyZone, corev1.LabelFailureDomainBetaRegion, corev1.LabelFailureDomainBetaZone,
}

// simulatedBootDisk is what the simulator gives a fixed node that names no size.
const simulatedBootDisk = 40 * oxide.GiB

// describeNode also returns the quota that the simulator will charge for the node.
func describeNode(f facts, n cluster.NodeInstance) (fixedNode, oxide.Resources) {
	instance := n.Instance
	used := oxide.Resources{CPUs: instance.CPUs, Memory: instance.Memory, Storage: simulatedBootDisk}
	if disk, found := f.Inventory.BootDisk(instance); found {
		used.Storage = disk.Size
	}
	node := fixedNode{Name: instance.Name, CPUs: used.CPUs, Memory: size(used.Memory), BootDisk: size(used.Storage), Labels: maps.Clone(n.Node.Labels)}
	if _, subnet, found := f.Network.Primary(instance.ID); found {
		node.Subnet = subnet.Path()
	}
	maps.DeleteFunc(node.Labels, func(key, _ string) bool {
		return slices.Contains(derivedLabels, key) || hasPrefix(key, "beta.kubernetes.io/", "karpenter.sh/", "k8s.oxide/", v1alpha1.Group+"/")
	})
	for _, t := range n.Node.Spec.Taints {
		// These say how the node is now, not what it is for.
		if !hasPrefix(t.Key, "node.kubernetes.io/", "node.cloudprovider.kubernetes.io/") {
			node.Taints = append(node.Taints, taint{t.Key, t.Value, string(t.Effect)})
		}
	}
	return node, used
}

func hasPrefix(key string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}
