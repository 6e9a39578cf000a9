package plan

import (
	"maps"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/ipam"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/nodes"
)

// Assign gives each Frontend its addresses, and finds its holder. Where they compete, the earlier one wins.
func Assign(frontends []*Frontend, addresses []ipam.Address, policy ipam.Policy, snapshot *nodes.Snapshot) {
	var ours []*Frontend
	var requests []ipam.Frontend
	for _, f := range frontends {
		if f.Nodes = snapshot; !f.foreign {
			ours, requests = append(ours, f), append(requests, f.Frontend)
		}
	}
	policy.Nodes = sets.KeySet(snapshot.ByInstance)
	owners := map[netip.Addr]Loss{}
	for i, assignment := range ipam.Assign(addresses, requests, policy) {
		f := ours[i]
		f.Assignment, f.Routed = assignment, len(assignment.Serving) > 0
		for _, address := range assignment.Serving {
			f.Routed = f.Routed && address.Routed
		}
		for _, address := range assignment.All() {
			owners[address.IP] = Loss{address, f.Owner.Name}
		}
	}
	for _, f := range frontends {
		noteSiblings(f)
		findHolder(f)
		for _, ip := range f.Shown {
			if loss, owned := owners[ip]; owned && loss.Owner != f.Owner.Name && !f.others.Has(ip) && f.Index == 0 && !slices.Contains(f.Lost, loss) {
				f.Lost = append(f.Lost, loss)
			}
		}
	}
}

// uses returns the nodes that a Frontend has its addresses on, or is moving them to.
func uses(f *Frontend) []*nodes.Node {
	used := []*nodes.Node{f.Nodes.ByName[f.State.Move.announced], f.Nodes.ByName[f.State.Assumed]}
	for _, address := range f.Assignment.All() {
		used = append(used, f.Nodes.ByInstance[address.InstanceID])
	}
	return slices.DeleteFunc(used, func(node *nodes.Node) bool { return node == nil })
}

// noteSiblings copies what a sync needs to know of a Frontend's siblings.
func noteSiblings(f *Frontend) {
	if len(f.all) < 2 {
		return
	}
	f.others = sets.New[netip.Addr]()
	for _, sibling := range f.all {
		if f.readiness = append(f.readiness, maps.Clone(sibling.State.Members)); sibling == f {
			continue
		}
		for _, address := range sibling.Assignment.All() {
			f.others.Insert(address.IP)
		}
		for _, node := range uses(sibling) {
			f.others.Insert(node.InternalIPs...).Insert(node.Host.IPs...)
		}
	}
}

func findHolder(f *Frontend) {
	own := uses(f)
	for _, m := range f.Members {
		for _, ip := range m.shown() {
			if node := f.Nodes.ByIP[ip]; node != nil && !f.isListed(node) && (!f.others.Has(ip) || slices.Contains(own, node)) {
				f.listed = append(f.listed, node)
			}
		}
	}
	// Addresses are apart only during a move or after a change by hand. Then the holder is the one that traffic reaches.
	for _, address := range f.Assignment.All() {
		node := f.Nodes.ByInstance[address.InstanceID]
		if node != nil && f.Routed && address.Routed && slices.Contains(f.Shown, address.IP) && !f.isListed(node) {
			f.listed = append(f.listed, node)
		}
		if node != nil && (f.Holder == nil || (!f.isListed(f.Holder) && f.isListed(node))) {
			f.Holder = node
		}
	}
}

// Close closes the ports that placement cannot serve. Siblings close the same, as each Service has only one companion.
func Close(frontends []*Frontend) {
	for _, f := range frontends {
		for _, sibling := range f.all {
			f.ClosePorts(sibling.Decision.Closed)
		}
	}
	for _, f := range frontends {
		for i, m := range f.Members {
			m.companionInUse = slices.ContainsFunc(f.all, func(sibling *Frontend) bool { return sibling.WantsCompanion(sibling.Members[i]) })
		}
	}
}
