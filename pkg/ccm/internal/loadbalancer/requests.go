package loadbalancer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/firewallrules"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// ErrPending is the error of a request that ended before the Service was settled.
var ErrPending = errors.New("the load balancer is still being set up")

// Ensure waits until the Service is served, or cannot be.
func (r *Reconciler) Ensure(ctx context.Context, service *corev1.Service) error {
	settled := make(chan error, 1)
	r.mu.Lock()
	s := r.stateOf(service.UID)
	s.watchers = append(s.watchers, settled)
	r.mu.Unlock()
	r.Wake()
	select {
	case err := <-settled:
		return err
	case <-ctx.Done():
		r.mu.Lock()
		defer r.mu.Unlock()
		s.watchers = slices.DeleteFunc(s.watchers, func(watcher chan error) bool { return watcher == settled })
		return cmp.Or(r.rack.lastFailure(), ErrPending)
	}
}

// Exists reports whether anything is left of a Service's load balancer: an address, a rule or our condition.
func (r *Reconciler) Exists(ctx context.Context, service *corev1.Service) (exists bool, err error) {
	if service.Spec.LoadBalancerClass != nil {
		return false, nil
	}
	if meta.FindStatusCondition(service.Status.Conditions, servicespec.ReadyCondition) != nil {
		return true, nil
	}
	err = r.runAlone(ctx, service, func(j *job) error {
		if exists = len(j.holding.All()) > 0 || j.written != nil; exists {
			return nil
		}
		exists, err = j.hasRules(ctx)
		return err
	})
	return exists, err
}

// Delete gives up the addresses and rules of a Service that is going, or is no longer a LoadBalancer.
// One that has already gone is the collector's: the library asks for it just when a restored Service takes its name.
func (r *Reconciler) Delete(ctx context.Context, service *corev1.Service) error {
	// A lister fails only for an object that it does not have.
	current, _ := r.Services.Lister().Services(service.Namespace).Get(service.Name)
	if current == nil || current.UID != service.UID || service.Spec.LoadBalancerClass != nil {
		return nil
	}
	return r.runAlone(ctx, service, func(j *job) error {
		for _, held := range j.holding.All() {
			if err := j.release(ctx, held); err != nil {
				return err
			}
		}
		clear(j.lent)
		found, err := j.hasRules(ctx)
		if found {
			err = j.firewall.Apply(ctx, firewallrules.Opening{Owner: j.claimant.Owner})
		}
		if err != nil {
			return err
		}
		return j.clearStatus(ctx)
	})
}

// runAlone runs work as the Service's one job, on a fresh list of addresses: what it misses would leak.
func (r *Reconciler) runAlone(ctx context.Context, service *corev1.Service, work func(*job) error) error {
	if err := r.awaitTurn(ctx, service); err != nil {
		return err
	}
	j := r.begin(r.balancerOf(service), nil)
	r.mu.Unlock()
	defer r.end(j, "", outcome{})

	ips, err := r.Inventory.FloatingIPs.List(ctx, 0)
	if err != nil {
		return fmt.Errorf("listing floating IPs: %w", err)
	}
	r.mu.Lock()
	r.resolveAlone(j, ips)
	r.mu.Unlock()
	return work(j)
}

// awaitTurn returns, unless it fails, with the mutex held and no job under way for the Service.
func (r *Reconciler) awaitTurn(ctx context.Context, service *corev1.Service) error {
	for {
		r.mu.Lock()
		working := r.stateOf(service.UID).working
		if working == nil {
			return nil
		}
		r.mu.Unlock()
		select {
		case <-working:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// resolveAlone finds a job's addresses. The other Services take part, so that it is given none of theirs.
func (r *Reconciler) resolveAlone(j *job, ips []oxide.FloatingIP) {
	balancers := r.listBalancers()
	if i := slices.IndexFunc(balancers, func(b *balancer) bool { return b.service.UID == j.service.UID }); i >= 0 {
		balancers[i] = j.balancer
	} else {
		balancers = append(balancers, j.balancer)
	}
	j.claimant.Frozen, j.claimant.Leaving = true, true
	hosts, pools := r.rack.current()
	j.fleet = r.surveyFleet(hosts, ips)
	// Until the watches have synced, nothing shows whether a node is protected.
	for _, m := range j.fleet.members {
		m.repairable = m.repairable && r.watches.HasSynced()
	}
	r.resolveAddresses(balancers, ips, pools, j.fleet)
}

func (j *job) clearStatus(ctx context.Context) error {
	services := j.Kube.CoreV1().Services(j.service.Namespace)
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		current, err := services.Get(ctx, j.service.Name, metav1.GetOptions{})
		if err != nil || current.UID != j.service.UID || current.Spec.LoadBalancerClass != nil {
			return err
		}
		meta.RemoveStatusCondition(&current.Status.Conditions, servicespec.ReadyCondition)
		current.Status.LoadBalancer = corev1.LoadBalancerStatus{}
		_, err = services.UpdateStatus(ctx, current, metav1.UpdateOptions{})
		return err
	})
	if j.written = nil; apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
