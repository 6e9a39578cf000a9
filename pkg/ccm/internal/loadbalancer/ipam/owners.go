package ipam

import (
	"net/netip"

	"k8s.io/apimachinery/pkg/types"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// owners finds the Frontend that a mark names, or else its heir.
//
// An annotation can end a Frontend while its Services live on, and their address should then be neither lost nor leaked:
//
//   - Services begin to share. The shared Frontend inherits their own addresses, keeps one and gives up the others.
//   - The last sharer stops sharing, or takes another key. Its next Frontend inherits the address that its status shows.
//   - A count is lowered. The first Frontend inherits the addresses beyond it, only to give them up.
//
// The heir then puts its own mark on what it keeps. Nothing is inherited across namespaces.
type owners struct {
	frontends []Frontend
	byUID     map[types.UID]int
	// bySharer and byShown hold the marks of first Frontends.
	bySharer map[types.UID]ownership.Mark
	byShown  map[shownIn]ownership.Mark
}

type shownIn struct {
	namespace string
	ip        netip.Addr
}

func (f Frontend) isShared() bool { return len(f.Sharers) > 0 }

func newOwners(frontends []Frontend) owners {
	o := owners{frontends, map[types.UID]int{}, map[types.UID]ownership.Mark{}, map[shownIn]ownership.Mark{}}
	for f, frontend := range frontends {
		o.byUID[frontend.Owner.UID] = f
		first, _ := servicespec.SplitIndex(frontend.Owner)
		for _, sharer := range frontend.Sharers {
			o.bySharer[sharer.UID] = first
		}
		namespace, _, _ := servicespec.SplitName(first)
		for _, ip := range frontend.Shown {
			if _, taken := o.byShown[shownIn{namespace, ip}]; !taken {
				o.byShown[shownIn{namespace, ip}] = first
			}
		}
	}
	return o
}

// of returns the Frontend whose mark an address has, or its heir. Retired addresses are beyond the heir's count.
func (o owners) of(ip Address) (f int, retired, found bool) {
	if len(o.frontends) == 0 {
		return 0, false, false
	}
	mark, ours := ownership.Ours(ip.Description, o.frontends[0].Owner.Cluster, ownership.Service)
	if f, found = o.byUID[mark.UID]; found || !ours || IsReleased(mark) {
		return f, false, found && ours
	}
	heir, index := servicespec.SplitIndex(mark)
	if _, lives := o.byUID[heir.UID]; !lives {
		if namespace, _, key := servicespec.SplitName(mark); key != "" {
			heir = o.byShown[shownIn{namespace, ip.IP}]
		} else {
			heir = o.bySharer[heir.UID]
		}
	}
	if f, found = o.byUID[servicespec.WithIndex(heir, index).UID]; found {
		return f, false, true
	}
	f, found = o.byUID[heir.UID]
	return f, found, found
}
