package rack

import "net/netip"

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

func (r *Rack) findSubnet(p *project, vpcName, subnetName string) (*subnet, error) {
	v, err := r.vpcs.find(p.ID, vpcName)
	if err != nil {
		return nil, err
	}
	return r.subnets.find(v.ID, subnetName)
}
