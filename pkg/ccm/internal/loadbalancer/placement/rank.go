package placement

import (
	"math"
	"slices"
	"time"
)

// rank orders the nodes that could take an address; the lowest wins. The low bits count the addresses
// that a node has, and the drawbacks above them are listed from the least to the worst.
type rank uint32

const (
	drifted rank = 1 << (iota + 16)
	controlPlane
	// unannounced makes a move that has begun keep its goal.
	unannounced
	blocked
	marked
	worstRank rank = math.MaxUint32
)

func when(condition bool, r rank) rank {
	if condition {
		return r
	}
	return 0
}

func standingOf(node *Node) rank {
	return unannounced | when(node.Drifted, drifted) | when(node.ControlPlane, controlPlane) |
		when(node.Outlook == Marked, marked)
}

// best returns the node that demand d should move to, or nowhere.
func (b *board) best(d int) int {
	demand := &b.demands[d]
	best, lowest := nowhere, worstRank
	consider := func(n int, r rank) {
		if _, refused := demand.Refused[b.nodes[n].Name]; refused || b.toTake(d, n) != NoObstacle || !b.improves(d, n) {
			return
		}
		if r |= when(b.isBlocked(d, n), blocked); r < lowest {
			best, lowest = n, r
		}
	}
	for _, name := range demand.Occupied {
		if n, found := b.byName[name]; found {
			consider(n, b.standing[n]&^unannounced)
		}
	}
	for _, n := range b.shortlist(demand) {
		consider(n, b.standing[n])
	}
	if !demand.Local {
		b.scan(d, &lowest, consider)
	}
	if best == nowhere && !b.decisions[d].HolderServes {
		return b.longestRested(d)
	}
	return best
}

// shortlist returns the nodes with endpoints of a Local demand, in order.
func (b *board) shortlist(demand *Demand) []int {
	if !demand.Local {
		return nil
	}
	var nodes []int
	for name := range demand.Endpoints {
		if n, found := b.byName[name]; found {
			nodes = append(nodes, n)
		}
	}
	slices.Sort(nodes)
	return nodes
}

// scan offers every selected node that could beat the best so far. This is the hot loop.
func (b *board) scan(d int, lowest *rank, consider func(n int, r rank)) {
	var selected []bool
	if b.demands[d].NodeSelector != nil {
		selected = b.selected(d)
	}
	for n, r := range b.standing {
		if r < *lowest && (selected == nil || selected[n]) {
			consider(n, r)
		}
	}
}

// improves reports whether node n is worth cutting the connections through a holder that still serves.
func (b *board) improves(d, n int) bool {
	if !b.decisions[d].HolderServes {
		return true
	}
	holder, node := &b.nodes[b.holder[d]], &b.nodes[n]
	if b.demands[d].Patient && holder.Outlook == Marked && node.Drifted {
		return false
	}
	return node.Outlook < holder.Outlook
}

// longestRested returns, of the nodes that refused demand d and could serve it, the one that refused first.
func (b *board) longestRested(d int) int {
	best, first := nowhere, time.Time{}
	for name, at := range b.demands[d].Refused {
		n, found := b.byName[name]
		if !found || b.toTake(d, n) != NoObstacle {
			continue
		}
		if best == nowhere || at.Before(first) || (at.Equal(first) && n < best) {
			best, first = n, at
		}
	}
	return best
}
