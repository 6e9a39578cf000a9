package loadbalancer

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/firewall"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/plan"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/nodes"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/firewallrules"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// firewallTimeout bounds a sync's wait for the firewall, so that a call that hangs cannot hold up a failover.
// The rack finishes a write that we gave up on, and the next sync finds it done.
const firewallTimeout = 3 * time.Second

// rules keeps the firewall rules of a Frontend's Services on its holder, as far as --firewall-mode allows.
// Each Service has rules of its own for each of its addresses, whether or not it shares them.
type rules struct {
	f        *plan.Frontend
	firewall *firewall.Firewall
	events   events
	mode     servicespec.FirewallMode
	reserved servicespec.PortRanges
}

func (r rules) owner(service *corev1.Service, index int) ownership.Mark {
	return servicespec.WithIndex(servicespec.OwnMark(r.f.Owner.Cluster, service), index)
}

func (r rules) opening(m *plan.Member) firewallrules.Opening {
	opening := firewallrules.Opening{
		Owner: r.owner(m.Service, r.f.Index), Mode: min(r.mode, m.Spec.Firewall), Frozen: m.Invalid != nil,
		Routed: r.f.Routed, Ports: m.OpenPorts(), Sources: m.Spec.SourceRanges,
	}
	if r.f.Index == 0 {
		opening.NodePorts = m.Spec.NodePorts
	}
	return opening
}

// open lets the Frontend's traffic in to the given nodes, and no others.
func (r rules) open(ctx context.Context, holders ...*nodes.Node) error {
	if r.mode == servicespec.FirewallNone || r.f.AwaitsOwnAddress() {
		return nil
	}
	var hosts []firewallrules.Host
	for _, node := range holders {
		switch {
		case node == nil:
		case node.Host.Instance == "" && node == r.f.Target:
			// Its NICs are not read yet, which is no reason to close the firewall on it.
			return nil
		case node.Host.Instance != "" && r.f.MayList(node):
			hosts = append(hosts, node.Host)
		}
	}
	var openings []firewallrules.Opening
	for _, m := range r.f.ActiveMembers() {
		opening := r.opening(m)
		opening.Holders = hosts
		openings = append(openings, opening)
		// The rules for addresses beyond a count that has fallen go once those addresses have.
		if r.f.Index == 0 && m.Invalid == nil && len(r.f.Assignment.Surplus) == 0 {
			for index := r.f.Count(); index < servicespec.MaxCount; index++ {
				if owner := r.owner(m.Service, index); r.firewall.HasSeen(owner.UID) {
					openings = append(openings, firewallrules.Opening{Owner: owner})
				}
			}
		}
	}
	ctx, cancel := context.WithTimeout(ctx, firewallTimeout)
	defer cancel()
	return r.events.warnIf(plan.ReasonFirewall, r.firewall.Apply(ctx, openings...))
}

// advise warns of what an administrator should change for the target.
func (r rules) advise(ctx context.Context) {
	host := r.f.Target.Host
	if r.f.Frozen || host.Instance == "" {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, firewallTimeout)
	defer cancel()
	current, err := r.firewall.Rules(ctx, host.VPCID)
	if err != nil {
		klog.FromContext(ctx).V(2).Info("Reading the firewall to check it", "err", err)
		return
	}
	for _, m := range r.f.ActiveMembers() {
		if m.Invalid != nil {
			continue
		}
		for _, warning := range firewallrules.Advise(current, r.opening(m), host, r.reserved) {
			r.events.on(m).warn(warning.Reason, warning.Message)
		}
	}
}

// of returns the owners of a Service's rules that we may remove, in any VPC.
func (r rules) of(ctx context.Context, service *corev1.Service) (removals []firewallrules.Opening, err error) {
	if r.mode == servicespec.FirewallNone {
		return nil, nil
	}
	owners, err := r.firewall.Owners(ctx, r.f.Owner.Cluster)
	for _, owner := range owners {
		if servicespec.IsOwner(service, owner) {
			removals = append(removals, firewallrules.Opening{Owner: owner})
		}
	}
	return removals, err
}

func (r rules) exist(ctx context.Context, service *corev1.Service) (bool, error) {
	removals, err := r.of(ctx, service)
	return len(removals) > 0, err
}

func (r rules) remove(ctx context.Context, service *corev1.Service) error {
	removals, err := r.of(ctx, service)
	if err != nil {
		return err
	}
	return r.firewall.Apply(ctx, removals...)
}
