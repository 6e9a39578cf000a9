package plan

import (
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/ipam"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/nodes"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// kube-proxy catches the traffic for an IP only if some Service's status lists it with ipMode VIP. For a floating IP that
// is the holder's private IP, to which the rack translates it. For a routed address it is the address itself.
//
// It need not be the user's Service that lists it. A companion does, if the private IP is not to be seen, if some ports
// must stay closed, or if the traffic goes to a proxy. The user's Service then shows the address alone, with ipMode Proxy.
// kube-proxy may see two writes in either order and late, so an entry that changes Service is in both for a while.

// modeOverlap is that while when nothing presses. It allows for a kube-proxy that is slow to sync a large cluster.
const modeOverlap = 5 * time.Second

// Publication is one Service and its companion, with the status that each should have.
type Publication struct {
	// Companion is nil if the Member has none.
	Service, Companion *corev1.Service
	// State is for Published.
	State MemberState
}

// WantsCompanion reports whether a companion should list what kube-proxy has to catch for a Member.
func (f *Frontend) WantsCompanion(m *Member) bool {
	return len(f.Assignment.Serving) > 0 && !m.isShut() && (f.Backend != nil || len(m.closed) > 0 || (f.cluster.Companions && !f.Routed))
}

// AwaitsOwnAddress reports whether the Services still use another Frontend's address, as one that has stopped sharing does.
// Their status and their firewall rules stay as they are until they have their own.
func (f *Frontend) AwaitsOwnAddress() bool { return len(f.Lost) > 0 && len(f.Assignment.All()) == 0 }

// Publish returns the statuses that say where the addresses are.
func (f *Frontend) Publish(m *Member, readiness Readiness, now time.Time) Publication {
	addresses, private := f.entries(m)
	caught := slices.Clone(private)
	for _, address := range addresses {
		if address.Routed {
			caught = append(caught, address.IP)
		}
	}
	inService, inCompanion, overlapEnds := f.listing(m, caught, now)
	if readiness.Reason == ReasonServing && !inService && !inCompanion {
		readiness = notListed(m, readiness)
	}
	p := Publication{Service: m.Service.DeepCopy(), Companion: m.Companion.DeepCopy(), State: MemberState{readiness, overlapEnds}}
	var shown []entry
	for _, address := range addresses {
		shown = append(shown, entry{address.IP, address.Routed && inService})
	}
	// A mistake changes nothing, not even a status that we cannot account for.
	if !f.AwaitsOwnAddress() && (len(f.Assignment.All()) > 0 || m.Invalid == nil) {
		f.setEntries(p.Service, append(shown, caughtIf(inService, private)...))
		f.setEntries(p.Companion, caughtIf(inCompanion, caught))
	}
	if condition, known := conditionOf(f.readinessOfAll(m, readiness)); known {
		condition.Type, condition.ObservedGeneration, condition.LastTransitionTime = servicespec.ReadyCondition, m.Service.Generation, metav1.NewTime(now)
		meta.SetStatusCondition(&p.Service.Status.Conditions, condition)
	}
	setProxyCondition(p.Service, m.ProxyCondition, now)
	return p
}

func setProxyCondition(service *corev1.Service, wanted *metav1.Condition, now time.Time) {
	if wanted == nil {
		meta.RemoveStatusCondition(&service.Status.Conditions, servicespec.ProxyCondition)
		return
	}
	condition := *wanted
	condition.Type, condition.ObservedGeneration, condition.LastTransitionTime = servicespec.ProxyCondition, service.Generation, metav1.NewTime(now)
	meta.SetStatusCondition(&service.Status.Conditions, condition)
}

// Published notes that a Publication has been written.
func (s *State) Published(p Publication) {
	if s.Members == nil {
		s.Members = map[types.UID]MemberState{}
	}
	s.Members[p.Service.UID] = p.State
}

// ResumeAt is when there is more to do though nothing changes, or zero.
func (f *Frontend) ResumeAt() time.Time {
	at := f.State.Move.ResumeAt()
	for _, m := range f.ActiveMembers() {
		if ends := f.State.Members[m.Service.UID].overlapEnds; !ends.IsZero() && (at.IsZero() || ends.Before(at)) {
			at = ends
		}
	}
	return at
}

// entries returns the addresses that a Member shows, and the private IPs of the nodes that its floating IPs reach.
// An address appears once it has been attached, and stays while it has no holder.
func (f *Frontend) entries(m *Member) (addresses []ipam.Address, private []netip.Addr) {
	shown := m.shown()
	for i, address := range f.Assignment.All() {
		isServing, isShown := i < len(f.Assignment.Serving), slices.Contains(shown, address.IP)
		node := f.Nodes.ByInstance[address.InstanceID]
		reaches := node != nil && f.MayList(node)
		// What is about to be given up stays only with those who have it.
		if isShown || (isServing && reaches && wantsFamily(f, m, address.IP)) {
			addresses = append(addresses, address)
			if reaches && !address.Routed {
				private = addPrivateIPs(private, node, address.IP)
			}
		}
	}
	for _, address := range f.Assignment.Serving {
		if f.State.Move.announced != "" && !address.Routed && f.Attaches(address) {
			private = addPrivateIPs(private, f.Target, address.IP)
		}
	}
	return addresses, private
}

func addPrivateIPs(ips []netip.Addr, node *nodes.Node, floatingIP netip.Addr) []netip.Addr {
	primary := slices.DeleteFunc(slices.Clone(node.Host.IPs), func(ip netip.Addr) bool { return ip.Is4() != floatingIP.Is4() })
	for _, ip := range slices.Concat(node.InternalIPs, primary) {
		if !slices.Contains(ips, ip) {
			ips = append(ips, ip)
		}
	}
	return ips
}

// listing says which of a Member's two Services lists the IPs that are to be caught. If both do, it also says until when.
func (f *Frontend) listing(m *Member, caught []netip.Addr, now time.Time) (inService, inCompanion bool, overlapEnds time.Time) {
	lists := func(service *corev1.Service) bool {
		return catches(service, func(ip netip.Addr) bool { return slices.Contains(caught, ip) })
	}
	listsAny := catches(m.Service, func(ip netip.Addr) bool { return f.Routed || f.Nodes.ByIP[ip] != nil })
	// Pods may trust what only a proxy should be able to say, so only those that are served without one go on so.
	wanted, harmful := f.WantsCompanion(m), len(m.closed) > 0 || (f.Backend != nil && !listsAny)
	overlapEnds, givingWay := f.overlapEnds(m, now), m.Companion
	if wanted {
		givingWay = m.Service
	}
	switch {
	case m.isShut():
		return false, false, time.Time{}
	case wanted && m.Companion == nil && m.CompanionFailed:
		return !harmful && (listsAny || f.Routed || !f.cluster.OnlyCompanions), false, time.Time{}
	case wanted && (m.Companion == nil || (listsAny && !lists(m.Companion) && (m.CompanionFailed || !f.hasCaughtUp(m)))):
		return listsAny, false, time.Time{}
	case now.Before(overlapEnds) && lists(givingWay):
		return true, true, overlapEnds
	}
	return !wanted, wanted, time.Time{}
}

// catches reports whether a Service's status makes kube-proxy catch an IP that matches.
func catches(service *corev1.Service, match func(netip.Addr) bool) bool {
	return slices.ContainsFunc(entriesOf(service), func(e entry) bool { return e.caught && match(e.ip) })
}

// overlapEnds is until when both of a Member's Services may list the IPs. That is brief where the two differ in their traffic.
func (f *Frontend) overlapEnds(m *Member, now time.Time) time.Time {
	switch ends := f.State.Members[m.Service.UID].overlapEnds; {
	case !ends.IsZero():
		return ends
	case len(m.closed) > 0 || f.Backend != nil:
		return now.Add(proxyLag)
	}
	return now.Add(modeOverlap)
}

// hasCaughtUp reports whether a new companion has the endpoints that it is going to have.
func (f *Frontend) hasCaughtUp(m *Member) bool {
	if f.Backend != nil {
		return m.CompanionEndpoints.Ready.IsSuperset(f.Backend.Endpoints.Ready)
	}
	return m.CompanionEndpoints.Ready.IsSuperset(m.Endpoints.Ready)
}

func caughtIf(listed bool, ips []netip.Addr) (entries []entry) {
	for _, ip := range ips {
		if listed {
			entries = append(entries, entry{ip, true})
		}
	}
	return entries
}

// setEntries replaces the Frontend's own entries in a status.
func (f *Frontend) setEntries(service *corev1.Service, entries []entry) {
	if service == nil {
		return
	}
	if f.others != nil {
		entries = f.amongSiblings(entriesOf(service), entries)
	}
	service.Status.LoadBalancer.Ingress = nil
	for _, e := range entries {
		mode := corev1.LoadBalancerIPModeProxy
		if e.caught {
			mode = corev1.LoadBalancerIPModeVIP
		}
		service.Status.LoadBalancer.Ingress = append(service.Status.LoadBalancer.Ingress, corev1.LoadBalancerIngress{IP: e.ip.String(), IPMode: &mode})
	}
}

// amongSiblings keeps the siblings' entries, and the order, or they would rewrite the status in turn. Private IPs come last.
func (f *Frontend) amongSiblings(present, own []entry) []entry {
	var external, private []entry
	for _, e := range slices.Concat(present, own) {
		isSame := func(other entry) bool { return other.ip == e.ip }
		if i := slices.IndexFunc(own, isSame); i >= 0 {
			e = own[i]
		} else if !f.others.Has(e.ip) {
			continue
		}
		switch {
		case slices.ContainsFunc(external, isSame), slices.ContainsFunc(private, isSame):
		case f.Nodes.ByIP[e.ip] != nil:
			private = append(private, e)
		default:
			external = append(external, e)
		}
	}
	return append(external, private...)
}
