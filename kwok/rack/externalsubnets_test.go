package rack_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

const newSubnet = "POST /v1/external-subnets?project=$P"

func subnetBody(allocator object) object {
	return object{"name": newName(), "description": "", "allocator": allocator}
}

func anySubnet(bits int, version string) object {
	return subnetBody(object{"type": "auto", "prefix_length": bits, "pool_selector": object{"type": "auto", "ip_version": version}})
}

func thatSubnet(cidr string) object { return subnetBody(object{"type": "explicit", "subnet": cidr}) }

func (c client) externalSubnet() string {
	c.t.Helper()
	_, path := c.create("external-subnets", anySubnet(32, "v4"))
	return path
}

func (c client) route(subnet, instanceID string) response {
	c.t.Helper()
	return c.do("POST "+subnet+"/attach", object{"instance": instanceID})
}

// defaultSubnetPool skips the test on a real rack whose operator has made none.
func (c client) defaultSubnetPool() object {
	c.t.Helper()
	pools := c.get("/v1/subnet-pools").list("items")
	i := slices.IndexFunc(pools, func(p object) bool { return p["is_default"] == true && p.text("ip_version") == "v4" })
	if i < 0 && *realRack {
		c.t.Skip("the silo has no default IPv4 subnet pool")
	}
	return pools[i]
}

func TestBehaviourOfSubnetAllocation(t *testing.T) {
	c := anyRack(t)
	pool, absent := c.defaultSubnetPool(), newName()
	equal(t, "the pool by name", c.get("/v1/subnet-pools/"+pool.text("name")).text("id"), pool.text("id"))
	body := anySubnet(32, "v4")
	subnet, path := c.create("external-subnets", body)
	equal(t, "its pool", subnet.text("subnet_pool_id"), pool.text("id"))
	equal(t, "one address", netip.MustParsePrefix(subnet.text("subnet")).IsSingleIP(), true)

	c.do(newSubnet, body).refuses(400, "ObjectAlreadyExists", "already exists: external-subnet")
	c.do(newSubnet, thatSubnet(subnet.text("subnet"))).refuses(400, "InvalidRequest", "overlaps with an existing external subnet")
	c.do(newSubnet, thatSubnet("240.0.0.1/32")).refuses(400, "InvalidRequest", "not contained in any subnet pool")
	c.do(newSubnet, anySubnet(1, "v4")).refuses(400, "InvalidRequest", "Could not allocate a /1 subnet from the default IPv4 subnet pool")
	c.do(newSubnet, subnetBody(object{"type": "auto", "prefix_length": 32, "pool_selector": object{"type": "explicit", "pool": absent}})).
		refuses(404, "ObjectNotFound", `not found: subnet-pool with name "`+absent+`"`)
	c.do("GET /v1/external-subnets/"+subnet.text("name"), nil).refuses(400, "InvalidRequest", "external subnet should either be a UUID")

	c.do("DELETE "+path, nil).is(204)
	c.do("DELETE "+path, nil).refuses(404, "ObjectNotFound", "not found: external-subnet with id")
	c.create("external-subnets", thatSubnet(subnet.text("subnet")))
}

func TestBehaviourOfExternalSubnets(t *testing.T) {
	c := anyRack(t)
	c.defaultSubnetPool()
	first, firstPath := c.instance(nil)
	second, secondPath := c.instance(nil)
	subnet := c.externalSubnet()

	c.do("POST "+subnet+"/detach", nil).refuses(400, "InvalidRequest", "External subnet is not attached to an instance")
	equal(t, "holder", c.route(subnet, first).is(202).text("instance_id"), first)
	c.route(subnet, first).is(202)
	equal(t, "the holder's subnets", len(c.get(firstPath+"/external-subnets").list("items")), 1)
	c.route(subnet, second).refuses(400, "InvalidRequest", "while still attached to another")
	c.do("DELETE "+subnet, nil).refuses(400, "InvalidRequest", "Cannot delete external subnet while it is attached")
	equal(t, "description", c.do("PUT "+subnet, object{"description": "changed"}).is(200).text("description"), "changed")

	equal(t, "holder after a detach", c.do("POST "+subnet+"/detach", nil).is(202)["instance_id"], nil)
	c.route(subnet, second).is(202)
	c.do("DELETE "+secondPath, nil).is(204)
	equal(t, "holder after its deletion", c.get(subnet)["instance_id"], nil)
}

func TestBehaviourOfThirtyTwoSubnetsOnARunningInstance(t *testing.T) {
	c := anyRack(t)
	c.defaultSubnetPool()
	id, path := c.instance(object{"start": true})
	c.await(path, "running")
	for range 32 {
		c.route(c.externalSubnet(), id).is(202)
	}
	c.route(c.externalSubnet(), id).refuses(400, "InvalidRequest", "may not have more than 32 attached subnets")
	c.attach(c.floatingIP(), id).is(202)
}

func TestSubnetsAreAlignedAndALoneAddressIsOverlooked(t *testing.T) {
	s := simulate(t, func(cfg *rack.Config) { cfg.SubnetPools[0].CIDR = "192.0.2.0/28" })
	var got, paths []string
	for _, bits := range []int{32, 30, 32, 29, 32} {
		subnet, path := s.create("external-subnets", anySubnet(bits, "v4"))
		got, paths = append(got, subnet.text("subnet")), append(paths, path)
	}
	equal(t, "subnets", strings.Join(got, " "), "192.0.2.0/32 192.0.2.4/30 192.0.2.1/32 192.0.2.8/29 192.0.2.2/32")
	s.do(newSubnet, anySubnet(32, "v4")).refuses(400, "InvalidRequest", "Could not allocate a /32")
	s.create("external-subnets", thatSubnet("192.0.2.3/32"))
	s.do(newSubnet, thatSubnet("192.0.2.9/32")).refuses(400, "InvalidRequest", "overlaps")
	s.do("DELETE "+paths[1], nil).is(204)
	equal(t, "from a freed block", s.get(s.externalSubnet()).text("subnet"), "192.0.2.4/32")
	equal(t, "leftovers", len(s.Leftovers()), 6)
}

func TestSubnetPoolsBoundTheirSubnets(t *testing.T) {
	s := simulate(t, func(cfg *rack.Config) {
		cfg.SubnetPools = []rack.SubnetPool{{Name: "wide", CIDR: "192.0.2.0/24", MaxPrefixLength: 28}}
	})
	s.do(newSubnet, anySubnet(28, "v4")).refuses(400, "InvalidRequest", "there is no linked default pool")
	s.do(newSubnet, subnetBody(object{"type": "auto", "prefix_length": 32, "pool_selector": object{"type": "explicit", "pool": "wide"}})).
		refuses(400, "InvalidRequest", "Could not allocate a /32 subnet from the subnet pool with name 'wide'")
	s.do(newSubnet, thatSubnet("192.0.2.1/32")).refuses(400, "InvalidRequest", "not contained in any subnet pool")
	s.offSpec().do(newSubnet, subnetBody(object{"type": "auto"})).refuses(400, "", "missing field `prefix_length`")

	projectOnly := s.as(s.AddToken(rack.Roles{Project: rack.LimitedCollaborator}, time.Time{}))
	projectOnly.do("GET /v1/subnet-pools/wide", nil).is(403)
	projectOnly.do("GET /v1/subnet-pools", nil).is(403)
	projectOnly.create("external-subnets", thatSubnet("192.0.2.16/28"))
}

func TestARackWithIPv6HasASubnetPoolForIt(t *testing.T) {
	equal(t, "subnet pools without IPv6", len(simulate(t).get("/v1/subnet-pools").list("items")), 1)
	s := simulate(t, func(cfg *rack.Config) { cfg.Pools = append(cfg.Pools, rack.Pool{Name: "six", IPVersion: "v6"}) })
	s.do(newSubnet, subnetBody(object{"type": "auto", "prefix_length": 32})).refuses(400, "InvalidRequest", "Must specify an IP version")
	_, subnet := s.create("external-subnets", anySubnet(128, "v6"))
	onlyV4, _ := s.instance(nil)
	s.route(subnet, onlyV4).refuses(400, "InvalidRequest", "does not have a matching IP stack")
	both, _ := s.instance(object{"network_interfaces": object{"type": "default_dual_stack"}})
	s.route(subnet, both).is(202)
	equal(t, "subnet entries while it is stopped", s.State().Switch.Wanted.SubnetsV6, 0)
	s.do("POST /v1/instances/"+both+"/start", nil).is(202)
	equal(t, "entries", s.State().Switch.Wanted, rack.SwitchEntries{NATv4: 1, SubnetsV6: 1})
}

func TestTheDefaultSubnetPoolKeepsOffARackFilesPools(t *testing.T) {
	cfg, err := load(t, "pools: [{name: all, cidr: 198.18.0.0/15, default: true}, {name: six, cidr: '2001:db8::/32'}]\n"+
		"fixedNodes: [{name: edge}]\nexternalSubnets: [{name: a, instance: edge}, {name: b, pool: default-v6}]")
	must(t, err)
	s := simulate(t, func(c *rack.Config) { *c = cfg })
	state := s.State()
	equal(t, "held", fmt.Sprint(state.Instances[0].ExternalSubnets), "[100.64.0.0/32]")
	equal(t, "IPv6", state.ExternalSubnets[1].Subnet.String(), "3fff::/128")
	s.do("POST /v1/external-subnets/a/detach?project=$P", nil).is(202)
	equal(t, "tampered", fmt.Sprint(s.Tampered()), "[external_subnet_detach a]")
}

func TestAChosenBlockKeepsOffThoseOfLaterPools(t *testing.T) {
	s := simulate(t, func(cfg *rack.Config) {
		cfg.SubnetPools = append(cfg.SubnetPools, rack.SubnetPool{Name: "edge", CIDR: "198.18.128.0/24"})
	})
	equal(t, "subnet", s.get(s.externalSubnet()).text("subnet"), "198.18.144.0/32")
}

func TestOpenPortsAreTheAdministratorsRules(t *testing.T) {
	cfg, err := load(t, "openPorts: [443, 5000-5010/UDP]")
	must(t, err)
	s := simulate(t, func(c *rack.Config) { *c = cfg })
	rules := s.get(firewall).list("rules")
	equal(t, "filters", fmt.Sprint(rules[3].child("filters")["ports"], rules[4].child("filters").list("protocols")[0].text("type")), "[443]udp")
	equal(t, "leftovers", len(s.Leftovers()), 0)
}

func TestASubnetStaysOnAHolderThatIsNotStable(t *testing.T) {
	s := simulate(t, withSleds(1))
	id, _ := s.instance(object{"start": true})
	held, free := s.externalSubnet(), s.externalSubnet()
	s.route(held, id).is(202)
	for state, status := range map[rack.RunState]int{rack.Starting: 503, rack.Stopping: 503, rack.Migrating: 503, rack.Failed: 400, rack.Creating: 400} {
		must(t, s.ForceState(id, state))
		s.do("POST "+held+"/detach", nil).is(status)
		s.route(free, id).is(status)
	}
	must(t, s.ForceState(id, rack.Running))
	must(t, s.SilenceSled(0))
	began := s.clock.Now()
	s.do("POST "+held+"/detach", nil).is(503)
	equal(t, "time to fail", s.clock.Since(began), time.Minute)
	equal(t, "holder", s.get(held).text("instance_id"), id)
	must(t, s.RestoreSled(0))
	must(t, s.Inject(rack.Fault{Operation: "external_subnet_detach", LoseReply: true}))
	s.do("POST "+held+"/detach", nil).is(0)
	equal(t, "holder after a lost reply", s.get(held)["instance_id"], nil)
}

func TestWhatTheSwitchHasNoRoomForIsAcceptedAndCarriesNothing(t *testing.T) {
	s := simulate(t, func(cfg *rack.Config) { cfg.OtherSwitchEntries.NATv4 = 1022 })
	s.do("PUT /sim/other-switch-entries", object{"subnetsV4": 511}).is(204)
	id, _ := s.instance(object{"start": true})
	lateIP, ip, lateSubnet, subnet := s.floatingIP(), s.floatingIP(), s.externalSubnet(), s.externalSubnet()
	s.attach(ip, id).is(202)
	s.attach(lateIP, id).is(202)
	s.route(subnet, id).is(202)
	s.route(lateSubnet, id).is(202)
	overflow := func() (text string) {
		for _, entry := range s.State().Switch.Overflow {
			text += fmt.Sprintln(entry.Kind, entry.Prefix)
		}
		return text
	}
	equal(t, "wanted", s.State().Switch.Wanted, rack.SwitchEntries{NATv4: 1025, SubnetsV4: 513})
	equal(t, "overflow", overflow(), "floating 198.18.0.2/32\nsubnet 198.18.128.0/32\n")
	equal(t, "dropped", s.State().Switch.Drops(netip.MustParseAddr("198.18.0.2"), id), true)

	s.do("POST "+ip+"/detach", nil).is(202)
	s.do("POST "+subnet+"/detach", nil).is(202)
	equal(t, "overflow once there is room", overflow(), "")
	s.attach(ip, id).is(202)
	s.instance(object{"start": true})
	equal(t, "overflow of a later start", overflow(), "floating 198.18.0.3/32\nsnat 198.18.0.1/32\n")
}
