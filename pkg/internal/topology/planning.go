package topology

import (
	"maps"
	"slices"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/utils/ptr"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/nominated"
)

// ForPlanning returns a pod whose hard constraints on sleds are in a form that Karpenter can plan, or the pod itself if
// none concerns it or they cannot work.
//
// A node that exists has a sled, so the sleds that the scheduler would refuse become a node affinity. A node that
// does not exist yet is taken to get a sled of its own, as its anti-affinity group arranges while there is one. So each
// constraint becomes the same one on host names. The scheduler still sees the real pod, and has the last word.
func (c *Cluster) ForPlanning(pod *corev1.Pod) *corev1.Pod {
	if c.sledsHidden || needsCertainSled(pod) {
		return pod
	}
	refused := c.repelledFrom(pod)
	if len(refused) == 0 && !SpreadsOverSleds(pod) {
		return pod
	}
	planned := pod.DeepCopy()
	RepelByHost(planned)
	for i, spread := range pod.Spec.TopologySpreadConstraints {
		if isHardOnSled(spread) {
			full, least := c.skew(pod, spread)
			refused.Insert(full...)
			// Karpenter takes the least count among hosts to be zero, since it can always add one.
			byHost := &planned.Spec.TopologySpreadConstraints[i]
			byHost.TopologyKey, byHost.MaxSkew, byHost.MinDomains = corev1.LabelHostname, spread.MaxSkew+least, nil
			// The scheduler refuses a node that lacks the key, as any does that is not on the rack.
			require(planned, corev1.NodeSelectorRequirement{Key: v1alpha1.LabelProject, Operator: corev1.NodeSelectorOpExists})
		}
	}
	if len(refused) > 0 {
		dropSledPreferences(planned)
		require(planned, corev1.NodeSelectorRequirement{Key: v1alpha1.LabelSled, Operator: corev1.NodeSelectorOpNotIn, Values: sets.List(refused)})
	}
	return planned
}

// dropSledPreferences is for a pod that has a requirement on sleds. That makes Karpenter believe that it can choose a
// new node's, so it would launch one for the preferred sled in every round.
func dropSledPreferences(pod *corev1.Pod) {
	pod.Spec.TopologySpreadConstraints = slices.DeleteFunc(pod.Spec.TopologySpreadConstraints, func(spread corev1.TopologySpreadConstraint) bool {
		return spread.TopologyKey == v1alpha1.LabelSled
	})
	drop := func(terms *[]corev1.WeightedPodAffinityTerm) {
		*terms = slices.DeleteFunc(*terms, func(term corev1.WeightedPodAffinityTerm) bool { return isOnSled(term.PodAffinityTerm) })
	}
	if a := pod.Spec.Affinity; a != nil && a.PodAffinity != nil {
		drop(&a.PodAffinity.PreferredDuringSchedulingIgnoredDuringExecution)
	}
	if a := pod.Spec.Affinity; a != nil && a.PodAntiAffinity != nil {
		drop(&a.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution)
	}
}

// RepelByHost changes a pod's required anti-affinities on sleds into ones on host names.
func RepelByHost(pod *corev1.Pod) {
	terms := antiAffinity(pod)
	for i := range terms {
		if isOnSled(terms[i]) {
			terms[i].TopologyKey = corev1.LabelHostname
		}
	}
}

// repelledFrom returns the sleds that a pod's anti-affinities rule out, and those of other pods against it.
func (c *Cluster) repelledFrom(pod *corev1.Pod) sets.Set[string] {
	sleds := sets.New[string]()
	ruleOut := func(others topologyGroup) {
		for sled, count := range others.without(pod) {
			if count > 0 {
				sleds.Insert(sled)
			}
		}
	}
	for _, term := range antiAffinity(pod) {
		if !isOnSled(term) {
			continue
		}
		ruleOut(c.groups.of(constraintKey{Namespace: pod.Namespace, Term: &term}, func(selected topologyGroup) {
			matches := c.matches(pod.Namespace, term)
			for _, other := range c.bound {
				if matches(other) {
					selected.add(other, c.sledOf(other))
				}
			}
		}))
	}
	for _, r := range c.repellers {
		if r.matches(pod) {
			ruleOut(r.owners)
		}
	}
	return sleds
}

// spreadOf counts the pods that a spread selects, in each domain that it includes.
func (c *Cluster) spreadOf(pod *corev1.Pod, spread corev1.TopologySpreadConstraint, selector labels.Selector) topologyGroup {
	key := constraintKey{Namespace: pod.Namespace, Spread: &spread, Selector: selector.String(), NodeSelector: pod.Spec.NodeSelector, Tolerations: nominated.OwnTolerations(pod)}
	if pod.Spec.Affinity != nil {
		key.NodeAffinity = pod.Spec.Affinity.NodeAffinity
	}
	return c.groups.of(key, func(selected topologyGroup) {
		affinity, domainOf := nodeaffinity.GetRequiredNodeAffinity(pod), map[string]string{}
		for _, node := range c.nodes {
			if domain := node.Labels[spread.TopologyKey]; domain != "" && isIncluded(node, pod, affinity, spread) {
				selected.counts[domain], domainOf[node.Name] = 0, domain
			}
		}
		for _, other := range c.bound {
			if other.Namespace == pod.Namespace && other.DeletionTimestamp == nil && selector.Matches(labels.Set(other.Labels)) {
				selected.add(other, domainOf[other.Spec.NodeName])
			}
		}
	})
}

// skew returns the domains in which a pod would break a spread, and the least count in any domain.
func (c *Cluster) skew(pod *corev1.Pod, spread corev1.TopologySpreadConstraint) (full []string, least int32) {
	selector := spreadSelector(pod, spread)
	counts := c.spreadOf(pod, spread, selector).without(pod)
	if len(counts) >= int(max(ptr.Deref(spread.MinDomains, 1), 1)) {
		least = slices.Min(slices.Collect(maps.Values(counts)))
	}
	var own int32
	if selector.Matches(labels.Set(pod.Labels)) {
		own = 1
	}
	for domain, count := range counts {
		if count+own-least > spread.MaxSkew {
			full = append(full, domain)
		}
	}
	return full, least
}

// isIncluded applies a spread's node inclusion policies.
func isIncluded(node *corev1.Node, pod *corev1.Pod, affinity nodeaffinity.RequiredNodeAffinity, spread corev1.TopologySpreadConstraint) bool {
	if matches, _ := affinity.Match(node); !matches && ptr.Deref(spread.NodeAffinityPolicy, "") != corev1.NodeInclusionPolicyIgnore {
		return false
	}
	return ptr.Deref(spread.NodeTaintsPolicy, "") != corev1.NodeInclusionPolicyHonor || !slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
		return taint.Effect != corev1.TaintEffectPreferNoSchedule && !nominated.IsTaint(taint) &&
			!corev1helpers.TolerationsTolerateTaint(logr.Discard(), pod.Spec.Tolerations, &taint, true)
	})
}

// spreadSelector adds matchLabelKeys, which API servers before 1.34 leave to the scheduler.
func spreadSelector(pod *corev1.Pod, spread corev1.TopologySpreadConstraint) labels.Selector {
	own := labels.Set{}
	for _, key := range spread.MatchLabelKeys {
		if value, set := pod.Labels[key]; set {
			own[key] = value
		}
	}
	requirements, _ := labels.SelectorFromSet(own).Requirements()
	return selectorOf(spread.LabelSelector).Add(requirements...)
}

// require adds a requirement to every alternative of a pod's node affinity.
func require(pod *corev1.Pod, requirement corev1.NodeSelectorRequirement) {
	if pod.Spec.Affinity == nil {
		pod.Spec.Affinity = &corev1.Affinity{}
	}
	if pod.Spec.Affinity.NodeAffinity == nil {
		pod.Spec.Affinity.NodeAffinity = &corev1.NodeAffinity{}
	}
	affinity := pod.Spec.Affinity.NodeAffinity
	if affinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		affinity.RequiredDuringSchedulingIgnoredDuringExecution = &corev1.NodeSelector{NodeSelectorTerms: make([]corev1.NodeSelectorTerm, 1)}
	}
	terms := affinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
	for i := range terms {
		terms[i].MatchExpressions = append(terms[i].MatchExpressions, requirement)
	}
}
