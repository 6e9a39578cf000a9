package plan

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/placement"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/nodes"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// refusalBackoff is how long a node that refused an address is a last resort.
const refusalBackoff = 30 * time.Second

// Place gives each Frontend its target. Reserved are the ports that nodes serve themselves.
func Place(frontends []*Frontend, snapshot *nodes.Snapshot, silence nodes.Silence, reserved servicespec.PortRanges, now time.Time) {
	frontends = slices.Clone(frontends)
	// When an edit makes two Frontends clash, it is the edited one that has to go.
	slices.SortStableFunc(frontends, func(a, b *Frontend) int { return cmp.Compare(newPorts(a), newPorts(b)) })
	candidates, requests := make([]placement.Node, len(snapshot.Nodes)), make([]placement.Frontend, len(frontends))
	for i, node := range snapshot.Nodes {
		candidates[i] = node.Node
	}
	for i, f := range frontends {
		requests[i] = toPlace(f, silence, now)
	}
	for i, decision := range placement.Place(candidates, requests, reserved) {
		f := frontends[i]
		f.Decision, f.Graceful = decision, f.isListed(f.Holder) && !requests[i].HolderSilent && !decision.Cause.IsClash() && hasBackends(f, f.Holder)
		switch {
		case !decision.PortBusy:
			f.Target = snapshot.ByName[decision.Node]
		case decision.HolderServes:
			f.Target = f.Holder
		}
	}
}

// newPorts counts the ports that a Frontend has gained since it was last served.
func newPorts(f *Frontend) int {
	served := f.State.ServedPorts
	return len(slices.DeleteFunc(slices.Clone(f.Spec.Ports), func(port servicespec.Port) bool { return served == nil || slices.Contains(served, port) }))
}

// hasBackends reports whether traffic that reaches a node still gets to a pod, if only to one that is terminating.
func hasBackends(f *Frontend, node *nodes.Node) bool {
	return node.Health != placement.Unhealthy && (!f.Spec.Local || f.endpoints.Ready.Has(node.Name) || f.endpoints.Draining.Has(node.Name))
}

func toPlace(f *Frontend, silence nodes.Silence, now time.Time) placement.Frontend {
	move := f.State.Move
	p := placement.Frontend{
		Ports: f.Spec.Ports, Addresses: len(f.Assignment.Serving), NodeSelector: f.Spec.NodeSelector,
		Local: f.Spec.Local, Endpoints: f.endpoints.Ready, Namespace: f.namespace, PodSelector: f.podSelector,
		Routed: f.Routed, Siblings: f.Siblings, Sources: f.Spec.SourceRanges, ServedPorts: f.State.ServedPorts,
		Pinned:  !f.Active || len(f.Assignment.Serving) == 0,
		Refused: maps.Clone(move.refused), Blocked: move.Phase == Blocked, MovedToDrifted: move.movedToDrifted,
	}
	maps.DeleteFunc(p.Refused, func(_ string, at time.Time) bool { return now.Sub(at) > refusalBackoff })
	for _, node := range f.listed {
		p.Occupied = append(p.Occupied, node.Name)
	}
	if f.State.Assumed != "" {
		p.Occupied = append(p.Occupied, f.State.Assumed)
	}
	for _, address := range f.Assignment.Serving {
		p.Families |= placement.FamiliesOf(address.IP)
		if f.Holder != nil && address.InstanceID == f.Holder.InstanceID {
			p.Attached++
		}
	}
	if f.Holder != nil {
		p.Holder, p.HolderSilent = f.Holder.Name, silence.IsSilent(f.Holder.Heartbeat, f.Spec.FailoverAfter)
		// A suspect control plane also misreports readiness and endpoints. The rack's word still counts.
		p.Pinned = p.Pinned || (silence.Suspect && f.Holder.IsUp() && f.Holder.Lifecycle == placement.Lasting && f.isListed(f.Holder))
	}
	return p
}
