package plan

import (
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/ipam"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/nodes"
)

// Assign gives each Frontend its addresses, and finds its holder. Where they compete, the earlier one wins.
func Assign(frontends []*Frontend, addresses []ipam.Address, policy ipam.Policy, snapshot *nodes.Snapshot) {
	var ours []*Frontend
	var requests []ipam.Frontend
	for _, f := range frontends {
		f.Nodes = snapshot
		for _, ip := range f.Shown {
			if node := snapshot.ByIP[ip]; node != nil && !f.isListed(node) {
				f.listed = append(f.listed, node)
			}
		}
		if !f.foreign {
			ours, requests = append(ours, f), append(requests, f.Frontend)
		}
	}
	policy.Nodes = sets.KeySet(snapshot.ByInstance)
	for i, assignment := range ipam.Assign(addresses, requests, policy) {
		f := ours[i]
		f.Assignment = assignment
		// Addresses are apart only during a move or after a change by hand. Then the holder is the one that traffic reaches.
		for _, address := range assignment.All() {
			if node := snapshot.ByInstance[address.InstanceID]; node != nil && (f.Holder == nil || (!f.isListed(f.Holder) && f.isListed(node))) {
				f.Holder = node
			}
		}
	}
}
