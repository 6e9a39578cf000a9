package ipam

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// want is a request with its pools looked up.
type want struct {
	servicespec.Request
	// from are the IDs of the pools that will do, best first, or empty for any. notFrom are those that will not.
	from, notFrom []string
}

func (w want) isMetBy(address Address) bool {
	switch {
	case w.Name != "":
		return isNamed(w.Request, address)
	case w.IP.IsValid():
		return w.IP == address.IP
	case address.Borrowed && !address.inherited:
		return false
	}
	return w.Version == oxide.VersionOf(address.IP) &&
		(len(w.from) == 0 || slices.Contains(w.from, address.PoolID)) && !slices.Contains(w.notFrom, address.PoolID)
}

func (w want) allocation() Allocation {
	return Allocation{Origin: w.Origin, IP: w.IP, Pool: oxide.PoolSelector{Pool: cmp.Or(w.from...), Version: w.Version}}
}

// wants returns the wants of the requests, or else the pools that must be looked up first.
func (p Policy) wants(requests []servicespec.Request) (wants []want, unknownPools []servicespec.Request, err error) {
	if unknownPools = p.unknownPools(requests); len(unknownPools) > 0 {
		return nil, unknownPools, nil
	}
	for _, request := range requests {
		w := want{Request: request}
		switch {
		case request.Pool != "":
			w.from, w.Version = []string{p.Pools[request.Pool].ID}, p.Pools[request.Pool].Version
		case request.Scope == servicespec.InternalScope:
			if w.from = p.internalPools(func(pool oxide.IPPool) bool { return pool.Version == request.Version }); len(w.from) == 0 {
				return nil, nil, fmt.Errorf("%s: --internal-ip-pools names no pool of IP%s addresses", request.Origin, request.Version)
			}
		case request.Scope == servicespec.ExternalScope:
			// The next address would come from a default pool again.
			w.notFrom = p.internalPools(func(pool oxide.IPPool) bool { return !pool.IsDefault })
		}
		wants = append(wants, w)
	}
	if len(wants) == 2 && wants[0].Version != "" && wants[0].Version == wants[1].Version {
		return nil, nil, fmt.Errorf("%s: %w", wants[0].Origin, errSameFamily)
	}
	return wants, nil, nil
}

func (p Policy) unknownPools(requests []servicespec.Request) []servicespec.Request {
	var needed []servicespec.Request
	for _, request := range requests {
		if request.Pool != "" {
			needed = append(needed, request)
		}
		if request.Scope != servicespec.AnyScope {
			for _, pool := range p.InternalPools {
				needed = append(needed, servicespec.Request{Origin: "--internal-ip-pools", Pool: pool})
			}
		}
	}
	return slices.DeleteFunc(needed, func(request servicespec.Request) bool { return p.Pools[request.Pool].ID != "" })
}

func (p Policy) internalPools(match func(oxide.IPPool) bool) []string {
	var ids []string
	for _, name := range p.InternalPools {
		if pool := p.Pools[name]; match(pool) {
			ids = append(ids, pool.ID)
		}
	}
	return ids
}
