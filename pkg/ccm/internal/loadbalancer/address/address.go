// Package address works out which floating IPs are whose, and which a Service has yet to get or give up. It is pure.
package address

import (
	"fmt"
	"net/netip"
	"path"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// released stands for the owner's UID in the mark of a kept address that no Service has.
const released types.UID = "released"

// Released returns the mark that a kept address gets when its Service lets go of it.
func Released(owner ownership.Mark) ownership.Mark {
	owner.UID, owner.Keep = released, true
	return owner
}

// IsReleased reports whether a mark is one that Released made.
func IsReleased(mark ownership.Mark) bool { return mark.UID == released }

// NewName returns a name for a claimant's next address. It is the legacy name where that is free,
// so that Oxide's cloud controller manager would find the address again.
func NewName(claimant Claimant, existing []oxide.FloatingIP) string {
	name := claimant.LegacyName
	isTaken := func(ip oxide.FloatingIP) bool { return ip.Name == name }
	for attempt := 1; slices.ContainsFunc(existing, isTaken) || len(validation.IsDNS1035Label(name)) > 0; attempt++ {
		name = claimant.Owner.UniqueName(fmt.Sprintf("lb%d-%s", attempt, claimant.Owner.Name))
	}
	return name
}

// Claimant is a Service that has or wants addresses.
type Claimant struct {
	Owner      ownership.Mark
	LegacyName string
	Requests   []servicespec.Request
	// Frozen claimants keep what they have, and get nothing more.
	Frozen bool
	// Leaving claimants are about to give everything up.
	Leaving bool
	// Shown are the addresses in the Service's status.
	Shown []netip.Addr
	// Lent holds, by the ID of each address that this process has seen the Service borrow, the instance it was on.
	Lent map[string]string
}

// Policy is what the operator allows, and what the rack and the cluster have.
type Policy struct {
	// Borrowable are patterns for the names of addresses that Services may borrow.
	Borrowable    []string
	InternalPools []string
	// Pools holds the pools that have been looked up, by the name or ID that was used.
	Pools map[string]oxide.IPPool
	// Members are the IDs of the instances that are Nodes of the cluster.
	Members sets.Set[string]
}

func (p Policy) isBorrowable(ip oxide.FloatingIP) bool {
	return slices.ContainsFunc(p.Borrowable, func(pattern string) bool {
		matched, err := path.Match(pattern, ip.Name)
		return err == nil && matched
	})
}

// Address is a floating IP in a Service's hands.
type Address struct {
	oxide.FloatingIP
	// Borrowed addresses are never marked or deleted.
	Borrowed bool
	// inherited is a borrowed address that Oxide's cloud controller manager used without being asked.
	inherited bool
}

// Holding is a Service's addresses. While anything is missing or wrong, all that it has go on serving.
type Holding struct {
	Serving []Address
	// Surplus is to be given up once Serving is in place.
	Surplus []Address
	// Missing is to be allocated. The name and description are left to the caller.
	Missing []Allocation
	// UnknownPools have to be looked up before the rest can be decided.
	UnknownPools []servicespec.Request
	// Problem is something that only the user can put right.
	Problem error
}

// Allocation is an address to allocate.
type Allocation struct {
	Origin string
	IP     netip.Addr
	Pool   oxide.PoolSelector
}

// All returns every address that the Service has.
func (h Holding) All() []Address { return slices.Concat(h.Serving, h.Surplus) }
