package inventory

import (
	"context"
	"time"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// HoldsAddress reports whether an instance has a floating IP or an external subnet, by lists no older than maxAge.
func (inv *Inventory) HoldsAddress(ctx context.Context, maxAge time.Duration, instanceID string) (bool, error) {
	floating, err := inv.FloatingIPs.Select(ctx, maxAge, func(ip oxide.FloatingIP) bool { return ip.InstanceID == instanceID })
	if err != nil || len(floating) > 0 {
		return len(floating) > 0, err
	}
	routed, err := inv.ExternalSubnets.Select(ctx, maxAge, func(subnet oxide.ExternalSubnet) bool { return subnet.InstanceID == instanceID })
	return len(routed) > 0, err
}

// CreateFloatingIP allocates an address.
func (inv *Inventory) CreateFloatingIP(ctx context.Context, spec oxide.FloatingIPCreate) (oxide.FloatingIP, error) {
	return inv.FloatingIPs.created(inv.Client.FloatingIPCreate(ctx, spec))
}

// DescribeFloatingIP replaces an address's description.
func (inv *Inventory) DescribeFloatingIP(ctx context.Context, id, description string) (oxide.FloatingIP, error) {
	ip, err := inv.Client.FloatingIPUpdate(ctx, id, description)
	return inv.FloatingIPs.updated(id, ip, err)
}

// AttachFloatingIP gives a free address to an instance. It does not wait for a silent sled: see sledCalls.
func (inv *Inventory) AttachFloatingIP(ctx context.Context, id, instanceID string) (oxide.FloatingIP, error) {
	return callSled(ctx, inv.sleds, sledCallKey{"floating_ip_attach", id, inv.stateOf(instanceID)}, addressPatience, func(ctx context.Context) (oxide.FloatingIP, error) {
		ip, err := inv.Client.FloatingIPAttach(ctx, id, instanceID)
		return inv.FloatingIPs.updated(id, ip, err)
	})
}

// DetachFloatingIP takes an address from whichever instance holds it. It does not wait for a silent sled: see sledCalls.
func (inv *Inventory) DetachFloatingIP(ctx context.Context, id string) (oxide.FloatingIP, error) {
	known, _ := inv.FloatingIPs.Peek(id)
	return callSled(ctx, inv.sleds, sledCallKey{"floating_ip_detach", id, inv.stateOf(known.InstanceID)}, addressPatience, func(ctx context.Context) (oxide.FloatingIP, error) {
		ip, err := inv.Client.FloatingIPDetach(ctx, id)
		return inv.FloatingIPs.updated(id, ip, err)
	})
}

// DeleteFloatingIP frees a detached address.
func (inv *Inventory) DeleteFloatingIP(ctx context.Context, id string) error {
	return inv.FloatingIPs.deleted(id, inv.Client.FloatingIPDelete(ctx, id))
}

// CreateExternalSubnet allocates a subnet.
func (inv *Inventory) CreateExternalSubnet(ctx context.Context, spec oxide.ExternalSubnetCreate) (oxide.ExternalSubnet, error) {
	return inv.ExternalSubnets.created(inv.Client.ExternalSubnetCreate(ctx, spec))
}

// DescribeExternalSubnet replaces a subnet's description.
func (inv *Inventory) DescribeExternalSubnet(ctx context.Context, id, description string) (oxide.ExternalSubnet, error) {
	subnet, err := inv.Client.ExternalSubnetUpdate(ctx, id, description)
	return inv.ExternalSubnets.updated(id, subnet, err)
}

// AttachExternalSubnet gives a free subnet to an instance. It does not wait for a silent sled: see sledCalls.
func (inv *Inventory) AttachExternalSubnet(ctx context.Context, id, instanceID string) (oxide.ExternalSubnet, error) {
	return callSled(ctx, inv.sleds, sledCallKey{"external_subnet_attach", id, inv.stateOf(instanceID)}, addressPatience, func(ctx context.Context) (oxide.ExternalSubnet, error) {
		subnet, err := inv.Client.ExternalSubnetAttach(ctx, id, instanceID)
		return inv.ExternalSubnets.updated(id, subnet, err)
	})
}

// DetachExternalSubnet takes a subnet from whichever instance holds it. It does not wait for a silent sled: see sledCalls.
func (inv *Inventory) DetachExternalSubnet(ctx context.Context, id string) (oxide.ExternalSubnet, error) {
	known, _ := inv.ExternalSubnets.Peek(id)
	return callSled(ctx, inv.sleds, sledCallKey{"external_subnet_detach", id, inv.stateOf(known.InstanceID)}, addressPatience, func(ctx context.Context) (oxide.ExternalSubnet, error) {
		subnet, err := inv.Client.ExternalSubnetDetach(ctx, id)
		return inv.ExternalSubnets.updated(id, subnet, err)
	})
}

// DeleteExternalSubnet frees a detached subnet.
func (inv *Inventory) DeleteExternalSubnet(ctx context.Context, id string) error {
	return inv.ExternalSubnets.deleted(id, inv.Client.ExternalSubnetDelete(ctx, id))
}
