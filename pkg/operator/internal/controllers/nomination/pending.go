package nomination

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/volumeset"
)

// workload is the pending pods of one controller that are alike. The first stands for all, so that a large Deployment is judged once.
type workload struct {
	first    *corev1.Pod
	requests corev1.ResourceList
	pods     []client.ObjectKey
}

// likeness is quick to work out, unlike a pod's exact requests.
type likeness struct {
	owner            types.UID
	priority         int32
	milliCPU, memory int64
}

func likenessOf(pod *corev1.Pod) likeness {
	key := likeness{owner: pod.UID, priority: corev1helpers.PodPriority(pod)}
	if controller := metav1.GetControllerOfNoCopy(pod); controller != nil {
		key.owner = controller.UID
	}
	for i := range pod.Spec.Containers {
		requests := pod.Spec.Containers[i].Resources.Requests
		key.milliCPU, key.memory = key.milliCPU+requests.Cpu().MilliValue(), key.memory+requests.Memory().Value()
	}
	return key
}

// pending is the pods that wait for a node.
type pending []*workload

func pendingOf(unbound []corev1.Pod) (all pending) {
	known := map[likeness]*workload{}
	for i := range unbound {
		pod := &unbound[i]
		if !podutils.IsProvisionable(pod) {
			continue
		}
		key := likenessOf(pod)
		w := known[key]
		if w == nil {
			// The copy lets the list go.
			w = &workload{first: new(*pod), requests: resources.RequestsForPods(pod)}
			known[key], all = w, append(all, w)
		}
		w.pods = append(w.pods, client.ObjectKeyFromObject(pod))
	}
	return all
}

// differInSize is false of pods that are all alike, which fill a node equally well in any order.
func (p pending) differInSize() bool {
	return slices.ContainsFunc(p, func(w *workload) bool { return !equality.Semantic.DeepEqual(w.requests, p[0].requests) })
}

// contest is who wants one new node.
type contest struct {
	// pods are nominated for the node, and own are their workloads.
	pods []client.ObjectKey
	own  pending
	// awaited leaves out those that may first need a DaemonSet which the taint keeps off: for a label, a device or a volume.
	awaited pending
	// rivals could run on it, and are nominated for other nodes. unplanned could too, and are nominated for none.
	rivals, unplanned pending
}

// contestFor takes the name of the claim that each pod is nominated for, as Karpenter has it.
func (p pending) contestFor(claim *karpv1.NodeClaim, node *corev1.Node, claimOf func(client.ObjectKey) string) (c contest) {
	for _, w := range p {
		var here, elsewhere, nowhere bool
		for _, pod := range w.pods {
			switch claimOf(pod) {
			case claim.Name:
				c.pods, here = append(c.pods, pod), true
			case "":
				nowhere = true
			default:
				elsewhere = true
			}
		}
		if here {
			c.own = append(c.own, w)
		}
		if here && w.couldRunOn(claim, node) && !volumeset.HasClaims(w.first) && !w.requiresOtherPods() {
			c.awaited = append(c.awaited, w)
		}
		if fits := (elsewhere || nowhere) && w.couldRunOn(claim, node); fits && elsewhere {
			c.rivals = append(c.rivals, w)
		} else if fits {
			c.unplanned = append(c.unplanned, w)
		}
	}
	return c
}

func (w *workload) couldRunOn(claim *karpv1.NodeClaim, node *corev1.Node) bool {
	matches, _ := nodeaffinity.GetRequiredNodeAffinity(w.first).Match(node)
	return matches && w.tolerates(claim.Spec.Taints) && resources.Fits(w.requests, node.Status.Allocatable)
}

func (w *workload) requiresOtherPods() bool {
	affinity := w.first.Spec.Affinity
	return affinity != nil && affinity.PodAffinity != nil && len(affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution) > 0
}

// countsByTaints is true of a hard spread that would overlook the replicas on tainted nodes, and so let too many share a sled.
func (w *workload) countsByTaints() bool {
	return slices.ContainsFunc(w.first.Spec.TopologySpreadConstraints, func(spread corev1.TopologySpreadConstraint) bool {
		return spread.WhenUnsatisfiable == corev1.DoNotSchedule && ptr.Deref(spread.NodeTaintsPolicy, "") == corev1.NodeInclusionPolicyHonor
	})
}

func (w *workload) tolerates(taints []corev1.Taint) bool {
	return !slices.ContainsFunc(taints, func(taint corev1.Taint) bool {
		return taint.Effect != corev1.TaintEffectPreferNoSchedule && scheduling.Taints{taint}.ToleratesPod(w.first) != nil
	})
}

// isAtRisk reports whether pods of another size could take the room of the nominated ones.
func (c contest) isAtRisk() bool {
	return len(c.awaited) > 0 && len(c.rivals) > 0 && slices.Concat(c.awaited, c.rivals).differInSize()
}

// wouldSkewSpread looks at the node's own pods alone. No others can be bound there while it is tainted.
func (c contest) wouldSkewSpread() bool {
	return slices.ContainsFunc(c.own, (*workload).countsByTaints)
}

// isOutranked reports whether the scheduler would put another pod first. Kept off the node, that pod would preempt later.
func (c contest) isOutranked() bool {
	byPriority := func(a, b *workload) int {
		return cmp.Compare(corev1helpers.PodPriority(a.first), corev1helpers.PodPriority(b.first))
	}
	others := slices.Concat(c.rivals, c.unplanned)
	return len(c.own) > 0 && len(others) > 0 && byPriority(slices.MaxFunc(others, byPriority), slices.MinFunc(c.own, byPriority)) > 0
}
