package loadbalancer

import (
	"context"
	"time"

	"k8s.io/klog/v2"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/firewallrules"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// firewallPatience bounds a job's wait for the firewall, so that a call that hangs cannot hold up a failover.
// The rack finishes a write that we gave up on, and the next job finds it done.
const firewallPatience = 3 * time.Second

func (j *job) opening() firewallrules.Opening {
	owner := j.claimant.Owner
	owner.Keep = false
	return firewallrules.Opening{
		Owner: owner, Mode: min(j.FirewallMode, j.spec.Firewall), Frozen: j.invalid != nil,
		Ports: j.spec.Ports, NodePorts: j.spec.NodePorts, Sources: j.spec.SourceRanges,
	}
}

// openFirewall lets the Service's traffic in to the given members, and no others. Failing to does not hold up a move.
func (j *job) openFirewall(ctx context.Context, holders ...*member) error {
	if j.FirewallMode == servicespec.FirewallNone {
		return nil
	}
	opening := j.opening()
	for _, m := range holders {
		switch {
		case m == nil:
		case m.host.Instance == "" && m == j.target:
			// Its NICs are not read yet, which is no reason to close the firewall on it.
			return nil
		// A holder that a port clashes on must not have that port opened.
		case m.host.Instance != "" && j.mayList(m):
			opening.Holders = append(opening.Holders, m.host)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, firewallPatience)
	defer cancel()
	err := j.firewall.Apply(ctx, opening)
	if err != nil {
		j.warn(reasonFirewall, err.Error())
	}
	return err
}

func (j *job) adviseOnFirewall(ctx context.Context) {
	if j.invalid != nil || j.target.host.Instance == "" {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, firewallPatience)
	defer cancel()
	rules, err := j.firewall.Rules(ctx, j.target.host.VPC)
	if err != nil {
		klog.FromContext(ctx).V(2).Info("Reading the firewall to check it", "err", err)
		return
	}
	for _, warning := range firewallrules.Advise(rules, j.opening(), j.target.host, j.reservedPorts) {
		j.warn(warning.Reason, warning.Message)
	}
}

func (j *job) hasRules(ctx context.Context) (bool, error) {
	if j.FirewallMode == servicespec.FirewallNone {
		return false, nil
	}
	owners, err := j.firewall.Owners(ctx, j.ClusterID)
	_, found := owners[j.service.UID]
	return found, err
}
