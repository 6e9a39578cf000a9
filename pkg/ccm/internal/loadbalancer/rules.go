package loadbalancer

import (
	"context"
	"time"

	"k8s.io/klog/v2"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/firewall"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/plan"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/nodes"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/firewallrules"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// firewallTimeout bounds a sync's wait for the firewall, so that a call that hangs cannot hold up a failover.
// The rack finishes a write that we gave up on, and the next sync finds it done.
const firewallTimeout = 3 * time.Second

// rules keeps a Frontend's firewall rules on its holder, as far as --firewall-mode allows.
type rules struct {
	f        *plan.Frontend
	firewall *firewall.Firewall
	events   events
	mode     servicespec.FirewallMode
	reserved servicespec.PortRanges
}

func (r rules) opening() firewallrules.Opening {
	owner, spec := r.f.Owner, r.f.Spec
	owner.Keep = false
	return firewallrules.Opening{
		Owner: owner, Mode: min(r.mode, spec.Firewall), Frozen: r.f.Invalid != nil,
		Ports: spec.Ports, NodePorts: spec.NodePorts, Sources: spec.SourceRanges,
	}
}

// open lets the Frontend's traffic in to the given nodes, and no others.
func (r rules) open(ctx context.Context, holders ...*nodes.Node) error {
	if r.mode == servicespec.FirewallNone {
		return nil
	}
	opening := r.opening()
	for _, node := range holders {
		switch {
		case node == nil:
		case node.Host.Instance == "" && node == r.f.Target:
			// Its NICs are not read yet, which is no reason to close the firewall on it.
			return nil
		case node.Host.Instance != "" && r.f.MayList(node):
			opening.Holders = append(opening.Holders, node.Host)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, firewallTimeout)
	defer cancel()
	return r.events.warnIf(plan.ReasonFirewall, r.firewall.Apply(ctx, opening))
}

// advise warns of what an administrator should change for the target.
func (r rules) advise(ctx context.Context) {
	host := r.f.Target.Host
	if r.f.Invalid != nil || host.Instance == "" {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, firewallTimeout)
	defer cancel()
	current, err := r.firewall.Rules(ctx, host.VPCID)
	if err != nil {
		klog.FromContext(ctx).V(2).Info("Reading the firewall to check it", "err", err)
		return
	}
	for _, warning := range firewallrules.Advise(current, r.opening(), host, r.reserved) {
		r.events.warn(warning.Reason, warning.Message)
	}
}

// exist reports whether the Frontend has rules that we may remove, in any VPC.
func (r rules) exist(ctx context.Context) (bool, error) {
	if r.mode == servicespec.FirewallNone {
		return false, nil
	}
	owners, err := r.firewall.Owners(ctx, r.f.Owner.Cluster)
	_, found := owners[r.f.Key()]
	return found, err
}

func (r rules) remove(ctx context.Context) error {
	if found, err := r.exist(ctx); !found {
		return err
	}
	return r.firewall.Apply(ctx, firewallrules.Opening{Owner: r.f.Owner})
}
