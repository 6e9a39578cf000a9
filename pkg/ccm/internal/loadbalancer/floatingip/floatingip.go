// Package floatingip makes the rack's calls for one kind of address, the floating IP. It decides nothing.
//
// A detach (floating_ip_detach) names no instance, and no write takes a version to compare. So a write that is based on
// a cached address could take it from whoever has it now. Callers Confirm an address just before they change it.
package floatingip

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/ipam"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/inventory"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// Client reads and writes the project's floating IPs through the inventory, so that it sees its own writes at once.
type Client struct {
	inventory *inventory.Inventory

	mu sync.Mutex
	// pools is replaced, never changed.
	pools map[string]oxide.IPPool
}

// New returns a Client that knows no pool yet.
func New(inv *inventory.Inventory) *Client {
	return &Client{inventory: inv, pools: map[string]oxide.IPPool{}}
}

func addressOf(ip oxide.FloatingIP) ipam.Address {
	return ipam.Address{ID: ip.ID, Name: ip.Name, Description: ip.Description, IP: ip.IP, PoolID: ip.PoolID, InstanceID: ip.InstanceID}
}

// Cached returns the addresses as last seen, by name. It sends no request.
func (c *Client) Cached() (addresses []ipam.Address) {
	for _, ip := range c.inventory.FloatingIPs.Cached(func(oxide.FloatingIP) bool { return true }) {
		addresses = append(addresses, addressOf(ip))
	}
	return addresses
}

// Refresh makes Cached at most maxAge old.
func (c *Client) Refresh(ctx context.Context, maxAge time.Duration) error {
	_, err := c.inventory.FloatingIPs.Select(ctx, maxAge, func(oxide.FloatingIP) bool { return false })
	return err
}

// Confirm returns an address as the rack has it now: as known, or detached. Any other change is ipam.ErrStale.
func (c *Client) Confirm(ctx context.Context, known ipam.Address) (ipam.Address, error) {
	fresh, err := c.inventory.FloatingIPs.Read(ctx, known.ID)
	switch {
	case err != nil && !oxide.IsGone(err):
		return known, fmt.Errorf("reading floating IP %s: %w", known.Name, err)
	case err != nil, fresh.Description != known.Description, fresh.InstanceID != "" && fresh.InstanceID != known.InstanceID:
		return known, ipam.ErrStale
	}
	return addressOf(fresh), nil
}

// Allocate makes an address with the owner's mark.
func (c *Client) Allocate(ctx context.Context, name string, owner ownership.Mark, allocation ipam.Allocation) error {
	created, err := c.inventory.CreateFloatingIP(ctx, oxide.FloatingIPCreate{Name: name, Description: owner.String(), IP: allocation.IP, Pool: allocation.Pool})
	switch {
	case err == nil:
		klog.FromContext(ctx).Info("Allocated a floating IP", "service", owner.Name, "name", created.Name, "ip", created.IP)
		// Were this pool remembered as no default, the address would not do, nor would the next, until the pool was empty.
		if allocation.Pool.Pool == "" {
			c.forgetPool(created.PoolID)
		}
	case oxide.IsMissing(err):
		c.forgetPool(allocation.Pool.Pool)
	}
	return err
}

// Mark replaces an address's description with a mark.
func (c *Client) Mark(ctx context.Context, address ipam.Address, mark ownership.Mark) error {
	_, err := c.inventory.DescribeFloatingIP(ctx, address.ID, mark.String())
	return err
}

// Attach gives a detached address to an instance.
func (c *Client) Attach(ctx context.Context, address ipam.Address, instanceID string) error {
	_, err := c.inventory.AttachFloatingIP(ctx, address.ID, instanceID)
	return err
}

// Detach takes an address from whichever instance has it.
func (c *Client) Detach(ctx context.Context, address ipam.Address) error {
	_, err := c.inventory.DetachFloatingIP(ctx, address.ID)
	return err
}

// Free deletes a detached address of the owner's, or marks it as released if the owner keeps its addresses.
func (c *Client) Free(ctx context.Context, address ipam.Address, owner ownership.Mark) (err error) {
	if owner.Keep {
		err = c.Mark(ctx, address, ipam.Released(owner))
	} else {
		err = c.inventory.DeleteFloatingIP(ctx, address.ID)
	}
	if err != nil {
		return fmt.Errorf("giving up floating IP %s: %w", address.Name, err)
	}
	klog.FromContext(ctx).Info("Gave up a floating IP", "service", owner.Name, "name", address.Name, "ip", address.IP, "kept", owner.Keep)
	return nil
}

// Pools returns the pools that have been read, by the name or ID that was used. Callers must not change the map.
func (c *Client) Pools() map[string]oxide.IPPool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.pools
}

// ReadPool adds a pool to Pools.
func (c *Client) ReadPool(ctx context.Context, nameOrID string) error {
	pool, err := c.inventory.Client.IPPoolView(ctx, nameOrID)
	if err == nil {
		c.changePools(func() { c.pools[nameOrID] = pool })
	}
	return err
}

// forgetPool has a pool read again. It may have changed, or its name may be another's now.
func (c *Client) forgetPool(id string) {
	c.changePools(func() { maps.DeleteFunc(c.pools, func(_ string, pool oxide.IPPool) bool { return pool.ID == id }) })
}

func (c *Client) changePools(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pools = maps.Clone(c.pools)
	change()
}
