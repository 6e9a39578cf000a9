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

const (
	afterServices = "goes after the Services"
	notDeleted    = "has not been deleted yet"
)

// diagnostics is what the cluster can say about an object that will not go.
type diagnostics struct {
	cluster.Owners
	installed cluster.Installation
	events    cluster.Events
	pods      corev1.PodList
	budgets   policyv1.PodDisruptionBudgetList
}

// explain gives each remaining item that has no reason yet the best one that the cluster shows.
func explain(ctx context.Context, kube client.Reader, remaining []Item) ([]Item, error) {
	if kube == nil {
		return remaining, nil
	}
	d, err := readDiagnostics(ctx, kube)
	if err != nil {
		return remaining, err
	}
	d.Services = slices.DeleteFunc(d.Services, func(service corev1.Service) bool {
		return !slices.ContainsFunc(remaining, func(item Item) bool { return item.ID == string(service.UID) })
	})
	reasons := map[string]string{}
	for i := range d.Services {
		service := &d.Services[i]
		reasons[string(service.UID)] = cmp.Or(notRunning(d.installed.CCM), d.events.Warning(service.UID), heldBy(service, "the CCM"))
	}
	for i := range d.NodePools {
		reasons[string(d.NodePools[i].UID)] = cmp.Or(d.waitsForServices(), heldBy(&d.NodePools[i], "the provider"))
	}
	for i := range d.NodeClaims {
		claim := &d.NodeClaims[i]
		reasons[string(claim.UID)] = cmp.Or(d.waitsForServices(), notRunning(d.installed.Provider), d.drainBlocker(claim), d.events.Warning(claim.UID), heldBy(claim, "the provider"))
	}
	explained := slices.Clone(remaining)
	for i, item := range explained {
		explained[i].Reason = cmp.Or(item.Reason, reasons[item.ID])
		if explained[i].Reason == "" && (item.Kind.isVolumeData() || item.Kind == PersistentVolume) {
			explained[i].Reason, explained[i].follows = "goes after the nodes", true
		} else if explained[i].Reason == "" && item.Owner != "" {
			explained[i].Reason, explained[i].follows = "goes with "+item.Owner, true
		}
		explained[i].follows = explained[i].follows || explained[i].Reason == afterServices || explained[i].Reason == notDeleted
	}
	return explained, nil
}

func readDiagnostics(ctx context.Context, kube client.Reader) (d diagnostics, err error) {
	if d.Owners, err = cluster.ReadOwners(ctx, kube); err != nil {
		return d, err
	}
	if d.installed, err = cluster.ReadInstallation(ctx, kube); err != nil {
		return d, err
	}
	if d.events, err = cluster.ReadEvents(ctx, kube); err != nil {
		return d, err
	}
	return d, cmp.Or(kube.List(ctx, &d.pods), kube.List(ctx, &d.budgets))
}

func (d diagnostics) waitsForServices() string {
	if len(d.Services) > 0 {
		return afterServices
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
		return notDeleted
	}
	return fmt.Sprintf("has the finalizer %s; see whether %s runs, and what it logs", strings.Join(object.GetFinalizers(), " and "), controller)
}

func (d diagnostics) drainBlocker(claim *karpv1.NodeClaim) string {
	for i := range d.pods.Items {
		pod := &d.pods.Items[i]
		if pod.Spec.NodeName == "" || pod.Spec.NodeName != claim.Status.NodeName || pod.Status.Phase != corev1.PodRunning {
			continue
		}
		if guard := d.guard(pod); guard != "" {
			return fmt.Sprintf("cannot be drained: pod %s is held by %s. Remove that, or pass --skip-drain", cluster.Name(pod), guard)
		}
	}
	return ""
}

// guard names what forbids a pod's eviction.
func (d diagnostics) guard(pod *corev1.Pod) string {
	if value := pod.Annotations[karpv1.DoNotDisruptAnnotationKey]; value != "" && value != "false" {
		return "its annotation " + karpv1.DoNotDisruptAnnotationKey
	}
	for _, budget := range d.budgets.Items {
		selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
		if err == nil && budget.Namespace == pod.Namespace && budget.Status.DisruptionsAllowed == 0 && selector.Matches(labels.Set(pod.Labels)) {
			return "PodDisruptionBudget " + budget.Name
		}
	}
	return ""
}
