package garbagecollection

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/companion"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/plan"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// removeLeftovers takes our condition and companion from each Service that stopped being ours with no clean-up,
// as when its finalizer was removed by hand. They would go on naming, and using, a holder that it no longer has.
func (c *Collector) removeLeftovers(ctx context.Context) error {
	// A lister fails only on a selector.
	services, _ := c.Services.List(labels.Everything())
	var errs []error
	for _, service := range services {
		if servicespec.IsCompanion(service) && c.isOrphan(ctx, service) {
			errs = append(errs, companion.Client{Kube: c.Kube}.Delete(ctx, service))
		}
		if plan.MayHaveAddresses(service) || meta.FindStatusCondition(service.Status.Conditions, servicespec.ReadyCondition) == nil {
			continue
		}
		err := companion.Client{Kube: c.Kube}.DeleteOf(ctx, service)
		if err == nil {
			service = service.DeepCopy()
			meta.RemoveStatusCondition(&service.Status.Conditions, servicespec.ReadyCondition)
			meta.RemoveStatusCondition(&service.Status.Conditions, servicespec.ProxyCondition)
			_, err = c.Kube.CoreV1().Services(service.Namespace).UpdateStatus(ctx, service, metav1.UpdateOptions{})
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// isOrphan finds the companions that Kubernetes will not delete with their Service, as after kubectl delete --cascade=orphan.
func (c *Collector) isOrphan(ctx context.Context, companion *corev1.Service) bool {
	name := companion.Labels[servicespec.CompanionOf]
	if _, err := c.Services.Services(companion.Namespace).Get(name); err == nil || name == "" {
		return false
	}
	_, err := c.Kube.CoreV1().Services(companion.Namespace).Get(ctx, name, metav1.GetOptions{})
	return apierrors.IsNotFound(err)
}
