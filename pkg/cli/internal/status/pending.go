package status

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/duration"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/explain"
)

// Pending is the objects of one kind that wait for one reason.
type Pending struct {
	Kind   string   `json:"kind"`
	Names  []string `json:"names"`
	Reason string   `json:"reason"`
	// Cause and Fix are as explain gives them.
	Cause explain.Cause `json:"cause"`
	Fix   string        `json:"fix,omitempty"`
}

// pendingList groups objects by kind and reason.
type pendingList []Pending

func (l *pendingList) add(kind string, object client.Object, reason explain.Reason) {
	i := slices.IndexFunc(*l, func(p Pending) bool { return p.Kind == kind && p.Reason == reason.Message && p.Fix == reason.Fix })
	if i < 0 {
		i, *l = len(*l), append(*l, Pending{Kind: kind, Reason: reason.Message, Cause: reason.Cause, Fix: reason.Fix})
	}
	(*l)[i].Names = append((*l)[i].Names, cluster.Name(object))
}

// pending lists causes before their effects.
func (f Facts) pending(ctx context.Context, explainer explain.Explainer, services []corev1.Service) []Pending {
	all := pendingList{}
	for i := range f.NodeClasses {
		if unready := cluster.Unready(&f.NodeClasses[i]); unready != "" {
			all.add(v1alpha1.Kind, &f.NodeClasses[i], explain.Reason{Cause: explain.NodeClassNotReady, Message: unready})
		}
	}
	for _, pool := range f.AllNodePools {
		if reason, faulty := explainer.NodePools.Fault(ctx, pool); faulty {
			all.add("NodePool", pool, reason)
		}
	}
	for i := range f.NodeClaims {
		if reason, waits := f.Claim(&f.NodeClaims[i]); waits {
			all.add("NodeClaim", &f.NodeClaims[i], reason)
		}
	}
	addPendingClaims(&all, f)
	var pods pendingList
	for i := range f.Pods {
		if pod := &f.Pods[i]; pod.Status.Phase == corev1.PodPending && pod.DeletionTimestamp == nil {
			pods.add("Pod", pod, explainer.Pods.Explain(ctx, pod).Reason)
		}
	}
	if len(pods) > 0 {
		all = slices.Concat(all, f.refusals(), pods)
	}
	for i := range services {
		if reason, unserved := explainer.Services.Unserved(ctx, &services[i]); unserved {
			all.add("Service", &services[i], reason)
		}
	}
	return all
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
			all = append(all, Pending{
				Kind: "NodeClaim", Names: []string{event.InvolvedObject.Name}, Cause: explain.Cause(event.Reason),
				Reason: fmt.Sprintf("was refused %s ago (%s): %s", age, event.Reason, event.Message),
			})
		}
	}
	return all
}
