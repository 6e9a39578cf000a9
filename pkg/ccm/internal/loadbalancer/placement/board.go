package placement

import (
	"cmp"
	"slices"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

const nowhere = -1

// board is a placement in the making. Throughout, d indexes demands and n indexes nodes.
type board struct {
	nodes    []Node
	demands  []Demand
	reserved servicespec.PortRanges
	byName   map[string]int

	// By demand.
	decisions []Decision
	holder    []int

	// By node. A demand that leaves a serving holder is assigned to both nodes, as it has its ports on both for a while.
	assigned [][]int
	occupied [][]int
	room     []int
	standing []rank

	// selections holds, by selector, whether each node matches. selection holds the same by demand.
	selections map[string][]bool
	selection  [][]bool
}

func newBoard(nodes []Node, demands []Demand, reserved servicespec.PortRanges) *board {
	b := &board{
		nodes: nodes, demands: demands, reserved: reserved,
		byName:     make(map[string]int, len(nodes)),
		decisions:  make([]Decision, len(demands)),
		holder:     make([]int, len(demands)),
		assigned:   make([][]int, len(nodes)),
		occupied:   make([][]int, len(nodes)),
		room:       make([]int, len(nodes)),
		standing:   make([]rank, len(nodes)),
		selections: map[string][]bool{},
		selection:  make([][]bool, len(demands)),
	}
	for n := range nodes {
		b.byName[nodes[n].Name], b.room[n], b.standing[n] = n, nodes[n].Room, standingOf(&nodes[n])
	}
	for d := range demands {
		b.holder[d] = nowhere
		if n, found := b.byName[demands[d].Holder]; found {
			b.holder[d] = n
		}
		for _, name := range append([]string{demands[d].Holder}, demands[d].Occupied...) {
			if n, found := b.byName[name]; found && !slices.Contains(b.occupied[n], d) {
				b.occupied[n] = append(b.occupied[n], d)
			}
		}
	}
	return b
}

func (b *board) selected(d int) []bool {
	if b.selection[d] != nil {
		return b.selection[d]
	}
	selector := b.demands[d].NodeSelector
	matches, found := b.selections[selector.String()]
	if !found {
		matches = make([]bool, len(b.nodes))
		for n := range b.nodes {
			matches[n] = selector.Matches(b.nodes[n].Labels)
		}
		b.selections[selector.String()] = matches
	}
	b.selection[d] = matches
	return matches
}

func (b *board) assign(d, n int) {
	addresses := b.demands[d].Addresses
	if n == b.holder[d] {
		b.room[n] += b.demands[d].Attached
	}
	b.room[n] -= addresses
	b.standing[n] += rank(addresses)
	b.assigned[n] = append(b.assigned[n], d)
	b.decisions[d].Node = b.nodes[n].Name
}

// keepHolders leaves every address that is served where it is. Should two clash,
// the one that traffic already reaches through the status stays.
func (b *board) keepHolders() {
	for n, occupants := range b.occupied {
		for _, d := range occupants {
			if b.demands[d].Pinned {
				b.assigned[n] = append(b.assigned[n], d)
				b.standing[n] += rank(b.demands[d].Addresses)
			}
		}
	}
	for _, announced := range []bool{true, false} {
		for d := range b.demands {
			demand := &b.demands[d]
			if slices.Contains(demand.Occupied, demand.Holder) == announced && b.holder[d] != nowhere {
				b.keepHolder(d)
			}
		}
	}
}

func (b *board) keepHolder(d int) {
	decision, n := &b.decisions[d], b.holder[d]
	if b.demands[d].Pinned {
		decision.Node, decision.HolderServes = b.nodes[n].Name, true
		return
	}
	if decision.Cause = b.toKeep(d, n); decision.Cause != NoObstacle {
		return
	}
	b.assign(d, n)
	decision.HolderServes, decision.Blocked = true, b.isBlocked(d, n)
	if b.nodes[n].Outlook != Lasting {
		decision.Cause = Leaving
	}
}

// movers returns the demands that look for a node: first those that are down, and of these the choosiest.
func (b *board) movers() []int {
	var movers []int
	for d, decision := range b.decisions {
		if !b.demands[d].Pinned && (!decision.HolderServes || decision.Cause == Leaving) {
			movers = append(movers, d)
		}
	}
	urgency := func(d int) rank {
		demand := &b.demands[d]
		return when(demand.Stuck, 8) | when(b.decisions[d].HolderServes, 4) | when(!demand.Local, 2) | when(demand.NodeSelector == nil, 1)
	}
	slices.SortStableFunc(movers, func(x, y int) int { return cmp.Compare(urgency(x), urgency(y)) })
	return movers
}

func (b *board) move(d int) {
	if n := b.best(d); n != nowhere {
		b.assign(d, n)
		b.decisions[d].Blocked = b.isBlocked(d, n)
	}
}

// isBlocked reports whether demand d has yet to take its ports on node n, and another has yet to give one of them up.
func (b *board) isBlocked(d, n int) bool {
	return b.clashes(d, b.occupied[n]) && !slices.Contains(b.demands[d].Occupied, b.nodes[n].Name)
}

// settle deals with a demand that found no node. It stays on its holder where that harms nobody,
// so that it serves again the moment the holder does.
func (b *board) settle(d int) {
	if b.decisions[d].Node != "" || b.demands[d].Pinned {
		return
	}
	b.decisions[d].Unserved = b.explain(d)
	if n := b.holder[d]; n != nowhere && b.forbidden(d, n) == NoObstacle {
		b.assigned[n] = append(b.assigned[n], d)
		b.decisions[d].Node, b.decisions[d].Blocked = b.nodes[n].Name, b.isBlocked(d, n)
	}
}
