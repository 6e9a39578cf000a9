package loadbalancer

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/ipam"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/plan"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/nodes"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/clone"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/inventory"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// longestStart is how long an instance can be starting before its sled is in doubt.
const longestStart = 30 * time.Second

// detacher takes a Frontend's addresses off their instances.
//
// The rack refuses to detach an address from a failed instance, which is just when it has to move. Stopping the
// instance frees the address, but also cancels the rack's own restart of it, so the Node is first marked for
// the provider or instances.Starter to start it again. Nothing is stopped while most nodes are down.
type detacher struct {
	f         *plan.Frontend
	addresses ipam.Client
	inventory *inventory.Inventory
	kube      kubernetes.Interface
	clones    *clone.Detector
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
	if err := d.spareClone(ctx, address); err != nil {
		return err
	}
	err := d.addresses.Detach(ctx, address)
	if err == nil {
		return nil
	}
	instance, readErr := d.inventory.Instances.Read(ctx, address.InstanceID)
	switch node := d.f.Nodes.ByInstance[address.InstanceID]; {
	case readErr != nil:
		return fmt.Errorf("detaching %s: %w", address, err)
	case instance.State == oxide.Failed && worthStopping && node != nil && (node.Repairable || d.stopAny) && !d.f.Nodes.IsMostlyDown():
		return d.stopAndDetach(ctx, address, node.Name, instance)
	case instance.State == oxide.Failed:
		err = fmt.Errorf("%s cannot leave instance %s while that is failed: stop the instance, or see --stop-failed-holders: %w", address, instance.Name, err)
	case oxide.IsRetryLater(err) && (instance.State == oxide.Running || instance.State == oxide.Starting && d.events.clock.Since(instance.StateChanged) > longestStart):
		// The rack's error adds nothing, and changes from one try to the next.
		err = fmt.Errorf("the rack refuses to detach %s from instance %s, whose sled may not be answering; still trying", address, instance.Name)
	default:
		return fmt.Errorf("detaching %s from instance %s, which is %s: %w", address, instance.Name, instance.State, err)
	}
	return d.events.warnIf(plan.ReasonMoveBlocked, err)
}

// spareClone refuses to take an address from a running instance while it may be serving another cluster.
func (d detacher) spareClone(ctx context.Context, address ipam.Address) error {
	if !d.clones.Detected() {
		return nil
	}
	instance, err := d.inventory.Instances.Read(ctx, address.InstanceID)
	if instance.State.IsUp() {
		return d.events.warnIf(plan.ReasonMoveBlocked, plan.CloneError(address))
	}
	return oxide.IgnoreGone(err)
}

func (d detacher) stopAndDetach(ctx context.Context, address ipam.Address, node string, instance oxide.Instance) error {
	if err := nodes.WriteStopNote(ctx, d.kube, node, "", ownership.StopNote(instance, d.events.clock.Now())); err != nil {
		return fmt.Errorf("before stopping failed instance %s to free %s: %w", instance.Name, address, err)
	}
	if _, err := d.inventory.StopInstance(ctx, instance.ID); err != nil {
		return fmt.Errorf("stopping failed instance %s to free %s: %w", instance.Name, address, err)
	}
	d.events.warn(plan.ReasonStopped, fmt.Sprintf("Stopped failed instance %s to free %s; it will be started again", instance.Name, address))
	if err := d.addresses.Detach(ctx, address); err != nil {
		return fmt.Errorf("detaching %s: %w", address, err)
	}
	return nil
}
