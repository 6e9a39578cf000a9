// Package placement decides which node holds each Service's addresses. It is pure: values in, values out.
//
// The rack translates a floating IP to its holder's private IP, and kube-proxy then captures that IP and the
// Service's ports on every node. So a port on a node belongs to one Service at most.
package placement

import (
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// Health is whether a node can carry traffic.
type Health int

const (
	// Healthy nodes take and keep addresses.
	Healthy Health = iota
	// Doubtful nodes keep their addresses and take no more.
	Doubtful
	// Unhealthy nodes lose their addresses to any node that can serve them.
	Unhealthy
)

// Outlook is how long a node will last.
type Outlook int

const (
	// Lasting nodes are not known to be going.
	Lasting Outlook = iota
	// Marked nodes are chosen for disruption, which may yet be called off.
	Marked
	// Deleting nodes are on their way out.
	Deleting
)

// Families is a set of IP families.
type Families uint8

// The IP families.
const (
	IPv4 Families = 1 << iota
	IPv6
)

// Node is a possible holder.
type Node struct {
	Name    string
	Labels  labels.Set
	Health  Health
	Outlook Outlook
	// Drifted nodes will be replaced, sooner or later.
	Drifted      bool
	ControlPlane bool
	Excluded     bool
	// Families are those of the primary NIC.
	Families Families
	// Room is how many more external addresses the instance can take.
	Room      int
	HostPorts []HostPort
}

// HostPort is a port that a pod serves on its node's own address.
type HostPort struct {
	Port      servicespec.Port
	Namespace string
	Labels    labels.Set
}

// Demand is one Service's addresses, which stay together.
type Demand struct {
	Ports     []servicespec.Port
	Families  Families
	Addresses int
	// NodeSelector is nil when any node will do.
	NodeSelector labels.Selector
	// Local limits the Service to the nodes in Endpoints.
	Local     bool
	Endpoints sets.Set[string]
	// Namespace and PodSelector identify the Service's own pods, whose host ports are no clash.
	Namespace   string
	PodSelector labels.Set

	// Holder is the node that has Attached of the addresses, or empty.
	Holder   string
	Attached int
	// HolderSilent means that the holder's kubelet has been silent for longer than this Service allows.
	HolderSilent bool
	// Occupied are the nodes on which the ports are taken in this Service's name: those in its status,
	// and the goal of a move under way.
	Occupied []string
	// Refused holds when nodes lately refused the addresses.
	Refused map[string]time.Time
	// Pinned demands do not move.
	Pinned bool
	// Stuck demands could not leave their holder at the last try, so they choose last.
	Stuck bool
	// Patient demands have moved onto a drifted node already. They leave a marked one only for a node that will last.
	Patient bool
}

// Decision is where a demand belongs.
type Decision struct {
	// Node is empty when the addresses must be on no node.
	Node string
	// Blocked means that another Service has yet to give up a port on Node.
	Blocked bool
	// HolderServes means that the present holder can carry the traffic meanwhile.
	HolderServes bool
	// Cause is what is wrong with the present holder, if anything.
	Cause Obstacle
	// Unserved says why no node can serve. Node is then a holder that does no harm, or empty.
	Unserved string
}

// Place decides for each demand. Where demands compete, the earlier one wins.
func Place(nodes []Node, demands []Demand, reserved servicespec.PortRanges) []Decision {
	b := newBoard(nodes, demands, reserved)
	b.keepHolders()
	for _, d := range b.movers() {
		b.move(d)
	}
	for d := range demands {
		b.settle(d)
	}
	return b.decisions
}
