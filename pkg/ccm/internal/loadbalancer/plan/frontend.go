// Package plan says what each Frontend should look like next: its addresses, its holder, the next step of a move,
// and the status of its Services. It is pure: values in, values out.
//
// A plan is made for all Frontends together, as they compete for addresses and for nodes:
//
//	NewFrontend  what the Services ask for
//	Assign       which addresses each Frontend has, and where they are (package ipam)
//	Place        where they should be (package placement)
//	Withhold     which must stay where they are all the same, for fear of a clone of the cluster
//
// Whoever carries the plan out then follows Move.Next, and writes what Frontend.WithStatus returns.
package plan

import (
	"errors"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	servicehelpers "k8s.io/cloud-provider/service/helpers"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/ipam"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/placement"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/nodes"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// Key identifies a Frontend. It is the UID in the mark of its addresses and firewall rules.
type Key = types.UID

// KeyOf returns the key of the Frontend that a Service is behind.
func KeyOf(service *corev1.Service) Key { return service.UID }

// Frontend is a set of addresses that move together, with the Services and ports behind it. It is the unit of
// ownership, of placement and of writing: one mark, one holder, and one writer at a time.
//
// A dual-stack Service's two addresses are one Frontend, as they share the ports that the holder gives up for them.
// KeyOf and NewFrontend give each Service a Frontend to itself; planning and syncing go by the Frontend alone.
type Frontend struct {
	// Set by NewFrontend.

	ipam.Frontend
	Services []*corev1.Service
	Spec     servicespec.Spec
	// Invalid is what is wrong with the Services. Spec then holds as much as could be read.
	Invalid error
	// Active Frontends are ours to serve. The rest only hold on to ports and addresses: they are another
	// controller's, are being removed, or lack the finalizer without which an address could leak.
	Active bool
	State  State
	// foreign Frontends are of a loadBalancerClass. They take up ports, and have no addresses of ours.
	foreign     bool
	namespace   string
	podSelector map[string]string
	endpoints   nodes.Endpoints

	// Set by Assign.

	Assignment ipam.Assignment
	Nodes      *nodes.Snapshot
	// Holder has the addresses, or is nil.
	Holder *nodes.Node
	// listed are the nodes whose private IPs are in the status.
	listed []*nodes.Node

	// Set by Place.

	Decision placement.Decision
	// Target should have the addresses, or is nil.
	Target *nodes.Node
	// Graceful means that the holder carries traffic, which a move must not cut for longer than the rack does.
	Graceful bool

	// Withheld is set by Withhold. It says why nothing on the rack may be changed for now, or is empty.
	Withheld string
}

// State is what one sync of a Frontend hands to the next. Losing it, as a restart does, costs a little time and nothing else.
type State struct {
	Move    Move
	Contest Contest
	// Assumed is the node that the sync under way may put in the status. Its ports count as taken meanwhile.
	Assumed string
	// Borrowed is that of ipam.Frontend.
	Borrowed map[string]string
	// ServedPorts are the ports as they were when the addresses were last in place.
	ServedPorts []servicespec.Port
	// ConfirmedProblem is the last problem of the Assignment that a fresh list has borne out.
	ConfirmedProblem string
}

// Cluster has the ID that goes in marks, and the Name that goes in the names of addresses.
type Cluster struct{ ID, Name string }

// MayHaveAddresses reports whether a Service is ours, or was and is not yet cleaned up.
func MayHaveAddresses(service *corev1.Service) bool {
	return servicespec.IsOurs(service) || (servicehelpers.HasLBFinalizer(service) && service.Spec.LoadBalancerClass == nil)
}

// Shown returns the addresses in a Service's status.
func Shown(service *corev1.Service) (ips []netip.Addr) {
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		if ip, err := netip.ParseAddr(ingress.IP); err == nil {
			ips = append(ips, ip)
		}
	}
	return ips
}

// NewFrontend returns the Frontend of a Service. Its endpoints matter only under externalTrafficPolicy Local.
func NewFrontend(cluster Cluster, service *corev1.Service, endpoints nodes.Endpoints, state State) *Frontend {
	f := &Frontend{
		Services: []*corev1.Service{service}, State: state,
		Active:  servicespec.IsOurs(service) && service.DeletionTimestamp == nil && servicehelpers.HasLBFinalizer(service),
		foreign: service.Spec.LoadBalancerClass != nil, namespace: service.Namespace, podSelector: service.Spec.Selector, endpoints: endpoints,
	}
	f.Spec, f.Invalid = servicespec.Parse(service)
	f.Frontend = ipam.Frontend{
		Owner:      ownership.Mark{Cluster: cluster.ID, Kind: ownership.Service, Name: service.Namespace + "/" + service.Name, UID: KeyOf(service), Keep: f.Spec.Keep},
		LegacyName: servicespec.LegacyName(cluster.Name, service.Namespace, service.Name),
		Requests:   f.Spec.Requests, Frozen: f.Invalid != nil || !f.Active, Shown: Shown(service), Borrowed: state.Borrowed,
	}
	return f
}

// Key returns the Frontend's key.
func (f *Frontend) Key() Key { return f.Owner.UID }

// IsInPlace reports whether the target has every address that should serve.
func (f *Frontend) IsInPlace() bool {
	return f.Target != nil && !slices.ContainsFunc(f.Assignment.Serving, func(address ipam.Address) bool { return address.InstanceID != f.Target.InstanceID })
}

// CanServe reports whether there is a target that can carry the traffic. Any other is only where the addresses wait.
func (f *Frontend) CanServe() bool { return f.Target != nil && f.Decision.Unserved == "" }

// IsMisplaced reports whether an address has to be detached or attached.
// A target that cannot serve keeps what it has, and is given nothing: it may refuse.
func (f *Frontend) IsMisplaced(address ipam.Address) bool {
	return (address.InstanceID != "" || f.CanServe()) && (f.Target == nil || address.InstanceID != f.Target.InstanceID)
}

// MayList keeps a port on a node from being listed, or opened, for two Frontends, wherever somebody has put an address.
func (f *Frontend) MayList(node *nodes.Node) bool {
	if f.isListed(node) {
		return node == f.Target || !f.Decision.Cause.IsClash()
	}
	return node == f.Target && !f.Decision.PortBusy
}

func (f *Frontend) isListed(node *nodes.Node) bool { return slices.Contains(f.listed, node) }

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
	versions   []string
	assignment ipam.Assignment
	decision   placement.Decision
	graceful   bool
	withheld   string
	// instances are those of the holder and the target.
	instances [2]nodes.Instance
}

// Summary returns a value that the sync's own changes to the Frontend do not reach.
func (f *Frontend) Summary() Summary {
	s := Summary{assignment: f.Assignment, decision: f.Decision, graceful: f.Graceful, withheld: f.Withheld}
	s.assignment.Serving = slices.Clone(f.Assignment.Serving)
	for _, service := range f.Services {
		s.versions = append(s.versions, service.ResourceVersion)
	}
	for i, node := range []*nodes.Node{f.Holder, f.Target} {
		if node != nil {
			s.instances[i] = node.Instance
		}
	}
	return s
}
