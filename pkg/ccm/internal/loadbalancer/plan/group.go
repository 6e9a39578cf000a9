package plan

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/ipam"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// Group makes the Frontends of Services, which come oldest first: one for each Service or shared key, times its count.
//
// A mistake must change nothing, and a mistyped key or count cannot say how things were. So a Service with a mistake
// goes by the rack instead: it stays with the addresses that its status shows, under the key and count in their marks.
func Group(cluster Cluster, members []Member, addresses []ipam.Address, stateOf func(Key) State) (frontends []*Frontend) {
	present := newPresent(cluster.ID, addresses)
	all := make([]*Member, len(members))
	for i := range members {
		all[i] = &members[i]
		all[i].parse(cluster)
	}
	present.findSharing(all, stateOf)
	groups := byOwner(cluster.ID, all)
	// A Service that is refused goes back to where it was, which can refuse another.
	for refuseConflicts(groups, present) {
		groups = byOwner(cluster.ID, all)
	}
	for _, g := range groups {
		frontends = append(frontends, g.frontends(cluster, present, stateOf)...)
	}
	return frontends
}

// present is the project's addresses, and what our marks on them say.
type present struct {
	clusterID string
	byIP      map[netip.Addr]ipam.Address
	// counts and kept are by the key of a first Frontend.
	counts map[Key]int
	kept   map[Key]bool
}

func newPresent(clusterID string, addresses []ipam.Address) present {
	p := present{clusterID, make(map[netip.Addr]ipam.Address, len(addresses)), map[Key]int{}, map[Key]bool{}}
	for _, address := range addresses {
		p.byIP[address.IP] = address
		if mark, ours := ownership.Ours(address.Description, clusterID, ownership.Service); ours {
			first, index := servicespec.SplitIndex(mark)
			p.counts[first.UID], p.kept[first.UID] = max(p.counts[first.UID], index+1), p.kept[first.UID] || mark.Keep
		}
	}
	return p
}

// shownBy returns the rack's addresses in a Service's status.
func (p present) shownBy(m *Member) (addresses []ipam.Address) {
	for _, ip := range Shown(m.Service) {
		if address, found := p.byIP[ip]; found {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// findSharing sets the key under which each Service shares an address today.
func (p present) findSharing(members []*Member, stateOf func(Key) State) {
	borrowers := map[loan][]*Member{}
	for _, m := range members {
		shown := p.shownBy(m)
		if len(shown) == 0 || m.Service.Spec.LoadBalancerClass != nil {
			continue
		}
		mark, ours := ownership.Ours(shown[0].Description, p.clusterID, ownership.Service)
		if namespace, _, key := servicespec.SplitName(mark); !ours || ipam.IsReleased(mark) {
			id := loan{m.Service.Namespace, shown[0].ID}
			borrowers[id] = append(borrowers[id], m)
		} else if namespace == m.Service.Namespace {
			m.sharing = key
		}
	}
	// A borrowed address has no mark. It is shared under the key of the oldest Service that shows it and has one,
	// unless that key has another address, and the Service has only just asked for it.
	for id, sharers := range borrowers {
		i := slices.IndexFunc(sharers, func(m *Member) bool { return m.Spec.SharedKey != "" })
		if i < 0 {
			continue
		}
		key := servicespec.SharedMark(p.clusterID, id.namespace, sharers[i].Spec.SharedKey).UID
		borrowed := stateOf(key).Borrowed
		if _, isTheKeys := borrowed[id.address]; len(sharers) > 1 || isTheKeys || (len(borrowed) == 0 && p.counts[key] == 0) {
			for _, m := range sharers {
				m.sharing = sharers[i].Spec.SharedKey
			}
		}
	}
}

// loan is the ID of an address with no mark of ours, and the namespace of the Services that show it.
type loan struct{ namespace, address string }

// group is the Services that have their addresses in common: one, or the sharers of a key.
type group struct {
	owner ownership.Mark
	// key is empty for a Service by itself.
	key string
	// members that already show the shared address come first, so that a newcomer wins no conflict. Then the older do.
	members []*Member
}

func byOwner(clusterID string, members []*Member) (groups []*group) {
	byUID := map[types.UID]*group{}
	for _, m := range members {
		owner, key := servicespec.OwnMark(clusterID, m.Service), m.sharing
		// Kubernetes empties the status of a Service that is no longer a LoadBalancer.
		if m.isHeeded() || (!m.Active && len(Shown(m.Service)) == 0 && MayHaveAddresses(m.Service)) {
			key = m.Spec.SharedKey
		}
		if key != "" {
			owner = servicespec.SharedMark(clusterID, m.Service.Namespace, key)
		}
		if byUID[owner.UID] == nil {
			byUID[owner.UID] = &group{owner: owner, key: key}
			groups = append(groups, byUID[owner.UID])
		}
		byUID[owner.UID].members = append(byUID[owner.UID].members, m)
	}
	for _, g := range groups {
		slices.SortStableFunc(g.members, func(a, b *Member) int { return cmp.Compare(g.seniority(a), g.seniority(b)) })
	}
	return groups
}

func (g *group) seniority(m *Member) int {
	if m.sharing == g.key {
		return 0
	}
	return 1
}

func (g *group) frontends(cluster Cluster, p present, stateOf func(Key) State) []*Frontend {
	first := g.merge(cluster)
	count := first.Spec.Count
	// Sharers need not repeat the count or that the address is kept, so neither lapses when the one that says so goes.
	if g.key != "" && p.kept[g.owner.UID] && !first.Spec.KeepDenied {
		first.Owner.Keep = true
	}
	if first.Frozen || (count == 0 && g.key != "") {
		count = p.counts[g.owner.UID]
	}
	frontends := make([]*Frontend, max(count, 1))
	for i := range frontends {
		f := first
		f.Index, f.Owner, f.all = i, servicespec.WithIndex(first.Owner, i), frontends
		if len(frontends) > 1 {
			f.Siblings = string(g.owner.UID)
		}
		if i > 0 {
			f.LegacyName = ""
		}
		f.State = stateOf(f.Key())
		f.Borrowed, f.State.Members = f.State.Borrowed, maps.Clone(f.State.Members)
		for _, m := range g.members {
			f.Members = append(f.Members, new(*m))
		}
		frontends[i] = &f
	}
	return frontends
}

// merge returns the first Frontend, without its Members and State.
func (g *group) merge(cluster Cluster) Frontend {
	leader := g.leader()
	f := Frontend{
		Spec: leader.Spec, Active: leader.Active, foreign: leader.Service.Spec.LoadBalancerClass != nil, cluster: cluster,
		namespace: leader.Service.Namespace, podSelector: leader.Service.Spec.Selector, endpoints: leader.Endpoints,
	}
	if g.key == "" {
		f.LegacyName = servicespec.LegacyName(cluster.Name, f.namespace, leader.Service.Name)
	} else {
		f.Spec = g.sharedSpec(leader)
	}
	f.Owner, f.Requests, f.Type, f.Frozen = g.owner, f.Spec.Requests, f.Spec.Type, g.isFrozen()
	f.Owner.Keep, f.ForeignInternal = f.Spec.Keep, f.Spec.ForeignInternal
	for _, m := range g.members {
		if f.Shown = append(f.Shown, Shown(m.Service)...); g.key != "" {
			f.Sharers = append(f.Sharers, servicespec.OwnMark(cluster.ID, m.Service))
		}
	}
	return f
}

// isFrozen also holds for sharers of which only one has a mistake: what the others ask for could take from it what it has.
func (g *group) isFrozen() bool {
	return g.mistaken() != nil || !slices.ContainsFunc(g.members, (*Member).isHeeded)
}

// mistaken returns an active Service with a mistake, or nil.
func (g *group) mistaken() *Member {
	if i := slices.IndexFunc(g.members, func(m *Member) bool { return m.Active && m.Invalid != nil }); i >= 0 {
		return g.members[i]
	}
	return nil
}

// leader is the Service whose traffic policy and endpoints place the address.
func (g *group) leader() *Member {
	return g.members[max(slices.IndexFunc(g.members, func(m *Member) bool { return m.Active }), 0)]
}
