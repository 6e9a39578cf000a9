// Package garbagecollection gives up the addresses and firewall rules of Services that have gone.
//
// A Service's finalizer (k8s.io/cloud-provider/controllers/service) normally keeps it until we have cleaned up. But
// someone can remove the finalizer, and the rack's addresses are finite. A Service is also missing when its cluster
// is being restored from a backup, and then its address, which DNS points at, must survive. So only what has our mark
// is collected, under the grace period and the breaker of package orphan, and after a last look at the API server.
package garbagecollection

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"
	"k8s.io/utils/ptr"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/firewall"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/ipam"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/plan"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/clone"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/firewallrules"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/orphan"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// Collections are half a grace period apart, within these bounds.
const (
	shortestInterval = 5 * time.Second
	longestInterval  = 2 * time.Minute
)

// Collector collects for one cluster.
type Collector struct {
	ClusterID   string
	GracePeriod time.Duration
	ReportOnly  bool
	Kube        kubernetes.Interface
	Services    corelisters.ServiceLister
	Addresses   ipam.Client
	// Firewall is nil if rules may not be written.
	Firewall *firewall.Firewall
	// IsNode reports whether an instance is a Node of the cluster, and IsShown whether an address is in some Service's status.
	IsNode          func(instanceID string) bool
	IsShown         func(netip.Addr) bool
	Clones          *clone.Detector
	Clock           clock.PassiveClock
	Collected       prometheus.Counter
	Orphans, Halted prometheus.Gauge

	timer      orphan.Timer[plan.Key]
	orphanKeys atomic.Pointer[[]string]
	halted     atomic.Bool
}

// IsHalted reports whether the last collection found too many orphans. Any goroutine may call it.
func (c *Collector) IsHalted() bool { return c.halted.Load() }

// OrphanKeys returns the owners that the last collection found gone. Any goroutine may call it.
func (c *Collector) OrphanKeys() []string { return ptr.Deref(c.orphanKeys.Load(), nil) }

// resources is what one Frontend has on the rack.
type resources struct {
	owner     ownership.Mark
	addresses []ipam.Address
	hasRules  bool
}

// Collect looks once, and returns the time until it should again.
func (c *Collector) Collect(ctx context.Context) time.Duration {
	interval := min(max(c.GracePeriod/2, shortestInterval), longestInterval)
	if err := errors.Join(c.collect(ctx, interval), c.removeLeftovers(ctx)); err != nil && ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, "Collecting addresses and firewall rules")
	}
	return interval
}

func (c *Collector) collect(ctx context.Context, maxAge time.Duration) error {
	// The rack is read before the cluster, so that everything on it has an owner that the cluster has seen.
	all, err := c.list(ctx, maxAge)
	if err != nil {
		return err
	}
	orphans, missing := c.findOrphans(all)
	total := countOwners(slices.Collect(maps.Values(all)))
	var keys []string
	for key := range orphans {
		keys = append(keys, string(key))
	}
	c.orphanKeys.Store(&keys)
	if c.halted.Store(orphan.TooMany(missing, total)); c.IsHalted() {
		c.Halted.Set(1)
		c.timer.Reset()
		return fmt.Errorf("%d of the %d Services with addresses or rules on the rack are gone, as after a restore or in a clone of the cluster: nothing is collected",
			missing, total)
	}
	if c.Halted.Set(0); c.Clones.Possible() {
		c.timer.Reset()
		return nil
	}
	c.timer.Observe(c.Clock.Now(), slices.Collect(maps.Keys(orphans)))
	var errs []error
	for key, left := range orphans {
		switch {
		case c.timer.Age(c.Clock.Now(), key) < c.GracePeriod:
		case c.ReportOnly:
			klog.FromContext(ctx).Info("A Service is gone, and what it had is not collected under --gc-report-only", "service", left.owner.Name)
		default:
			if err := c.dispose(ctx, left); !errors.Is(err, ipam.ErrStale) {
				errs = append(errs, err)
			}
		}
	}
	return errors.Join(errs...)
}

func (c *Collector) list(ctx context.Context, maxAge time.Duration) (map[plan.Key]resources, error) {
	if err := c.Addresses.Refresh(ctx, maxAge); err != nil {
		return nil, err
	}
	all := map[plan.Key]resources{}
	for _, address := range c.Addresses.Cached() {
		if mark, ours := ownership.Ours(address.Description, c.ClusterID, ownership.Service); ours && !ipam.IsReleased(mark) {
			all[mark.UID] = resources{owner: mark, addresses: append(all[mark.UID].addresses, address)}
		}
	}
	if c.Firewall == nil {
		return all, nil
	}
	owners, err := c.Firewall.Owners(ctx, c.ClusterID)
	for key, mark := range owners {
		all[key] = resources{owner: mark, addresses: all[key].addresses, hasRules: true}
	}
	return all, err
}

// findOrphans also counts the owners that are missing. That leaves out those that have been restored:
// a Service with a new UID has taken their place, and shows all their addresses.
func (c *Collector) findOrphans(all map[plan.Key]resources) (map[plan.Key]resources, int) {
	orphans, addresses, missing := map[plan.Key]resources{}, 0, []resources{}
	for key, left := range all {
		namespace, _, _ := servicespec.SplitName(left.owner)
		// A lister fails only on a selector.
		services, _ := c.Services.Services(namespace).List(labels.Everything())
		if left.isOwnedByAny(services) {
			continue
		}
		orphans[key], addresses = left, addresses+len(left.addresses)
		successor := left.successorAmong(services)
		if successor == nil || !servicespec.IsOurs(successor) ||
			slices.ContainsFunc(left.addresses, func(address ipam.Address) bool { return !slices.Contains(plan.Shown(successor), address.IP) }) {
			missing = append(missing, left)
		}
	}
	c.Orphans.Set(float64(addresses))
	return orphans, countOwners(missing)
}

// countOwners counts a Service once, however many addresses it has.
func countOwners(all []resources) int {
	owners := map[plan.Key]bool{}
	for _, r := range all {
		first, _ := servicespec.SplitIndex(r.owner)
		owners[first.UID] = true
	}
	return len(owners)
}

// isOwnedByAny also counts a Service that shows a shared address and lacks its key, which may only be mistyped.
func (r resources) isOwnedByAny(services []*corev1.Service) bool {
	_, _, sharedKey := servicespec.SplitName(r.owner)
	return slices.ContainsFunc(services, func(service *corev1.Service) bool {
		shows := func(address ipam.Address) bool { return slices.Contains(plan.Shown(service), address.IP) }
		return plan.MayHaveAddresses(service) && (servicespec.IsOwner(service, r.owner) || (sharedKey != "" && slices.ContainsFunc(r.addresses, shows)))
	})
}

// successorAmong returns the Service that has the owner's name, or nil.
func (r resources) successorAmong(services []*corev1.Service) *corev1.Service {
	_, name, _ := servicespec.SplitName(r.owner)
	if i := slices.IndexFunc(services, func(service *corev1.Service) bool { return service.Name == name }); i >= 0 {
		return services[i]
	}
	return nil
}

func (c *Collector) dispose(ctx context.Context, left resources) error {
	namespace, _, _ := servicespec.SplitName(left.owner)
	list, err := c.Kube.CoreV1().Services(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	var services []*corev1.Service
	for i := range list.Items {
		services = append(services, &list.Items[i])
	}
	if left.isOwnedByAny(services) {
		return nil
	}
	for _, address := range left.addresses {
		// A restored Service has a new UID, and takes over the address that its status shows.
		if slices.Contains(plan.Shown(left.successorAmong(services)), address.IP) {
			continue
		}
		if err := c.free(ctx, address); err != nil {
			return err
		}
		c.Collected.Inc()
	}
	if !left.hasRules {
		return nil
	}
	return c.Firewall.Apply(ctx, firewallrules.Opening{Owner: left.owner})
}

func (c *Collector) free(ctx context.Context, known ipam.Address) error {
	address, err := c.Addresses.Confirm(ctx, known)
	mark, _ := ownership.ParseMark(address.Description)
	switch {
	case err != nil:
		return err
	case address.InstanceID == "":
	case !c.IsNode(address.InstanceID):
		return fmt.Errorf("%s has no Service, but is in use on instance %s, which is not a Node of this cluster: it is not collected", address.ByName(), address.InstanceID)
	// Another Service may have borrowed a kept address since its owner went.
	case !mark.Keep || !c.IsShown(address.IP):
		if err := c.Addresses.Detach(ctx, address); err != nil {
			return fmt.Errorf("detaching %s: %w", address.ByName(), err)
		}
	}
	return c.Addresses.Free(ctx, address, mark)
}
