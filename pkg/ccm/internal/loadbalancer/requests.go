package loadbalancer

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/tools/cache"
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
	r.waiters[settled] = service.UID
	r.mu.Unlock()
	r.wake.raise()
	select {
	case err := <-settled:
		return &service.Status.LoadBalancer, err
	case <-ctx.Done():
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.waiters, settled)
		return &service.Status.LoadBalancer, cmp.Or(ptr.Deref(r.poller.failure.Load(), nil), errPending)
	}
}

// UpdateLoadBalancer asks for a new plan.
func (r *Reconciler) UpdateLoadBalancer(context.Context, string, *corev1.Service, []*corev1.Node) error {
	r.wake.raise()
	return nil
}

// GetLoadBalancer reports whether anything is left of a Service's load balancer: an address, a rule, a companion or our condition.
// If nothing is, the library skips EnsureLoadBalancerDeleted.
func (r *Reconciler) GetLoadBalancer(ctx context.Context, _ string, service *corev1.Service) (_ *corev1.LoadBalancerStatus, exists bool, err error) {
	if service.Spec.LoadBalancerClass != nil || hasCondition(service) {
		return &service.Status.LoadBalancer, service.Spec.LoadBalancerClass == nil, nil
	}
	err = r.asWriter(ctx, service, func(syncers []*syncer) (err error) {
		for _, s := range syncers {
			m := s.f.Member(service.UID)
			exists = exists || hasCondition(m.Service) || (s.f.Terminating && len(s.f.Assignment.All()) > 0)
		}
		if !exists {
			exists, err = syncers[0].publisher.companions.HasOne(ctx, service)
		}
		if !exists && err == nil {
			exists, err = syncers[0].rules.exist(ctx, service)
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
	return r.asWriter(ctx, service, func(syncers []*syncer) error {
		for _, s := range syncers {
			if !s.f.Terminating {
				continue
			}
			if _, err := s.allocator.release(ctx, s.f.Assignment.All()); err != nil {
				return err
			}
			s.f.State.Borrowed = nil
		}
		if err := syncers[0].rules.remove(ctx, service); err != nil {
			return err
		}
		return syncers[0].publisher.withdraw(ctx, service)
	})
}

// asWriter runs work in place of the syncs of a Service that is going, on a fresh list of addresses: what it missed would leak.
// Work gets a syncer for each of the Service's Frontends. Those that no other Service needs are Terminating.
func (r *Reconciler) asWriter(ctx context.Context, service *corev1.Service, work func([]*syncer) error) error {
	if !cache.WaitForCacheSync(ctx.Done(), r.clones.HasSynced) {
		return ctx.Err()
	}
	// The first list shows which Frontends there are. The second shows what their last syncs did.
	if err := r.addresses.Refresh(ctx, 0); err != nil {
		return fmt.Errorf("listing addresses: %w", err)
	}
	entries, waited := map[plan.Key]*entry{}, false
	defer r.release(entries)
	for _, f := range r.terminating(service) {
		e, wasBusy, err := r.acquire(ctx, f.Key())
		if err != nil {
			return err
		}
		entries[f.Key()], waited = e, waited || wasBusy
	}
	if waited {
		if err := r.addresses.Refresh(ctx, 0); err != nil {
			return fmt.Errorf("listing addresses: %w", err)
		}
	}
	var syncers []*syncer
	for _, f := range r.terminating(service) {
		if entries[f.Key()] == nil {
			return errPending
		}
		syncers = append(syncers, r.newSyncer(f, entries[f.Key()]))
	}
	err := work(syncers)
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range syncers {
		entries[s.f.Key()].state = s.f.State
	}
	return err
}

// acquire waits until a Frontend has no writer, and makes the caller that.
func (r *Reconciler) acquire(ctx context.Context, key plan.Key) (_ *entry, waited bool, _ error) {
	for ; ; waited = true {
		r.mu.Lock()
		e := r.queue.entry(key)
		busy := e.done
		if busy == nil {
			e.done = make(chan struct{})
		}
		r.mu.Unlock()
		if busy == nil {
			return e, waited, nil
		}
		select {
		case <-busy:
		case <-ctx.Done():
			return nil, waited, ctx.Err()
		}
	}
}

func (r *Reconciler) release(entries map[plan.Key]*entry) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range entries {
		e.finish(e.state, plan.Summary{}, result{}, r.Clock.Now())
	}
	r.wake.raise()
}

// terminating returns a Service's Frontends with all their addresses. The others take part, so that it is given none of theirs.
func (r *Reconciler) terminating(service *corev1.Service) (own []*plan.Frontend) {
	r.mu.Lock()
	defer r.mu.Unlock()
	services := r.services.list(r.Clock.Now())
	i := slices.IndexFunc(services, func(other *corev1.Service) bool { return other.UID == service.UID })
	if i < 0 {
		i, services = len(services), append(services, nil)
	}
	services[i] = service
	frontends, addresses := r.frontends(services)
	for _, f := range frontends {
		if f.Member(service.UID) == nil {
			continue
		}
		// A sharer that replaces this one is refused for as long as this one has its ports, and is to get the address then.
		isWanted := slices.ContainsFunc(services, func(other *corev1.Service) bool {
			if other == service || !servicespec.IsOurs(other) || other.DeletionTimestamp != nil || !servicespec.IsOwner(other, f.Owner) {
				return false
			}
			_, mistake := servicespec.Parse(other)
			return mistake == nil
		})
		if own = append(own, f); !isWanted && !slices.ContainsFunc(f.ActiveMembers(), func(m *plan.Member) bool { return m.Service != service }) {
			f.Frozen, f.Terminating = true, true
		}
	}
	r.assign(frontends, addresses)
	return own
}
