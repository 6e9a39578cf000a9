package plan

import (
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/placement"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/nodes"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/handover"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// NeedNodes returns the placed Frontends that a node should be kept or added for, and how many floating IPs a node holds.
// One with no address needs none. Nor does an empty node help a Local one, so that only keeps the node that it has.
func NeedNodes(active []*Frontend) (needy []placement.Frontend, slots int) {
	for _, f := range active {
		if request := f.request; request.Addresses > 0 && (!request.Local || f.Decision.Unserved == "") {
			if request.Local {
				request.Ports = f.OpenPorts()
			}
			needy = append(needy, request)
		}
	}
	if slots = oxide.MaxExternalIPs; len(active) > 0 {
		for _, node := range active[0].Nodes.Nodes {
			slots = min(slots, node.Slots)
		}
	}
	return needy, slots
}

// NeedSelected returns the node selectors that must go on matching some node. A Frontend that is not Local has no pod
// there, so Karpenter would find the last such node empty, and would not replace it.
func NeedSelected(active []*Frontend) (selectors []string) {
	for _, f := range active {
		if r := f.request; r.NodeSelector != nil && r.Published && !r.Local && (f.Target == nil || f.Target.Elastic) {
			selectors = append(selectors, r.NodeSelector.String())
		}
	}
	return selectors
}

// ServedBy returns, by node, the Services that would be cut off if it went: it serves them, or is being given them.
func ServedBy(active []*Frontend) map[string]handover.Services {
	served := map[string]handover.Services{}
	add := func(f *Frontend, node *nodes.Node) {
		for _, m := range f.ActiveMembers() {
			if m.Endpoints.Idle {
				continue
			}
			service := handover.Service{Namespace: m.Service.Namespace, Name: m.Service.Name}
			if f.Spec.Local {
				service.Pods = f.podSelector
			}
			served[node.Name] = append(served[node.Name], service)
		}
	}
	for _, f := range active {
		if f.CanServe() {
			add(f, f.Target)
		}
		if f.Graceful && f.Holder != f.Target {
			add(f, f.Holder)
		}
	}
	return served
}
