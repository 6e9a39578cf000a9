package garbagecollection

import (
	"context"
	"errors"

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
		if plan.MayHaveAddresses(service) || meta.FindStatusCondition(service.Status.Conditions, servicespec.ReadyCondition) == nil {
			continue
		}
		err := companion.Client{Kube: c.Kube}.DeleteOf(ctx, service)
		if err == nil {
			service = service.DeepCopy()
			meta.RemoveStatusCondition(&service.Status.Conditions, servicespec.ReadyCondition)
			_, err = c.Kube.CoreV1().Services(service.Namespace).UpdateStatus(ctx, service, metav1.UpdateOptions{})
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}
