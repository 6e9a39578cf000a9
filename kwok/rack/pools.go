package rack

import (
	"cmp"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
)

const (
	snatPorts       = 16384
	slicesPerSNATIP = 4
)

type pool struct {
	identity
	isDefault bool
	addresses *addressBlock
	// snatUsers holds how the pool's SNAT addresses are shared; spareSNAT, the free slices of those addresses.
	snatUsers map[netip.Addr]int
	spareSNAT []*snatSlice
}

type poolView struct {
	identity
	Version   string `json:"ip_version"`
	Type      string `json:"pool_type"`
	IsDefault bool   `json:"is_default"`
}

func (p *pool) version() string { return versionOf(p.addresses.first) }

func (p *pool) view() poolView { return poolView{p.identity, p.version(), "unicast", p.isDefault} }

func listPools(c *call) (any, error) {
	if err := forbidUnless(c.user.roles.Silo != ""); err != nil {
		return nil, err
	}
	return list(c, &c.pools, everything, (*pool).view)
}

func viewPool(c *call) (any, error) {
	p, err := c.pools.find("", c.param)
	if err != nil {
		return nil, err
	}
	return p.view(), nil
}

type poolSelector struct {
	Type    string `json:"type" is:"required" oneof:"auto explicit"`
	Pool    string `json:"pool"`
	Version string `json:"ip_version" is:"nullable" oneof:"v4 v6"`
}

func (nx *nexus) selectPool(selector poolSelector) (*pool, error) {
	if selector.Type == "explicit" {
		if selector.Pool == "" {
			return nil, missingField("pool")
		}
		return nx.pools.find("", selector.Pool)
	}
	defaults := keep(nx.pools.byName, func(p *pool) bool {
		return p.isDefault && (selector.Version == "" || selector.Version == p.version())
	})
	switch {
	case len(defaults) == 1:
		return defaults[0], nil
	case len(defaults) > 1:
		return nil, invalid("Multiple default unicast IP pools exist with different IP versions. " +
			"Please specify ip_version (v4 or v6) or provide an explicit pool.")
	default:
		return nil, newError(http.StatusNotFound, "ObjectNotFound", "not found: default unicast IP%s pool for current silo", selector.Version)
	}
}

// externalIP is an address taken from a pool.
type externalIP struct {
	pool *pool
	ip   netip.Addr
}

func (p *pool) allocate() (externalIP, error) {
	ip, ok := p.addresses.take(netip.Addr{})
	if !ok {
		return externalIP{}, noCapacity("", "No external IP addresses available")
	}
	return externalIP{p, ip}, nil
}

// snatSlice is a quarter of the ports of an address.
type snatSlice struct {
	externalIP
	firstPort int
}

func (p *pool) allocateSNAT() (*snatSlice, error) {
	if len(p.spareSNAT) == 0 {
		address, err := p.allocate()
		if err != nil {
			return nil, err
		}
		for i := range slicesPerSNATIP {
			p.spareSNAT = append(p.spareSNAT, &snatSlice{address, i * snatPorts})
		}
	}
	slice := p.spareSNAT[0]
	p.spareSNAT = p.spareSNAT[1:]
	p.snatUsers[slice.ip]++
	return slice, nil
}

func (s *snatSlice) release() {
	p := s.pool
	p.spareSNAT = append(p.spareSNAT, s)
	if p.snatUsers[s.ip]--; p.snatUsers[s.ip] == 0 {
		p.spareSNAT = slices.DeleteFunc(p.spareSNAT, func(spare *snatSlice) bool { return spare.ip == s.ip })
		p.addresses.release(s.ip)
	}
}

func (nx *nexus) addPool(spec Pool) error {
	id, err := declare(nx, &nx.pools, nil, spec.ID, spec.Name)
	if err = cmp.Or(err, checkChoice("ipVersion", spec.IPVersion, "v4", "v6")); err != nil {
		return err
	}
	// These blocks are set aside for benchmarks and for documentation, so they are nobody's real addresses.
	n := len(nx.pools.byID)
	chosen := fmt.Sprintf("198.%d.%d.0/20", 19-n/16%2, n%16*16)
	if spec.IPVersion == "v6" {
		chosen = fmt.Sprintf("2001:db8:%x::/64", 0x1000+n)
	}
	prefix, err := parseBlock("cidr", cmp.Or(spec.CIDR, chosen), spec.IPVersion)
	if err != nil {
		return err
	}
	p := &pool{identity: id, isDefault: spec.Default, addresses: newPoolBlock(prefix, spec.Size), snatUsers: map[netip.Addr]int{}}
	for _, other := range nx.pools.byName {
		if other.addresses.prefix.Overlaps(prefix) {
			return fmt.Errorf("its addresses overlap those of pool %s", other.Name)
		}
		if p.isDefault && other.isDefault && other.version() == p.version() {
			return fmt.Errorf("pool %s is already the default for IP%s", other.Name, p.version())
		}
	}
	nx.pools.add(p)
	return nil
}
