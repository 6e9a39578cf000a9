package loadbalancer

import (
	"cmp"
	"context"
	"fmt"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/ipam"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/plan"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/inventory"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// detacher takes a Frontend's addresses off their instances.
//
// The rack refuses to detach an address from a failed instance, which is just when it has to move. Stopping the
// instance frees the address, but also cancels the rack's own restart of it, and nothing starts it again. So it is
// stopped only if Karpenter will replace it or the operator allows it, and never while most nodes are down.
type detacher struct {
	f         *plan.Frontend
	addresses ipam.Client
	inventory *inventory.Inventory
	events    events
	// stopAny is --stop-failed-holders.
	stopAny bool
}

// confirmListed keeps a holder from losing its address only because a list lacked it.
func (d detacher) confirmListed(ctx context.Context, instanceID string) error {
	if node := d.f.Nodes.ByInstance[instanceID]; node == nil || node.State != "" {
		return nil
	}
	_, err := d.inventory.Instances.Read(ctx, instanceID)
	return cmp.Or(oxide.IgnoreGone(err), ipam.ErrStale)
}

// detach stops a failed instance only if worthStopping says that something is gained by it.
func (d detacher) detach(ctx context.Context, address ipam.Address, worthStopping bool) error {
	err := d.addresses.Detach(ctx, address)
	if err == nil {
		return nil
	}
	instance, readErr := d.inventory.Instances.Read(ctx, address.InstanceID)
	switch node := d.f.Nodes.ByInstance[address.InstanceID]; {
	case readErr != nil:
		return fmt.Errorf("detaching floating IP %s: %w", address.IP, err)
	case instance.State == oxide.Failed && worthStopping && node != nil && (node.Repairable || d.stopAny) && !d.f.Nodes.IsMostlyDown():
		return d.stopAndDetach(ctx, address, instance)
	case instance.State == oxide.Failed:
		err = fmt.Errorf("floating IP %s cannot leave instance %s while that is failed: stop the instance, or see --stop-failed-holders: %w", address.IP, instance.Name, err)
	case instance.State == oxide.Running && oxide.IsRetryLater(err):
		err = fmt.Errorf("the rack refuses to detach floating IP %s from instance %s, whose sled may not be answering; still trying: %w", address.IP, instance.Name, err)
	default:
		return fmt.Errorf("detaching floating IP %s from instance %s, which is %s: %w", address.IP, instance.Name, instance.State, err)
	}
	return d.events.warnIf(plan.ReasonMoveBlocked, err)
}

func (d detacher) stopAndDetach(ctx context.Context, address ipam.Address, instance oxide.Instance) error {
	if _, err := d.inventory.StopInstance(ctx, instance.ID); err != nil {
		return fmt.Errorf("stopping failed instance %s to free floating IP %s: %w", instance.Name, address.IP, err)
	}
	d.events.warn(plan.ReasonStopped, fmt.Sprintf("Stopped failed instance %s to free floating IP %s", instance.Name, address.IP))
	if err := d.addresses.Detach(ctx, address); err != nil {
		return fmt.Errorf("detaching floating IP %s: %w", address.IP, err)
	}
	return nil
}
