package loadbalancer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/address"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/firewallrules"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/orphan"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

const (
	longestCollectionInterval  = 2 * time.Minute
	shortestCollectionInterval = 5 * time.Second
)

// collector gives up the addresses and rules of Services that went without their finalizer.
type collector struct {
	*Reconciler
	// missingSince is by the UID of the Service.
	missingSince map[types.UID]time.Time
}

// estate is what a Service has on the rack.
type estate struct {
	owner     ownership.Mark
	addresses []oxide.FloatingIP
	hasRules  bool
	// restored means that a Service with a new UID has taken the owner's place and shows all its addresses.
	restored bool
}

func (c *collector) collect(ctx context.Context) time.Duration {
	interval := min(max(c.GCGracePeriod/2, shortestCollectionInterval), longestCollectionInterval)
	if err := c.sweep(ctx, interval); err != nil && ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, "Collecting floating IPs and firewall rules")
	}
	return interval
}

func (c *collector) sweep(ctx context.Context, maxAge time.Duration) error {
	// The rack is read before the cluster, so that everything on it has an owner that the cluster has seen.
	estates, err := c.estates(ctx, maxAge)
	if err != nil {
		return err
	}
	orphans, orphanedAddresses := c.orphans(estates)
	missing := len(slices.DeleteFunc(slices.Clone(orphans), func(e estate) bool { return e.restored }))
	halted := orphan.TooMany(missing, len(estates))
	c.metrics.orphans.Set(float64(orphanedAddresses))
	c.metrics.collectionHalted.Set(oneIf(halted))
	if halted {
		// The grace period starts again once the alarm is over, or the first Service restored would doom the rest.
		c.missingSince = nil
		return fmt.Errorf("%d of the %d Services with addresses or rules on the rack are gone, as after a restore or in a clone of the cluster: nothing is collected",
			missing, len(estates))
	}
	var errs []error
	for _, orphan := range orphans {
		switch {
		case c.Clock.Since(c.missingSince[orphan.owner.UID]) < c.GCGracePeriod:
		case c.GCReportOnly:
			klog.FromContext(ctx).Info("A Service is gone, and what it had is not collected under --gc-report-only", "service", orphan.owner.Name)
		default:
			errs = append(errs, c.dispose(ctx, orphan))
		}
	}
	return errors.Join(errs...)
}

func (c *collector) estates(ctx context.Context, maxAge time.Duration) (map[types.UID]estate, error) {
	ips, err := c.Inventory.FloatingIPs.List(ctx, maxAge)
	if err != nil {
		return nil, err
	}
	estates := map[types.UID]estate{}
	for _, ip := range ips {
		if mark, ours := ownership.Ours(ip.Description, c.ClusterID, ownership.Service); ours && !address.IsReleased(mark) {
			estates[mark.UID] = estate{owner: mark, addresses: append(estates[mark.UID].addresses, ip)}
		}
	}
	if c.FirewallMode == servicespec.FirewallNone {
		return estates, nil
	}
	owners, err := c.firewall.Owners(ctx, c.ClusterID)
	for uid, mark := range owners {
		estates[uid] = estate{owner: mark, addresses: estates[uid].addresses, hasRules: true}
	}
	return estates, err
}

func (c *collector) orphans(estates map[types.UID]estate) (orphans []estate, addresses int) {
	missingSince := map[types.UID]time.Time{}
	for uid, e := range estates {
		namespace, name, _ := strings.Cut(e.owner.Name, "/")
		service, err := c.Services.Lister().Services(namespace).Get(name)
		if err == nil && isOwner(service, e.owner) {
			continue
		}
		e.restored = err == nil && servicespec.IsOurs(service) &&
			!slices.ContainsFunc(e.addresses, func(ip oxide.FloatingIP) bool { return !shows(service, ip) })
		orphans, addresses = append(orphans, e), addresses+len(e.addresses)
		if missingSince[uid] = c.missingSince[uid]; missingSince[uid].IsZero() {
			missingSince[uid] = c.Clock.Now()
		}
	}
	c.missingSince = missingSince
	return orphans, addresses
}

func isOwner(service *corev1.Service, owner ownership.Mark) bool {
	return service.UID == owner.UID && mayHaveAddresses(service)
}

func shows(service *corev1.Service, ip oxide.FloatingIP) bool {
	return slices.ContainsFunc(service.Status.LoadBalancer.Ingress, func(entry corev1.LoadBalancerIngress) bool { return entry.IP == ip.IP.String() })
}

func (c *collector) dispose(ctx context.Context, orphan estate) error {
	namespace, name, _ := strings.Cut(orphan.owner.Name, "/")
	service, err := c.Kube.CoreV1().Services(namespace).Get(ctx, name, metav1.GetOptions{})
	if (err == nil && isOwner(service, orphan.owner)) || (err != nil && !apierrors.IsNotFound(err)) {
		return err
	}
	for _, ip := range orphan.addresses {
		// A restored Service has a new UID, and takes over the address that its status shows.
		if err == nil && shows(service, ip) {
			continue
		}
		if err := c.disposeAddress(ctx, ip); err != nil {
			return ignoreStale(err)
		}
	}
	if !orphan.hasRules {
		return nil
	}
	return c.firewall.Apply(ctx, firewallrules.Opening{Owner: orphan.owner})
}

func (c *collector) disposeAddress(ctx context.Context, known oxide.FloatingIP) error {
	ip, err := c.reread(ctx, known)
	if err != nil {
		return err
	}
	mark, _ := ownership.ParseMark(ip.Description)
	if ip.InstanceID != "" && !c.isMember(ip.InstanceID) {
		return fmt.Errorf("floating IP %s has no Service, but is in use on instance %s, which is not a Node of this cluster: it is not collected", ip.Name, ip.InstanceID)
	}
	if ip.InstanceID != "" && (!mark.Keep || !c.isShown(ip)) {
		if _, err := c.Inventory.DetachFloatingIP(ctx, ip.ID); err != nil {
			return fmt.Errorf("detaching floating IP %s: %w", ip.Name, err)
		}
	}
	if err := c.free(ctx, ip, mark); err != nil {
		return err
	}
	c.metrics.collected.Inc()
	return nil
}

func (c *collector) isMember(instanceID string) bool {
	// A lister fails only on a selector.
	nodes, _ := c.Nodes.Lister().List(labels.Everything())
	return slices.ContainsFunc(nodes, func(node *corev1.Node) bool {
		id, err := ownership.InstanceID(node.Spec.ProviderID)
		return err == nil && id == instanceID
	})
}

// isShown reports whether some Service has borrowed a kept address since its owner went.
func (c *collector) isShown(ip oxide.FloatingIP) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.ContainsFunc(c.listBalancers(), func(b *balancer) bool { return slices.Contains(b.claimant.Shown, ip.IP) })
}
