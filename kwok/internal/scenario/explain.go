package scenario

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/awslabs/operatorpkg/status"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/events"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/guest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/report"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

// diagnosis explains the pods that are still pending at the end of a run.
//
// Karpenter's own message has a clause for every NodePool, even those that the pod could never use, and says only that
// no offering is available when the rack is full. So the reasons are worked out here: which NodePools admit the pod,
// and what stops each of those. Karpenter's and the scheduler's messages follow, cut down to what concerns the pod.
type diagnosis struct {
	*view
	// events holds the warnings, oldest first.
	events      corev1.EventList
	nodePools   karpv1.NodePoolList
	nodeClasses v1alpha1.OxideNodeClassList
}

func diagnose(ctx context.Context, kube client.Reader, v *view) (*diagnosis, error) {
	d := &diagnosis{view: v}
	err := errors.Join(kube.List(ctx, &d.events, client.MatchingFields{"type": corev1.EventTypeWarning}),
		kube.List(ctx, &d.nodePools), kube.List(ctx, &d.nodeClasses))
	slices.SortStableFunc(d.events.Items, func(a, b corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) })
	return d, err
}

func (d *diagnosis) explain(waiting []waitingPod) []report.Pending {
	// The scheduler's message is read from the pod, where it is always the latest.
	lastMessage := map[types.UID]string{}
	for _, event := range d.events.Items {
		refused := event.Reason == "FailedCreate" || event.Reason == "ReplicaSetCreateError"
		if refused || (event.Reason == "FailedScheduling" && event.Source.Component == "karpenter") {
			lastMessage[event.InvolvedObject.UID] = event.Message
		}
	}
	var pending []report.Pending
	for _, w := range waiting {
		if w.pod != nil {
			pending = append(pending, report.Pending{Pod: w.name, Reasons: d.whyPending(w.pod, lastMessage[w.uid])})
			continue
		}
		why := cmp.Or(lastMessage[w.uid], "its controller is waiting for its earlier pods")
		pending = append(pending, report.Pending{Pod: w.name, Reasons: []string{fmt.Sprintf("%d of its pods were not created: %s", w.count, why)}})
	}
	slices.SortFunc(pending, func(a, b report.Pending) int { return cmp.Compare(a.Pod, b.Pod) })
	return pending
}

func (d *diagnosis) whyPending(pod *corev1.Pod, karpenterSays string) []string {
	if pod.Spec.NodeName != "" {
		return append([]string{fmt.Sprintf("Its node %s is down or has not started it.", pod.Spec.NodeName)}, d.volumeProblems(pod)...)
	}
	reasons := d.volumeProblems(pod)
	switch owner := metav1.GetControllerOfNoCopy(pod); {
	case owner != nil && owner.Kind == "DaemonSet":
		reasons = append(reasons, "It belongs to one node, so a new one would not help.")
	case len(pod.Spec.SchedulingGates) == 0:
		reasons = append(reasons, d.whyNoNewNode(pod, karpenterSays)...)
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Message != "" {
			// What follows is about dynamic resources and preemption, and is the same for nearly every pod.
			message, _, _ := strings.Cut(condition.Message, " preemption:")
			reasons = append(reasons, "Scheduler: "+strings.TrimSuffix(message, " no new claims to deallocate,"))
		}
	}
	if len(reasons) == 0 {
		return []string{fmt.Sprintf("The scheduler %s has not looked at it.", pod.Spec.SchedulerName)}
	}
	return reasons
}

// volumeProblems returns the last warning about each of a pod's unbound claims, and about its own use of volumes.
func (d *diagnosis) volumeProblems(pod *corev1.Pod) []string {
	unbound, last := map[types.UID]bool{}, map[types.UID]string{}
	for _, claim := range d.volumeClaims.Items {
		unbound[claim.UID] = claim.Spec.VolumeName == "" && claim.Namespace == pod.Namespace && slices.Contains(guest.ClaimNames(pod), claim.Name)
	}
	for _, event := range d.events.Items {
		about := event.InvolvedObject.UID
		if unbound[about] || about == pod.UID && (event.Reason == "FailedMount" || strings.HasPrefix(event.Reason, "Volume")) {
			last[about] = "Volumes: " + event.Message
		}
	}
	return slices.Compact(slices.Sorted(maps.Values(last)))
}

// whyNoNewNode speaks only of the NodePools that the pod could use. The troubles of others are not its own.
func (d *diagnosis) whyNoNewNode(pod *corev1.Pod, karpenterSays string) []string {
	if len(d.nodePools.Items) == 0 {
		return []string{"There is no NodePool."}
	}
	var reasons, refusals []string
	usable := map[string]bool{}
	for _, pool := range d.nodePools.Items {
		allowed, err := nodeRequirements(pool, pod)
		if err != nil {
			refusals = append(refusals, fmt.Sprintf("NodePool %s does not take it: %v", pool.Name, err))
			continue
		}
		usable[pool.Name] = true
		for _, problem := range d.poolProblems(pool, smallestShape(allowed, resources.Ceiling(pod).Requests)) {
			if !slices.Contains(reasons, problem) {
				reasons = append(reasons, problem)
			}
		}
	}
	if len(usable) == 0 {
		return refusals
	}
	if karpenterSays = aboutPools(karpenterSays, usable); karpenterSays != "" {
		// The next shape in the catalogue can be larger than the smallest that would do.
		if len(reasons) == 0 && strings.Contains(karpenterSays, "offering") {
			reasons = append(reasons, headroom(d.rack).quotaLeft())
		}
		reasons = append(reasons, "Karpenter: "+karpenterSays)
	}
	return reasons
}

var namedPool = regexp.MustCompile(`NodePool=([^,)]+)`)

// aboutPools cuts from Karpenter's message, which has a clause for each NodePool, the clauses on those that are not usable.
func aboutPools(message string, usable map[string]bool) string {
	clauses := strings.Split(strings.TrimPrefix(message, "Failed to schedule pod, "), "; ")
	return strings.Join(slices.DeleteFunc(clauses, func(clause string) bool {
		if name := namedPool.FindStringSubmatch(clause); name != nil {
			return !usable[name[1]]
		}
		return strings.HasPrefix(clause, "did not tolerate taint") || strings.HasPrefix(clause, "incompatible requirements")
	}), "; ")
}

// poolProblems says what keeps a NodePool from launching a node of at least a shape.
func (d *diagnosis) poolProblems(pool karpv1.NodePool, least shape) []string {
	ref := pool.Spec.Template.Spec.NodeClassRef
	i := slices.IndexFunc(d.nodeClasses.Items, func(class v1alpha1.OxideNodeClass) bool { return class.Name == ref.Name })
	if i < 0 || ref.Group != v1alpha1.Group {
		return []string{fmt.Sprintf("NodePool %s needs the %s %s of %s, which the run does not have.", pool.Name, ref.Kind, ref.Name, ref.Group)}
	}
	class := d.nodeClasses.Items[i]
	problems := falseConditions("OxideNodeClass "+class.Name, class.Status.Conditions)
	if len(problems) == 0 {
		problems = falseConditions("NodePool "+pool.Name, pool.Status.Conditions)
	}
	if pool.Spec.Replicas != nil {
		problems = append(problems, fmt.Sprintf("NodePool %s is static, with replicas: %d, and adds no node for a pod.", pool.Name, *pool.Spec.Replicas))
	}
	problems = append(problems, headroom(d.rack).problems(least, storageOf(class))...)
	if len(problems) == 0 && slices.ContainsFunc(d.events.Items, func(e corev1.Event) bool {
		return e.Reason == events.NoCompatibleInstanceTypes && e.InvolvedObject.UID == pool.UID
	}) {
		return []string{fmt.Sprintf("Karpenter found no available shape that meets the requirements of NodePool %s.", pool.Name), headroom(d.rack).quotaLeft()}
	}
	return problems
}

func falseConditions(object string, conditions []status.Condition) []string {
	var problems []string
	for _, c := range conditions {
		if c.Status == metav1.ConditionFalse && c.Type != status.ConditionReady {
			problems = append(problems, fmt.Sprintf("%s has %s false: %s", object, c.Type, c.Message))
		}
	}
	return problems
}

// warnings sums up what was said about nodes, addresses and volumes. Pods have their say under pending.
func (d *diagnosis) warnings() []report.Warning {
	byReason := map[string]report.Warning{}
	for _, event := range d.events.Items {
		about := event.InvolvedObject
		if slices.Contains([]string{"NodePool", "NodeClaim", "OxideNodeClass", "Service", "PersistentVolumeClaim", "PersistentVolume"}, about.Kind) {
			byReason[event.Reason] = report.Warning{
				Reason: event.Reason, Count: byReason[event.Reason].Count + max(1, int(event.Count)),
				Object: about.Kind + " " + about.Name, Message: event.Message,
			}
		}
	}
	return slices.SortedFunc(maps.Values(byReason), func(a, b report.Warning) int { return cmp.Compare(a.Reason, b.Reason) })
}
