// Package plan says what each Frontend should look like next: its addresses, its holder, the next step of a move,
// and the status of its Services. It is pure: values in, values out.
//
// A plan is made for all Frontends together, as they compete for addresses and for nodes:
//
//	Group     which Frontends the Services ask for
//	Assign    which addresses each Frontend has, and where they are (package ipam)
//	Place     where they should be (package placement)
//	Close     which ports cannot be served there
//	Withhold  which must stay where they are all the same, for fear of a clone of the cluster
//
// Whoever carries the plan out then follows Move.Next, and writes what Frontend.Publish returns.
package plan

import (
	"errors"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/ipam"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/placement"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/nodes"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// Key identifies a Frontend. It is the UID in the mark of its addresses.
type Key = types.UID

// Frontend is a set of addresses that move together, with the Services and ports behind it. It is the unit of
// ownership, of placement and of writing: one mark, one holder, and one writer at a time.
//
// A dual-stack Service's two addresses are one Frontend, as they share the ports that the holder gives up for them.
// Services that share an address are the Members of one Frontend. A Service with several addresses is behind
// several, which are siblings: each writes only its own entries in the Service's status.
type Frontend struct {
	// Set by Group.

	ipam.Frontend
	Members []*Member
	// Spec is what the Members ask for together.
	Spec servicespec.Spec
	// Active Frontends have an active Member.
	Active bool
	// Index counts siblings from 0. Siblings is the same for them all, and empty for a Frontend that has none.
	Index    int
	Siblings string
	State    State
	// Backend is nil unless SetBackend was called.
	Backend *Backend
	// all is this Frontend and its siblings. It is only for planning: syncs change them.
	all     []*Frontend
	cluster Cluster
	// foreign Frontends are of a loadBalancerClass. They take up ports, and have no addresses of ours.
	foreign     bool
	namespace   string
	podSelector map[string]string
	endpoints   nodes.Endpoints

	// Set by Assign.

	Assignment ipam.Assignment
	Nodes      *nodes.Snapshot
	// Routed means that the addresses that should serve are routed, and no floating IPs.
	Routed bool
	// Holder has the addresses, or is nil.
	Holder *nodes.Node
	// Lost are addresses that the status shows, and that are another Frontend's.
	Lost []Loss
	// listed are the nodes that the status sends the traffic to: by their private IPs, or as the holder of a routed address.
	listed []*nodes.Node
	// others are the entries that siblings may have in the status, and readiness what each sibling last found, by Index.
	others    sets.Set[netip.Addr]
	readiness []map[types.UID]MemberState

	// Set by Place.

	request  placement.Frontend
	Decision placement.Decision
	// Target should have the addresses, or is nil.
	Target *nodes.Node
	// Graceful means that the holder carries traffic, which a move must not cut for longer than the rack does.
	Graceful bool

	// Withheld is set by Withhold. It says why nothing on the rack may be changed for now, or is empty.
	Withheld string
}

// Loss is an address that a Service used to have, and its owner now.
type Loss struct {
	Address ipam.Address
	Owner   string
}

// State is what one sync of a Frontend hands to the next. Losing it, as a restart does, costs a little time and nothing else.
type State struct {
	Move    Move
	Contest Contest
	// Assumed is the node that the sync under way may put in the status. Its ports count as taken meanwhile.
	Assumed string
	// Borrowed is that of ipam.Frontend.
	Borrowed map[string]string
	// ServedPorts are the ports that were open when the addresses were last in place, and servedSources to whom.
	ServedPorts   []servicespec.Port
	servedSources map[servicespec.Port][]netip.Prefix
	// ConfirmedProblem is the last problem of the Assignment that a fresh list has borne out.
	ConfirmedProblem string
	// Members is by the UID of each Service.
	Members map[types.UID]MemberState
}

// MemberState is what the last write left in one Service's status.
type MemberState struct {
	Readiness Readiness
	// overlapEnds is set while both the Service and its companion list what kube-proxy catches.
	overlapEnds time.Time
}

// Cluster is what all Frontends have in common.
type Cluster struct {
	// ID goes in marks, and Name in the names of addresses.
	ID, Name string
	// Companions is --private-address=Companion. OnlyCompanions forbids a private IP in the status even where a companion is refused.
	Companions, OnlyCompanions bool
	// ProxyNamespaces are those whose Services may ask for a proxy.
	ProxyNamespaces []string
}

// Backend is a proxy that takes a Frontend's traffic in place of its Services' own pods.
type Backend struct {
	Selector map[string]string
	// TargetPorts are the proxy's ports for those of the Services.
	TargetPorts map[servicespec.Port]int32
	Endpoints   nodes.Endpoints
}

// SetBackend sends the traffic through companions to a proxy's pods, and so keeps the addresses on a node that has one.
// It is called before Place.
func (f *Frontend) SetBackend(backend Backend) {
	f.Backend, f.Spec.Local, f.podSelector, f.endpoints = &backend, true, backend.Selector, backend.Endpoints
}

// Approach makes way for a Backend, by a planned move to a node that has one of its pods. The traffic goes on to the
// Services' own pods meanwhile. It reports false if no such node can serve those.
func (f *Frontend) Approach(proxyNodes sets.Set[string]) bool {
	serving := sets.KeySet(f.Nodes.ByName)
	if f.Spec.Local {
		serving = f.endpoints.Ready
	}
	both := serving.Intersection(proxyNodes)
	if len(both) < f.Count() {
		return false
	}
	f.Spec.Local, f.endpoints = true, nodes.Endpoints{Ready: both, Draining: serving}
	return true
}

// ClosePorts keeps ports from kube-proxy and the firewall. A companion then serves each Service's other ports.
func (f *Frontend) ClosePorts(ports []servicespec.Port) {
	for _, m := range f.Members {
		m.close(ports)
	}
}

// Key returns the Frontend's key.
func (f *Frontend) Key() Key { return f.Owner.UID }

// Count is the number of the Frontend and its siblings.
func (f *Frontend) Count() int { return len(f.all) }

// Member returns the Member of a Service, or nil.
func (f *Frontend) Member(uid types.UID) *Member {
	if i := slices.IndexFunc(f.Members, func(m *Member) bool { return m.Service.UID == uid }); i >= 0 {
		return f.Members[i]
	}
	return nil
}

// ActiveMembers returns the Members whose status and firewall rules are ours to write.
func (f *Frontend) ActiveMembers() []*Member {
	return slices.DeleteFunc(slices.Clone(f.Members), func(m *Member) bool { return !m.Active })
}

// OpenPorts returns the ports that placement has not closed.
func (f *Frontend) OpenPorts() []servicespec.Port {
	return slices.DeleteFunc(slices.Clone(f.Spec.Ports), func(port servicespec.Port) bool { return slices.Contains(f.Decision.Closed, port) })
}

// NoteServed is for when the addresses are in place.
func (f *Frontend) NoteServed() {
	f.State.ServedPorts, f.State.servedSources = f.OpenPorts(), f.request.Sources
}

// Attaches reports whether an address belongs on the target. One of a family that the target lacks belongs on no node.
func (f *Frontend) Attaches(address ipam.Address) bool {
	return placement.FamiliesOf(address.IP)&f.Decision.ClosedFamilies == 0
}

// IsInPlace reports whether the target has every address that should serve.
func (f *Frontend) IsInPlace() bool {
	return f.Target != nil && !slices.ContainsFunc(f.Assignment.Serving, func(address ipam.Address) bool {
		return address.InstanceID != f.Target.InstanceID && (f.Attaches(address) || address.InstanceID != "")
	})
}

// CanServe reports whether there is a target that can carry the traffic. Any other is only where the addresses wait.
func (f *Frontend) CanServe() bool { return f.Target != nil && f.Decision.Unserved == "" }

// IsMisplaced reports whether an address has to be detached or attached.
// A target that cannot serve keeps what it has, and is given nothing: it may refuse.
func (f *Frontend) IsMisplaced(address ipam.Address) bool {
	return (address.InstanceID != "" || f.CanServe() && f.Attaches(address)) && (f.Target == nil || address.InstanceID != f.Target.InstanceID)
}

// MayList keeps a port on a node from being listed, or opened, for two Frontends, wherever somebody has put an address.
func (f *Frontend) MayList(node *nodes.Node) bool {
	if f.isListed(node) {
		return node == f.Target || !f.Decision.Cause.IsClash()
	}
	return node == f.Target && !f.Decision.PortBusy
}

func (f *Frontend) isListed(node *nodes.Node) bool { return slices.Contains(f.listed, node) }

// isShown reports whether some Service's status has one of the Frontend's addresses.
func (f *Frontend) isShown(addresses []ipam.Address) bool {
	return slices.ContainsFunc(addresses, func(address ipam.Address) bool { return slices.Contains(f.Shown, address.IP) })
}

// Unserved says why no node serves the Frontend, or is nil.
func (f *Frontend) Unserved() error {
	switch {
	case f.Decision.Unserved != "":
		return errors.New(f.Decision.Unserved)
	case f.Decision.PortBusy && !f.isListed(f.Target):
		return errors.New("waiting for another Service to give up a port on node " + f.Decision.Node)
	}
	return nil
}

// Summary is the part of a plan that a sync acts on. While it stays deeply equal, there is nothing new to do.
type Summary struct {
	members    []memberSummary
	assignment ipam.Assignment
	decision   placement.Decision
	graceful   bool
	withheld   string
	backend    Backend
	// instances are those of the holder and the target.
	instances [2]nodes.Instance
}

type memberSummary struct {
	versions [2]string
	// mistake can come from another Service, and closed from another Frontend.
	mistake                     string
	closed                      []servicespec.Port
	caughtUp, spare, missesPods bool
	// slices are what a companion of a Service with no selector has to follow.
	slices   [2]map[string]string
	siblings []Readiness
	proxy    *metav1.Condition
}

// Summary returns a value that the sync's own changes to the Frontend do not reach.
func (f *Frontend) Summary() Summary {
	s := Summary{assignment: f.Assignment, decision: f.Decision, graceful: f.Graceful, withheld: f.Withheld}
	if s.assignment.Serving = slices.Clone(f.Assignment.Serving); f.Backend != nil {
		s.backend = Backend{Selector: f.Backend.Selector, TargetPorts: f.Backend.TargetPorts}
	}
	for _, m := range f.Members {
		s.members = append(s.members, f.summarise(m))
	}
	for i, node := range []*nodes.Node{f.Holder, f.Target} {
		if node != nil {
			s.instances[i] = node.Instance
		}
	}
	return s
}

func (f *Frontend) summarise(m *Member) memberSummary {
	s := memberSummary{
		closed: m.closed, spare: m.HasSpareCompanion(), missesPods: m.Invalid != nil && f.missesPods(m, f.Target),
		proxy: m.ProxyCondition, siblings: f.readinessOfAll(m, Readiness{}),
	}
	for i, service := range []*corev1.Service{m.Service, m.Companion} {
		if service != nil {
			s.versions[i] = service.ResourceVersion
		}
	}
	if m.Invalid != nil {
		s.mistake = m.Invalid.Error()
	}
	if s.caughtUp = m.Companion != nil && f.hasCaughtUp(m); len(m.Service.Spec.Selector) == 0 && m.Companion != nil {
		s.slices = [2]map[string]string{m.Endpoints.Slices, m.CompanionEndpoints.Slices}
	}
	return s
}
