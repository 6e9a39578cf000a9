package status

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/component-helpers/storage/ephemeral"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/output"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/conditions"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/keptdisks"
)

// volumeReason says why a pod's volume keeps it from any new node, or returns "".
// Karpenter drops the host name from a local volume's affinity, so it nominates a node that the pod can never use.
func (f Facts) volumeReason(pod *corev1.Pod) string {
	for i := range f.Volumes {
		volume := &f.Volumes[i]
		if !uses(pod, volume) {
			continue
		}
		names := f.tiedTo(volume)
		if len(names) == 0 {
			continue
		}
		selector := nodeaffinity.NewLazyErrorNodeSelector(volume.Spec.NodeAffinity.Required)
		nodes := slices.DeleteFunc(slices.Clone(f.Nodes), func(node corev1.Node) bool {
			matches, _ := selector.Match(&node) // The scheduler also takes a malformed term for no match.
			return !matches
		})
		subject := "its volume " + volume.Name + " is tied to node "
		switch ready := slices.IndexFunc(nodes, func(node corev1.Node) bool { return conditions.IsReady(&node) }); {
		case len(nodes) == 0:
			return fmt.Sprintf("%s%s, which is gone, so no new node can help. Copy the data from a kept disk if there is one; "+
				"to start again with an empty volume, delete the PersistentVolumeClaim %s and then the pod", subject, output.Some(names), volume.Spec.ClaimRef.Name)
		case ready < 0:
			return subject + nodes[0].Name + ", which is down. The pod runs when that node is back, and no new node can help"
		default:
			return strings.TrimSuffix(subject+nodes[ready].Name+", so no new node can help: "+schedulerMessage(pod), ": ")
		}
	}
	return ""
}

func uses(pod *corev1.Pod, volume *corev1.PersistentVolume) bool {
	claim := volume.Spec.ClaimRef
	return claim != nil && volume.Status.Phase == corev1.VolumeBound && claim.Namespace == pod.Namespace &&
		slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
			return (v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ClaimName == claim.Name) ||
				(v.Ephemeral != nil && ephemeral.VolumeClaimName(pod, &v) == claim.Name)
		})
}

// nodeKey matches the field and the labels that name one node: the host name, and CSI drivers' own, such as topology.topolvm.io/node.
var nodeKey = regexp.MustCompile(`^metadata\.name$|[/.-](hostname|node|nodename|nodeid|node-name|node-id)$`)

// tiedTo returns the nodes that a volume's affinity names, or nothing if a new node might satisfy it.
func (f Facts) tiedTo(volume *corev1.PersistentVolume) []string {
	if volume.Spec.NodeAffinity == nil || volume.Spec.NodeAffinity.Required == nil {
		return nil
	}
	var names []string
	for _, term := range volume.Spec.NodeAffinity.Required.NodeSelectorTerms {
		requirements := slices.Concat(term.MatchExpressions, term.MatchFields)
		i := slices.IndexFunc(requirements, func(r corev1.NodeSelectorRequirement) bool {
			return r.Operator == corev1.NodeSelectorOpIn && (nodeKey.MatchString(r.Key) || slices.ContainsFunc(r.Values, f.wasLaunched))
		})
		if i < 0 {
			return nil
		}
		names = append(names, requirements[i].Values...)
	}
	return names
}

// wasLaunched reports whether a label's value is the name of one of Karpenter's nodes, whatever a driver calls the label.
func (f Facts) wasLaunched(name string) bool {
	return slices.ContainsFunc(f.NodeClaims, func(claim karpv1.NodeClaim) bool { return cluster.NodeName(&claim) == name }) ||
		slices.ContainsFunc(slices.Collect(maps.Values(f.Kept)), func(disk keptdisks.Disk) bool { return disk.Node == name })
}
