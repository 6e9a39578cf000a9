package scenario

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/awslabs/operatorpkg/status"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/report"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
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
	reasons := slices.Concat(f.poolProblems(), f.rackProblems(resources.Ceiling(pod).Requests))
	if karpenterSays != "" {
		reasons = append(reasons, "Karpenter: "+karpenterSays)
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

func (f *findings) poolProblems() []string {
	if len(f.nodePools.Items) == 0 {
		return []string{"There is no NodePool."}
	}
	var problems []string
	note := func(object string, conditions []status.Condition) {
		for _, c := range conditions {
			if c.Status == metav1.ConditionFalse && c.Type != status.ConditionReady {
				problems = append(problems, fmt.Sprintf("%s has %s false: %s", object, c.Type, c.Message))
			}
		}
	}
	for _, class := range f.nodeClasses.Items {
		note("OxideNodeClass "+class.Name, class.Status.Conditions)
	}
	for _, pool := range f.nodePools.Items {
		note("NodePool "+pool.Name, pool.Status.Conditions)
	}
	return problems
}

// rackProblems says whether the rack has room for any node that could hold such a pod.
func (f *findings) rackProblems(requests corev1.ResourceList) []string {
	// A node is larger than its pods, and the smallest has 2 vCPUs and 2 GiB.
	cpus, memory := max(2, int(requests.Cpu().MilliValue()/1000)+1), max(2*rack.GiB, rack.Bytes(requests.Memory().Value())+rack.GiB)
	quota, used := f.rack.Quota, f.rack.Used
	var problems []string
	if left := quota.CPUs - used.CPUs; left < cpus {
		problems = append(problems, fmt.Sprintf("The quota has %d of %d vCPUs left, too few for a node that holds this pod.", max(left, 0), quota.CPUs))
	}
	if left := quota.Memory - used.Memory; left < memory {
		problems = append(problems, fmt.Sprintf("The quota has %s of %s of memory left, too little for a node that holds this pod.", max(left, 0), quota.Memory))
	}
	left := quota.Storage - used.Storage
	if len(f.nodeClasses.Items) > 0 && !slices.ContainsFunc(f.nodeClasses.Items, func(class v1alpha1.OxideNodeClass) bool { return storageOf(class) <= left }) {
		problems = append(problems, fmt.Sprintf("The quota has %s of %s of storage left, too little for a node's disks.", max(left, 0), quota.Storage))
	}
	if !slices.ContainsFunc(f.rack.Sleds, func(s rack.Sled) bool {
		return !s.Lost && !s.Silent && s.CPUs-s.UsedCPUs >= cpus && s.Memory-s.UsedMemory >= memory
	}) {
		problems = append(problems, "No sled has room for a node that holds this pod.")
	}
	return problems
}

func storageOf(class v1alpha1.OxideNodeClass) rack.Bytes {
	total := class.Spec.BootDisk.Size.Value()
	for _, disk := range class.Spec.DataDisks {
		total += disk.Size.Value()
	}
	return rack.Bytes(total)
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
