package status

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/duration"
	resourcehelper "k8s.io/component-helpers/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/output"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/project"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// Pending is the objects of one kind that wait for one reason.
type Pending struct {
	Kind   string   `json:"kind"`
	Names  []string `json:"names"`
	Reason string   `json:"reason"`
}

// pendingList groups objects by kind and reason.
type pendingList []Pending

func (l *pendingList) add(kind string, object client.Object, reason string) {
	if reason == "" {
		return
	}
	i := slices.IndexFunc(*l, func(p Pending) bool { return p.Kind == kind && p.Reason == reason })
	if i < 0 {
		i, *l = len(*l), append(*l, Pending{Kind: kind, Reason: reason})
	}
	(*l)[i].Names = append((*l)[i].Names, cluster.Name(object))
}

// pending lists causes before their effects.
func (f Facts) pending() []Pending {
	all := pendingList{}
	for i := range f.NodeClasses {
		all.add(v1alpha1.Kind, &f.NodeClasses[i], cluster.Unready(&f.NodeClasses[i]))
	}
	for i := range f.NodePools {
		all.add("NodePool", &f.NodePools[i], f.poolReason(&f.NodePools[i]))
	}
	for i := range f.NodeClaims {
		all.add("NodeClaim", &f.NodeClaims[i], f.claimReason(&f.NodeClaims[i]))
	}
	fromKarpenter := f.latestKarpenterEvents()
	var pods pendingList
	for i := range f.Pods {
		if pod := &f.Pods[i]; pod.Spec.NodeName == "" && pod.Status.Phase == corev1.PodPending && pod.DeletionTimestamp == nil {
			pods.add("Pod", pod, f.podReason(pod, fromKarpenter[pod.UID]))
		}
	}
	if len(pods) > 0 {
		all = slices.Concat(all, f.refusals(), pods)
	}
	for i := range f.Services {
		all.add("Service", &f.Services[i], f.serviceReason(&f.Services[i]))
	}
	return all
}

func (f Facts) poolReason(pool *karpv1.NodePool) string {
	if name := pool.Spec.Template.Spec.NodeClassRef.Name; !f.HasNodeClass(name) {
		return "its OxideNodeClass " + name + " does not exist"
	}
	return cluster.Unready(pool)
}

// maxBackoff is the longest that the provider backs off from a shape after a refusal.
const maxBackoff = 16 * time.Minute

// refusals finds the latest launch given up for each cause. Its NodeClaim is deleted at once, so only Events tell.
func (f Facts) refusals() []Pending {
	refused := map[types.UID]bool{}
	for i := range f.Events {
		if event := &f.Events[i]; event.Reason == events.InsufficientCapacityError && f.Now.Sub(cluster.LastSeen(event)) < maxBackoff {
			refused[event.InvolvedObject.UID] = true
		}
	}
	var all []Pending
	told := map[string]bool{events.InsufficientCapacityError: true} // by reason; Karpenter's own only repeats the provider's
	for i := range f.Events {
		if event := &f.Events[i]; refused[event.InvolvedObject.UID] && event.Type == corev1.EventTypeWarning && !told[event.Reason] {
			told[event.Reason] = true
			age := duration.HumanDuration(f.Now.Sub(cluster.LastSeen(event)))
			all = append(all, Pending{"NodeClaim", []string{event.InvolvedObject.Name}, fmt.Sprintf("was refused %s ago (%s): %s", age, event.Reason, event.Message)})
		}
	}
	return all
}

func (f Facts) claimReason(claim *karpv1.NodeClaim) string {
	if claim.DeletionTimestamp != nil {
		return strings.TrimSuffix("is being removed: "+f.Events.Warning(claim.UID), ": ")
	}
	conditions := claim.StatusConditions()
	launched, initialized := conditions.Get(karpv1.ConditionTypeLaunched), conditions.Get(karpv1.ConditionTypeInitialized)
	switch {
	case !launched.IsTrue() && launched.Reason == "AwaitingReconciliation":
		return cmp.Or(f.Events.Warning(claim.UID), "is launching")
	case !launched.IsTrue():
		return "is not launched: " + launched.Message
	case !conditions.Get(karpv1.ConditionTypeRegistered).IsTrue():
		if instance, found := f.Inventory.InstanceOfNode("", claim.Status.ProviderID); found {
			return fmt.Sprintf("its instance is %s, and has not joined yet", instance.State)
		}
		return "its instance is not in the project"
	case !initialized.IsTrue():
		return "has joined, but is not initialised: " + initialized.Message
	}
	return ""
}

// latestKarpenterEvents holds Karpenter's last word on each pod, by the pod's UID.
func (f Facts) latestKarpenterEvents() map[types.UID]*corev1.Event {
	latest := map[types.UID]*corev1.Event{}
	for i := range f.Events {
		event := &f.Events[i]
		if uid := event.InvolvedObject.UID; latest[uid] == nil && cmp.Or(event.Source.Component, event.ReportingController) == "karpenter" {
			latest[uid] = event
		}
	}
	return latest
}

// tooBig finds the requirements that Karpenter recites though they are not the cause.
var tooBig = regexp.MustCompile(`(no instance type has enough resources), requirements=[^{]*resources=`)

func (f Facts) podReason(pod *corev1.Pod, event *corev1.Event) string {
	switch tied := f.volumeReason(pod); {
	case len(pod.Spec.SchedulingGates) > 0:
		return "has the scheduling gate " + pod.Spec.SchedulingGates[0].Name
	case tied != "":
		return tied
	case len(f.NodePools) == 0:
		return "no node fits, and there is no NodePool to make one: see `kubectl oxide init`"
	case event != nil && event.Reason == events.Nominated:
		return "a node is on its way"
	case event != nil:
		return tooBig.ReplaceAllString(strings.TrimPrefix(event.Message, "Failed to schedule pod, "), "$1 for ") + f.quotaHint(pod)
	case schedulerMessage(pod) != "":
		return schedulerMessage(pod) + f.quotaHint(pod)
	}
	return "has not been looked at yet"
}

func schedulerMessage(pod *corev1.Pod) string {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled {
			return condition.Message
		}
	}
	return ""
}

// quotaHint is needed because Karpenter knows only that shapes are unavailable, and not why.
func (f Facts) quotaHint(pod *corev1.Pod) string {
	requests := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
	free := project.Minus(f.Utilization.Capacity, f.Utilization.Provisioned)
	switch {
	case requests.Cpu().CmpInt64(free.CPUs) >= 0:
		return fmt.Sprintf(" (the silo's quota has only %s left)", output.Count(int(free.CPUs), "vCPU"))
	case requests.Memory().CmpInt64(free.Memory) >= 0:
		return fmt.Sprintf(" (the silo's quota has only %s of memory left)", output.Size(free.Memory))
	}
	return ""
}

func (f Facts) serviceReason(service *corev1.Service) string {
	ready := meta.FindStatusCondition(service.Status.Conditions, servicespec.ReadyCondition)
	switch {
	case service.DeletionTimestamp != nil:
		return strings.TrimSuffix("is being removed: "+f.Events.Warning(service.UID), ": ")
	case ready != nil && ready.Status != metav1.ConditionTrue:
		return strings.Join(append([]string{ready.Message}, f.HostPortConflicts(service)...), "; ")
	case len(service.Status.LoadBalancer.Ingress) == 0:
		return cmp.Or(f.Events.Warning(service.UID), "has no address yet; if this lasts, see whether the CCM runs")
	}
	return ""
}
