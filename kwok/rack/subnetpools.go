package rack

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/google/uuid"
)

// subnetPool has one member, as the API calls a pool's block of addresses.
type subnetPool struct {
	identity
	memberID         string
	isDefault        bool
	block            netip.Prefix
	minBits, maxBits int
	// taken is sorted by address.
	taken []netip.Prefix
}

type subnetPoolView struct {
	identity
	Version   string `json:"ip_version"`
	IsDefault bool   `json:"is_default"`
}

func (p *subnetPool) version() string { return versionOf(p.block.Addr()) }

func (p *subnetPool) view() subnetPoolView {
	return subnetPoolView{p.identity, p.version(), p.isDefault}
}

func listSubnetPools(c *call) (any, error) {
	if err := forbidUnless(c.user.roles.Silo != ""); err != nil {
		return nil, err
	}
	return list(c, &c.subnetPools, everything, (*subnetPool).view)
}

// viewSubnetPool needs a role on the silo, which viewPool does not.
func viewSubnetPool(c *call) (any, error) {
	if err := forbidUnless(c.user.roles.Silo != ""); err != nil {
		return nil, err
	}
	p, err := c.subnetPools.find("", c.param)
	if err != nil {
		return nil, err
	}
	return p.view(), nil
}

func (p *subnetPool) allows(bits int) bool { return p.minBits <= bits && bits <= p.maxBits }

func (p *subnetPool) take(subnet netip.Prefix) {
	i, _ := slices.BinarySearchFunc(p.taken, subnet, func(a, b netip.Prefix) int { return a.Addr().Compare(b.Addr()) })
	p.taken = slices.Insert(p.taken, i, subnet)
}

// lowestFree finds the first subnet of a size that fits between those that are taken. Like a real rack, it overlooks a
// gap of a single address, which can still be asked for by number (nexus/db-queries/src/db/queries/external_subnet.rs).
func (p *subnetPool) lowestFree(bits int) (netip.Prefix, bool) {
	if !p.allows(bits) {
		return netip.Prefix{}, false
	}
	first := p.block.Addr()
	for _, taken := range p.taken {
		if subnet, ok := fit(first, taken.Addr().Prev(), bits); ok {
			return subnet, true
		}
		first = lastAddress(taken).Next()
	}
	return fit(first, lastAddress(p.block), bits)
}

func fit(first, last netip.Addr, bits int) (netip.Prefix, bool) {
	if !first.IsValid() || !first.Less(last) {
		return netip.Prefix{}, false
	}
	subnet := netip.PrefixFrom(first, bits).Masked()
	if subnet.Addr() != first {
		subnet = netip.PrefixFrom(lastAddress(subnet).Next(), bits)
	}
	return subnet, subnet.IsValid() && !last.Less(lastAddress(subnet))
}

func lastAddress(prefix netip.Prefix) netip.Addr {
	raw := prefix.Addr().AsSlice()
	for bit := prefix.Bits(); bit < prefix.Addr().BitLen(); bit++ {
		raw[bit/8] |= 0x80 >> (bit % 8)
	}
	last, _ := netip.AddrFromSlice(raw)
	return last
}

type subnetAllocator struct {
	Type         string       `json:"type" is:"required" oneof:"auto explicit"`
	Subnet       netip.Prefix `json:"subnet"`
	PrefixLength *uint8       `json:"prefix_length"`
	Selector     poolSelector `json:"pool_selector"`
}

// locate returns a free subnet as asked for, and its pool.
func (want subnetAllocator) locate(pools *table[*subnetPool]) (*subnetPool, netip.Prefix, error) {
	if want.Type == "explicit" {
		p, err := poolWithRoomFor(pools, want.Subnet.Masked())
		return p, want.Subnet.Masked(), err
	}
	if want.PrefixLength == nil {
		return nil, netip.Prefix{}, missingField("prefix_length")
	}
	p, err := selectSubnetPool(pools, want.Selector)
	if err != nil {
		return nil, netip.Prefix{}, err
	}
	subnet, ok := p.lowestFree(int(*want.PrefixLength))
	if !ok {
		return nil, subnet, invalid("Could not allocate a /%d subnet from %s", *want.PrefixLength, want.Selector.describeSubnetPool())
	}
	return p, subnet, nil
}

func poolWithRoomFor(pools *table[*subnetPool], subnet netip.Prefix) (*subnetPool, error) {
	if !subnet.IsValid() {
		return nil, missingField("subnet")
	}
	i := slices.IndexFunc(pools.byName, func(p *subnetPool) bool { return p.block.Contains(subnet.Addr()) && p.allows(subnet.Bits()) })
	switch {
	case i < 0:
		return nil, invalid("The requested IP subnet is not contained in any subnet pool available in the current silo.")
	case slices.ContainsFunc(pools.byName[i].taken, subnet.Overlaps):
		return nil, invalid("The requested IP subnet overlaps with an existing external subnet")
	}
	return pools.byName[i], nil
}

func selectSubnetPool(pools *table[*subnetPool], selector poolSelector) (*subnetPool, error) {
	if selector.Type == "explicit" {
		if selector.Pool == "" {
			return nil, missingField("pool")
		}
		return pools.find("", selector.Pool)
	}
	defaults := keep(pools.byName, func(p *subnetPool) bool {
		return p.isDefault && (selector.Version == "" || selector.Version == p.version())
	})
	switch len(defaults) {
	case 0:
		return nil, invalid("Must specify a subnet pool, as there is no linked default pool for the current silo")
	case 1:
		return defaults[0], nil
	}
	return nil, invalid("Must specify an IP version when there is more than one default subnet pool for the silo")
}

func (selector poolSelector) describeSubnetPool() string {
	switch {
	case selector.Type == "explicit" && isID(selector.Pool):
		return fmt.Sprintf("the subnet pool with ID '%s'", selector.Pool)
	case selector.Type == "explicit":
		return fmt.Sprintf("the subnet pool with name '%s'", selector.Pool)
	case selector.Version != "":
		return fmt.Sprintf("the default IP%s subnet pool for the current silo", selector.Version)
	}
	return "the default subnet pool for the current silo"
}

// addSubnetPools adds a pool of the rack file. One that names no family gets a twin if the rack has IPv6 addresses.
func (nx *nexus) addSubnetPools(spec SubnetPool) error {
	if err := nx.addSubnetPool(spec); err != nil || spec.CIDR != "" || spec.IPVersion != "" {
		return err
	}
	hasIPv6 := slices.ContainsFunc(nx.pools.byName, func(p *pool) bool { return p.version() == "v6" })
	declared := slices.ContainsFunc(nx.config.SubnetPools, func(p SubnetPool) bool { return p.IPVersion == "v6" || strings.Contains(p.CIDR, ":") })
	if !hasIPv6 || declared {
		return nil
	}
	return nx.addSubnetPool(SubnetPool{Name: spec.Name + "-v6", IPVersion: "v6", Default: spec.Default})
}

func (nx *nexus) addSubnetPool(spec SubnetPool) error {
	// IDs are derived, not drawn, so that a seed gives the same rack whatever its subnet pools.
	derive := func(kind string) string {
		return uuid.NewSHA1(uuid.MustParse(nx.rackID), []byte(kind+spec.Name)).String()
	}
	id, err := declareAs(&nx.subnetPools, identity{ID: derive("pool"), Name: spec.Name, TimeCreated: nx.timers.now, TimeModified: nx.timers.now}, spec.ID)
	if err = cmp.Or(err, checkChoice("ipVersion", spec.IPVersion, "v4", "v6")); err != nil {
		return err
	}
	inUse := nx.externalBlocks()
	// A block that the rack chooses also keeps off those that the file gives further down.
	for _, later := range nx.config.SubnetPools {
		if block, err := netip.ParsePrefix(later.CIDR); err == nil && spec.CIDR == "" {
			inUse = append(inUse, block)
		}
	}
	block, err := spec.block(inUse)
	if err != nil {
		return err
	}
	p := &subnetPool{
		identity: id, memberID: derive("member"), isDefault: spec.Default, block: block,
		minBits: cmp.Or(spec.MinPrefixLength, block.Bits()), maxBits: cmp.Or(spec.MaxPrefixLength, block.Addr().BitLen()),
	}
	if p.minBits < block.Bits() || p.minBits > p.maxBits || p.maxBits > block.Addr().BitLen() {
		return fmt.Errorf("minPrefixLength and maxPrefixLength must be in that order, and from %d to %d", block.Bits(), block.Addr().BitLen())
	}
	if other, err := selectSubnetPool(&nx.subnetPools, poolSelector{Version: p.version()}); err == nil && p.isDefault {
		return fmt.Errorf("subnet pool %s is already the default for IP%s", other.Name, p.version())
	}
	nx.subnetPools.add(p)
	return nil
}

// externalBlocks returns the addresses of all IP pools and subnet pools so far.
func (nx *nexus) externalBlocks() []netip.Prefix {
	return append(convert(nx.pools.byName, func(p *pool) netip.Prefix { return p.addresses.prefix }),
		convert(nx.subnetPools.byName, func(p *subnetPool) netip.Prefix { return p.block })...)
}

// block returns the pool's addresses. Those that the rack chooses are set aside for benchmarks, for carriers' own use
// and for documentation.
func (spec SubnetPool) block(inUse []netip.Prefix) (netip.Prefix, error) {
	if spec.CIDR != "" {
		block, err := parseBlock("cidr", spec.CIDR, spec.IPVersion)
		if i := slices.IndexFunc(inUse, block.Overlaps); err == nil && i >= 0 {
			err = fmt.Errorf("its addresses overlap %s, which another pool has", inUse[i])
		}
		return block, err
	}
	ranges, bits := []string{"198.18.128.0/17", "100.64.0.0/10"}, 20
	if spec.IPVersion == "v6" {
		ranges, bits = []string{"2001:db8:2000::/48", "3fff::/48"}, 64
	}
	for _, text := range ranges {
		within := netip.MustParsePrefix(text)
		if slices.ContainsFunc(inUse, func(used netip.Prefix) bool { return used.Overlaps(within) && used.Bits() <= within.Bits() }) {
			continue
		}
		for block := netip.PrefixFrom(within.Addr(), bits); within.Contains(block.Addr()); block = netip.PrefixFrom(lastAddress(block).Next(), bits) {
			if !slices.ContainsFunc(inUse, block.Overlaps) {
				return block, nil
			}
		}
	}
	return netip.Prefix{}, errors.New("the pools leave no block for it: give it a cidr, or write subnetPools: []")
}
