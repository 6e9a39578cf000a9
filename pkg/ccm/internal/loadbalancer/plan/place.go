package plan

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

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
	slices.SortStableFunc(frontends, func(a, b *Frontend) int { return cmp.Compare(edits(a), edits(b)) })
	candidates, requests := make([]placement.Node, len(snapshot.Nodes)), make([]placement.Frontend, len(frontends))
	for i, node := range snapshot.Nodes {
		candidates[i] = node.Node
	}
	for i, f := range frontends {
		requests[i] = toPlace(f, silence, now)
	}
	for i, decision := range placement.Place(candidates, requests, reserved) {
		f := frontends[i]
		f.request = requests[i]
		f.Decision, f.Graceful = decision, f.isListed(f.Holder) && !requests[i].HolderSilent && !decision.Cause.IsClash() && hasBackends(f, f.Holder)
		switch {
		case !decision.PortBusy:
			f.Target = snapshot.ByName[decision.Node]
		// A pod that is terminating serves on while the next node is cleared, unless somebody is waiting for this one.
		case decision.HolderServes, f.Graceful && !decision.Awaited:
			f.Target = f.Holder
		}
	}
}

// edits counts the ports that a Frontend has gained, or opened to other clients, since it was last served.
func edits(f *Frontend) (count int) {
	if f.State.ServedPorts == nil {
		return 0
	}
	sources := sourcesOf(f)
	for _, port := range f.Spec.Ports {
		if !slices.Contains(f.State.ServedPorts, port) || !slices.Equal(sources[port], f.State.servedSources[port]) {
			count++
		}
	}
	return count
}

// sourcesOf returns the source ranges of the ports that have any. Sharers each have their own.
func sourcesOf(f *Frontend) map[servicespec.Port][]netip.Prefix {
	sources := map[servicespec.Port][]netip.Prefix{}
	for _, m := range f.Members {
		for _, port := range m.OpenPorts() {
			if len(m.Spec.SourceRanges) > 0 {
				sources[port] = m.Spec.SourceRanges
			}
		}
	}
	return sources
}

// servedPorts goes by the companions after a restart: they have the ports that are open, and no others.
func servedPorts(f *Frontend) (ports []servicespec.Port) {
	hasCompanion := func(m *Member) bool { return m.Companion != nil && len(Shown(m.Companion)) > 0 }
	if f.State.ServedPorts != nil || !slices.ContainsFunc(f.Members, hasCompanion) {
		return f.State.ServedPorts
	}
	for _, m := range f.Members {
		lister := m.Service
		if hasCompanion(m) {
			lister = m.Companion
		}
		for _, port := range lister.Spec.Ports {
			if slices.ContainsFunc(entriesOf(lister), func(e entry) bool { return e.caught }) {
				ports = append(ports, servicespec.NewPort(port.Port, port.Protocol))
			}
		}
	}
	return ports
}

// optionalFamilies returns the family that a Frontend with two can do without: one that it has yet to
// be served on or, if its Services only prefer two, the second that any node has.
func optionalFamilies(f *Frontend, families placement.Families) placement.Families {
	if families != placement.IPv4|placement.IPv6 {
		return 0
	}
	var shown placement.Families
	for _, address := range f.Assignment.Serving {
		if slices.Contains(f.Shown, address.IP) {
			shown |= placement.FamiliesOf(address.IP)
		}
	}
	if shown != 0 && shown != families {
		return families &^ shown
	}
	has := func(policy corev1.IPFamilyPolicy) bool {
		return slices.ContainsFunc(f.Members, func(m *Member) bool { return ptr.Deref(m.Service.Spec.IPFamilyPolicy, "") == policy })
	}
	if !has(corev1.IPFamilyPolicyPreferDualStack) || has(corev1.IPFamilyPolicyRequireDualStack) {
		return 0
	}
	first := placement.FamiliesOf(f.Assignment.Serving[0].IP)
	if slices.ContainsFunc(f.Nodes.Nodes, func(node *nodes.Node) bool { return node.Health == placement.Healthy && node.Families&first != 0 }) {
		return families &^ first
	}
	return first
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
		Routed: f.Routed, Siblings: f.Siblings, Sources: sourcesOf(f), ServedPorts: servedPorts(f),
		Name: f.Owner.Name, Published: f.isShown(f.Assignment.All()),
		Pinned:  !f.Active || len(f.Assignment.Serving) == 0,
		Refused: maps.Clone(move.refused), Blocked: move.Phase == Blocked, MovedToDrifted: move.movedToDrifted,
	}
	// kube-proxy falls back on pods that are terminating, and MetalLB counts them too.
	if len(p.Endpoints) == 0 {
		p.Endpoints = f.endpoints.Draining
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
	if p.OptionalFamilies = optionalFamilies(f, p.Families); f.Holder != nil {
		p.Holder, p.HolderSilent = f.Holder.Name, silence.IsSilent(f.Holder.Heartbeat, f.Spec.FailoverAfter)
		// A suspect control plane also misreports readiness and endpoints. The rack's word still counts.
		p.Pinned = p.Pinned || (silence.Suspect && f.Holder.IsUp() && f.Holder.Lifecycle == placement.Lasting && f.isListed(f.Holder))
	}
	return p
}
