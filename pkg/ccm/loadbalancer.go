package ccm

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	cloudproviderapi "k8s.io/cloud-provider/api"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// ensureTimeout frees a worker of the service controller. The reconciler carries on.
const ensureTimeout = 15 * time.Second

// loadBalancer implements cloudprovider.LoadBalancer. The nodes that the library offers are not used,
// as it ignores their health.
type loadBalancer struct {
	reconciler *loadbalancer.Reconciler
}

func (loadBalancer) GetLoadBalancerName(_ context.Context, clusterName string, service *corev1.Service) string {
	return servicespec.LegacyName(clusterName, service.Namespace, service.Name)
}

func (l loadBalancer) GetLoadBalancer(ctx context.Context, _ string, service *corev1.Service) (*corev1.LoadBalancerStatus, bool, error) {
	exists, err := l.reconciler.Exists(ctx, service)
	return &service.Status.LoadBalancer, exists, err
}

// EnsureLoadBalancer returns the status that it was given, so that the library writes none.
// The library's patch has no resource version, and could undo a newer failover.
func (l loadBalancer) EnsureLoadBalancer(ctx context.Context, _ string, service *corev1.Service, _ []*corev1.Node) (*corev1.LoadBalancerStatus, error) {
	ctx, cancel := context.WithTimeout(ctx, ensureTimeout)
	defer cancel()
	err := l.reconciler.Ensure(ctx, service)
	if errors.Is(err, loadbalancer.ErrPending) {
		err = cloudproviderapi.NewRetryError(err.Error(), time.Second)
	}
	return &service.Status.LoadBalancer, err
}

func (l loadBalancer) UpdateLoadBalancer(context.Context, string, *corev1.Service, []*corev1.Node) error {
	l.reconciler.Wake()
	return nil
}

func (l loadBalancer) EnsureLoadBalancerDeleted(ctx context.Context, _ string, service *corev1.Service) error {
	return l.reconciler.Delete(ctx, service)
}
