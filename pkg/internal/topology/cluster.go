// Package topology judges a pod's spread constraints and affinities against a rack, which is one zone of many sleds.
//
// A zone constraint that was written for a cloud either spreads nothing here, or leaves pods pending for good. The
// rack's failure domain is the sled, but Karpenter plans only with domains that it can choose, and nobody can choose
// a sled. So this package says which constraints cannot work and what to write instead, and restates those on sleds
// in a form that Karpenter can plan. It is pure: the provider and the plugin give it the same objects.
package topology

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

// Cluster is what a pod's topology is judged against. It changes none of the objects that it is given.
type Cluster struct {
	nodes      map[string]*corev1.Node
	namespaces map[string]labels.Set
	// bound are the pods that the scheduler counts: those that have a node, and have not ended.
	bound []*corev1.Pod
	// repellers are their required anti-affinities on sleds, which bind other pods too. Equal ones are listed once.
	repellers []repeller
	groups    topologyGroups
	zones     sets.Set[string]
	// sledsHidden means that the CCM has labelled Nodes, and none with its sled.
	sledsHidden bool
}

// repeller is an anti-affinity term, and the sleds of the pods that have it.
type repeller struct {
	matches func(*corev1.Pod) bool
	owners  topologyGroup
}

// NewCluster indexes the objects.
func NewCluster(nodes []corev1.Node, pods []corev1.Pod, namespaces []corev1.Namespace) *Cluster {
	c := &Cluster{nodes: map[string]*corev1.Node{}, namespaces: map[string]labels.Set{}, zones: sets.New[string]()}
	var labelled, withSled bool
	for i := range nodes {
		node := &nodes[i]
		c.nodes[node.Name] = node
		if zone := node.Labels[corev1.LabelTopologyZone]; zone != "" {
			c.zones.Insert(zone)
		}
		labelled, withSled = labelled || isLabelledByCCM(node), withSled || node.Labels[v1alpha1.LabelSled] != ""
	}
	c.sledsHidden = labelled && !withSled
	for i := range namespaces {
		c.namespaces[namespaces[i].Name] = namespaces[i].Labels
	}
	for i := range pods {
		if pod := &pods[i]; c.nodes[pod.Spec.NodeName] != nil && pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed {
			c.bound = append(c.bound, pod)
		}
	}
	c.findRepellers()
	return c
}

func (c *Cluster) findRepellers() {
	var owners topologyGroups
	for _, pod := range c.bound {
		for _, term := range antiAffinity(pod) {
			if isOnSled(term) {
				owners.of(constraintKey{Namespace: pod.Namespace, Term: &term}, func(first topologyGroup) {
					c.repellers = append(c.repellers, repeller{c.matches(pod.Namespace, term), first})
				}).add(pod, c.sledOf(pod))
			}
		}
	}
}

// isLabelledByCCM looks at the taints too, because a kubelet of ours registers with its project already.
func isLabelledByCCM(node *corev1.Node) bool {
	const uninitialized = "node.cloudprovider.kubernetes.io/uninitialized"
	return node.Labels[v1alpha1.LabelProject] != "" &&
		!slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == uninitialized })
}

func (c *Cluster) sledOf(pod *corev1.Pod) string {
	return c.nodes[pod.Spec.NodeName].Labels[v1alpha1.LabelSled]
}

// selects returns a test of whether a term of owner's is about another pod.
func (c *Cluster) selects(owner *corev1.Pod, term corev1.PodAffinityTerm) func(*corev1.Pod) bool {
	matches := c.matches(owner.Namespace, term)
	return func(pod *corev1.Pod) bool { return nameOf(pod) != nameOf(owner) && matches(pod) }
}

// matches returns a test of whether a term of a namespace's is about a pod, which may be the term's owner.
func (c *Cluster) matches(namespace string, term corev1.PodAffinityTerm) func(*corev1.Pod) bool {
	pods, namespaces := selectorOf(term.LabelSelector), selectorOf(term.NamespaceSelector)
	named := term.Namespaces
	if len(named) == 0 && term.NamespaceSelector == nil {
		named = []string{namespace}
	}
	return func(pod *corev1.Pod) bool {
		return (slices.Contains(named, pod.Namespace) || namespaces.Matches(c.namespaces[pod.Namespace])) && pods.Matches(labels.Set(pod.Labels))
	}
}

func selectorOf(selector *metav1.LabelSelector) labels.Selector {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	if err != nil {
		return labels.Nothing()
	}
	return parsed
}

// antiAffinity returns a pod's required terms, and not a copy of them.
func antiAffinity(pod *corev1.Pod) []corev1.PodAffinityTerm {
	if a := pod.Spec.Affinity; a != nil && a.PodAntiAffinity != nil {
		return a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	return nil
}

func isOnSled(term corev1.PodAffinityTerm) bool { return term.TopologyKey == v1alpha1.LabelSled }

func isHardOnSled(spread corev1.TopologySpreadConstraint) bool {
	return spread.TopologyKey == v1alpha1.LabelSled && spread.WhenUnsatisfiable == corev1.DoNotSchedule
}

// SpreadsOverSleds reports whether a pod has a required anti-affinity or a DoNotSchedule spread on sleds.
func SpreadsOverSleds(pod *corev1.Pod) bool {
	return slices.ContainsFunc(antiAffinity(pod), isOnSled) || slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, isHardOnSled)
}

// CannotShareNode reports whether a required anti-affinity of either pod keeps it off the other's host. It knows no
// namespace's labels.
func CannotShareNode(a, b *corev1.Pod) bool {
	repels := func(owner, other *corev1.Pod) bool {
		return slices.ContainsFunc(antiAffinity(owner), func(term corev1.PodAffinityTerm) bool {
			return term.TopologyKey == corev1.LabelHostname && new(Cluster).selects(owner, term)(other)
		})
	}
	return repels(a, b) || repels(b, a)
}
