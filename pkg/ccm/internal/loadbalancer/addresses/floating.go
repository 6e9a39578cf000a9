package addresses

import (
	"context"
	"time"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/ipam"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/inventory"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

type floatingIPs struct{ inventory *inventory.Inventory }

func fromFloatingIP(ip oxide.FloatingIP) ipam.Address {
	return ipam.Address{ID: ip.ID, Name: ip.Name, Description: ip.Description, IP: ip.IP, PoolID: ip.PoolID, InstanceID: ip.InstanceID}
}

func (k floatingIPs) cached() (addresses []ipam.Address) {
	for _, ip := range k.inventory.FloatingIPs.Cached(func(oxide.FloatingIP) bool { return true }) {
		addresses = append(addresses, fromFloatingIP(ip))
	}
	return addresses
}

func (k floatingIPs) refresh(ctx context.Context, maxAge time.Duration) error {
	_, err := k.inventory.FloatingIPs.Select(ctx, maxAge, func(oxide.FloatingIP) bool { return false })
	return err
}

func (k floatingIPs) read(ctx context.Context, id string) (ipam.Address, error) {
	ip, err := k.inventory.FloatingIPs.Read(ctx, id)
	return fromFloatingIP(ip), err
}

func (k floatingIPs) readPool(ctx context.Context, nameOrID string) (ipam.Pool, error) {
	pool, err := k.inventory.Client.IPPoolView(ctx, nameOrID)
	return ipam.Pool{ID: pool.ID, Version: pool.Version, IsDefault: pool.IsDefault}, err
}

func (k floatingIPs) create(ctx context.Context, name, description string, allocation ipam.Allocation) (ipam.Address, error) {
	ip, err := k.inventory.CreateFloatingIP(ctx, oxide.FloatingIPCreate{Name: name, Description: description, IP: allocation.IP, Pool: allocation.Pool})
	return fromFloatingIP(ip), err
}

func (k floatingIPs) describe(ctx context.Context, id, description string) error {
	_, err := k.inventory.DescribeFloatingIP(ctx, id, description)
	return err
}

func (k floatingIPs) attach(ctx context.Context, id, instanceID string) error {
	_, err := k.inventory.AttachFloatingIP(ctx, id, instanceID)
	return err
}

func (k floatingIPs) detach(ctx context.Context, id string) error {
	_, err := k.inventory.DetachFloatingIP(ctx, id)
	return err
}

func (k floatingIPs) delete(ctx context.Context, id string) error {
	return k.inventory.DeleteFloatingIP(ctx, id)
}
