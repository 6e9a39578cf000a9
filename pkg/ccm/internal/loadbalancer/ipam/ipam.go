// Package ipam works out which addresses are whose, and which a Frontend has yet to get or give up. It is pure.
//
// MetalLB's allocator owns its pools, and can remember what it gave out. Ours are the rack's, and are shared with
// other clusters, with Oxide's own cloud controller manager and with people. So nothing is remembered: every answer is
// worked out again from the marks on the addresses and from what Services show in their status. An address that
// cannot be proved ours is at most borrowed, which never changes or frees it.
package ipam

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// Address is an external address that can move between instances.
type Address struct {
	ID, Name, Description string
	IP                    netip.Addr
	PoolID                string
	// InstanceID is the instance that it is attached to, or empty.
	InstanceID string
	// Routed addresses are external subnets, and the rest floating IPs. A Wide subnet has more addresses than IP, and is of no use to us.
	Routed, Wide bool
	// Borrowed is set in an Assignment. Borrowed addresses are never marked or deleted.
	Borrowed bool
	// inherited is a borrowed address that stays though nobody asks for it: Oxide's cloud controller manager used it
	// without being asked, or the sharer that asked has gone.
	inherited bool
}

// Noun is what messages call a kind of address.
func Noun(routed bool) string {
	if routed {
		return "routed address"
	}
	return "floating IP"
}

// String names an address in a message, by its IP.
func (a Address) String() string { return Noun(a.Routed) + " " + a.IP.String() }

// ByName names an address in a message, as the rack does.
func (a Address) ByName() string { return Noun(a.Routed) + " " + a.Name }

func (a Address) borrowed() Address {
	a.Borrowed = true
	return a
}

// Client is the rack's calls with which an Assignment is carried out. Nothing else in the load balancer reads or writes
// an address. Package addresses implements it, and describes each call.
type Client interface {
	Refresh(ctx context.Context, maxAge time.Duration) error
	Cached() []Address
	Confirm(ctx context.Context, known Address) (Address, error)
	ReadPool(ctx context.Context, key PoolKey) error
	Pools() map[PoolKey]Pool

	Allocate(ctx context.Context, name string, owner ownership.Mark, allocation Allocation) error
	Mark(ctx context.Context, address Address, mark ownership.Mark) error
	Attach(ctx context.Context, address Address, instanceID string) error
	Detach(ctx context.Context, address Address) error
	Free(ctx context.Context, address Address, owner ownership.Mark) error
}

// Fresh is the age of a list of addresses on which one may be allocated.
const Fresh = time.Second

// PoolKey is an IP pool, or a subnet pool for Routed addresses, as someone named it.
type PoolKey struct {
	Routed   bool
	NameOrID string
}

// Pool is what the rack says of a pool.
type Pool struct {
	ID        string
	Version   oxide.IPVersion
	IsDefault bool
	// Unreadable pools can be allocated from, under the name in ID. Nothing shows which addresses are from them.
	Unreadable bool
}

// UnknownPool is a pool to look up, and the annotation or flag that names it.
type UnknownPool struct {
	Origin string
	Key    PoolKey
}

// ErrStale means that the rack is no longer as a decision assumed. The decision has to be made again.
var ErrStale = errors.New("the rack has changed")

// released stands for the owner's UID in the mark of a kept address that no Service has.
const released types.UID = "released"

// Released returns the mark that a kept address gets when its Service lets go of it.
func Released(owner ownership.Mark) ownership.Mark {
	owner.UID, owner.Keep = released, true
	return owner
}

// IsReleased reports whether a mark is one that Released made.
func IsReleased(mark ownership.Mark) bool { return mark.UID == released }

// NewName returns a name for a Frontend's next address. It is the legacy name where that is free,
// so that Oxide's cloud controller manager would find the address again.
func NewName(frontend Frontend, existing []Address) string {
	name := frontend.LegacyName
	isTaken := func(ip Address) bool { return ip.Name == name }
	for attempt := 1; slices.ContainsFunc(existing, isTaken) || len(validation.IsDNS1035Label(name)) > 0; attempt++ {
		name = frontend.Owner.UniqueName(fmt.Sprintf("lb%d-%s", attempt, frontend.Owner.Name))
	}
	return name
}

// Frontend is what IPAM needs to know of a set of addresses that move together.
type Frontend struct {
	Owner ownership.Mark
	// Sharers are the marks that its Services' first addresses would have if they did not share. It is empty if they do not.
	Sharers    []ownership.Mark
	LegacyName string
	Requests   []servicespec.Request
	Type       servicespec.AddressType
	// ForeignInternal is as in servicespec.Spec.
	ForeignInternal string
	// Frozen Frontends keep what they have, and get nothing more.
	Frozen bool
	// Terminating Frontends are about to give everything up.
	Terminating bool
	// Shown are the addresses in its Services' status, those that it should rather keep first.
	Shown []netip.Addr
	// Borrowed holds, by the ID of each address that this process has seen it borrow, the instance it was on.
	Borrowed map[string]string
}

// Policy is what the operator allows, and what the rack and the cluster have.
type Policy struct {
	// Borrowable are patterns for the names of addresses that Services may borrow.
	Borrowable    []string
	InternalPools []string
	DefaultType   servicespec.AddressType
	// Pools holds the pools that have been looked up.
	Pools map[PoolKey]Pool
	// Nodes are the IDs of the instances that are Nodes of the cluster.
	Nodes sets.Set[string]
}

func (p Policy) isBorrowable(ip Address) bool {
	return slices.ContainsFunc(p.Borrowable, func(pattern string) bool {
		matched, err := path.Match(pattern, ip.Name)
		return err == nil && matched
	})
}

// Assignment is a Frontend's addresses. While anything is missing or wrong, all that it has go on serving.
type Assignment struct {
	Serving []Address
	// Surplus is to be given up once Serving is in place.
	Surplus []Address
	// Missing is to be allocated. The name and description are left to the caller.
	Missing []Allocation
	// NotInternal are those of Serving that another cloud's internal annotation would have ruled out.
	NotInternal []Address
	// UnknownPools have to be looked up before the rest can be decided.
	UnknownPools []UnknownPool
	// Problem is something that only the user can put right.
	Problem error
}

// Allocation is an address to allocate.
type Allocation struct {
	Origin string
	Routed bool
	IP     netip.Addr
	Pool   oxide.PoolSelector
}

// All returns every address that the Frontend has.
func (h Assignment) All() []Address { return slices.Concat(h.Serving, h.Surplus) }
