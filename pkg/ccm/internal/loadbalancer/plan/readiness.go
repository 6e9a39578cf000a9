package plan

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/ipam"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/nodes"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// The reasons of a Service's condition, and of Events. They are the same for both kinds of address.
const (
	ReasonServing      = "Serving"
	ReasonMoved        = "FloatingIPMoved"
	ReasonInvalid      = "InvalidLoadBalancer"
	ReasonNoAddress    = "FloatingIPUnavailable"
	ReasonNoNode       = "NoNodeForFloatingIP"
	ReasonMoveBlocked  = "FloatingIPMoveBlocked"
	ReasonNotAttached  = "FloatingIPNotAttached"
	ReasonStopped      = "FailedHolderStopped"
	ReasonFirewall     = "FirewallNotUpdated"
	ReasonNoBetterNode = "NoBetterNode"
	ReasonPortsClosed  = "PortsClosed"
	ReasonNoCompanion  = "CompanionUnavailable"
	ReasonAddressLost  = "AddressLost"
	ReasonNotInternal  = "AddressNotInternal"
	ReasonIgnored      = "AnnotationsIgnored"
)

// Readiness is one Frontend's part in a Service's condition. The zero value is that of one that has not been synced.
type Readiness struct {
	Reason string
	// Node carries the traffic, if the Reason is ReasonServing.
	Node string
	// Problem is why none does, or else what is not as the Service asks.
	Problem string
}

// Faults are what a sync has met in serving a Member.
type Faults struct {
	// Address is from getting the addresses, and Move from moving them.
	Address, Move error
	// Other does not keep the Member's open ports from being served.
	Other error
}

// Readiness names the node that carries a Member's traffic, or says why none does.
func (f *Frontend) Readiness(m *Member, faults Faults) Readiness {
	notReady := func(reason string, err error) Readiness { return Readiness{Reason: reason, Problem: err.Error()} }
	serving, blocked, carrier := f.Assignment.Serving, f.State.Move.Phase == Blocked, f.Target
	if f.Graceful && slices.ContainsFunc(serving, func(address ipam.Address) bool { return address.InstanceID == f.Holder.InstanceID }) {
		carrier = f.Holder
	}
	switch unserved := f.Unserved(); {
	case m.Invalid != nil && (len(serving) == 0 || m.isShut()):
		return notReady(ReasonInvalid, m.Invalid)
	case len(serving) == 0 && faults.Address != nil:
		return notReady(ReasonNoAddress, faults.Address)
	case f.waitsForProxy(m, unserved != nil):
		return notReady(m.ProxyCondition.Reason, m.ProxyProblem())
	case unserved != nil:
		return notReady(ReasonNoNode, unserved)
	case faults.Move != nil && blocked && !f.Graceful:
		return notReady(ReasonMoveBlocked, faults.Move)
	case faults.Move != nil && !blocked:
		return notReady(ReasonNotAttached, faults.Move)
	case carrier == nil:
		return Readiness{Reason: ReasonNoNode}
	case m.Invalid != nil && f.missesPods(m, carrier):
		return notReady(ReasonInvalid, fmt.Errorf("%w; and it has no ready endpoint on the holder, node %s", m.Invalid, carrier.Name))
	}
	readiness := Readiness{Reason: ReasonServing, Node: carrier.Name}
	if err := cmp.Or(m.Invalid, faults.Address, faults.Other, m.ProxyProblem()); err != nil {
		readiness.Problem = err.Error()
	}
	return readiness
}

// waitsForProxy reports whether a problem of its proxy is what keeps a Member from being served.
func (f *Frontend) waitsForProxy(m *Member, unserved bool) bool {
	return m.ProxyProblem() != nil && (m.isShut() || (unserved && f.Backend != nil && len(f.Backend.Endpoints.Ready) == 0))
}

// missesPods reports whether a Local Service has no pod on a node. It can be on the holder of sharers that it disagrees with.
func (f *Frontend) missesPods(m *Member, node *nodes.Node) bool {
	return node != nil && f.Backend == nil && m.Spec.Local && !m.Endpoints.Ready.Has(node.Name) && !m.Endpoints.Draining.Has(node.Name)
}

// notListed is for a Member that kube-proxy cannot be told of, though the address is in place.
func notListed(m *Member, served Readiness) Readiness {
	if m.isShut() {
		return Readiness{Reason: ReasonPortsClosed, Problem: cmp.Or(served.Problem, "all its ports are closed")}
	}
	return Readiness{Reason: ReasonNoCompanion, Problem: cmp.Or(served.Problem, "waiting for the companion Service")}
}

// readinessOfAll returns a Member's Readiness in each sibling, given that in this Frontend.
func (f *Frontend) readinessOfAll(m *Member, own Readiness) []Readiness {
	all := make([]Readiness, max(len(f.readiness), 1))
	for i, states := range f.readiness {
		all[i] = states[m.Service.UID].Readiness
	}
	all[f.Index] = own
	return all
}

// conditionOf is true only if every address is served, as round-robin DNS sends clients to each.
// It is not known until every Frontend has been synced.
func conditionOf(all []Readiness) (condition metav1.Condition, known bool) {
	var holders []string
	problem := ""
	for _, r := range all {
		if r.Reason == "" {
			return condition, false
		}
		if r.Reason == ReasonServing {
			holders, problem = append(holders, r.Node), cmp.Or(problem, r.Problem)
		}
	}
	served := servicespec.ServedBy(holders)
	i := slices.IndexFunc(all, func(r Readiness) bool { return r.Reason != ReasonServing })
	switch {
	case i < 0 && problem != "":
		return metav1.Condition{Status: metav1.ConditionTrue, Reason: ReasonServing, Message: served + ", but " + problem}, true
	case i < 0:
		return metav1.Condition{Status: metav1.ConditionTrue, Reason: ReasonServing, Message: served}, true
	case all[i].Problem == "":
		return metav1.Condition{Status: metav1.ConditionUnknown, Reason: all[i].Reason}, true
	case len(holders) > 0:
		message := fmt.Sprintf("%s, but on only %d of its %d addresses: %s", served, len(holders), len(all), all[i].Problem)
		return metav1.Condition{Status: metav1.ConditionFalse, Reason: all[i].Reason, Message: message}, true
	}
	return metav1.Condition{Status: metav1.ConditionFalse, Reason: all[i].Reason, Message: all[i].Problem}, true
}

// wasChosen reports whether this cluster put the addresses on a node. The status of a routed address lists none,
// so there the condition is the record.
func wasChosen(f *Frontend, node string) bool {
	if !f.Routed {
		return f.isListed(f.Nodes.ByName[node])
	}
	return slices.ContainsFunc(f.Members, func(m *Member) bool {
		condition := meta.FindStatusCondition(m.Service.Status.Conditions, servicespec.ReadyCondition)
		return condition != nil && slices.Contains(servicespec.Holders(condition.Message), node)
	})
}
