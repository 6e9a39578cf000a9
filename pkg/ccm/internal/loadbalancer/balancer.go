package loadbalancer

import (
	"cmp"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/util/sets"
	servicehelpers "k8s.io/cloud-provider/service/helpers"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/address"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/placement"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// balancer is what one pass makes of one Service.
type balancer struct {
	service *corev1.Service
	// active balancers are ours to serve. The rest only hold on to ports and addresses: they are another
	// controller's, are being removed, or lack the finalizer without which an address could leak.
	active bool
	spec   servicespec.Spec
	// invalid is what is wrong with the Service.
	invalid  error
	claimant address.Claimant
	holding  address.Holding

	// listed are the members in the status.
	listed []*member
	// holder has the addresses, and target should. Either may be nil.
	holder, target *member
	decision       placement.Decision
	// graceful means that the holder carries traffic, which a move must not cut for longer than the rack does.
	graceful bool
}

// mayHaveAddresses reports whether a Service is ours, or was and is not yet cleaned up.
func mayHaveAddresses(service *corev1.Service) bool {
	return servicespec.IsOurs(service) || (servicehelpers.HasLBFinalizer(service) && service.Spec.LoadBalancerClass == nil)
}

// listBalancers returns the Services that have or want addresses or ports, oldest first.
func (r *Reconciler) listBalancers() []*balancer {
	// A lister fails only on a selector.
	services, _ := r.Services.Lister().List(labels.Everything())
	var balancers []*balancer
	for _, service := range services {
		if mayHaveAddresses(service) || len(service.Status.LoadBalancer.Ingress) > 0 {
			balancers = append(balancers, r.balancerOf(service))
		}
	}
	slices.SortFunc(balancers, func(a, b *balancer) int {
		return cmp.Or(
			a.service.CreationTimestamp.Compare(b.service.CreationTimestamp.Time),
			cmp.Compare(a.claimant.Owner.Name, b.claimant.Owner.Name))
	})
	return balancers
}

func (r *Reconciler) balancerOf(service *corev1.Service) *balancer {
	var remembered memory
	if s := r.states[service.UID]; s != nil {
		remembered = s.memory
	}
	if written := remembered.written; written != nil {
		if order, err := resourceversion.CompareResourceVersion(written.ResourceVersion, service.ResourceVersion); err == nil && order > 0 {
			service = written
		}
	}
	b := &balancer{service: service, active: servicespec.IsOurs(service) && service.DeletionTimestamp == nil && servicehelpers.HasLBFinalizer(service)}
	b.spec, b.invalid = servicespec.Parse(service)
	b.claimant = address.Claimant{
		Owner: ownership.Mark{
			Cluster: r.ClusterID, Kind: ownership.Service, Name: service.Namespace + "/" + service.Name, UID: service.UID, Keep: b.spec.Keep,
		},
		LegacyName: servicespec.LegacyName(r.ClusterName, service.Namespace, service.Name),
		Requests:   b.spec.Requests,
		Frozen:     b.invalid != nil || !b.active,
		Lent:       remembered.lent,
	}
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		if ip, err := netip.ParseAddr(ingress.IP); err == nil {
			b.claimant.Shown = append(b.claimant.Shown, ip)
		}
	}
	return b
}

// resolveAddresses gives each balancer its addresses, its holder and the members in its status.
func (r *Reconciler) resolveAddresses(balancers []*balancer, ips []oxide.FloatingIP, pools map[string]oxide.IPPool, f *fleet) {
	var claiming []*balancer
	var claimants []address.Claimant
	for _, b := range balancers {
		for _, ip := range b.claimant.Shown {
			if m := f.byIP[ip]; m != nil && !slices.Contains(b.listed, m) {
				b.listed = append(b.listed, m)
			}
		}
		if b.service.Spec.LoadBalancerClass == nil {
			claiming, claimants = append(claiming, b), append(claimants, b.claimant)
		}
	}
	policy := address.Policy{Borrowable: r.Borrowable, InternalPools: r.InternalPools, Pools: pools, Members: sets.KeySet(f.byInstance)}
	for i, holding := range address.Resolve(ips, claimants, policy) {
		b := claiming[i]
		b.holding = holding
		// Addresses are apart only during a move or after a change by hand. Then the holder is the one that traffic reaches.
		for _, held := range holding.All() {
			if m := f.byInstance[held.InstanceID]; m != nil && (b.holder == nil || (!slices.Contains(b.listed, b.holder) && slices.Contains(b.listed, m))) {
				b.holder = m
			}
		}
	}
}
