package placement

import (
	"iter"
	"maps"
	"math"
	"slices"
	"time"
)

// score orders the nodes that could take an address; the lowest wins. The low bits count the addresses
// that a node has, and the drawbacks above them are listed from the least to the worst.
type score uint32

const (
	sledBound score = 1 << (iota + 16)
	drifted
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

// best returns the node that Frontend f should move to, or nowhere.
func (s *scheduler) best(f int) int {
	frontend := &s.frontends[f]
	best, lowest := nowhere, worstScore
	consider := func(n int, points score) {
		if _, refused := frontend.Refused[s.nodes[n].Name]; refused || s.filter(f, n) != Fits || !s.improves(f, n) {
			return
		}
		if points |= when(s.isPortBusy(f, n), portBusy); points < lowest {
			best, lowest = n, points
		}
	}
	for _, name := range frontend.Occupied {
		if n, found := s.byName[name]; found {
			consider(n, s.scores[n]&^unannounced)
		}
	}
	if frontend.Local {
		for _, n := range s.indexes(maps.Keys(frontend.Endpoints)) {
			consider(n, s.scores[n])
		}
	} else {
		// This is the hot loop, so it filters only the nodes that could beat the best so far.
		selected := s.selected[f]
		for n, points := range s.scores {
			if points < lowest && (selected == nil || selected[n]) {
				consider(n, points)
			}
		}
	}
	if best == nowhere && !s.decisions[f].HolderServes {
		return s.firstToRefuse(f)
	}
	return best
}

// indexes returns the named nodes that exist, in order.
func (s *scheduler) indexes(names iter.Seq[string]) []int {
	var nodes []int
	for name := range names {
		if n, found := s.byName[name]; found {
			nodes = append(nodes, n)
		}
	}
	slices.Sort(nodes)
	return nodes
}

// improves reports whether node n is worth cutting the connections through a holder that still serves.
func (s *scheduler) improves(f, n int) bool {
	if !s.decisions[f].HolderServes {
		return true
	}
	holder, node := &s.nodes[s.holder[f]], &s.nodes[n]
	if s.frontends[f].MovedToDrifted && holder.Lifecycle == Disrupted && node.Drifted {
		return false
	}
	return node.Lifecycle < holder.Lifecycle
}

// firstToRefuse returns, of the nodes that refused Frontend f and could serve it, the one that refused first.
func (s *scheduler) firstToRefuse(f int) int {
	best, first := nowhere, time.Time{}
	refused := s.frontends[f].Refused
	for _, n := range s.indexes(maps.Keys(refused)) {
		if at := refused[s.nodes[n].Name]; s.filter(f, n) == Fits && (best == nowhere || at.Before(first)) {
			best, first = n, at
		}
	}
	return best
}
