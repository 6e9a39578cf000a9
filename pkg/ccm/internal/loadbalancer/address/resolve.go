package address

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// Resolve gives each address to one claimant at most: to the one that its mark names, else to one whose status
// shows it, else to one that asks for it. Among equals the earlier claimant wins. All claimants are of one cluster.
func Resolve(ips []oxide.FloatingIP, claimants []Claimant, policy Policy) []Holding {
	r := resolver{
		Policy: policy, ips: ips, claimants: claimants,
		byUID: map[types.UID]int{}, byIP: map[netip.Addr]oxide.FloatingIP{}, taken: map[string]int{},
		held: make([][]Address, len(claimants)),
	}
	for c, claimant := range claimants {
		r.byUID[claimant.Owner.UID] = c
	}
	for _, ip := range ips {
		r.byIP[ip.IP] = ip
		if mark, marked := ownership.ParseMark(ip.Description); marked {
			if c, found := r.byUID[mark.UID]; found && claimants[c].Owner.Owns(ip.Description) {
				r.give(c, Address{FloatingIP: ip})
			}
		}
	}
	for c := range claimants {
		r.giveInUse(c)
	}
	holdings := make([]Holding, len(claimants))
	for c := range claimants {
		holdings[c] = r.holding(c)
	}
	return holdings
}

// resolver is a resolution in the making. Throughout, c indexes claimants.
type resolver struct {
	Policy
	ips       []oxide.FloatingIP
	claimants []Claimant
	byUID     map[types.UID]int
	byIP      map[netip.Addr]oxide.FloatingIP
	// taken holds the claimant of each address, by ID.
	taken map[string]int
	held  [][]Address
}

func (r *resolver) give(c int, address Address) {
	r.taken[address.ID] = c
	r.held[c] = append(r.held[c], address)
}

// giveInUse gives a claimant the addresses without its mark that it is already using.
func (r *resolver) giveInUse(c int) {
	claimant := r.claimants[c]
	for _, shown := range claimant.Shown {
		if ip, found := r.byIP[shown]; found {
			r.giveIfUsed(c, ip)
		}
	}
	for id := range claimant.Lent {
		if i := slices.IndexFunc(r.ips, func(ip oxide.FloatingIP) bool { return ip.ID == id }); i >= 0 {
			r.giveIfUsed(c, r.ips[i])
		}
	}
}

func (r *resolver) giveIfUsed(c int, ip oxide.FloatingIP) {
	claimant := r.claimants[c]
	if r.unavailable(c, ip) != nil {
		return
	}
	_, lent := claimant.Lent[ip.ID]
	named := slices.ContainsFunc(claimant.Requests, func(request servicespec.Request) bool { return isNamed(request, ip) })
	inherited := ip.Name == claimant.LegacyName || ip.Description == servicespec.LegacyDescription
	switch {
	case !lent && !named && r.mayOwn(claimant, ip):
		r.give(c, Address{FloatingIP: ip})
	case lent || named || r.isBorrowable(ip):
		r.give(c, Address{FloatingIP: ip, Borrowed: true, inherited: inherited})
	}
}

// mayOwn reports whether a claimant may make its own an address that its status shows.
func (r *resolver) mayOwn(claimant Claimant, ip oxide.FloatingIP) bool {
	if mark, marked := ownership.ParseMark(ip.Description); marked {
		return isPredecessor(mark, claimant) && (!mark.Keep || claimant.Owner.Keep)
	}
	// Oxide's cloud controller manager also used, and deleted, a hand-made address that had the right name.
	return ip.Description == servicespec.LegacyDescription || (ip.Name == claimant.LegacyName && !r.isBorrowable(ip))
}

// isPredecessor reports whether a mark is that of an earlier Service in the claimant's place.
func isPredecessor(mark ownership.Mark, claimant Claimant) bool {
	return mark.Cluster == claimant.Owner.Cluster && mark.Kind == ownership.Service && mark.Name == claimant.Owner.Name
}

// unavailable says why a claimant may not have an address, whatever it asks for.
func (r *resolver) unavailable(c int, ip oxide.FloatingIP) error {
	claimant := r.claimants[c]
	if other, taken := r.taken[ip.ID]; taken {
		return fmt.Errorf("floating IP %s is in use by Service %s", ip.Name, r.claimants[other].Owner.Name)
	}
	if mark, marked := ownership.ParseMark(ip.Description); marked && !IsReleased(mark) {
		isOurKept := mark.Keep && mark.Cluster == claimant.Owner.Cluster
		isRestored := isPredecessor(mark, claimant) && slices.Contains(claimant.Shown, ip.IP)
		if !isOurKept && !isRestored {
			return fmt.Errorf("floating IP %s belongs to %s %s of cluster %s", ip.Name, mark.Kind, mark.Name, mark.Cluster)
		}
	}
	if ip.InstanceID != "" && !r.Members.Has(ip.InstanceID) && claimant.Lent[ip.ID] != ip.InstanceID {
		return fmt.Errorf("floating IP %s is attached to instance %s, which is not a Node of this cluster", ip.Name, ip.InstanceID)
	}
	return nil
}

func isNamed(request servicespec.Request, ip oxide.FloatingIP) bool {
	return request.Name != "" && (request.Name == ip.Name || request.Name == ip.ID)
}

// giveNamed finds what a claimant borrowed when its status no longer shows it, as after a change of the Service's type.
func (r *resolver) giveNamed(c int) {
	for _, request := range r.claimants[c].Requests {
		for _, ip := range r.ips {
			if (isNamed(request, ip) || request.IP == ip.IP) && ip.InstanceID != "" && r.unlendable(c, ip) == nil {
				r.give(c, Address{FloatingIP: ip, Borrowed: true})
			}
		}
	}
}

func (r *resolver) holding(c int) Holding {
	if r.claimants[c].Leaving {
		r.giveNamed(c)
	}
	if r.claimants[c].Frozen {
		return Holding{Serving: r.held[c]}
	}
	wants, unknownPools, err := r.wants(r.claimants[c].Requests)
	if err != nil || len(unknownPools) > 0 {
		return Holding{Serving: r.held[c], UnknownPools: unknownPools, Problem: err}
	}
	before := len(r.held[c])
	var holding Holding
	for _, w := range wants {
		address, found, err := r.find(c, w)
		switch {
		case err != nil:
			return Holding{Serving: r.held[c][:before], Problem: fmt.Errorf("%s: %w", w.Origin, err)}
		case found:
			holding.Serving = append(holding.Serving, address)
		default:
			holding.Missing = append(holding.Missing, w.allocation())
		}
	}
	if len(holding.Serving) == 2 && holding.Serving[0].IP.Is4() == holding.Serving[1].IP.Is4() {
		return Holding{Serving: r.held[c][:before], Problem: fmt.Errorf("%s: %w", wants[0].Origin, errSameFamily)}
	}
	if len(holding.Missing) > 0 {
		holding.Serving = r.held[c]
		return holding
	}
	holding.Surplus = slices.DeleteFunc(slices.Clone(r.held[c]), func(held Address) bool {
		return slices.ContainsFunc(holding.Serving, func(serving Address) bool { return serving.ID == held.ID })
	})
	return holding
}

var errSameFamily = errors.New("two addresses must be of different IP families")

// find returns the existing address that meets a want, if there is one.
func (r *resolver) find(c int, w want) (Address, bool, error) {
	claimant := r.claimants[c]
	fitting := slices.DeleteFunc(slices.Clone(r.held[c]), func(held Address) bool { return !w.isMetBy(held) })
	if len(fitting) > 0 {
		shown := slices.IndexFunc(fitting, func(held Address) bool { return slices.Contains(claimant.Shown, held.IP) })
		return fitting[max(shown, 0)], true, nil
	}
	for _, ip := range r.ips {
		mark, marked := ownership.ParseMark(ip.Description)
		isKept := marked && mark.Keep && claimant.Owner.Keep && isPredecessor(mark, claimant)
		if address := (Address{FloatingIP: ip}); isKept && w.isMetBy(address) && r.unavailable(c, ip) == nil {
			r.give(c, address)
			return address, true, nil
		}
	}
	i := slices.IndexFunc(r.ips, func(ip oxide.FloatingIP) bool { return isNamed(w.Request, ip) || ip.IP == w.IP })
	if i < 0 && w.Name != "" {
		return Address{}, false, fmt.Errorf("the project has no floating IP %s", w.Name)
	}
	if i < 0 {
		return Address{}, false, nil
	}
	if err := r.unlendable(c, r.ips[i]); err != nil {
		return Address{}, false, err
	}
	address := Address{FloatingIP: r.ips[i], Borrowed: true}
	r.give(c, address)
	return address, true, nil
}

// unlendable says why a claimant may not begin to borrow an address.
func (r *resolver) unlendable(c int, ip oxide.FloatingIP) error {
	switch err := r.unavailable(c, ip); {
	case err != nil:
		return err
	case !r.isBorrowable(ip):
		return fmt.Errorf("floating IP %s exists, and --borrowable-floating-ips does not allow it", ip.Name)
	case ip.Description == servicespec.LegacyDescription:
		return fmt.Errorf("floating IP %s is managed by Oxide's cloud controller manager; change its description if no Service uses it", ip.Name)
	}
	return nil
}
