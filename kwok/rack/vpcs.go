package rack

import (
	"cmp"
	"fmt"
	"net/netip"
)

type vpc struct {
	identity
	routerID string
	ipv6     netip.Prefix
	rules    []storedRule
	// firstRules are the rules as they were before any API write.
	firstRules []FirewallRule
}

type vpcView struct {
	identity
	ProjectID string       `json:"project_id"`
	DNSName   string       `json:"dns_name"`
	IPv6      netip.Prefix `json:"ipv6_prefix"`
	RouterID  string       `json:"system_router_id"`
}

func (v *vpc) view() vpcView { return vpcView{v.identity, v.parent, v.Name, v.ipv6, v.routerID} }

type subnet struct {
	identity
	vpc    *vpc
	v4, v6 *addressBlock
}

type subnetView struct {
	identity
	VPCID string       `json:"vpc_id"`
	IPv4  netip.Prefix `json:"ipv4_block"`
	IPv6  netip.Prefix `json:"ipv6_block"`
}

func (s *subnet) view() subnetView { return subnetView{s.identity, s.parent, s.v4.prefix, s.v6.prefix} }

func listVPCs(c *call) (any, error) { return listInProject(c, &c.vpcs, (*vpc).view) }

func viewVPC(c *call) (any, error) { return viewTarget(c, &c.vpcs, "vpc", (*vpc).view) }

func (c *call) queryVPC() (*vpc, error) {
	if !c.query.Has("vpc") {
		return nil, malformed("unable to parse query string: missing field `vpc`")
	}
	return inProject(c, &c.vpcs, "vpc", c.query.Get("vpc"))
}

func listSubnets(c *call) (any, error) {
	v, err := c.queryVPC()
	if err != nil {
		return nil, err
	}
	return list(c, &c.subnets, childOf[*subnet](v.ID), (*subnet).view)
}

func (c *call) subnet() (*subnet, error) {
	switch {
	case isID(c.param) && (c.query.Has("vpc") || c.query.Has("project")):
		return nil, invalid("when providing subnet as an ID, vpc and project should not be specified")
	case isID(c.param):
		return visible(c, &c.subnets, "", c.param)
	case !c.query.Has("vpc"):
		return nil, invalid("subnet should either be an ID or vpc should be specified")
	}
	v, err := c.queryVPC()
	if err != nil {
		return nil, err
	}
	return visible(c, &c.subnets, v.ID, c.param)
}

func viewSubnet(c *call) (any, error) {
	s, err := c.subnet()
	if err != nil {
		return nil, err
	}
	return s.view(), nil
}

func (nx *nexus) findSubnet(p *project, vpcName, subnetName string) (*subnet, error) {
	v, err := nx.vpcs.find(p.ID, vpcName)
	if err != nil {
		return nil, err
	}
	return nx.subnets.find(v.ID, subnetName)
}

func (nx *nexus) addSubnet(p *project, spec Subnet) error {
	v, err := nx.ensureVPC(p, cmp.Or(spec.VPC, "default"))
	if err != nil {
		return fmt.Errorf("vpc: %w", err)
	}
	id, err := declare(nx, &nx.subnets, p, spec.ID, spec.Name)
	if err = cmp.Or(err, nx.subnets.checkFree(v.ID, spec.Name)); err != nil {
		return err
	}
	id.parent = v.ID
	n := len(nx.subnets.byID)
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
	for _, other := range nx.subnets.byName {
		if other.vpc == v && (other.v4.prefix.Overlaps(v4) || other.v6.prefix.Overlaps(v6)) {
			return fmt.Errorf("its addresses overlap those of subnet %s", other.Name)
		}
	}
	v.ipv6 = cmp.Or(v.ipv6, netip.PrefixFrom(v6.Addr(), 48).Masked())
	nx.subnets.add(&subnet{id, v, newSubnetBlock(v4), newSubnetBlock(v6)})
	return nil
}

func (nx *nexus) ensureVPC(p *project, name string) (*vpc, error) {
	if v, err := nx.vpcs.find(p.ID, name); err == nil {
		return v, nil
	}
	id, err := declare(nx, &nx.vpcs, p, "", name)
	if err != nil {
		return nil, err
	}
	v := &vpc{identity: id, routerID: nx.random.newID(), firstRules: defaultRules(name)}
	nx.vpcs.add(v)
	return v, nx.replaceRules(v, v.firstRules)
}
