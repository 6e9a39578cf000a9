package corepatch

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/volumeset"
)

// maxAvoided bounds the pairs of a later pod and a starting node in one round. Karpenter copies each into a set.
const maxAvoided = 100_000

// startingNode is a node that is not initialised yet.
type startingNode struct {
	// hostNames begin with the claim's name, which stands in for the host's until the node registers. Karpenter plans
	// with a copy of the nodes that is older than its list of pods, and so may still use that.
	hostNames []string
	labels    map[string]string
	taints    scheduling.Taints
	// spare is what the nominated pods leave.
	spare        corev1.ResourceList
	hasNominated bool
}

// keepPlan gives pending pods preferences that hold Karpenter to what it has planned on the nodes that are starting.
//
// A pod that is nominated for one prefers it. A pod that came later prefers to stay off those that have no
// room to spare: Karpenter plans the largest first, so it would otherwise displace smaller ones. Karpenter treats a
// preference as a requirement, and drops it if that fails. So no pod is left without a node that it would have had.
func keepPlan(pods []corev1.Pod, cluster *state.Cluster) {
	byClaim := startingNodes(cluster)
	var later []*corev1.Pod
	for i := range pods {
		pod := &pods[i]
		switch node := byClaim[cluster.PodNodeClaimMapping(client.ObjectKeyFromObject(pod))]; {
		case !podutils.IsProvisionable(pod):
		case node != nil:
			resources.SubtractFrom(node.spare, resources.RequestsForPods(pod))
			node.hasNominated = true
			prefer(pod, corev1.NodeSelectorOpIn, node.hostNames)
		// A new node always meets our preference. Karpenter would never get to the pod's own, nor to the node with its volumes.
		case !scheduling.HasPreferredNodeAffinity(pod) && !volumeset.HasClaims(pod):
			later = append(later, pod)
		}
	}
	var planned []*startingNode
	for _, node := range byClaim {
		if node.hasNominated {
			planned = append(planned, node)
		}
	}
	slices.SortFunc(planned, func(a, b *startingNode) int { return slices.Compare(a.hostNames, b.hostNames) })
	if len(planned) > 0 && len(planned)*len(later) <= maxAvoided {
		for _, pod := range later {
			avoid(pod, planned)
		}
	}
}

func startingNodes(cluster *state.Cluster) map[string]*startingNode {
	byClaim := map[string]*startingNode{}
	for node := range cluster.Nodes() {
		if node.Managed() && !node.Initialized() && !node.MarkedForDeletion() {
			byClaim[node.NodeClaim.Name] = &startingNode{
				hostNames: []string{node.NodeClaim.Name, node.HostName()}, labels: node.Labels(), taints: node.Taints(), spare: node.Available(),
			}
		}
	}
	return byClaim
}

// avoid takes the pod's room from the node that Karpenter is likeliest to choose.
func avoid(pod *corev1.Pod, nodes []*startingNode) {
	requests := resources.RequestsForPods(pod)
	spare := slices.IndexFunc(nodes, func(node *startingNode) bool {
		return resources.Fits(requests, node.spare) && node.taints.ToleratesPod(pod) == nil &&
			scheduling.NewLabelRequirements(node.labels).IsCompatible(scheduling.NewStrictPodRequirements(pod))
	})
	var hostNames []string
	for i, node := range nodes {
		if i == spare {
			resources.SubtractFrom(node.spare, requests)
		} else if !resources.Fits(requests, node.spare) {
			hostNames = append(hostNames, node.hostNames...)
		}
	}
	if len(hostNames) > 0 {
		prefer(pod, corev1.NodeSelectorOpNotIn, hostNames)
	}
}

func prefer(pod *corev1.Pod, operator corev1.NodeSelectorOperator, hostNames []string) {
	// Karpenter tries the heaviest preference first, and the API allows a pod's own no more than 100.
	const heaviest = 101
	if relaxesOthersFirst(pod) {
		return
	}
	if pod.Spec.Affinity == nil {
		pod.Spec.Affinity = &corev1.Affinity{}
	}
	if pod.Spec.Affinity.NodeAffinity == nil {
		pod.Spec.Affinity.NodeAffinity = &corev1.NodeAffinity{}
	}
	terms := &pod.Spec.Affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution
	*terms = append(*terms, corev1.PreferredSchedulingTerm{Weight: heaviest, Preference: corev1.NodeSelectorTerm{
		MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelHostname, Operator: operator, Values: hostNames}},
	}})
}

// relaxesOthersFirst reports whether Karpenter would give up some of the pod's own wishes before a preference of ours
// that cannot be met (pkg/controllers/provisioning/scheduling/preferences.go).
func relaxesOthersFirst(pod *corev1.Pod) bool {
	a := pod.Spec.Affinity
	switch {
	case a == nil:
		return false
	case a.PodAffinity != nil && len(a.PodAffinity.PreferredDuringSchedulingIgnoredDuringExecution) > 0,
		a.PodAntiAffinity != nil && len(a.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution) > 0:
		return true
	}
	return a.NodeAffinity != nil && a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil &&
		len(a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms) > 1
}
