package project

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// Address is a floating IP, or an external subnet of one address. A wider subnet is never a Service's.
type Address struct {
	oxide.Meta
	IP netip.Addr
	// Routed is set on an external subnet.
	Routed bool
	// InstanceID is the holder, or empty.
	InstanceID string
}

// Addresses returns the addresses of both kinds, by name.
func (inv Inventory) Addresses() []Address {
	var all []Address
	for _, ip := range inv.FloatingIPs {
		all = append(all, Address{Meta: ip.Meta, IP: ip.IP, InstanceID: ip.InstanceID})
	}
	for _, subnet := range inv.ExternalSubnets {
		if subnet.Subnet.IsSingleIP() {
			all = append(all, Address{Meta: subnet.Meta, IP: subnet.Subnet.Addr(), Routed: true, InstanceID: subnet.InstanceID})
		}
	}
	slices.SortStableFunc(all, func(a, b Address) int { return cmp.Compare(a.Name, b.Name) })
	return all
}

// ReadAddresses is for those who need no more of an Inventory.
func ReadAddresses(ctx context.Context, rack *oxide.Client) ([]Address, error) {
	var inv Inventory
	if err := inv.readAddresses(ctx, rack); err != nil {
		return nil, err
	}
	return inv.Addresses(), nil
}

func (inv *Inventory) readAddresses(ctx context.Context, rack *oxide.Client) (err error) {
	if inv.FloatingIPs, err = byName(rack.FloatingIPList(ctx)); err != nil {
		return fmt.Errorf("listing floating IPs: %w", err)
	}
	if inv.ExternalSubnets, err = byName(rack.ExternalSubnetList(ctx)); err != nil {
		return fmt.Errorf("listing external subnets: %w", err)
	}
	return nil
}

// SubnetPools lists the pools that a Service can take a routed address from.
func SubnetPools(ctx context.Context, rack *oxide.Client) ([]oxide.SubnetPool, error) {
	pools, err := byName(rack.SubnetPoolList(ctx))
	if err != nil {
		return nil, siloError("subnet pools", err)
	}
	return pools, nil
}
