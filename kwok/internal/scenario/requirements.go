package scenario

import (
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

// beyondAnyShape is more vCPUs, and more GiB, than an instance can have.
const beyondAnyShape = 4096

// shapeLabels are those that every node has, whether its NodePool names them or not.
func shapeLabels(options *scheduling.CompatibilityOptions) {
	options.AllowUndefined = karpv1.WellKnownLabels.Clone().Insert(v1alpha1.LabelInstanceCPU, v1alpha1.LabelInstanceMemory,
		v1alpha1.LabelInstanceMemoryPerCPU, v1alpha1.LabelCPUPlatform, v1alpha1.LabelReservationID)
}

// nodeRequirements returns what a NodePool and a pod together require of a node, or why the pool's taints or labels rule the pod out.
func nodeRequirements(pool karpv1.NodePool, pod *corev1.Pod) (scheduling.Requirements, error) {
	template := pool.Spec.Template
	taints := slices.DeleteFunc(slices.Clone(template.Spec.Taints), func(t corev1.Taint) bool { return t.Effect == corev1.TaintEffectPreferNoSchedule })
	if err := scheduling.Taints(taints).ToleratesPod(pod); err != nil {
		return nil, err
	}
	offered := scheduling.NewNodeSelectorRequirementsWithMinValues(template.Spec.Requirements...)
	offered.Add(scheduling.NewLabelRequirements(template.Labels).Values()...)
	offered.Add(scheduling.NewLabelRequirements(map[string]string{
		karpv1.NodePoolLabelKey: pool.Name, karpv1.NodeClassLabelKey(template.Spec.NodeClassRef.GroupKind()): template.Spec.NodeClassRef.Name,
		karpv1.NodeRegisteredLabelKey: "true", karpv1.NodeInitializedLabelKey: "true",
	}).Values()...)
	var err error
	for _, term := range affinityTerms(pod) {
		wanted := scheduling.NewLabelRequirements(pod.Spec.NodeSelector)
		wanted.Add(scheduling.NewNodeSelectorRequirements(term.MatchExpressions...).Values()...)
		if err = offered.Compatible(wanted, shapeLabels); err == nil {
			offered.Add(wanted.Values()...)
			return offered, nil
		}
	}
	return nil, err
}

// affinityTerms returns at least one term. A node must match one of them.
func affinityTerms(pod *corev1.Pod) []corev1.NodeSelectorTerm {
	if a := pod.Spec.Affinity; a != nil && a.NodeAffinity != nil && a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		return a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
	}
	return []corev1.NodeSelectorTerm{{}}
}

type shape struct{ cpus, gib int }

// smallestShape returns the vCPUs and the memory below which no allowed node holds the requests.
func smallestShape(allowed scheduling.Requirements, requests corev1.ResourceList) shape {
	// A node is larger than its pods.
	least := shape{
		cpus: firstAllowed(allowed.Get(v1alpha1.LabelInstanceCPU), int(requests.Cpu().MilliValue()/1000)+1),
		gib:  firstAllowed(allowed.Get(v1alpha1.LabelInstanceMemory), int(rack.Bytes(requests.Memory().Value())/rack.GiB)+1),
	}
	var cpus, gib []int
	if types := allowed.Get(corev1.LabelInstanceTypeStable); types.Operator() == corev1.NodeSelectorOpIn {
		for _, name := range types.Values() {
			var s shape
			if _, err := fmt.Sscanf(name, "%d-%d", &s.cpus, &s.gib); err == nil && s.cpus >= least.cpus && s.gib >= least.gib {
				cpus, gib = append(cpus, s.cpus), append(gib, s.gib)
			}
		}
	}
	if len(cpus) == 0 {
		return least
	}
	return shape{slices.Min(cpus), slices.Min(gib)}
}

func firstAllowed(requirement *scheduling.Requirement, from int) int {
	for n := from; n < beyondAnyShape; n++ {
		if requirement.Has(strconv.Itoa(n)) {
			return n
		}
	}
	return from
}
