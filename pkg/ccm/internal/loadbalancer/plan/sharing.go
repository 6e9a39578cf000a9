package plan

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// Sharers follow MetalLB's rules (https://metallb.io/usage/#ip-address-sharing), which leave one placement decision for
// the address: no common port, and either all Cluster or all Local with the same pods. They may leave out an annotation
// that another sharer has, but not contradict it. And a newcomer may ask for nothing that would change the address.

// refuseConflicts makes a Service of each group Invalid if it breaks a rule, and reports whether there was a new one.
// It stops at the first, so that the next is not refused for the sake of one that is leaving the group.
func refuseConflicts(groups []*group, p present) (refused bool) {
	for _, g := range groups {
		for i, m := range g.members {
			if g.key == "" || !m.isHeeded() {
				continue
			}
			err := cmp.Or(portConflict(m, g.members[:i]), policyConflict(m, g.leader()), wishConflict(m, g.members[:i]), g.wouldChangeAddress(m, p))
			if err != nil {
				m.Invalid, refused = fmt.Errorf("annotation %s: cannot share the address of key %s: %w", servicespec.SharedAddress, g.key, err), true
				break
			}
		}
	}
	return refused
}

func portConflict(m *Member, earlier []*Member) error {
	for _, other := range earlier {
		for _, port := range m.Spec.Ports {
			if other.takesPorts() && slices.Contains(other.Spec.Ports, port) {
				return fmt.Errorf("the Service %s has port %s too", other.Service.Name, port)
			}
		}
	}
	return nil
}

func policyConflict(m, leader *Member) error {
	selector := m.Service.Spec.Selector
	switch {
	case m == leader:
	case (m.Spec.Proxy == nil) != (leader.Spec.Proxy == nil):
		return fmt.Errorf("of this Service and Service %s, only one asks for a proxy: give the proxy's annotations to both, or to neither", leader.Service.Name)
	// Their address goes by the proxy's pods, not by their own.
	case m.Spec.Proxy != nil:
	case m.Spec.Local != leader.Spec.Local:
		return fmt.Errorf("the Service %s has another externalTrafficPolicy", leader.Service.Name)
	case m.Spec.Local && (len(selector) == 0 || !maps.Equal(selector, leader.Service.Spec.Selector)):
		return fmt.Errorf("with externalTrafficPolicy Local it needs the same selector as Service %s", leader.Service.Name)
	}
	return nil
}

// namedRequests are a Service's requests if they choose more than an IP family.
func namedRequests(spec servicespec.Spec) []servicespec.Request {
	if slices.ContainsFunc(spec.Requests, func(r servicespec.Request) bool { return !r.IsDefault() || r.Scope != servicespec.AnyScope }) {
		return spec.Requests
	}
	return nil
}

func isSameRequest(a, b servicespec.Request) bool {
	a.Origin = b.Origin
	return a == b
}

func selectorText(selector labels.Selector) string {
	if selector == nil {
		return ""
	}
	return selector.String()
}

func differ[T comparable](a, b T) bool {
	var unset T
	return a != unset && b != unset && a != b
}

func wishConflict(m *Member, earlier []*Member) error {
	isSingle := func(spec servicespec.Spec) bool {
		return slices.ContainsFunc(spec.Requests, servicespec.Request.IsExact)
	}
	for _, other := range earlier {
		a, b, what := m.Spec, other.Spec, ""
		switch {
		case !other.isHeeded():
		case differ(a.Type, b.Type):
			what = string(servicespec.Type)
		case differ(a.Count, b.Count), a.Count > 1 && isSingle(b), b.Count > 1 && isSingle(a):
			what = "number of addresses"
		case namedRequests(a) != nil && namedRequests(b) != nil && !slices.EqualFunc(a.Requests, b.Requests, isSameRequest):
			what = "address or pool"
		case differ(selectorText(a.NodeSelector), selectorText(b.NodeSelector)):
			what = string(servicespec.NodeSelector)
		case differ(a.FailoverAfter, b.FailoverAfter):
			what = string(servicespec.FailoverAfter)
		}
		if what != "" {
			return fmt.Errorf("the Service %s asks for another %s", other.Service.Name, what)
		}
	}
	return nil
}

// wouldChangeAddress refuses a newcomer that asks for what the shared address is not, and none of its Services asks for.
func (g *group) wouldChangeAddress(m *Member, p present) error {
	senior := g.members[0]
	shown := p.shownBy(senior)
	if g.seniority(m) == 0 || g.seniority(senior) != 0 || len(shown) == 0 {
		return nil
	}
	// While the addresses are frozen, the newcomer's own could not be given up.
	if mistaken := g.mistaken(); mistaken != nil && len(p.shownBy(m)) > 0 {
		return fmt.Errorf("the Service %s has a mistake, which has to be put right first", mistaken.Service.Name)
	}
	var asked servicespec.Spec
	for _, other := range g.members {
		if g.seniority(other) == 0 && other.Active {
			addWishes(&asked, other.Spec)
		}
	}
	isInternal := asked.ForeignInternal != "" || slices.ContainsFunc(asked.Requests, func(r servicespec.Request) bool { return r.Scope == servicespec.InternalScope })
	if m.Spec.ForeignInternal != "" && !isInternal {
		return fmt.Errorf("annotation %s makes it internal, and Service %s is not", m.Spec.ForeignInternal, senior.Service.Name)
	}
	switch spec := m.Spec; {
	case asked.Type == servicespec.AnyType && spec.Type != servicespec.AnyType && (spec.Type == servicespec.RoutedType) != shown[0].Routed,
		asked.Count == 0 && differ(spec.Count, max(p.counts[g.owner.UID], 1)),
		asked.Requests == nil && namedRequests(spec) != nil && !g.hasJust(spec.Requests, p),
		asked.NodeSelector == nil && spec.NodeSelector != nil:
		return fmt.Errorf("its annotations could change or move %s, which Service %s is using: give that Service the same ones first", shown[0], senior.Service.Name)
	}
	return nil
}

// hasJust reports whether requests name the addresses that the sharers have, and all of them.
func (g *group) hasJust(requests []servicespec.Request, p present) bool {
	named := map[int]bool{}
	for _, m := range g.members {
		for _, a := range p.shownBy(m) {
			i := slices.IndexFunc(requests, func(r servicespec.Request) bool { return r.IP == a.IP || r.Name == a.Name || r.Name == a.ID })
			if g.seniority(m) == 0 {
				named[i] = true
			}
		}
	}
	return !named[-1] && len(named) == len(requests)
}

// addWishes fills in what a Spec leaves unsaid about the address.
func addWishes(merged *servicespec.Spec, spec servicespec.Spec) {
	merged.Type, merged.Count, merged.FailoverAfter = cmp.Or(merged.Type, spec.Type), cmp.Or(merged.Count, spec.Count), cmp.Or(merged.FailoverAfter, spec.FailoverAfter)
	merged.ForeignInternal = cmp.Or(merged.ForeignInternal, spec.ForeignInternal)
	if merged.Requests == nil {
		merged.Requests = namedRequests(spec)
	}
	if merged.NodeSelector == nil {
		merged.NodeSelector = spec.NodeSelector
	}
}

// sharedSpec is what the sharers ask for together. A port that two of them have is closed for the later.
func (g *group) sharedSpec(leader *Member) servicespec.Spec {
	merged := servicespec.Spec{SharedKey: g.key, Local: leader.Spec.Local}
	var families []servicespec.Request
	for _, m := range g.members {
		if m.takesPorts() {
			m.close(merged.Ports)
			merged.Ports = append(merged.Ports, m.OpenPorts()...)
		}
		if merged.Keep, merged.KeepDenied = merged.Keep || m.Spec.Keep, merged.KeepDenied || m.Spec.KeepDenied; m.Active || !leader.Active {
			addWishes(&merged, m.Spec)
		}
		for _, request := range m.Spec.Requests {
			if m.Active && request.IsDefault() && !slices.Contains(families, request) {
				families = append(families, request)
			}
		}
	}
	if merged.Requests == nil {
		merged.Requests = oneOfEachFamily(families)
	}
	return merged
}

func oneOfEachFamily(requests []servicespec.Request) (some []servicespec.Request) {
	for _, request := range requests {
		if !slices.ContainsFunc(some, func(other servicespec.Request) bool { return other.Version == request.Version }) {
			some = append(some, request)
		}
	}
	return some
}

// wantsFamily reports whether a sharer should show an address. Another may have asked for a second family.
func wantsFamily(f *Frontend, m *Member, ip netip.Addr) bool {
	return namedRequests(f.Spec) != nil || len(f.Members) == 1 ||
		slices.ContainsFunc(m.Spec.Requests, func(r servicespec.Request) bool { return r.Version == oxide.VersionOf(ip) })
}
