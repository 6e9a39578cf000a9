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
	return guest{Instance: instance, link: name, pods: netip.MustParsePrefix("10.244.1.0/24")}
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
	text := ruleset([]guest{newGuest("a", "172.30.0.5", func(*rack.Instance) {})}, map[string][]rack.FirewallRule{"default": rules})
	const wanted = `accept
oifname a icmp type 8 accept
oifname a ip saddr { 203.0.113.9/32 } counter name denied drop
oifname a meta l4proto tcp th dport { 80, 90-99 } accept
oifname a counter name denied drop
}`
	if _, inbound, _ := strings.Cut(text, "chain inbound"); !strings.Contains(inbound, wanted) {
		t.Errorf("got %s\nwant %s", inbound, wanted)
	}
}
