package loadbalancer

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/retry"
	cloudproviderapi "k8s.io/cloud-provider/api"
	"k8s.io/utils/ptr"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/plan"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// This file implements cloudprovider.LoadBalancer. The nodes that the library offers are not used, as it ignores their health.

// ensureTimeout frees a worker of the service controller. The Reconciler carries on.
const ensureTimeout = 15 * time.Second

var errPending error = cloudproviderapi.NewRetryError("the load balancer is still being set up", time.Second)

// GetLoadBalancerName returns the name that a Service's address has, unless that was taken.
func (r *Reconciler) GetLoadBalancerName(_ context.Context, clusterName string, service *corev1.Service) string {
	return servicespec.LegacyName(clusterName, service.Namespace, service.Name)
}

// EnsureLoadBalancer waits until the Service is served, or cannot be.
// It returns the status that it was given, so that the library writes none.
func (r *Reconciler) EnsureLoadBalancer(ctx context.Context, _ string, service *corev1.Service, _ []*corev1.Node) (*corev1.LoadBalancerStatus, error) {
	ctx, cancel := context.WithTimeout(ctx, ensureTimeout)
	defer cancel()
	settled := make(chan error, 1)
	r.mu.Lock()
	e := r.queue.entry(plan.KeyOf(service))
	e.waiters = append(e.waiters, settled)
	r.mu.Unlock()
	r.wake.raise()
	select {
	case err := <-settled:
		return &service.Status.LoadBalancer, err
	case <-ctx.Done():
		r.mu.Lock()
		defer r.mu.Unlock()
		e.waiters = slices.DeleteFunc(e.waiters, func(waiter chan error) bool { return waiter == settled })
		return &service.Status.LoadBalancer, cmp.Or(ptr.Deref(r.poller.failure.Load(), nil), errPending)
	}
}

// UpdateLoadBalancer asks for a new plan.
func (r *Reconciler) UpdateLoadBalancer(context.Context, string, *corev1.Service, []*corev1.Node) error {
	r.wake.raise()
	return nil
}

// GetLoadBalancer reports whether anything is left of a Service's load balancer: an address, a rule or our condition.
// If nothing is, the library skips EnsureLoadBalancerDeleted.
func (r *Reconciler) GetLoadBalancer(ctx context.Context, _ string, service *corev1.Service) (_ *corev1.LoadBalancerStatus, exists bool, err error) {
	if service.Spec.LoadBalancerClass != nil || hasCondition(service) {
		return &service.Status.LoadBalancer, service.Spec.LoadBalancerClass == nil, nil
	}
	err = r.asWriter(ctx, service, func(s *syncer) (err error) {
		if exists = len(s.f.Assignment.All()) > 0 || slices.ContainsFunc(s.f.Services, hasCondition); !exists {
			exists, err = s.rules.exist(ctx)
		}
		return err
	})
	return &service.Status.LoadBalancer, exists, err
}

func hasCondition(service *corev1.Service) bool {
	return meta.FindStatusCondition(service.Status.Conditions, servicespec.ReadyCondition) != nil
}

// EnsureLoadBalancerDeleted gives up the addresses and rules of a Service that is going, or is no longer a LoadBalancer.
// One that has already gone is the collector's: the library asks for it just when a restored Service takes its name.
func (r *Reconciler) EnsureLoadBalancerDeleted(ctx context.Context, _ string, service *corev1.Service) error {
	// A lister fails only for an object that it does not have.
	current, _ := r.Services.Lister().Services(service.Namespace).Get(service.Name)
	if current == nil || current.UID != service.UID || service.Spec.LoadBalancerClass != nil {
		return nil
	}
	return r.asWriter(ctx, service, func(s *syncer) error {
		if _, err := s.allocator.release(ctx, s.f.Assignment.All()); err != nil {
			return err
		}
		s.f.State.Borrowed = nil
		if err := s.rules.remove(ctx); err != nil {
			return err
		}
		s.f.Services = nil
		return retry.RetryOnConflict(retry.DefaultRetry, func() error {
			return utilerrors.FilterOut(r.clearStatus(ctx, service), apierrors.IsNotFound)
		})
	})
}

func (r *Reconciler) clearStatus(ctx context.Context, service *corev1.Service) error {
	services := r.Kube.CoreV1().Services(service.Namespace)
	current, err := services.Get(ctx, service.Name, metav1.GetOptions{})
	if err != nil || current.UID != service.UID || current.Spec.LoadBalancerClass != nil {
		return err
	}
	meta.RemoveStatusCondition(&current.Status.Conditions, servicespec.ReadyCondition)
	current.Status.LoadBalancer = corev1.LoadBalancerStatus{}
	_, err = services.UpdateStatus(ctx, current, metav1.UpdateOptions{})
	return err
}

// asWriter runs work in place of a sync of a Service that is going, on a fresh list of addresses: what it missed would leak.
func (r *Reconciler) asWriter(ctx context.Context, service *corev1.Service, work func(*syncer) error) error {
	if !cache.WaitForCacheSync(ctx.Done(), r.clones.HasSynced) {
		return ctx.Err()
	}
	e, err := r.acquire(ctx, plan.KeyOf(service))
	if err != nil {
		return err
	}
	err = r.addresses.Refresh(ctx, 0)
	f := r.terminating(service)
	defer r.finish(e, f, plan.Summary{}, result{})
	if err != nil {
		return fmt.Errorf("listing floating IPs: %w", err)
	}
	return work(r.newSyncer(f, e))
}

// acquire waits until a Frontend has no writer, and makes the caller that.
func (r *Reconciler) acquire(ctx context.Context, key plan.Key) (*entry, error) {
	for {
		r.mu.Lock()
		e := r.queue.entry(key)
		busy := e.done
		if busy == nil {
			e.done = make(chan struct{})
		}
		r.mu.Unlock()
		if busy == nil {
			return e, nil
		}
		select {
		case <-busy:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// terminating returns a Service's Frontend with all its addresses. The others take part, so that it is given none of theirs.
func (r *Reconciler) terminating(service *corev1.Service) *plan.Frontend {
	r.mu.Lock()
	defer r.mu.Unlock()
	services := r.listServices()
	i := slices.IndexFunc(services, func(other *corev1.Service) bool { return other.UID == service.UID })
	if i < 0 {
		i, services = len(services), append(services, nil)
	}
	services[i] = service
	frontends := r.frontends(services)
	frontends[i].Frozen, frontends[i].Terminating = true, true
	r.assign(frontends)
	return frontends[i]
}
