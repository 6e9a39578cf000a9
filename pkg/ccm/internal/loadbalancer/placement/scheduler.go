package placement

import (
	"cmp"
	"slices"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

const nowhere = -1

// scheduler is a placement in the making. Throughout, f indexes Frontends and n indexes nodes.
type scheduler struct {
	nodes     []Node
	frontends []Frontend
	reserved  servicespec.PortRanges
	byName    map[string]int

	// By Frontend.
	decisions []Decision
	holder    []int
	// selected says whether each node matches the node selector, and is nil if there is none.
	selected [][]bool

	// By node. A Frontend that leaves a serving holder is assigned to both nodes, as it has its ports on both for a while.
	assigned  [][]int
	occupied  [][]int
	freeSlots []int
	scores    []score
}

func newScheduler(nodes []Node, frontends []Frontend, reserved servicespec.PortRanges) *scheduler {
	s := &scheduler{
		nodes: nodes, frontends: frontends, reserved: reserved,
		byName:    make(map[string]int, len(nodes)),
		decisions: make([]Decision, len(frontends)),
		holder:    make([]int, len(frontends)),
		assigned:  make([][]int, len(nodes)),
		occupied:  make([][]int, len(nodes)),
		freeSlots: make([]int, len(nodes)),
		scores:    make([]score, len(nodes)),
		selected:  make([][]bool, len(frontends)),
	}
	for n := range nodes {
		s.byName[nodes[n].Name], s.freeSlots[n], s.scores[n] = n, nodes[n].FreeSlots, scoreOf(&nodes[n])
	}
	bySelector := map[string][]bool{}
	for f := range frontends {
		if selector := frontends[f].NodeSelector; selector != nil {
			key := selector.String()
			if bySelector[key] == nil {
				bySelector[key] = make([]bool, len(nodes))
				for n := range nodes {
					bySelector[key][n] = selector.Matches(nodes[n].Labels)
				}
			}
			s.selected[f] = bySelector[key]
		}
		s.holder[f] = nowhere
		if n, found := s.byName[frontends[f].Holder]; found {
			s.holder[f] = n
		}
		for _, n := range slices.Compact(s.indexes(slices.Values(append([]string{frontends[f].Holder}, frontends[f].Occupied...)))) {
			s.occupied[n] = append(s.occupied[n], f)
		}
	}
	return s
}

// assign also counts the addresses against the node.
func (s *scheduler) assign(f, n int) {
	addresses := s.frontends[f].Addresses
	if n == s.holder[f] {
		s.freeSlots[n] += s.frontends[f].Attached
	}
	s.freeSlots[n] -= addresses
	s.scores[n] += score(addresses)
	s.put(f, n)
}

// put gives Frontend f its ports on node n.
func (s *scheduler) put(f, n int) {
	s.assigned[n] = append(s.assigned[n], f)
	s.decisions[f].Node, s.decisions[f].PortBusy = s.nodes[n].Name, s.isPortBusy(f, n)
}

// keepHolders leaves every address that is served where it is. Should two clash,
// the one that traffic already reaches through the status stays.
func (s *scheduler) keepHolders() {
	for n, occupants := range s.occupied {
		for _, f := range occupants {
			if s.frontends[f].Pinned {
				s.assigned[n] = append(s.assigned[n], f)
				s.scores[n] += score(s.frontends[f].Addresses)
			}
		}
	}
	for _, announced := range []bool{true, false} {
		for f := range s.frontends {
			frontend := &s.frontends[f]
			if slices.Contains(frontend.Occupied, frontend.Holder) == announced && s.holder[f] != nowhere {
				s.keepHolder(f)
			}
		}
	}
}

func (s *scheduler) keepHolder(f int) {
	decision, n := &s.decisions[f], s.holder[f]
	if s.frontends[f].Pinned {
		decision.Node, decision.HolderServes = s.nodes[n].Name, true
		return
	}
	if decision.Cause = s.filterHolder(f, n); decision.Cause != Fits {
		return
	}
	s.assign(f, n)
	decision.HolderServes = true
	if s.nodes[n].Lifecycle != Lasting {
		decision.Cause = BeingRemoved
	}
}

// movers returns the Frontends that look for a node: first those that are down, and of these the choosiest.
func (s *scheduler) movers() []int {
	var movers []int
	for f, decision := range s.decisions {
		if !s.frontends[f].Pinned && (!decision.HolderServes || decision.Cause == BeingRemoved) {
			movers = append(movers, f)
		}
	}
	urgency := func(f int) score {
		frontend := &s.frontends[f]
		return when(frontend.Blocked, 8) | when(s.decisions[f].HolderServes, 4) | when(!frontend.Local, 2) | when(frontend.NodeSelector == nil, 1)
	}
	slices.SortStableFunc(movers, func(x, y int) int { return cmp.Compare(urgency(x), urgency(y)) })
	return movers
}

// isPortBusy reports whether Frontend f has yet to take its ports on node n, and another has yet to give one of them up.
func (s *scheduler) isPortBusy(f, n int) bool {
	return s.clashes(f, s.occupied[n]) && !slices.Contains(s.frontends[f].Occupied, s.nodes[n].Name)
}

// settle deals with a Frontend that found no node. It stays on its holder where that harms nobody,
// so that it serves again the moment the holder does.
func (s *scheduler) settle(f int) {
	if s.decisions[f].Node != "" || s.frontends[f].Pinned {
		return
	}
	s.decisions[f].Unserved = s.explain(f)
	if n := s.holder[f]; n != nowhere && s.forbidden(f, n) == Fits {
		s.put(f, n)
	}
}
