// Package addresses makes the rack's calls for both kinds of address: floating IPs and external subnets. It decides nothing.
//
// A detach (floating_ip_detach, external_subnet_detach) names no instance, and no write takes a version to compare. So a
// write that is based on a cached address could take it from whoever has it now. Callers Confirm an address just before they change it.
package addresses

import (
	"context"
	"errors"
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

// kind is the calls that differ between the kinds of address.
type kind interface {
	cached() []ipam.Address
	refresh(ctx context.Context, maxAge time.Duration) error
	read(ctx context.Context, id string) (ipam.Address, error)
	readPool(ctx context.Context, nameOrID string) (ipam.Pool, error)
	create(ctx context.Context, name, description string, allocation ipam.Allocation) (ipam.Address, error)
	describe(ctx context.Context, id, description string) error
	attach(ctx context.Context, id, instanceID string) error
	detach(ctx context.Context, id string) error
	delete(ctx context.Context, id string) error
}

// Client reads and writes the project's addresses through the inventory, so that it sees its own writes at once.
type Client struct {
	floating, routed kind

	mu sync.Mutex
	// pools is replaced, never changed.
	pools map[ipam.PoolKey]ipam.Pool
}

// New returns a Client that knows no pool yet.
func New(inv *inventory.Inventory) *Client {
	return &Client{floating: floatingIPs{inv}, routed: externalSubnets{inv}, pools: map[ipam.PoolKey]ipam.Pool{}}
}

func (c *Client) kind(routed bool) kind {
	if routed {
		return c.routed
	}
	return c.floating
}

// Cached returns the addresses as last seen, by kind and name. It sends no request.
func (c *Client) Cached() []ipam.Address { return append(c.floating.cached(), c.routed.cached()...) }

// Refresh makes Cached at most maxAge old.
func (c *Client) Refresh(ctx context.Context, maxAge time.Duration) error {
	return errors.Join(c.floating.refresh(ctx, maxAge), c.routed.refresh(ctx, maxAge))
}

// Confirm returns an address as the rack has it now: as known, or detached. Any other change is ipam.ErrStale.
func (c *Client) Confirm(ctx context.Context, known ipam.Address) (ipam.Address, error) {
	fresh, err := c.kind(known.Routed).read(ctx, known.ID)
	switch {
	case err != nil && !oxide.IsGone(err):
		return known, fmt.Errorf("reading %s: %w", known.ByName(), err)
	case err != nil, fresh.Description != known.Description, fresh.InstanceID != "" && fresh.InstanceID != known.InstanceID:
		return known, ipam.ErrStale
	}
	return fresh, nil
}

// Allocate makes an address with the owner's mark.
func (c *Client) Allocate(ctx context.Context, name string, owner ownership.Mark, allocation ipam.Allocation) error {
	created, err := c.kind(allocation.Routed).create(ctx, name, owner.String(), allocation)
	switch {
	case err == nil:
		klog.FromContext(ctx).Info("Allocated a "+ipam.Noun(created.Routed), "service", owner.Name, "name", created.Name, "ip", created.IP)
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
	return c.kind(address.Routed).describe(ctx, address.ID, mark.String())
}

// Attach gives a detached address to an instance.
func (c *Client) Attach(ctx context.Context, address ipam.Address, instanceID string) error {
	return c.kind(address.Routed).attach(ctx, address.ID, instanceID)
}

// Detach takes an address from whichever instance has it.
func (c *Client) Detach(ctx context.Context, address ipam.Address) error {
	return c.kind(address.Routed).detach(ctx, address.ID)
}

// Free deletes a detached address of the owner's, or marks it as released if the owner keeps its addresses.
func (c *Client) Free(ctx context.Context, address ipam.Address, owner ownership.Mark) (err error) {
	if owner.Keep {
		err = c.Mark(ctx, address, ipam.Released(owner))
	} else {
		err = c.kind(address.Routed).delete(ctx, address.ID)
	}
	if err != nil {
		return fmt.Errorf("giving up %s: %w", address.ByName(), err)
	}
	klog.FromContext(ctx).Info("Gave up a "+ipam.Noun(address.Routed), "service", owner.Name, "name", address.Name, "ip", address.IP, "kept", owner.Keep)
	return nil
}

// Pools returns the pools that have been read. Callers must not change the map.
func (c *Client) Pools() map[ipam.PoolKey]ipam.Pool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.pools
}

// ReadPool adds a pool to Pools.
func (c *Client) ReadPool(ctx context.Context, key ipam.PoolKey) error {
	pool, err := c.kind(key.Routed).readPool(ctx, key.NameOrID)
	if err == nil {
		c.changePools(func() { c.pools[key] = pool })
	}
	return err
}

// forgetPool has a pool read again. It may have changed, or its name may be another's now.
func (c *Client) forgetPool(id string) {
	c.changePools(func() { maps.DeleteFunc(c.pools, func(_ ipam.PoolKey, pool ipam.Pool) bool { return pool.ID == id }) })
}

func (c *Client) changePools(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pools = maps.Clone(c.pools)
	change()
}
