package addresses

import (
	"context"
	"net/netip"
	"time"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/ipam"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/inventory"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// unusedMaxAge is how old an empty list of subnets may get. Most projects have none, and should not pay for polling it.
const unusedMaxAge = 10 * time.Minute

type externalSubnets struct{ inventory *inventory.Inventory }

func fromSubnet(subnet oxide.ExternalSubnet) ipam.Address {
	return ipam.Address{
		ID: subnet.ID, Name: subnet.Name, Description: subnet.Description, IP: subnet.Subnet.Addr(), PoolID: subnet.PoolID, InstanceID: subnet.InstanceID,
		Routed: true, Wide: !subnet.Subnet.IsSingleIP(),
	}
}

func (k externalSubnets) cached() (addresses []ipam.Address) {
	for _, subnet := range k.inventory.ExternalSubnets.Cached(func(oxide.ExternalSubnet) bool { return true }) {
		addresses = append(addresses, fromSubnet(subnet))
	}
	return addresses
}

func (k externalSubnets) refresh(ctx context.Context, maxAge time.Duration) error {
	if maxAge > ipam.Fresh && len(k.cached()) == 0 {
		maxAge = max(maxAge, unusedMaxAge)
	}
	_, err := k.inventory.ExternalSubnets.Select(ctx, maxAge, func(oxide.ExternalSubnet) bool { return false })
	return err
}

func (k externalSubnets) read(ctx context.Context, id string) (ipam.Address, error) {
	subnet, err := k.inventory.ExternalSubnets.Read(ctx, id)
	return fromSubnet(subnet), err
}

// readPool copes with a token that has no role on the silo. It may allocate from a subnet pool, and cannot read one.
func (k externalSubnets) readPool(ctx context.Context, nameOrID string) (ipam.Pool, error) {
	pool, err := k.inventory.Client.SubnetPoolView(ctx, nameOrID)
	if err == nil {
		return ipam.Pool{ID: pool.ID, Version: pool.Version, IsDefault: pool.IsDefault}, nil
	}
	if _, listErr := k.inventory.Client.SubnetPoolList(ctx); oxide.IsNoAccess(listErr) {
		return ipam.Pool{ID: nameOrID, Unreadable: true}, nil
	}
	return ipam.Pool{}, err
}

func (k externalSubnets) create(ctx context.Context, name, description string, allocation ipam.Allocation) (ipam.Address, error) {
	spec := oxide.ExternalSubnetCreate{Name: name, Description: description, PrefixLength: allocation.Pool.Version.Bits(), Pool: allocation.Pool}
	if allocation.IP.IsValid() {
		spec.Subnet = netip.PrefixFrom(allocation.IP, allocation.IP.BitLen())
	}
	subnet, err := k.inventory.CreateExternalSubnet(ctx, spec)
	return fromSubnet(subnet), err
}

func (k externalSubnets) describe(ctx context.Context, id, description string) error {
	_, err := k.inventory.DescribeExternalSubnet(ctx, id, description)
	return err
}

func (k externalSubnets) attach(ctx context.Context, id, instanceID string) error {
	_, err := k.inventory.AttachExternalSubnet(ctx, id, instanceID)
	return err
}

func (k externalSubnets) detach(ctx context.Context, id string) error {
	_, err := k.inventory.DetachExternalSubnet(ctx, id)
	return err
}

func (k externalSubnets) delete(ctx context.Context, id string) error {
	return k.inventory.DeleteExternalSubnet(ctx, id)
}
