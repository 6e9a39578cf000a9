package placement

import (
	"cmp"
	"iter"
	"math"
	"slices"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// scheduler is a placement in the making.
type scheduler struct {
	*cluster
	requests []*request
}

func newScheduler(nodes []Node, frontends []Frontend, reserved servicespec.PortRanges) *scheduler {
	s := &scheduler{cluster: newCluster(nodes), requests: make([]*request, len(frontends))}
	requests, siblings := make([]request, len(frontends)), map[string][]*request{}
	for i := range frontends {
		s.requests[i] = &requests[i]
		s.requests[i].init(i, &frontends[i], reserved, s.byName)
		if key := frontends[i].Siblings; key != "" {
			siblings[key] = append(siblings[key], s.requests[i])
		}
	}
	for _, r := range s.requests {
		r.siblings = siblings[r.Siblings]
	}
	return s
}

// keepHolders leaves every address that is served where it is. Should two clash, the one that traffic already
// reaches stays. Ports that have been served come before any that an edit has added.
func (s *scheduler) keepHolders() {
	for _, r := range s.requests {
		if r.Pinned {
			pin(r)
		}
	}
	held := slices.DeleteFunc(slices.Clone(s.requests), func(r *request) bool { return r.Pinned || r.holder == nil })
	slices.SortStableFunc(held, func(a, b *request) int { return cmp.Compare(seniority(a), seniority(b)) })
	for _, r := range held {
		keepHolder(r)
	}
	for _, r := range s.requests {
		if r.holder != nil && len(r.ports) < len(r.full.ports) {
			openFreePorts(r)
		}
		if r.HolderServes && !r.Pinned {
			r.Cause = r.shortfall()
		}
	}
}

// seniority orders the Frontends that have a holder; the lowest keeps a port.
func seniority(r *request) int {
	switch {
	case !r.announced:
		return math.MaxInt
	// Where it is not known which had a port first, one with few ports keeps it: the other may have some left.
	case r.ServedPorts == nil:
		return len(r.ports)
	case !slices.ContainsFunc(r.ports, func(port servicespec.Port) bool { return slices.Contains(r.ServedPorts, port) }):
		return math.MaxInt - 1
	}
	return 0
}

// pin gives a Frontend its ports on every node that it occupies.
func pin(r *request) {
	for _, h := range r.occupied {
		h.assigned = append(h.assigned, r)
		h.score += score(r.Addresses)
	}
	if r.host, r.HolderServes = r.holder, r.holder != nil; r.holder != nil {
		r.families |= r.Families & r.holder.Families
	}
}

func keepHolder(r *request) {
	h := r.holder
	if free := portsWhere(r.ports, func(port servicespec.Port) bool { return r.portConflict(port, h.assigned) == Fits }); r.announced && len(free) > 0 {
		r.ports = free
	}
	if r.Cause = cmp.Or(r.forbiddenHolder(), r.unfitHolder()); r.Cause != Fits {
		return
	}
	if r.shortage(h) > 0 {
		r.Cause = Full
		return
	}
	required := r.families
	if r.families |= r.Families & h.Families; r.shortage(h) > 0 {
		r.families = required
	}
	r.HolderServes = true
	h.room[r.kind] += r.Attached
	r.assign(h)
}

// openFreePorts adds the ports that nobody has on any node that the Frontend occupies, as a status lists them all alike.
func openFreePorts(r *request) {
	r.ports = portsWhere(r.full.ports, func(port servicespec.Port) bool {
		return slices.Contains(r.ports, port) || !slices.ContainsFunc(r.occupied, func(h *host) bool {
			return r.hidesHostPort(h, port) || r.portConflict(port, h.occupants) != Fits
		})
	})
}

// urgency orders the Frontends that look for a node. Those that have been served come before those that never were,
// so that a pending Service does not take the node that was launched to replace a holder.
type urgency int

const (
	down urgency = iota
	leaving
	pending
	improvable
	// blocked Frontends may never get away from their holders, and must not keep a node from one that can use it.
	blocked
	settled
)

func urgencyOf(r *request) urgency {
	switch {
	case r.Pinned, r.HolderServes && r.Cause == Fits:
		return settled
	case r.Blocked:
		return blocked
	case r.HolderServes && r.Cause == BeingRemoved:
		return leaving
	case r.HolderServes:
		return improvable
	case r.holder != nil || r.Published:
		return down
	}
	return pending
}

// movers yields the Frontends of each urgency, the choosiest first.
func (s *scheduler) movers() iter.Seq2[urgency, []*request] {
	choice := func(r *request) score { return when(!r.Local, 2) | when(r.NodeSelector == nil, 1) }
	return func(yield func(urgency, []*request) bool) {
		for u := range settled {
			movers := slices.DeleteFunc(slices.Clone(s.requests), func(r *request) bool { return urgencyOf(r) != u || r.isMoving() })
			slices.SortStableFunc(movers, func(a, b *request) int { return cmp.Compare(choice(a), choice(b)) })
			if !yield(u, movers) {
				return
			}
		}
	}
}

// place finds nodes that serve the movers whole, or else as much of them as has been served.
func (s *scheduler) place(movers []*request, u urgency) {
	for _, r := range movers {
		r.demand = &r.full
	}
	left := s.find(movers, u)
	for _, r := range left {
		r.demand = &r.reduced
	}
	s.find(slices.DeleteFunc(slices.Clone(left), func(r *request) bool { return !r.isReduced() || r.HolderServes && r.Cause != BeingRemoved }), u)
	for _, r := range left {
		if r.HolderServes && r.Cause == NotSelected && !r.isMoving() {
			s.swap(r)
		}
	}
}

// find returns the movers for which it found no node.
func (s *scheduler) find(movers []*request, u urgency) (left []*request) {
	var waiting []*request
	for _, r := range movers {
		candidates := s.candidatesOf(r)
		h := r.best(candidates, r.improves)
		if h == nil && !r.HolderServes {
			h = r.firstToRefuse(candidates)
		}
		switch {
		case h != nil && carryOut(&link{request: r}, h):
		// Another sled is not worth a second Service's connections.
		case r.Cause == SledShared:
			left = append(left, r)
		default:
			waiting = append(waiting, r)
		}
	}
	return append(left, makeRoom(s.cluster, waiting, len(s.requests), u == down)...)
}

// swap lets go of a holder that is no longer selected, if only that makes room on one that is.
func (s *scheduler) swap(r *request) {
	r.assign(nil)
	r.HolderServes = false
	if len(makeRoom(s.cluster, []*request{r}, len(s.requests), false)) > 0 {
		r.HolderServes = true
		r.assign(r.holder)
	}
}

// decide returns the decisions, once every Frontend that can have a node has one.
func (s *scheduler) decide() []Decision {
	type slots struct {
		host *host
		kind kind
	}
	arrivals := map[slots]int{}
	for _, r := range s.requests {
		switch {
		case r.Pinned:
		case r.host == nil:
			r.Unserved = s.explain(r)
		case r.isMoving():
			key := slots{r.host, r.kind}
			arrivals[key] += r.arrivals(r.host)
			r.PortBusy = arrivals[key] > max(r.host.freeSlots(r.kind), 0)
			for _, other := range r.awaits() {
				other.Awaited = true
			}
			if r.HolderServes && r.Cause == Fits {
				r.Cause = MakingRoom
			}
		}
	}
	decisions := make([]Decision, len(s.requests))
	for i, r := range s.requests {
		// One that found no node stays on its holder where that harms nobody, so that it serves again the moment that does.
		if r.Unserved != "" && r.holder != nil && !r.Cause.IsClash() && r.forbiddenHolder() == Fits {
			r.assign(r.holder)
		}
		if r.host != nil {
			r.Node, r.PortBusy = r.host.Name, r.PortBusy || !r.Pinned && r.isPortBusy(r.host)
			describe(r)
		}
		decisions[i] = r.Decision
	}
	return decisions
}
