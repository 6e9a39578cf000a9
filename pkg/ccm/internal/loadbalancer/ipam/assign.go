package ipam

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// Assign gives each address to one Frontend at most: to the one that its mark names or to its heir, else to one whose
// status shows it, else to one that asks for it. Among equals the earlier Frontend wins. All Frontends are of one cluster.
func Assign(ips []Address, frontends []Frontend, policy Policy) []Assignment {
	a := assigner{
		Policy: policy, ips: ips, frontends: frontends, byIP: map[netip.Addr]Address{}, taken: map[string]int{},
		held: make([][]Address, len(frontends)), retired: make([][]Address, len(frontends)),
	}
	owners := newOwners(frontends)
	for _, ip := range ips {
		a.byIP[ip.IP] = ip
		if f, retired, found := owners.of(ip); retired {
			a.taken[ip.ID], a.retired[f] = f, append(a.retired[f], ip)
		} else if found {
			a.give(f, ip)
		}
	}
	// A Service that has left its sharers still shows their address.
	for _, shared := range []bool{true, false} {
		for f := range frontends {
			if frontends[f].isShared() == shared {
				a.giveInUse(f)
			}
		}
	}
	assignments := make([]Assignment, len(frontends))
	for f := range frontends {
		assignments[f] = a.assignment(f)
		assignments[f].Surplus = append(assignments[f].Surplus, a.retired[f]...)
	}
	return assignments
}

// assigner is the Assignments in the making. Throughout, f indexes Frontends.
type assigner struct {
	Policy
	ips       []Address
	frontends []Frontend
	byIP      map[netip.Addr]Address
	// taken holds the Frontend of each address, by ID.
	taken map[string]int
	held  [][]Address
	// retired are the addresses beyond a lowered count, which the first Frontend gives up.
	retired [][]Address
}

func (a *assigner) give(f int, address Address) {
	a.taken[address.ID] = f
	a.held[f] = append(a.held[f], address)
}

// giveInUse gives a Frontend the addresses without its mark that it is already using.
func (a *assigner) giveInUse(f int) {
	for _, shown := range a.frontends[f].Shown {
		if ip, found := a.byIP[shown]; found {
			a.giveIfUsed(f, ip)
		}
	}
	for id := range a.frontends[f].Borrowed {
		if i := slices.IndexFunc(a.ips, func(ip Address) bool { return ip.ID == id }); i >= 0 {
			a.giveIfUsed(f, a.ips[i])
		}
	}
}

func (a *assigner) giveIfUsed(f int, ip Address) {
	frontend := a.frontends[f]
	if a.unavailable(f, ip) != nil {
		return
	}
	_, borrowed := frontend.Borrowed[ip.ID]
	named := slices.ContainsFunc(frontend.Requests, func(request servicespec.Request) bool { return isNamed(request, ip) })
	inherited := frontend.isShared() || ip.Name == frontend.LegacyName || ip.Description == servicespec.LegacyDescription
	switch {
	case !borrowed && !named && a.mayOwn(frontend, ip):
		a.give(f, ip)
	case borrowed || named || a.isBorrowable(ip):
		ip.inherited = inherited
		a.give(f, ip.borrowed())
	}
}

// mayOwn reports whether a Frontend may make its own an address that its status shows.
func (a *assigner) mayOwn(frontend Frontend, ip Address) bool {
	if mark, marked := ownership.ParseMark(ip.Description); marked {
		return isPredecessor(mark, frontend) && (!mark.Keep || frontend.Owner.Keep)
	}
	// Oxide's cloud controller manager also used, and deleted, a hand-made address that had the right name.
	return ip.Description == servicespec.LegacyDescription || (ip.Name == frontend.LegacyName && !a.isBorrowable(ip))
}

// isPredecessor reports whether a mark is that of an earlier Service in the Frontend's place.
func isPredecessor(mark ownership.Mark, frontend Frontend) bool {
	_, index := servicespec.SplitIndex(frontend.Owner)
	isSharer := func(sharer ownership.Mark) bool { return mark.Name == servicespec.WithIndex(sharer, index).Name }
	return mark.Cluster == frontend.Owner.Cluster && mark.Kind == ownership.Service &&
		(mark.Name == frontend.Owner.Name || slices.ContainsFunc(frontend.Sharers, isSharer))
}

// unavailable says why a Frontend may not have an address, whatever it asks for.
func (a *assigner) unavailable(f int, ip Address) error {
	frontend := a.frontends[f]
	if ip.Wide {
		return fmt.Errorf("external subnet %s has more than one address: only a /32 or a /128 will do", ip.Name)
	}
	if other, taken := a.taken[ip.ID]; taken {
		return fmt.Errorf("%s is in use by Service %s", ip.ByName(), a.frontends[other].Owner.Name)
	}
	if mark, marked := ownership.ParseMark(ip.Description); marked && !IsReleased(mark) {
		isOurKept := mark.Keep && mark.Cluster == frontend.Owner.Cluster
		isRestored := isPredecessor(mark, frontend) && slices.Contains(frontend.Shown, ip.IP)
		if !isOurKept && !isRestored {
			return fmt.Errorf("%s belongs to %s %s of cluster %s", ip.ByName(), mark.Kind, mark.Name, mark.Cluster)
		}
	}
	if ip.InstanceID != "" && !a.Nodes.Has(ip.InstanceID) && frontend.Borrowed[ip.ID] != ip.InstanceID {
		return fmt.Errorf("%s is attached to instance %s, which is not a Node of this cluster", ip.ByName(), ip.InstanceID)
	}
	return nil
}

func isNamed(request servicespec.Request, ip Address) bool {
	return request.Name != "" && (request.Name == ip.Name || request.Name == ip.ID)
}

// giveNamed finds what a Frontend borrowed when its status no longer shows it, as after a change of the Service's type.
func (a *assigner) giveNamed(f int) {
	for _, request := range a.frontends[f].Requests {
		for _, ip := range a.ips {
			if (isNamed(request, ip) || request.IP == ip.IP) && ip.InstanceID != "" && a.unborrowable(f, ip) == nil {
				a.give(f, ip.borrowed())
			}
		}
	}
}

func (a *assigner) assignment(f int) Assignment {
	if a.frontends[f].Terminating {
		a.giveNamed(f)
	}
	if a.frontends[f].Frozen {
		return Assignment{Serving: a.held[f]}
	}
	wants, unknownPools, err := a.wants(a.frontends[f], a.isRouted(f))
	if err != nil || len(unknownPools) > 0 {
		return Assignment{Serving: a.held[f], UnknownPools: unknownPools, Problem: err}
	}
	before := len(a.held[f])
	var assignment Assignment
	for _, w := range wants {
		w, err := a.keptPrivate(a.frontends[f], w, a.held[f][:before])
		if err != nil {
			return Assignment{Serving: a.held[f][:before], Problem: err}
		}
		address, found, err := a.find(f, w)
		switch {
		case err != nil:
			return Assignment{Serving: a.held[f][:before], Problem: fmt.Errorf("%s: %w", w.Origin, err)}
		case found:
			assignment.Serving = append(assignment.Serving, address)
		default:
			assignment.Missing = append(assignment.Missing, w.allocation())
		}
	}
	if len(assignment.Serving) == 2 && assignment.Serving[0].IP.Is4() == assignment.Serving[1].IP.Is4() {
		return Assignment{Serving: a.held[f][:before], Problem: fmt.Errorf("%s: %w", wants[0].Origin, errSameFamily)}
	}
	if len(assignment.Missing) > 0 {
		assignment.Serving = a.held[f]
		return assignment
	}
	assignment.NotInternal = a.notInternal(a.frontends[f], assignment.Serving)
	assignment.Surplus = slices.DeleteFunc(slices.Clone(a.held[f]), func(held Address) bool {
		return slices.ContainsFunc(assignment.Serving, func(serving Address) bool { return serving.ID == held.ID })
	})
	return assignment
}

// isRouted says which kind of address a Frontend asks for, or else has. The default is only for a first address.
func (a *assigner) isRouted(f int) bool {
	frontend := a.frontends[f]
	if frontend.Type != servicespec.AnyType {
		return frontend.Type == servicespec.RoutedType
	}
	if len(a.held[f]) > 0 {
		return firstShown(a.held[f], frontend.Shown).Routed
	}
	// A further address is of the same kind as the others.
	for _, shown := range frontend.Shown {
		if ip, found := a.byIP[shown]; found {
			return ip.Routed
		}
	}
	// So is one that was kept.
	for _, ip := range a.ips {
		if isKeptFor(frontend, ip) {
			return ip.Routed
		}
	}
	return a.DefaultType == servicespec.RoutedType && frontend.ForeignInternal == "" &&
		!slices.ContainsFunc(frontend.Requests, servicespec.Request.NamesFloatingIP)
}

// firstShown returns the address that comes first in shown, or else the first.
func firstShown(addresses []Address, shown []netip.Addr) Address {
	for _, ip := range shown {
		if i := slices.IndexFunc(addresses, func(address Address) bool { return address.IP == ip }); i >= 0 {
			return addresses[i]
		}
	}
	return addresses[0]
}

func isKeptFor(frontend Frontend, ip Address) bool {
	if !frontend.Owner.Keep {
		return false
	}
	mark, marked := ownership.ParseMark(ip.Description)
	return marked && mark.Keep && isPredecessor(mark, frontend)
}

var errSameFamily = errors.New("two addresses must be of different IP families")

// find returns the existing address that meets a want, if there is one.
func (a *assigner) find(f int, w want) (Address, bool, error) {
	frontend := a.frontends[f]
	fitting := slices.DeleteFunc(slices.Clone(a.held[f]), func(held Address) bool { return !w.isMetBy(held) })
	if len(fitting) > 0 {
		return firstShown(fitting, frontend.Shown), true, nil
	}
	for _, ip := range a.ips {
		if isKeptFor(frontend, ip) && w.isMetBy(ip) && a.unavailable(f, ip) == nil {
			a.give(f, ip)
			return ip, true, nil
		}
	}
	i := slices.IndexFunc(a.ips, func(ip Address) bool { return w.IsExact() && w.isMetBy(ip) })
	if i < 0 && w.Name != "" {
		return Address{}, false, fmt.Errorf("the project has no %s %s", Noun(w.routed), w.Name)
	}
	if i < 0 {
		return Address{}, false, nil
	}
	if err := a.unborrowable(f, a.ips[i]); err != nil {
		return Address{}, false, err
	}
	address := a.ips[i].borrowed()
	a.give(f, address)
	return address, true, nil
}

// unborrowable says why a Frontend may not begin to borrow an address.
func (a *assigner) unborrowable(f int, ip Address) error {
	switch err := a.unavailable(f, ip); {
	case err != nil:
		return err
	case !a.isBorrowable(ip):
		return fmt.Errorf("%s exists, and --borrowable-floating-ips does not allow it", ip.ByName())
	case ip.Description == servicespec.LegacyDescription:
		return fmt.Errorf("%s is managed by Oxide's cloud controller manager; change its description if no Service uses it", ip.ByName())
	}
	return nil
}
