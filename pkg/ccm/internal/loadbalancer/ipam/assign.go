package ipam

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// Assign gives each address to one Frontend at most: to the one that its mark names, else to one whose status
// shows it, else to one that asks for it. Among equals the earlier Frontend wins. All Frontends are of one cluster.
func Assign(ips []Address, frontends []Frontend, policy Policy) []Assignment {
	a := assigner{
		Policy: policy, ips: ips, frontends: frontends,
		byUID: map[types.UID]int{}, byIP: map[netip.Addr]Address{}, taken: map[string]int{},
		held: make([][]Address, len(frontends)),
	}
	for f, frontend := range frontends {
		a.byUID[frontend.Owner.UID] = f
	}
	for _, ip := range ips {
		a.byIP[ip.IP] = ip
		if mark, marked := ownership.ParseMark(ip.Description); marked {
			if f, found := a.byUID[mark.UID]; found && frontends[f].Owner.Owns(ip.Description) {
				a.give(f, ip)
			}
		}
	}
	for f := range frontends {
		a.giveInUse(f)
	}
	assignments := make([]Assignment, len(frontends))
	for f := range frontends {
		assignments[f] = a.assignment(f)
	}
	return assignments
}

// assigner is the Assignments in the making. Throughout, f indexes Frontends.
type assigner struct {
	Policy
	ips       []Address
	frontends []Frontend
	byUID     map[types.UID]int
	byIP      map[netip.Addr]Address
	// taken holds the Frontend of each address, by ID.
	taken map[string]int
	held  [][]Address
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
	inherited := ip.Name == frontend.LegacyName || ip.Description == servicespec.LegacyDescription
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
	return mark.Cluster == frontend.Owner.Cluster && mark.Kind == ownership.Service && mark.Name == frontend.Owner.Name
}

// unavailable says why a Frontend may not have an address, whatever it asks for.
func (a *assigner) unavailable(f int, ip Address) error {
	frontend := a.frontends[f]
	if other, taken := a.taken[ip.ID]; taken {
		return fmt.Errorf("floating IP %s is in use by Service %s", ip.Name, a.frontends[other].Owner.Name)
	}
	if mark, marked := ownership.ParseMark(ip.Description); marked && !IsReleased(mark) {
		isOurKept := mark.Keep && mark.Cluster == frontend.Owner.Cluster
		isRestored := isPredecessor(mark, frontend) && slices.Contains(frontend.Shown, ip.IP)
		if !isOurKept && !isRestored {
			return fmt.Errorf("floating IP %s belongs to %s %s of cluster %s", ip.Name, mark.Kind, mark.Name, mark.Cluster)
		}
	}
	if ip.InstanceID != "" && !a.Nodes.Has(ip.InstanceID) && frontend.Borrowed[ip.ID] != ip.InstanceID {
		return fmt.Errorf("floating IP %s is attached to instance %s, which is not a Node of this cluster", ip.Name, ip.InstanceID)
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
	wants, unknownPools, err := a.wants(a.frontends[f].Requests)
	if err != nil || len(unknownPools) > 0 {
		return Assignment{Serving: a.held[f], UnknownPools: unknownPools, Problem: err}
	}
	before := len(a.held[f])
	var assignment Assignment
	for _, w := range wants {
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
	assignment.Surplus = slices.DeleteFunc(slices.Clone(a.held[f]), func(held Address) bool {
		return slices.ContainsFunc(assignment.Serving, func(serving Address) bool { return serving.ID == held.ID })
	})
	return assignment
}

var errSameFamily = errors.New("two addresses must be of different IP families")

// find returns the existing address that meets a want, if there is one.
func (a *assigner) find(f int, w want) (Address, bool, error) {
	frontend := a.frontends[f]
	fitting := slices.DeleteFunc(slices.Clone(a.held[f]), func(held Address) bool { return !w.isMetBy(held) })
	if len(fitting) > 0 {
		shown := slices.IndexFunc(fitting, func(held Address) bool { return slices.Contains(frontend.Shown, held.IP) })
		return fitting[max(shown, 0)], true, nil
	}
	for _, ip := range a.ips {
		mark, marked := ownership.ParseMark(ip.Description)
		isKept := marked && mark.Keep && frontend.Owner.Keep && isPredecessor(mark, frontend)
		if isKept && w.isMetBy(ip) && a.unavailable(f, ip) == nil {
			a.give(f, ip)
			return ip, true, nil
		}
	}
	i := slices.IndexFunc(a.ips, func(ip Address) bool { return isNamed(w.Request, ip) || ip.IP == w.IP })
	if i < 0 && w.Name != "" {
		return Address{}, false, fmt.Errorf("the project has no floating IP %s", w.Name)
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
		return fmt.Errorf("floating IP %s exists, and --borrowable-floating-ips does not allow it", ip.Name)
	case ip.Description == servicespec.LegacyDescription:
		return fmt.Errorf("floating IP %s is managed by Oxide's cloud controller manager; change its description if no Service uses it", ip.Name)
	}
	return nil
}
