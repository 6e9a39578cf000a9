package topology

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

// The reasons of problems, which are also those of their Events.
const (
	// ReasonOneZone is a constraint between zones or regions, of which a rack is one.
	ReasonOneZone = "OneZone"
	// ReasonSledsUnknown is a constraint between sleds, in a cluster whose Nodes do not say which they are on.
	ReasonSledsUnknown = "SledsUnknown"
	// ReasonSledNotChosen is a demand for a certain sled, on which no node can be launched to order.
	ReasonSledNotChosen = "SledNotChosen"
)

// Problem is a constraint that cannot do what it is for.
type Problem struct {
	Reason string
	// Message ends with the form that works.
	Message string
	// Blocks means that the pod is pending, and gets no node for this reason.
	Blocks bool
}

const (
	bySled = "Use topologyKey " + v1alpha1.LabelSled + " instead."
	byHost = "Use topologyKey " + corev1.LabelHostname + " instead, and select a NodePool whose OxideNodeClass has " +
		"sledSpread.policy Required, which puts each node on its own sled. Or give the CCM a fleet viewer's token, so that Nodes get the label " +
		v1alpha1.LabelSled + ", and use that."
)

// constraint is a spread or an anti-affinity.
type constraint struct {
	name, key string
	hard      bool
	// blocks says whether a hard one rules out every domain that there is.
	blocks func(*Cluster) bool
}

func constraintsOf(pod *corev1.Pod) (all []constraint) {
	for _, spread := range pod.Spec.TopologySpreadConstraints {
		all = append(all, constraint{"topology spread", spread.TopologyKey, spread.WhenUnsatisfiable == corev1.DoNotSchedule, func(c *Cluster) bool {
			full, _ := c.skew(pod, spread)
			return len(full) > 0
		}})
	}
	for _, term := range antiAffinity(pod) {
		all = append(all, constraint{"required anti-affinity", term.TopologyKey, true, func(c *Cluster) bool {
			return slices.ContainsFunc(c.bound, c.selects(pod, term))
		}})
	}
	if a := pod.Spec.Affinity; a != nil && a.PodAntiAffinity != nil {
		for _, preferred := range a.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution {
			all = append(all, constraint{name: "preferred anti-affinity", key: preferred.PodAffinityTerm.TopologyKey})
		}
	}
	return all
}

func isZone(key string) bool {
	return key == corev1.LabelTopologyZone || key == corev1.LabelTopologyRegion ||
		key == corev1.LabelFailureDomainBetaZone || key == corev1.LabelFailureDomainBetaRegion
}

// Concerns reports whether a pod can have problems in any cluster.
func Concerns(pod *corev1.Pod) bool {
	return needsCertainSled(pod) || slices.ContainsFunc(constraintsOf(pod), func(k constraint) bool { return isZone(k.key) || k.key == v1alpha1.LabelSled })
}

// Problems lists a pod's constraints that cannot work, those that block it first.
func (c *Cluster) Problems(pod *corev1.Pod) []Problem {
	var blocking, others []Problem
	pending := pod.Spec.NodeName == ""
	for _, k := range constraintsOf(pod) {
		switch problem, found := c.judge(k, pending); {
		case problem.Blocks:
			blocking = append(blocking, problem)
		case found:
			others = append(others, problem)
		}
	}
	if pending && needsCertainSled(pod) {
		others = append(others, Problem{Reason: ReasonSledNotChosen, Message: "The pod asks for a certain sled, or for that of another pod. " +
			"The rack chooses each instance's sled, so no node is launched for that, and the pod waits for room on those that are there. " +
			"To keep pods together, use a pod affinity with topologyKey " + corev1.LabelHostname + "."})
	}
	return append(blocking, others...)
}

func (c *Cluster) judge(k constraint, pending bool) (Problem, bool) {
	problem, effect := Problem{}, "spreads nothing"
	var cause, fix string
	switch {
	case isZone(k.key) && len(c.zones) <= 1:
		problem.Reason, cause, fix = ReasonOneZone, "a rack is one zone in one region", bySled
		problem.Blocks = pending && k.hard && k.blocks(c)
	case k.key == v1alpha1.LabelSled && c.sledsHidden:
		problem.Reason, cause = ReasonSledsUnknown, "no Node has that label"
		problem.Blocks = pending && k.hard
	default:
		return problem, false
	}
	if problem.Blocks {
		effect = "keeps it from getting a node"
	}
	if c.sledsHidden {
		fix = byHost
	}
	problem.Message = fmt.Sprintf("The pod's %s on %s %s, because %s. %s", k.name, k.key, effect, cause, fix)
	return problem, true
}

func needsCertainSled(pod *corev1.Pod) bool {
	if pod.Spec.NodeSelector[v1alpha1.LabelSled] != "" {
		return true
	}
	a := pod.Spec.Affinity
	if a == nil {
		return false
	}
	if a.PodAffinity != nil && slices.ContainsFunc(a.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution, isOnSled) {
		return true
	}
	if a.NodeAffinity == nil || a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return false
	}
	return slices.ContainsFunc(a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms, func(term corev1.NodeSelectorTerm) bool {
		return slices.ContainsFunc(term.MatchExpressions, func(r corev1.NodeSelectorRequirement) bool {
			return r.Key == v1alpha1.LabelSled && r.Operator == corev1.NodeSelectorOpIn
		})
	})
}
