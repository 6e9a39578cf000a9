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

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/report"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

// findings is what the cluster has to say at the end of a run.
type findings struct {
	*view
	// events holds the warnings, oldest first.
	events      corev1.EventList
	nodePools   karpv1.NodePoolList
	nodeClasses v1alpha1.OxideNodeClassList
}

func (r *run) investigate(ctx context.Context) (*findings, error) {
	f, kube := &findings{view: r.view}, r.cluster.Client
	err := errors.Join(kube.List(ctx, &f.events, client.MatchingFields{"type": corev1.EventTypeWarning}),
		kube.List(ctx, &f.nodePools), kube.List(ctx, &f.nodeClasses))
	slices.SortStableFunc(f.events.Items, func(a, b corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) })
	return f, err
}

func (f *findings) explain(waiting []waiter) []report.Pending {
	// The scheduler's own word is read from the pod, where it is always the latest.
	lastWord := map[types.UID]string{}
	for _, event := range f.events.Items {
		refused := event.Reason == "FailedCreate" || event.Reason == "ReplicaSetCreateError"
		if refused || (event.Reason == "FailedScheduling" && event.Source.Component == "karpenter") {
			lastWord[event.InvolvedObject.UID] = event.Message
		}
	}
	var pending []report.Pending
	for _, w := range waiting {
		if w.pod != nil {
			pending = append(pending, report.Pending{Pod: w.name, Reasons: f.whyPending(w.pod, lastWord[w.uid])})
			continue
		}
		why := cmp.Or(lastWord[w.uid], "its controller is waiting for its earlier pods")
		pending = append(pending, report.Pending{Pod: w.name, Reasons: []string{fmt.Sprintf("%d of its pods were not created: %s", w.count, why)}})
	}
	slices.SortFunc(pending, func(a, b report.Pending) int { return cmp.Compare(a.Pod, b.Pod) })
	return pending
}

func (f *findings) whyPending(pod *corev1.Pod, karpenterSays string) []string {
	if pod.Spec.NodeName != "" {
		return []string{fmt.Sprintf("Its node %s is down or has not started it.", pod.Spec.NodeName)}
	}
	var reasons []string
	switch owner := metav1.GetControllerOfNoCopy(pod); {
	case owner != nil && owner.Kind == "DaemonSet":
		reasons = []string{"It belongs to one node, so a new one would not help."}
	case len(pod.Spec.SchedulingGates) == 0:
		reasons = f.whyNoNewNode(pod, karpenterSays)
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

// whyNoNewNode speaks only of the NodePools that the pod could use. The troubles of others are not its own.
func (f *findings) whyNoNewNode(pod *corev1.Pod, karpenterSays string) []string {
	if len(f.nodePools.Items) == 0 {
		return []string{"There is no NodePool."}
	}
	var reasons, refusals []string
	usable := map[string]bool{}
	for _, pool := range f.nodePools.Items {
		allowed, err := admit(pool, pod)
		if err != nil {
			refusals = append(refusals, fmt.Sprintf("NodePool %s does not take it: %v", pool.Name, err))
			continue
		}
		usable[pool.Name] = true
		for _, problem := range f.poolProblems(pool, smallestShape(allowed, resources.Ceiling(pod).Requests)) {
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
			reasons = append(reasons, f.quotaLeft())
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
func (f *findings) poolProblems(pool karpv1.NodePool, least shape) []string {
	ref := pool.Spec.Template.Spec.NodeClassRef
	i := slices.IndexFunc(f.nodeClasses.Items, func(class v1alpha1.OxideNodeClass) bool { return class.Name == ref.Name })
	if i < 0 || ref.Group != v1alpha1.Group {
		return []string{fmt.Sprintf("NodePool %s needs the %s %s of %s, which the run does not have.", pool.Name, ref.Kind, ref.Name, ref.Group)}
	}
	class := f.nodeClasses.Items[i]
	problems := falseConditions("OxideNodeClass "+class.Name, class.Status.Conditions)
	if len(problems) == 0 {
		problems = falseConditions("NodePool "+pool.Name, pool.Status.Conditions)
	}
	if pool.Spec.Replicas != nil {
		problems = append(problems, fmt.Sprintf("NodePool %s is static, with replicas: %d, and adds no node for a pod.", pool.Name, *pool.Spec.Replicas))
	}
	problems = append(problems, f.rackProblems(least, storageOf(class))...)
	if len(problems) == 0 && slices.ContainsFunc(f.events.Items, func(e corev1.Event) bool {
		return e.Reason == events.NoCompatibleInstanceTypes && e.InvolvedObject.UID == pool.UID
	}) {
		return []string{fmt.Sprintf("Karpenter found no available shape that meets the requirements of NodePool %s.", pool.Name), f.quotaLeft()}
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

// warnings sums up what was said about nodes and addresses. Pods have their say under pending.
func (f *findings) warnings() []report.Warning {
	byReason := map[string]report.Warning{}
	for _, event := range f.events.Items {
		about := event.InvolvedObject
		if slices.Contains([]string{"NodePool", "NodeClaim", "OxideNodeClass", "Service"}, about.Kind) {
			byReason[event.Reason] = report.Warning{
				Reason: event.Reason, Count: byReason[event.Reason].Count + max(1, int(event.Count)),
				Object: about.Kind + " " + about.Name, Message: event.Message,
			}
		}
	}
	return slices.SortedFunc(maps.Values(byReason), func(a, b report.Warning) int { return cmp.Compare(a.Reason, b.Reason) })
}
