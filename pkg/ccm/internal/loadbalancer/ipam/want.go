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
	// routed is the kind of address that will do. With anyKind it is only the kind to allocate.
	routed, anyKind bool
	// from are the IDs of the pools that will do, best first, or empty for any. notFrom are those that will not.
	from, notFrom []string
	// anyPool means that from is only where to allocate.
	anyPool bool
}

func (w want) isMetBy(address Address) bool {
	switch {
	case !w.anyKind && w.routed != address.Routed:
		return false
	case w.Name != "":
		return isNamed(w.Request, address)
	case w.IP.IsValid():
		return w.IP == address.IP
	case address.Borrowed && !address.inherited:
		return false
	}
	return w.Version == oxide.VersionOf(address.IP) &&
		(len(w.from) == 0 || w.anyPool || slices.Contains(w.from, address.PoolID)) && !slices.Contains(w.notFrom, address.PoolID)
}

func (w want) allocation() Allocation {
	return Allocation{Origin: w.Origin, Routed: w.routed, IP: w.IP, Pool: oxide.PoolSelector{Pool: cmp.Or(w.from...), Version: w.Version}}
}

// wants returns the wants of a Frontend's requests, or else the pools that must be looked up first.
// Routed is the kind of address that it asks for or, if it asks for none, that it has.
func (p Policy) wants(frontend Frontend, routed bool) (wants []want, unknownPools []UnknownPool, err error) {
	if unknownPools = p.unknownPools(frontend, routed); len(unknownPools) > 0 {
		return nil, unknownPools, nil
	}
	for _, request := range frontend.Requests {
		w := want{Request: request, routed: routed, anyKind: request.IsExact() && frontend.Type == servicespec.AnyType}
		switch {
		case request.Pool != "":
			pool := p.Pools[PoolKey{routed, request.Pool}]
			w.from, w.Version, w.anyPool = []string{pool.ID}, cmp.Or(pool.Version, request.Version), pool.Unreadable
		case request.Scope == servicespec.InternalScope:
			if w.from = p.internalPools(func(pool Pool) bool { return pool.Version == request.Version }); len(w.from) == 0 {
				return nil, nil, fmt.Errorf("%s: --internal-ip-pools names no pool of IP%s addresses", request.Origin, request.Version)
			}
		case request.Scope == servicespec.ExternalScope:
			// The next address would come from a default pool again.
			w.notFrom = p.internalPools(func(pool Pool) bool { return !pool.IsDefault })
		}
		wants = append(wants, w)
	}
	if len(wants) == 2 && wants[0].Version != "" && wants[0].Version == wants[1].Version {
		return nil, nil, fmt.Errorf("%s: %w", wants[0].Origin, errSameFamily)
	}
	return wants, nil, nil
}

func (p Policy) unknownPools(frontend Frontend, routed bool) []UnknownPool {
	var needed []UnknownPool
	for _, request := range frontend.Requests {
		if request.Pool != "" {
			needed = append(needed, UnknownPool{request.Origin, PoolKey{routed, request.Pool}})
		}
		if request.Scope != servicespec.AnyScope || frontend.ForeignInternal != "" {
			for _, pool := range p.InternalPools {
				needed = append(needed, UnknownPool{"--internal-ip-pools", PoolKey{NameOrID: pool}})
			}
		}
	}
	return slices.DeleteFunc(needed, func(pool UnknownPool) bool { return p.Pools[pool.Key].ID != "" })
}

func (p Policy) internalPools(match func(Pool) bool) []string {
	var ids []string
	for _, name := range p.InternalPools {
		if pool := p.Pools[PoolKey{NameOrID: name}]; match(pool) {
			ids = append(ids, pool.ID)
		}
	}
	return ids
}

// keptPrivate holds a want to the internal pools if another cloud's annotation says so. Such Services were once given
// public addresses, and an upgrade changes no address. So one that the Frontend holds still meets the want.
func (p Policy) keptPrivate(frontend Frontend, w want, held []Address) (want, error) {
	// No flag says which subnet pools are internal, so naming one is how a routed address is made so.
	if frontend.ForeignInternal == "" || slices.ContainsFunc(held, w.isMetBy) || w.routed && w.Pool != "" {
		return w, nil
	}
	internal := p.internalPools(func(pool Pool) bool { return pool.Version == w.Version })
	var why string
	switch {
	case w.routed:
		why = "a routed address must name its pool in " + string(servicespec.SubnetPool)
	case w.IsExact():
		why = w.Origin + " chooses the address too"
	case w.Pool != "" && !slices.Contains(internal, w.from[0]):
		why = "pool " + w.Pool + " is not in --internal-ip-pools"
	case len(internal) == 0:
		why = fmt.Sprintf("--internal-ip-pools names no pool of IP%s addresses", w.Version)
	case w.Pool != "":
		return w, nil
	default:
		w.from, w.notFrom = internal, nil
		return w, nil
	}
	return w, fmt.Errorf(`annotation %s makes the Service internal, but %s. To let it be public, set %s: "false"`, frontend.ForeignInternal, why, servicespec.Internal)
}

func (p Policy) notInternal(frontend Frontend, serving []Address) (public []Address) {
	if frontend.ForeignInternal == "" {
		return nil
	}
	internal := p.internalPools(func(Pool) bool { return true })
	namesPool := slices.ContainsFunc(frontend.Requests, func(r servicespec.Request) bool { return r.Pool != "" })
	for _, address := range serving {
		if !slices.Contains(internal, address.PoolID) && (!address.Routed || !namesPool) {
			public = append(public, address)
		}
	}
	return public
}
