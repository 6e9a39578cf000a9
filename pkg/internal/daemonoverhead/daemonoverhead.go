// Package daemonoverhead makes the DaemonSets that Karpenter is shown beside the real ones, so that it leaves room for those
// which select on labels that a node gets only once it has joined. The provider and the plugin must plan with the same.
package daemonoverhead

import (
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/scheduling"
)

// For returns a substitute for each DaemonSet and NodePool that needs one.
func For(daemonSets []appsv1.DaemonSet, cluster *state.Cluster) (substitutes []appsv1.DaemonSet) {
	var nodes map[string][]joinedNode
	for _, daemonSet := range daemonSets {
		alternatives := SelectorsOf(&daemonSet.Spec.Template.Spec)
		if !slices.ContainsFunc(alternatives, func(r scheduling.Requirements) bool { return !karpv1.WellKnownLabels.IsSuperset(r.Keys()) }) {
			continue
		}
		if nodes == nil {
			nodes = joinedNodes(cluster)
		}
		for _, nodePool := range slices.Sorted(maps.Keys(nodes)) {
			if selector := substituteSelector(alternatives, nodes[nodePool]); selector != nil {
				selector.Add(scheduling.NewRequirement(karpv1.NodePoolLabelKey, corev1.NodeSelectorOpIn, nodePool))
				substitutes = append(substitutes, substituteFor(cluster, &daemonSet, nodePool, selector))
			}
		}
	}
	return substitutes
}

// joinedNode has the labels that a node was planned with, and those that it has.
type joinedNode struct {
	planned, actual scheduling.Requirements
	initialized     bool
}

// joinedNodes are by NodePool.
func joinedNodes(cluster *state.Cluster) map[string][]joinedNode {
	nodes := map[string][]joinedNode{}
	for node := range cluster.Nodes() {
		if node.Node == nil || node.NodeClaim == nil {
			continue
		}
		planned := scheduling.NewLabelRequirements(node.NodeClaim.Labels)
		// Karpenter plans with these, though no claim has them.
		planned.Add(scheduling.NewLabelRequirements(map[string]string{karpv1.NodeRegisteredLabelKey: "true", karpv1.NodeInitializedLabelKey: "true"}).Values()...)
		// A kubelet may not set all of its claim's labels.
		actual := maps.Clone(node.NodeClaim.Labels)
		maps.Copy(actual, node.Node.Labels)
		nodePool := node.NodeClaim.Labels[karpv1.NodePoolLabelKey]
		nodes[nodePool] = append(nodes[nodePool], joinedNode{planned, scheduling.NewLabelRequirements(actual), node.Initialized()})
	}
	return nodes
}

// SelectorsOf returns the alternatives of which a pod's node must satisfy one, but for those that name nodes.
func SelectorsOf(pod *corev1.PodSpec) (alternatives []scheduling.Requirements) {
	terms := make([]corev1.NodeSelectorTerm, 1)
	if a := pod.Affinity; a != nil && a.NodeAffinity != nil && a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		terms = a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
	}
	for _, term := range terms {
		requirements := scheduling.NewLabelRequirements(pod.NodeSelector)
		requirements.Add(scheduling.NewNodeSelectorRequirements(term.MatchExpressions...).Values()...)
		// Naming some nodes says nothing about new ones.
		if len(term.MatchFields) == 0 && requirements.Get(corev1.LabelHostname).Operator() != corev1.NodeSelectorOpIn {
			alternatives = append(alternatives, requirements)
		}
	}
	return alternatives
}

// substituteSelector returns nil unless a DaemonSet selects most of the nodes by labels that were not planned. One of two
// may have been labelled by hand, and room that is left in vain can make a pod too large for every instance type.
func substituteSelector(alternatives []scheduling.Requirements, nodes []joinedNode) (selector scheduling.Requirements) {
	surprises, others := 0, 0
	for _, node := range nodes {
		matched := slices.IndexFunc(alternatives, func(r scheduling.Requirements) bool { return node.actual.IsCompatible(r) })
		if matched < 0 || slices.ContainsFunc(alternatives, func(r scheduling.Requirements) bool { return node.planned.IsCompatible(r) }) {
			// A node that is still starting may get the label yet.
			if matched >= 0 || node.initialized {
				others++
			}
			continue
		}
		if surprises++; selector == nil {
			selector = untilLabelled(alternatives[matched], node)
		}
	}
	if surprises <= others {
		return nil
	}
	return selector
}

// untilLabelled keeps a selector's requirements on planned labels, and asks for the others to be absent. So no node is
// selected by both a DaemonSet and its substitute.
func untilLabelled(requirements scheduling.Requirements, node joinedNode) scheduling.Requirements {
	selector, differs := scheduling.NewRequirements(), false
	for key, requirement := range requirements {
		switch {
		case node.planned.Has(key):
			selector.Add(requirement)
		case key == corev1.LabelHostname:
		case node.actual.Has(key):
			selector.Add(scheduling.NewRequirement(key, corev1.NodeSelectorOpDoesNotExist))
			differs = true
		}
	}
	if !differs {
		return nil
	}
	return selector
}

func substituteFor(cluster *state.Cluster, daemonSet *appsv1.DaemonSet, nodePool string, selector scheduling.Requirements) appsv1.DaemonSet {
	substitute := *daemonSet.DeepCopy()
	// Karpenter prefers a real pod, whose requests have been defaulted. It finds one by the DaemonSet's name.
	if pod := cluster.GetDaemonSetPod(daemonSet); pod != nil {
		substitute.Spec.Template.Spec = pod.Spec
	}
	substitute.Name += "/" + nodePool
	var term corev1.NodeSelectorTerm
	for _, r := range selector.NodeSelectorRequirements() {
		term.MatchExpressions = append(term.MatchExpressions, corev1.NodeSelectorRequirement{Key: r.Key, Operator: r.Operator, Values: r.Values})
	}
	substitute.Spec.Template.Spec.NodeSelector = nil
	substitute.Spec.Template.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{term}},
	}}
	return substitute
}
