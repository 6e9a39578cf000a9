package placement

import (
	"math"
	"slices"
)

// score orders the nodes that could take an address; the lowest wins. The low bits count the addresses
// that a node has, and the drawbacks above them are listed from the least to the worst.
type score uint32

const (
	sledBound score = 1 << (iota + 16)
	drifted
	sledShared
	exposed
	controlPlane
	// unannounced makes a move that has begun keep its target.
	unannounced
	portBusy
	disrupted
	worstScore score = math.MaxUint32
)

func when(condition bool, points score) score {
	if condition {
		return points
	}
	return 0
}

func scoreOf(node *Node) score {
	return unannounced | when(node.SledBound, sledBound) | when(node.Drifted, drifted) | when(node.ControlPlane, controlPlane) |
		when(node.Lifecycle == Disrupted, disrupted)
}

// best returns the best of the candidates that fit and are acceptable, or nil.
func (r *request) best(candidates []*host, acceptable func(*host) bool) (best *host) {
	lowest := worstScore
	consider := func(h *host, points score) {
		if r.filter(h) == Fits && !r.wasRefusedBy(h) && acceptable(h) {
			if points |= when(r.sharesSled(h), sledShared) | when(r.exposes(h), exposed) | when(r.isPortBusy(h), portBusy); points < lowest {
				best, lowest = h, points
			}
		}
	}
	for _, h := range r.occupied {
		if r.unfit(h) == Fits && !r.lacksEndpoint(h) {
			consider(h, h.score&^unannounced)
		}
	}
	// This is the hot loop, so it filters only the nodes that could beat the best so far.
	for _, h := range candidates {
		if lowest <= unannounced {
			break
		}
		if h.score < lowest {
			consider(h, h.score)
		}
	}
	return best
}

// firstToRefuse returns, of the candidates that fit and have refused the addresses, the one that refused first.
func (r *request) firstToRefuse(candidates []*host) (first *host) {
	if len(r.Refused) == 0 {
		return nil
	}
	for _, h := range candidates {
		if r.wasRefusedBy(h) && r.filter(h) == Fits && (first == nil || r.Refused[h.Name].Before(r.Refused[first.Name])) {
			first = h
		}
	}
	return first
}

func (r *request) wasRefusedBy(h *host) bool {
	_, refused := r.Refused[h.Name]
	return refused
}

// improves reports whether a node is worth cutting the connections through a holder that still serves.
func (r *request) improves(h *host) bool {
	switch {
	case !r.HolderServes:
		return true
	case r.Cause == SledShared:
		return h.Sled != "" && !r.sharesSled(h) && h.Lifecycle == Lasting && !h.Drifted && !h.ControlPlane
	case r.Cause == HidesHostPort && h.Young:
		return false
	case r.Cause != BeingRemoved:
		return h.Lifecycle == Lasting
	case r.MovedToDrifted && r.holder.Lifecycle == Disrupted && h.Drifted:
		return false
	}
	return h.Lifecycle < r.holder.Lifecycle
}

func (r *request) sharesSled(h *host) bool {
	return slices.ContainsFunc(r.siblings, func(sibling *request) bool { return sibling != r && sibling.isOnSledOf(h) })
}

// exposes reports whether, with it there, a routed address's rule would open one of the node's own ports to the outside.
func (r *request) exposes(h *host) bool {
	if r.Routed {
		return r.opensReserved && (h.Reachable || slices.ContainsFunc(h.assigned, func(other *request) bool { return !other.Routed }))
	}
	return !h.Reachable && slices.ContainsFunc(h.assigned, func(other *request) bool { return other.opensReserved })
}

// isPortBusy reports whether it has yet to take its ports on a node, and another has yet to give one of them up.
func (r *request) isPortBusy(h *host) bool {
	reason, _ := r.firstConflict(r.ports, h.occupants)
	return reason != Fits && !slices.Contains(r.Occupied, h.Name)
}

// awaits returns the Frontends that have to leave its host before it can have that.
func (r *request) awaits() (leavers []*request) {
	if !r.isMoving() {
		return nil
	}
	arrivals := 0
	for _, other := range r.host.assigned {
		if other.kind == r.kind && !other.Pinned {
			arrivals += other.arrivals(r.host)
		}
	}
	isFull := arrivals > r.host.freeSlots(r.kind)
	for _, other := range r.host.occupants {
		if other.holder == r.host && other.host != r.host && (isFull && other.kind == r.kind || r.conflict(r.ports, other) != Fits) {
			leavers = append(leavers, other)
		}
	}
	return leavers
}
