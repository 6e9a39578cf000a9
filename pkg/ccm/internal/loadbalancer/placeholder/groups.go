// Package placeholder keeps enough nodes in the cluster for Frontends that cannot share one: those with a common port,
// a Service's several addresses, and more addresses than an instance holds.
//
// Karpenter adds and keeps nodes only for pods (sigs.k8s.io/karpenter/pkg/controllers/provisioning), and knows nothing
// of addresses. So we run one idle pod for each node that is needed, no two on a node: an autoscaler adds nodes for
// them, and cannot remove those.
package placeholder

import (
	"cmp"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/placement"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// Group is the placeholders of the Frontends that have one node selector.
type Group struct {
	// Port is the one that they contest. It is zero for the nodes that their addresses need on any ports.
	Port         servicespec.Port
	NodeSelector string
	Replicas     int32
}

// Groups returns the placeholders that Frontends need. Slots is how many floating IPs a node can hold.
// Each of the selectors gets a node even if nothing is contested.
func Groups(frontends []placement.Frontend, reserved servicespec.PortRanges, slots int, selectors ...string) []Group {
	frontends = slices.Clone(frontends)
	for i, f := range frontends {
		if !f.Routed {
			frontends[i].Ports = slices.DeleteFunc(slices.Clone(f.Ports), reserved.Contains)
		}
	}
	frontends = slices.DeleteFunc(frontends, func(f placement.Frontend) bool { return len(f.Ports) == 0 })
	groups := portGroups(frontends)
	for selector, replicas := range nodesForAddresses(frontends, slots) {
		needed := replicas > 1 || selector != "" && slices.Contains(selectors, selector)
		if needed && !slices.ContainsFunc(groups, func(g Group) bool { return g.NodeSelector == selector && g.Replicas >= replicas }) {
			groups = append(groups, Group{NodeSelector: selector, Replicas: replicas})
		}
	}
	slices.SortFunc(groups, func(a, b Group) int {
		return cmp.Or(a.Port.Compare(b.Port), cmp.Compare(a.NodeSelector, b.NodeSelector))
	})
	return groups
}

// portGroups has none for a port that is contested by just the same Frontends as a lower one, as 443 often is with 80.
func portGroups(frontends []placement.Frontend) (groups []Group) {
	contestants := contestantsByPort(frontends)
	var covered [][]int
	for _, port := range slices.SortedFunc(maps.Keys(contestants), servicespec.Port.Compare) {
		if len(contestants[port]) < 2 || slices.ContainsFunc(covered, func(c []int) bool { return slices.Equal(c, contestants[port]) }) {
			continue
		}
		covered = append(covered, contestants[port])
		replicas := map[string]int32{}
		for _, i := range contestants[port] {
			replicas[selectorOf(frontends[i])]++
		}
		for selector, count := range replicas {
			groups = append(groups, Group{port, selector, count})
		}
	}
	return groups
}

// contestantsByPort returns the Frontends that need a node to themselves for a port.
// A routed one can join any other that lets in the same clients.
func contestantsByPort(frontends []placement.Frontend) map[servicespec.Port][]int {
	type opening struct {
		port    servicespec.Port
		sources string
	}
	contestants, open := map[servicespec.Port][]int{}, sets.New[opening]()
	for _, routed := range []bool{false, true} {
		for i, f := range frontends {
			for _, port := range f.Ports {
				if key := (opening{port, f.SourcesKey(port)}); f.Routed == routed && (!routed || !open.Has(key)) {
					contestants[port] = append(contestants[port], i)
					open.Insert(key)
				}
			}
		}
	}
	return contestants
}

// nodesForAddresses returns, by node selector, how many nodes there must be for siblings and for the limit of addresses.
// A Frontend with a selector also counts among those without, as it takes up their nodes' slots.
func nodesForAddresses(frontends []placement.Frontend, slots int) map[string]int32 {
	type pile struct {
		selector string
		routed   bool
	}
	nodes, addresses, siblings, paired := map[string]int32{}, map[pile]int{}, map[string]int32{}, false
	for _, f := range frontends {
		selector := selectorOf(f)
		if addresses[pile{selector, f.Routed}] += f.Addresses; selector != "" {
			addresses[pile{"", f.Routed}] += f.Addresses
		}
		// Floating siblings contest their ports.
		if f.Routed && f.Siblings != "" {
			siblings[f.Siblings]++
			nodes[selector] = max(nodes[selector], siblings[f.Siblings])
		}
		paired = paired || !f.Routed && f.Addresses > 1
	}
	if paired {
		slots -= slots % 2
	}
	for p, count := range addresses {
		each := slots
		if p.routed {
			each = oxide.MaxSubnetsPerInstance
		}
		nodes[p.selector] = max(nodes[p.selector], int32((count+each-1)/each))
	}
	return nodes
}

func selectorOf(f placement.Frontend) string {
	if f.NodeSelector == nil {
		return ""
	}
	return f.NodeSelector.String()
}
