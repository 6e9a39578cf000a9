package volumeset

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// concerns reports whether a pod can have a problem here. It needs no State.
func concerns(pod *corev1.Pod) bool {
	_, selects := selectedSets(pod)
	return selects || HasClaims(pod)
}

// HasClaims reports whether storage, of any class, has a say in where the pod can run.
func HasClaims(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.PersistentVolumeClaim != nil || v.Ephemeral != nil })
}

// PodProblem says why a pod cannot have its volumes. For a pending pod, no new node would help.
func (s *State) PodProblem(pod *corev1.Pod) Problem {
	problem := cmp.Or(s.selectionProblem(pod), s.sharingProblem(pod))
	for _, c := range s.ClaimsOf(pod) {
		problem = cmp.Or(problem, s.claimProblem(c))
	}
	return problem
}

func (s *State) selectionProblem(pod *corev1.Pod) Problem {
	values, selects := selectedSets(pod)
	if !selects || pod.Spec.NodeName != "" {
		return Problem{}
	}
	own := s.setsOf(s.ClaimsOf(pod))
	isOthers := func(name string) bool { return s.sets[name] != nil && !slices.Contains(own, s.sets[name]) }
	if !slices.ContainsFunc(values, isOthers) && (len(values) > 0 || len(own) > 0 || len(s.sets) == 0) {
		return Problem{}
	}
	return Problem{SetSelected, "the pod chooses its node by the label " + Label + ", of volumes that it does not use, and a new node would take them from their pods",
		"Use one of their claims, or choose the node by " + corev1.LabelHostname + "."}
}

// selectedSets reports whether a pod would make Karpenter require certain values of the label, and returns those that
// it names. With the label as a topology key it names none, and Karpenter takes them from the nodes.
// Preferences count, because Karpenter meets them where it can.
func selectedSets(pod *corev1.Pod) (values []string, selects bool) {
	if value, found := pod.Spec.NodeSelector[Label]; found {
		values = append(values, value)
	}
	var nodeTerms []corev1.NodeSelectorTerm
	var podTerms []corev1.PodAffinityTerm
	var weighted []corev1.WeightedPodAffinityTerm
	affinity := cmp.Or(pod.Spec.Affinity, &corev1.Affinity{})
	if a := affinity.NodeAffinity; a != nil {
		nodeTerms = slices.Clone(cmp.Or(a.RequiredDuringSchedulingIgnoredDuringExecution, &corev1.NodeSelector{}).NodeSelectorTerms)
		for _, preferred := range a.PreferredDuringSchedulingIgnoredDuringExecution {
			nodeTerms = append(nodeTerms, preferred.Preference)
		}
	}
	if a := affinity.PodAffinity; a != nil {
		podTerms, weighted = a.RequiredDuringSchedulingIgnoredDuringExecution, a.PreferredDuringSchedulingIgnoredDuringExecution
	}
	if a := affinity.PodAntiAffinity; a != nil {
		podTerms = slices.Concat(podTerms, a.RequiredDuringSchedulingIgnoredDuringExecution)
		weighted = slices.Concat(weighted, a.PreferredDuringSchedulingIgnoredDuringExecution)
	}
	for _, term := range nodeTerms {
		for _, r := range term.MatchExpressions {
			if r.Key == Label && r.Operator == corev1.NodeSelectorOpIn {
				values = append(values, r.Values...)
			}
		}
	}
	return values, len(values) > 0 ||
		slices.ContainsFunc(podTerms, func(t corev1.PodAffinityTerm) bool { return t.TopologyKey == Label }) ||
		slices.ContainsFunc(weighted, func(t corev1.WeightedPodAffinityTerm) bool { return t.PodAffinityTerm.TopologyKey == Label }) ||
		slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool { return c.TopologyKey == Label })
}

// sharingProblem says how other pods, of now or of earlier, keep a pod from its claims.
func (s *State) sharingProblem(pod *corev1.Pod) Problem {
	claims := s.ClaimsOf(pod)
	sets := s.setsOf(claims)
	if len(sets) > 1 {
		return conflict("pod "+pod.Name+" would have to be", sets)
	} else if len(sets) == 0 {
		return Problem{}
	}
	for _, holder := range sets[0].holders() {
		if pod.Spec.NodeName == "" && isUnschedulable(pod) && !isDisrupted(holder) {
			if why, fix := sets[0].keeps(holder); why != "" {
				return Problem{InUse, fmt.Sprintf("pod %s cannot run on node %s, which has its volumes, and %s", pod.Name, holder.Status.NodeName, why), fix}
			}
		}
		for _, c := range claims {
			if isOn(pod, holder) && lacks(holder, c) {
				return Problem{AwaitsNewNode, fmt.Sprintf("node %s booted before the disk of claim %s could be attached, so it is replaced", pod.Spec.NodeName, c.Key()),
					"If that does not happen, run kubectl oxide explain on the node."}
			}
		}
	}
	return Problem{}
}

// canRun reports whether a pod's claims are all bound, to usable volumes of one set.
func (s *State) canRun(pod *corev1.Pod) bool {
	claims := s.ClaimsOf(pod)
	return pod.DeletionTimestamp.IsZero() && len(s.setsOf(claims)) == 1 &&
		!slices.ContainsFunc(claims, func(c *Claim) bool { return c.Volume == nil || !isUsable(c.Volume) })
}

func isOn(pod *corev1.Pod, node *karpv1.NodeClaim) bool {
	return pod.Spec.NodeName != "" && pod.Spec.NodeName == node.Status.NodeName
}

func lacks(node *karpv1.NodeClaim, c *Claim) bool {
	return c.Volume != nil && isUsable(c.Volume) && !slices.Contains(AttachmentOf(node).Disks, DiskOf(c.Volume))
}

func isUnschedulable(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodScheduled && c.Reason == corev1.PodReasonUnschedulable
	})
}

// Servable removes the pods for which no node should be launched now. They are all pending, or all on one node.
// It reads little unless one of them may have a problem.
func Servable(ctx context.Context, kube client.Reader, pods []corev1.Pod) ([]corev1.Pod, error) {
	if !slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return concerns(&pod) }) {
		return pods, nil
	}
	if node := (&corev1.Node{}); pods[0].Spec.NodeName != "" {
		if err := kube.Get(ctx, client.ObjectKey{Name: pods[0].Spec.NodeName}, node); err != nil || node.DeletionTimestamp.IsZero() || node.Labels[Label] == "" {
			return pods, client.IgnoreNotFound(err)
		}
	}
	state, err := Read(ctx, kube)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(pods, func(pod corev1.Pod) bool {
		if pod.Spec.NodeName == "" {
			return state.PodProblem(&pod).Exists()
		}
		// One whose replacement has been launched stays in the plan, so that no other pod is given its room.
		return pod.DeletionTimestamp.IsZero() && slices.ContainsFunc(state.setsOf(state.ClaimsOf(&pod)), (*set).isHomeless)
	}), nil
}
