package rack

import (
	"cmp"
	"fmt"
	"net/netip"
)

func (r *Rack) addSubnet(p *project, spec Subnet) error {
	v, err := r.ensureVPC(p, cmp.Or(spec.VPC, "default"))
	if err != nil {
		return fmt.Errorf("vpc: %w", err)
	}
	id, err := declare(r, &r.subnets, p, spec.ID, spec.Name)
	if err = cmp.Or(err, r.subnets.checkFree(v.ID, spec.Name)); err != nil {
		return err
	}
	id.parent = v.ID
	n := len(r.subnets.byID)
	v4, err := parseBlock("ipv4", cmp.Or(spec.IPv4, fmt.Sprintf("10.%d.%d.0/19", 128+n/8, n%8*32)), "v4")
	if err != nil {
		return err
	}
	if v4.Bits() < 8 || v4.Bits() > 26 {
		return fmt.Errorf("ipv4: %s is not between /8 and /26, as a subnet must be", v4)
	}
	v6, err := parseBlock("ipv6", cmp.Or(spec.IPv6, fmt.Sprintf("fd00:30:0:%x::/64", n)), "v6")
	if err != nil {
		return err
	}
	for _, other := range r.subnets.byName {
		if other.vpc == v && (other.v4.prefix.Overlaps(v4) || other.v6.prefix.Overlaps(v6)) {
			return fmt.Errorf("its addresses overlap those of subnet %s", other.Name)
		}
	}
	v.ipv6 = cmp.Or(v.ipv6, netip.PrefixFrom(v6.Addr(), 48).Masked())
	r.subnets.add(&subnet{id, v, newSubnetBlock(v4), newSubnetBlock(v6)})
	return nil
}

func (r *Rack) ensureVPC(p *project, name string) (*vpc, error) {
	if v, err := r.vpcs.find(p.ID, name); err == nil {
		return v, nil
	}
	id, err := declare(r, &r.vpcs, p, "", name)
	if err != nil {
		return nil, err
	}
	v := &vpc{identity: id, routerID: r.newID(), firstRules: defaultRules(name)}
	r.vpcs.add(v)
	return v, r.replaceRules(v, v.firstRules)
}

func (r *Rack) addPool(spec Pool) error {
	id, err := declare(r, &r.pools, nil, spec.ID, spec.Name)
	if err = cmp.Or(err, checkChoice("ipVersion", spec.IPVersion, "v4", "v6")); err != nil {
		return err
	}
	// These blocks are set aside for benchmarks and for documentation, so they are nobody's real addresses.
	n := len(r.pools.byID)
	chosen := fmt.Sprintf("198.%d.%d.0/20", 19-n/16%2, n%16*16)
	if spec.IPVersion == "v6" {
		chosen = fmt.Sprintf("2001:db8:%x::/64", 0x1000+n)
	}
	prefix, err := parseBlock("cidr", cmp.Or(spec.CIDR, chosen), spec.IPVersion)
	if err != nil {
		return err
	}
	p := &pool{identity: id, isDefault: spec.Default, addresses: newPoolBlock(prefix, spec.Size), snatUsers: map[netip.Addr]int{}}
	for _, other := range r.pools.byName {
		if other.addresses.prefix.Overlaps(prefix) {
			return fmt.Errorf("its addresses overlap those of pool %s", other.Name)
		}
		if p.isDefault && other.isDefault && other.version() == p.version() {
			return fmt.Errorf("pool %s is already the default for IP%s", other.Name, p.version())
		}
	}
	r.pools.add(p)
	return nil
}

// parseBlock reads a CIDR block of an IP version, or of either if version is empty.
func parseBlock(key, text, version string) (netip.Prefix, error) {
	prefix, err := netip.ParsePrefix(text)
	if err != nil || (version != "" && versionOf(prefix.Addr()) != version) {
		return prefix, fmt.Errorf("%s: %q is not an IP%s block in CIDR form", key, text, version)
	}
	return prefix.Masked(), nil
}
