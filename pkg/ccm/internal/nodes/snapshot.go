// Package nodes gives one snapshot of the cluster's Nodes, their Leases and their instances.
//
// Whether a node can hold an address is spread over a Node, its Lease, its NodeClaim, its pods and its instance. The
// library's service controller (k8s.io/cloud-provider/controllers/service) looks only at the first, and not even at
// its readiness. A Tracker joins them all from caches, so that a failover never waits for a list from the rack.
package nodes

import (
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/placement"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/firewallrules"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// Node is a Kubernetes Node that is an Oxide instance.
type Node struct {
	placement.Node
	Instance
	Heartbeat Heartbeat
	// Slots is how many floating IPs the instance can hold beside its ephemeral IPs.
	Slots int
	// Repairable nodes are this cluster's Karpenter nodes that nothing protects.
	Repairable bool
	// Elastic nodes are Karpenter's, and have no taint of their own that would keep a placeholder off their like.
	Elastic bool
}

// Instance is the side of a Node that traffic meets.
type Instance struct {
	InstanceID string
	// State is empty if the last list of instances lacked this one.
	State oxide.RunState
	// Host is empty until the instance's NICs have been read.
	Host        firewallrules.Host
	InternalIPs []netip.Addr
}

// IsUp reports whether the guest may be serving, or will be again in a moment.
func (i Instance) IsUp() bool { return i.State.IsUp() }

// Snapshot is the cluster's nodes at one moment. Nothing changes it once it is made.
type Snapshot struct {
	Nodes              []*Node
	ByName, ByInstance map[string]*Node
	ByIP               map[netip.Addr]*Node
	// External holds the project's movable addresses at that moment, each with the ID of its instance if it has one.
	External map[netip.Addr]string
	// Up holds the IDs of those instances that the rack reports as up, Nodes or not.
	Up sets.Set[string]
}

// NewSnapshot indexes nodes. A healthy one wins over a stale Node that has the same instance or,
// once that is deleted, the same address.
func NewSnapshot(nodes []*Node, external map[netip.Addr]string) *Snapshot {
	s := &Snapshot{
		ByName: make(map[string]*Node, len(nodes)), ByInstance: make(map[string]*Node, len(nodes)),
		ByIP: make(map[netip.Addr]*Node, len(nodes)), External: external,
	}
	for _, node := range nodes {
		if twin := s.ByInstance[node.InstanceID]; twin != nil && twin.Health <= node.Health {
			continue
		}
		s.ByName[node.Name], s.ByInstance[node.InstanceID] = node, node
		for _, ip := range slices.Concat(node.InternalIPs, node.Host.IPs) {
			if other := s.ByIP[ip]; other == nil || node.Health < other.Health || other.State == "" {
				s.ByIP[ip] = node
			}
		}
	}
	s.Nodes = slices.DeleteFunc(slices.Clone(nodes), func(node *Node) bool { return s.ByInstance[node.InstanceID] != node })
	return s
}

// IsMostlyDown reports whether the trouble is the rack's, and not a node's.
func (s *Snapshot) IsMostlyDown() bool {
	down := 0
	for _, node := range s.Nodes {
		if node.State.IsDown() {
			down++
		}
	}
	return down > 1 && 2*down > len(s.Nodes)
}
