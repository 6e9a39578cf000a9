package vpc

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

func newGuest(name, private string, change func(*rack.Instance)) guest {
	instance := rack.Instance{
		Name: name, SNAT: netip.MustParseAddr("198.18.0.1"),
		NICs: []rack.NIC{{VPC: "default", Subnet: "nodes", IPv4: netip.MustParseAddr(private)}},
	}
	change(&instance)
	return guest{Instance: instance, family: ipv4, number: 1}
}

func TestAGuestsSourceIsItsFloatingIPElseItsEphemeralIPElseSNAT(t *testing.T) {
	floating, ephemeral := []netip.Addr{netip.MustParseAddr("198.18.0.3")}, []netip.Addr{netip.MustParseAddr("198.18.0.2")}
	for wanted, change := range map[string]func(*rack.Instance){
		"198.18.0.1": func(i *rack.Instance) { i.FloatingIPs = []netip.Addr{netip.MustParseAddr("2001:db8::1")} },
		"198.18.0.2": func(i *rack.Instance) { i.EphemeralIPs = ephemeral },
		"198.18.0.3": func(i *rack.Instance) { i.EphemeralIPs, i.FloatingIPs = ephemeral, floating },
		"invalid IP": func(i *rack.Instance) { i.FloatingIPs, i.NATLost = floating, true },
	} {
		if got := newGuest("a", "172.30.0.5", change).source().String(); got != wanted {
			t.Errorf("got %s, want %s", got, wanted)
		}
	}
}

func TestFirewallRulesBecomeLinesInOrderOfPriority(t *testing.T) {
	rule := func(priority uint16, action string, target rack.FirewallHost, filters rack.FirewallFilters) rack.FirewallRule {
		return rack.FirewallRule{
			Status: "enabled", Direction: "inbound", Priority: priority, Action: action, Targets: []rack.FirewallHost{target}, Filters: filters,
		}
	}
	subnet := rack.FirewallHost{Type: "subnet", Value: "nodes"}
	disabled := rule(1, "allow", subnet, rack.FirewallFilters{})
	disabled.Status = "disabled"
	rules := []rack.FirewallRule{
		disabled,
		rule(9, "allow", subnet, rack.FirewallFilters{Ports: []string{"80", "90-99"}, Protocols: []rack.FirewallProtocol{{Type: "tcp"}, {Type: "icmp"}}}),
		rule(9, "deny", rack.FirewallHost{Type: "ip_net", Value: "172.30.0.0/24"}, rack.FirewallFilters{Hosts: []rack.FirewallHost{{Type: "ip", Value: "203.0.113.9"}}}),
		rule(2, "allow", subnet, rack.FirewallFilters{Protocols: []rack.FirewallProtocol{{Type: "icmp", Value: &rack.ICMPFilter{Type: 8}}}}),
		// Neither another instance's rule nor one whose hosts name nothing opens anything.
		rule(3, "allow", rack.FirewallHost{Type: "instance", Value: "b"}, rack.FirewallFilters{}),
		rule(3, "allow", subnet, rack.FirewallFilters{Hosts: []rack.FirewallHost{{Type: "instance", Value: "gone"}}}),
	}
	text := table{ipv4, []guest{newGuest("a", "172.30.0.5", func(*rack.Instance) {})}, map[string][]rack.FirewallRule{"default": rules}}.String()
	const wanted = `accept
oifname guest1 icmp type 8 accept
oifname guest1 ip saddr { 203.0.113.9/32 } counter name denied drop
oifname guest1 meta l4proto tcp th dport { 80, 90-99 } accept
oifname guest1 counter name denied drop
}`
	if _, inbound, _ := strings.Cut(text, "chain inbound"); !strings.Contains(inbound, wanted) {
		t.Errorf("got %s\nwant %s", inbound, wanted)
	}
}

func TestEachFamilyHasItsOwnAddressesAndFilters(t *testing.T) {
	g := newGuest("a", "172.30.0.5", func(i *rack.Instance) {
		i.NICs[0].IPv6 = netip.MustParseAddr("fd00:30::5")
		i.FloatingIPs = []netip.Addr{netip.MustParseAddr("198.18.0.3"), netip.MustParseAddr("2001:db8:1000::3")}
	})
	g.family = ipv6
	// A target names an interface, so its IPv4 address stands for its IPv6 address too.
	allow := func(filters rack.FirewallFilters) rack.FirewallRule {
		return rack.FirewallRule{
			Status: "enabled", Direction: "inbound", Action: "allow", Targets: []rack.FirewallHost{{Type: "ip", Value: "172.30.0.5"}}, Filters: filters,
		}
	}
	text := table{ipv6, []guest{g}, map[string][]rack.FirewallRule{"default": {
		allow(rack.FirewallFilters{Protocols: []rack.FirewallProtocol{{Type: "icmp"}, {Type: "icmp6"}}}),
		allow(rack.FirewallFilters{Hosts: []rack.FirewallHost{{Type: "ip_net", Value: "172.30.0.0/16"}}}),
		allow(rack.FirewallFilters{Hosts: []rack.FirewallHost{{Type: "ip_net", Value: "203.0.113.0/24"}, {Type: "ip_net", Value: "2001:db8:113::/48"}}}),
	}}}.String()
	for _, wanted := range []string{
		"ip6 daddr 2001:db8:1000::3 dnat to fd00:30::5\n",
		"ip6 saddr fd00:30::5 snat to 2001:db8:1000::3\n",
		"iifname guest1 ip6 saddr != { fd00:30::5, fd00:10:244:1::/64 } drop\n",
		"accept\noifname guest1 meta l4proto icmpv6 accept\noifname guest1 ip6 saddr { 2001:db8:113::/48 } accept\noifname guest1 counter",
	} {
		if !strings.Contains(text, wanted) || strings.Contains(text, "198.18.") {
			t.Errorf("got %s\nwant %s, and no IPv4 address", text, wanted)
		}
	}
}

func TestAnExternalSubnetIsNotTranslatedAndCannotReachTheVPC(t *testing.T) {
	g := newGuest("a", "172.30.0.5", func(i *rack.Instance) {
		i.ExternalSubnets = []netip.Prefix{netip.MustParsePrefix("198.18.64.1/32"), netip.MustParsePrefix("2001:db8:2000::1/128")}
	})
	routed := table{family: ipv4, guests: []guest{g}}
	if nat := routed.natChains(); strings.Contains(nat, "198.18.64.1") || !strings.Contains(nat, "ip saddr 172.30.0.5 snat to 198.18.0.1\n") {
		t.Errorf("want only the private address translated, as before; got %s", nat)
	}
	const wanted = `iifname guest1 ip saddr != { 172.30.0.5, 10.244.1.0/24, 198.18.64.1/32 } drop
ip saddr { 198.18.64.1/32 } ip daddr { 192.0.2.1, 172.30.0.5 } ct status ! dnat drop
ip daddr { 198.18.64.1/32 } accept
`
	if links := routed.linksChain(); !strings.Contains(links, wanted) {
		t.Errorf("got %s\nwant %s", links, wanted)
	}
}
