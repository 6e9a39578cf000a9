// Package placement decides which node holds each Frontend's addresses. It is pure: values in, values out.
//
// The rack translates a floating IP to its holder's private IP, and kube-proxy then captures that IP and the
// Frontend's ports on every node (k8s.io/kubernetes/pkg/proxy). So a port on a node belongs to one floating IP at most.
// A routed address takes no port, but the firewall opens a port for all of a node's addresses together. So Frontends
// compete for nodes as pods do, and like Kubernetes' scheduler we filter the nodes and score the rest.
//
// A move cuts open connections, and two rules say when that is worth it:
//
//   - What is served is not given up unless something better takes its place. A Frontend whose holder falls short,
//     as after an edit, stays there with what still works until another node can serve it whole.
//   - A served Frontend moves to make room for one that has no node, or is about to lose its node (chains.go).
//
// Nothing is remembered between plans. A chain of moves is carried out from its far end, as each Frontend waits for
// the next to leave (Decision.PortBusy), and every plan finds what is left of it again.
package placement

import (
	"net/netip"
	"slices"
	"strings"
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
	// HealthUnknown nodes, such as one that has missed a heartbeat, keep their addresses and take no more.
	HealthUnknown
	// Unhealthy nodes lose their addresses to any node that can serve them.
	Unhealthy
)

// Lifecycle is how long a node will last.
type Lifecycle int

const (
	// Lasting nodes are not known to be going.
	Lasting Lifecycle = iota
	// Disrupted nodes have been chosen by Karpenter for removal, which may yet be called off.
	Disrupted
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

// FamiliesOf returns the families of some addresses.
func FamiliesOf(ips ...netip.Addr) (families Families) {
	for _, ip := range ips {
		if ip.Is4() {
			families |= IPv4
		} else {
			families |= IPv6
		}
	}
	return families
}

// Node is a possible holder.
type Node struct {
	Name      string
	Labels    labels.Set
	Health    Health
	Lifecycle Lifecycle
	// Drifted nodes will be replaced, sooner or later.
	Drifted bool
	// Young nodes may not have all their DaemonSets' pods yet, and so more HostPorts to come.
	Young bool
	// SledBound nodes are restarted by the rack, and only on their own sled. While that is away, no address can leave them.
	SledBound    bool
	ControlPlane bool
	Excluded     bool
	// Families are those of the primary NIC.
	Families Families
	// FreeSlots is how many more floating IPs the instance can take, and FreeSubnetSlots how many more routed addresses.
	FreeSlots, FreeSubnetSlots int
	HostPorts                  []HostPort
	// Reachable nodes have an ephemeral or a floating IP, through which a firewall rule exposes their own ports.
	Reachable bool
	// Sled is empty where the rack does not tell.
	Sled string
}

// HostPort is a port that a pod serves on its node's own address.
type HostPort struct {
	Port      servicespec.Port
	Namespace string
	Labels    labels.Set
}

// Frontend is what placement needs to know of a set of addresses that move together.
type Frontend struct {
	// Name is for messages.
	Name  string
	Ports []servicespec.Port
	// ServedPorts are those that were open when the addresses were last in place, or nil if that is not known.
	ServedPorts []servicespec.Port
	// Families are those of the addresses. OptionalFamilies are left out if no node can serve all.
	Families, OptionalFamilies Families
	Addresses                  int
	// Routed addresses reach the holder untranslated, so they take none of its ports.
	Routed bool
	// Sources are the ranges that the firewall lets in to each port. One that has none is open to all.
	Sources map[servicespec.Port][]netip.Prefix
	// Siblings is the same for the Frontends of one Service's several addresses, and otherwise empty.
	Siblings string
	// NodeSelector is nil when any node will do.
	NodeSelector labels.Selector
	// Local limits it to the nodes in Endpoints.
	Local     bool
	Endpoints sets.Set[string]
	// Namespace and PodSelector identify its own pods, whose host ports are no clash.
	Namespace   string
	PodSelector labels.Set

	// Published Frontends have had their addresses in a status, so clients may know them.
	Published bool
	// Holder is the node that has Attached of the addresses, or empty.
	Holder   string
	Attached int
	// HolderSilent means that the holder's kubelet has been silent for longer than this Frontend allows.
	HolderSilent bool
	// Occupied are the nodes on which the ports are taken in this Frontend's name: those in its status,
	// and the target of a move under way.
	Occupied []string
	// Refused holds when nodes lately refused the addresses.
	Refused map[string]time.Time
	// Pinned Frontends do not move.
	Pinned bool
	// Blocked Frontends could not leave their holder at the last try, so they choose last.
	Blocked bool
	// MovedToDrifted Frontends have moved onto a drifted node already. They leave a disrupted one only for a node that will last.
	MovedToDrifted bool
}

// SourcesKey is the same for Frontends that let the same clients in to a port, and empty if that is anyone.
func (f *Frontend) SourcesKey(port servicespec.Port) string {
	var open Families
	var texts []string
	for _, prefix := range f.Sources[port] {
		if texts = append(texts, prefix.String()); prefix.Bits() == 0 {
			open |= FamiliesOf(prefix.Addr())
		}
	}
	if open != 0 && f.Families&^open == 0 {
		return ""
	}
	slices.Sort(texts)
	return strings.Join(slices.Compact(texts), ",")
}

// Decision is where a Frontend belongs.
type Decision struct {
	// Node is empty when the addresses must be on no node.
	Node string
	// PortBusy means that another Frontend has yet to give up a port, or its place, on Node.
	PortBusy bool
	// Awaited means that another Frontend is waiting for this one to leave its holder.
	Awaited bool
	// HolderServes means that the present holder can carry the traffic meanwhile.
	HolderServes bool
	// Cause is what is wrong with the present holder, if anything.
	Cause FilterReason
	// Unserved says why no node can serve. Node is then a holder that does no harm, or empty.
	Unserved string
	// Closed are the ports that cannot be served on Node, though the others are. ClosedReason says why.
	Closed       []servicespec.Port
	ClosedReason string
	// ClosedFamilies are those of the addresses that Node cannot take, though it serves the others.
	ClosedFamilies Families
	// Warning says what else is amiss with a Node that serves, and what to do about it.
	Warning string
}

// Place decides for each Frontend. Reserved are the ports that nodes serve themselves.
// Where Frontends compete and nothing else tells them apart, the earlier one wins.
func Place(nodes []Node, frontends []Frontend, reserved servicespec.PortRanges) []Decision {
	s := newScheduler(nodes, frontends, reserved)
	s.keepHolders()
	for urgency, movers := range s.movers() {
		s.place(movers, urgency)
	}
	return s.decide()
}
