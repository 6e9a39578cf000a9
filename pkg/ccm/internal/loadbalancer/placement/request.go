package placement

import (
	"math/bits"
	"slices"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// kind indexes an instance's limits: it has one for floating IPs, and another for subnets.
type kind int

const (
	floating kind = iota
	routed
	kinds
)

// host is a Node in a placement that is in the making.
type host struct {
	*Node
	index int
	score score
	// assigned should be here. occupants are here now, as their holder or in their status.
	assigned, occupants []*request
	// room is how many more addresses fit once the assigned have come and the others have gone.
	room [kinds]int
}

func (h *host) freeSlots(k kind) int {
	if k == routed {
		return h.FreeSubnetSlots
	}
	return h.FreeSlots
}

// demand is what a Frontend asks of a node.
type demand struct {
	ports    []servicespec.Port
	families Families
	// tolerated are the ports that it already serves beside a pod's host port, which is no worse on another node.
	tolerated []servicespec.Port
	// candidates is nil until they are needed.
	candidates *candidates
}

// request is a Frontend in a placement that is in the making.
type request struct {
	*Frontend
	Decision
	index int
	kind  kind
	// sources holds the SourcesKey of each port that has Sources.
	sources map[servicespec.Port]string
	// opensReserved means that its firewall rule would also open a port that nodes serve themselves.
	opensReserved bool
	siblings      []*request

	// demand is one of the other two. full is all that can be had, and reduced what has been served so far.
	*demand
	full, reduced demand

	// holder has the addresses, and host should have them. Either may be nil.
	holder, host *host
	occupied     []*host
	// announced means that traffic is let in through the holder.
	announced bool
	// slots is how much of the host's room it takes.
	slots int
}

func (r *request) init(index int, f *Frontend, reserved servicespec.PortRanges, byName map[string]*host) {
	*r = request{Frontend: f, index: index, holder: byName[f.Holder], full: demand{ports: f.Ports, families: f.Families}}
	switch hasReserved := slices.ContainsFunc(f.Ports, reserved.Contains); {
	case f.Routed:
		r.kind, r.opensReserved = routed, hasReserved
	case hasReserved:
		r.full.ports = slices.DeleteFunc(slices.Clone(f.Ports), reserved.Contains)
	}
	if len(f.Sources) > 0 {
		r.sources = make(map[servicespec.Port]string, len(f.Sources))
		for port := range f.Sources {
			r.sources[port] = f.SourcesKey(port)
		}
	}
	for _, name := range append([]string{f.Holder}, f.Occupied...) {
		if h := byName[name]; h != nil && !slices.Contains(r.occupied, h) {
			r.occupied, h.occupants = append(r.occupied, h), append(h.occupants, r)
		}
	}
	r.announced = r.holder != nil && (f.Routed || slices.Contains(f.Occupied, f.Holder))
	r.reduce()
}

// reduce works out what has been served so far. Where nothing is known, that is every port.
func (r *request) reduce() {
	r.demand, r.reduced = &r.reduced, r.full
	served := r.full.ports
	if r.ServedPorts != nil {
		served = portsWhere(served, func(port servicespec.Port) bool { return slices.Contains(r.ServedPorts, port) })
	}
	if len(served) > 0 {
		r.ports = served
	}
	if r.announced {
		r.tolerated = portsWhere(served, func(port servicespec.Port) bool { return r.hidesHostPort(r.holder, port) })
	}
	if required := r.Families &^ r.OptionalFamilies; required != 0 {
		r.families = required
	}
}

// isReduced reports whether a node could meet the reduced demand and not the full one.
func (r *request) isReduced() bool {
	return len(r.reduced.ports) < len(r.full.ports) || r.reduced.families != r.full.families || len(r.reduced.tolerated) > 0
}

// addresses is how many its demand comes to.
func (r *request) addresses() int {
	if r.families != r.Families {
		return bits.OnesCount8(uint8(r.families))
	}
	return r.Addresses
}

// arrivals is how many addresses would have to be attached to a node.
func (r *request) arrivals(h *host) int {
	if h == r.holder {
		return max(r.addresses()-r.Attached, 0)
	}
	return r.addresses()
}

// slotsOn is how much room it would take. The slots of a holder that serves are in its room, to be freed by a move.
func (r *request) slotsOn(h *host) int {
	if r.HolderServes {
		return r.addresses()
	}
	return r.arrivals(h)
}

// assign takes it off its host, and puts it on another unless that is nil.
func (r *request) assign(h *host) {
	if old := r.host; old != nil {
		old.assigned = slices.DeleteFunc(old.assigned, func(other *request) bool { return other == r })
		old.room[r.kind] += r.slots
		old.score -= score(r.Addresses)
	}
	if r.host = h; h != nil {
		r.slots, h.assigned = r.slotsOn(h), append(h.assigned, r)
		h.room[r.kind] -= r.slots
		h.score += score(r.Addresses)
	}
}

// isMoving reports whether it has been given a node other than a holder that serves.
func (r *request) isMoving() bool { return r.host != nil && (r.host != r.holder || !r.HolderServes) }

func portsWhere(ports []servicespec.Port, keep func(servicespec.Port) bool) (kept []servicespec.Port) {
	for _, port := range ports {
		if keep(port) {
			kept = append(kept, port)
		}
	}
	return kept
}
