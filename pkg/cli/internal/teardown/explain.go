package teardown

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/cluster"
)

// evidence is what the cluster can say about an object that will not go.
type evidence struct {
	cluster.Owners
	installed cluster.Installation
	events    cluster.Events
	pods      corev1.PodList
	budgets   policyv1.PodDisruptionBudgetList
}

// explain gives each remaining item that has no reason yet the best one that the cluster shows.
func (t *Teardown) explain(ctx context.Context, remaining []Item) ([]Item, error) {
	if t.Kube == nil {
		return remaining, nil
	}
	e, err := gather(ctx, t.Kube)
	if err != nil {
		return remaining, err
	}
	e.Services = slices.DeleteFunc(e.Services, func(service corev1.Service) bool {
		return !slices.ContainsFunc(remaining, func(item Item) bool { return item.ID == string(service.UID) })
	})
	reasons := map[string]string{}
	for i := range e.Services {
		service := &e.Services[i]
		reasons[string(service.UID)] = cmp.Or(notRunning(e.installed.CCM), e.events.Warning(service.UID), heldBy(service, "the CCM"))
	}
	for i := range e.NodePools {
		reasons[string(e.NodePools[i].UID)] = cmp.Or(e.turn(), heldBy(&e.NodePools[i], "the provider"))
	}
	for i := range e.NodeClaims {
		claim := &e.NodeClaims[i]
		reasons[string(claim.UID)] = cmp.Or(e.turn(), notRunning(e.installed.Provider), e.drainBlocker(claim), e.events.Warning(claim.UID), heldBy(claim, "the provider"))
	}
	explained := slices.Clone(remaining)
	for i, item := range explained {
		explained[i].Reason = cmp.Or(item.Reason, reasons[item.ID])
		if explained[i].Reason == "" && item.Owner != "" {
			explained[i].Reason = "goes with " + item.Owner
		}
	}
	return explained, nil
}

func gather(ctx context.Context, kube client.Reader) (e evidence, err error) {
	if e.Owners, err = cluster.ReadOwners(ctx, kube); err != nil {
		return e, err
	}
	if e.installed, err = cluster.ReadInstallation(ctx, kube); err != nil {
		return e, err
	}
	if e.events, err = cluster.ReadEvents(ctx, kube); err != nil {
		return e, err
	}
	return e, cmp.Or(kube.List(ctx, &e.pods), kube.List(ctx, &e.budgets))
}

func (e evidence) turn() string {
	if len(e.Services) > 0 {
		return "goes after the Services"
	}
	return ""
}

func notRunning(controller *cluster.Controller) string {
	if controller == nil || controller.Deployment.Status.ReadyReplicas > 0 {
		return ""
	}
	return fmt.Sprintf("waits for Deployment %s, which has no ready pod", cluster.Name(controller.Deployment))
}

func heldBy(object client.Object, controller string) string {
	if object.GetDeletionTimestamp() == nil {
		return "has not been deleted yet"
	}
	return fmt.Sprintf("has the finalizer %s; see whether %s runs, and what it logs", strings.Join(object.GetFinalizers(), " and "), controller)
}

func (e evidence) drainBlocker(claim *karpv1.NodeClaim) string {
	for i := range e.pods.Items {
		pod := &e.pods.Items[i]
		if pod.Spec.NodeName == "" || pod.Spec.NodeName != claim.Status.NodeName || pod.Status.Phase != corev1.PodRunning {
			continue
		}
		if guard := e.guard(pod); guard != "" {
			return fmt.Sprintf("cannot be drained: pod %s is held by %s. Remove that, or pass --skip-drain", cluster.Name(pod), guard)
		}
	}
	return ""
}

// guard names what forbids a pod's eviction.
func (e evidence) guard(pod *corev1.Pod) string {
	if value := pod.Annotations[karpv1.DoNotDisruptAnnotationKey]; value != "" && value != "false" {
		return "its annotation " + karpv1.DoNotDisruptAnnotationKey
	}
	for _, budget := range e.budgets.Items {
		selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
		if err == nil && budget.Namespace == pod.Namespace && budget.Status.DisruptionsAllowed == 0 && selector.Matches(labels.Set(pod.Labels)) {
			return "PodDisruptionBudget " + budget.Name
		}
	}
	return ""
}
