package vpc

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

const uplink = "site"

// guest is an instance that is connected to the router.
type guest struct {
	rack.Instance
	link string
	pods netip.Prefix
}

func (g guest) private() netip.Addr { return g.NICs[0].IPv4 }

// external returns the addresses that reach the guest, in the order in which it prefers them as its source.
func (g guest) external() []netip.Addr {
	if g.NATLost {
		return nil
	}
	return slices.DeleteFunc(slices.Concat(g.FloatingIPs, g.EphemeralIPs), netip.Addr.Is6)
}

// source is the address that the outside sees the guest's connections come from, if it has one.
func (g guest) source() netip.Addr {
	if g.NATLost {
		return netip.Addr{}
	}
	return append(g.external(), g.SNAT)[0]
}

// is reports whether a rule's target or remote end names the guest.
func (g guest) is(host rack.FirewallHost) bool {
	switch host.Type {
	case "vpc":
		return host.Value == g.NICs[0].VPC
	case "subnet":
		return host.Value == g.NICs[0].Subnet
	case "instance":
		return host.Value == g.Name
	}
	return prefixOf(host).Contains(g.private())
}

// prefixOf is not valid for a host that goes by name.
func prefixOf(host rack.FirewallHost) netip.Prefix {
	if address, err := netip.ParseAddr(host.Value); err == nil {
		return netip.PrefixFrom(address, address.BitLen())
	}
	prefix, _ := netip.ParsePrefix(host.Value)
	return prefix.Masked()
}

const deny = "counter name denied drop"

// ruleset returns the router's whole configuration, as one nftables transaction.
func ruleset(guests []guest, firewall map[string][]rack.FirewallRule) string {
	var dnat, snat, links, outbound, inbound []string
	for _, g := range guests {
		for _, address := range g.external() {
			dnat = append(dnat, fmt.Sprintf("ip daddr %s dnat to %s", address, g.private()))
		}
		if source := g.source(); source.IsValid() {
			snat = append(snat, fmt.Sprintf("ip saddr %s snat to %s", g.private(), source))
		} else {
			links = append(links, fmt.Sprintf("iifname %s oifname %s ip daddr != %s drop", g.link, uplink, ControlPlane))
		}
		if g.Silent {
			links = append(links, "iifname "+g.link+" drop", "oifname "+g.link+" drop")
		}
		links = append(links, fmt.Sprintf("iifname %s ip saddr != { %s, %s } drop", g.link, g.private(), g.pods))

		for _, rule := range rulesFor(g, firewall[g.NICs[0].VPC]) {
			if rule.Direction == "inbound" {
				inbound = append(inbound, lines("oifname "+g.link, "ip saddr", rule, guests)...)
			} else {
				outbound = append(outbound, lines("iifname "+g.link, "ip daddr", rule, guests)...)
			}
		}
		inbound = append(inbound, "oifname "+g.link+" "+deny)
	}
	const known = "ct state established,related accept"
	// The chains stay and only their rules change: a packet could slip between an old chain and a new one.
	return "table ip rack {}\nflush table ip rack\ntable ip rack {\ncounter denied {}\n" +
		chain("to_private", "nat hook prerouting priority dstnat", dnat) +
		chain("to_external", "nat hook postrouting priority srcnat", []string{
			fmt.Sprintf("ip daddr %s accept", ControlPlane),
			// A guest that calls an external address goes out of the rack and comes back.
			fmt.Sprintf("oifname != %s ct status ! dnat accept", uplink),
		}, snat) +
		chain("links", "filter hook forward priority 0", links, []string{
			known, fmt.Sprintf("iifname %s ip saddr != %s ct status ! dnat drop", uplink, ControlPlane),
		}) +
		chain("outbound", "filter hook forward priority 1", []string{known}, outbound) +
		chain("inbound", "filter hook forward priority 2", []string{known}, inbound) +
		"}\n"
}

func chain(name, hook string, rules ...[]string) string {
	return fmt.Sprintf("chain %s {\ntype %s\n%s\n}\n", name, hook, strings.Join(slices.Concat(rules...), "\n"))
}

// rulesFor returns the rules that target a guest. The lowest number comes first, and among equals a deny.
func rulesFor(g guest, rules []rack.FirewallRule) []rack.FirewallRule {
	rules = slices.DeleteFunc(slices.Clone(rules), func(rule rack.FirewallRule) bool {
		return rule.Status != "enabled" || !slices.ContainsFunc(rule.Targets, g.is)
	})
	slices.SortStableFunc(rules, func(a, b rack.FirewallRule) int {
		return cmp.Or(cmp.Compare(a.Priority, b.Priority), cmp.Compare(b.Action, a.Action))
	})
	return rules
}

// lines writes a firewall rule for one link. The remote field is where the other end's address is in a packet.
func lines(link, remote string, rule rack.FirewallRule, guests []guest) (lines []string) {
	if hosts := rule.Filters.Hosts; len(hosts) > 0 {
		found := addresses(hosts, guests)
		if len(found) == 0 {
			return nil
		}
		link += fmt.Sprintf(" %s { %s }", remote, strings.Join(found, ", "))
	}
	verdict := "accept"
	if rule.Action == "deny" {
		verdict = deny
	}
	for _, match := range protocols(rule.Filters) {
		lines = append(lines, link+match+" "+verdict)
	}
	return lines
}

func addresses(hosts []rack.FirewallHost, guests []guest) (found []string) {
	for _, host := range hosts {
		if prefix := prefixOf(host); prefix.Addr().Is4() {
			found = append(found, prefix.String())
		}
		if host.Type == "vpc" {
			found = append(found, ControlPlane.String())
		}
		for _, g := range guests {
			if g.is(host) {
				found = append(found, g.private().String(), g.pods.String())
			}
		}
	}
	return found
}

// protocols returns one match for each way to pass a rule's filters on protocol and port.
func protocols(filters rack.FirewallFilters) (matches []string) {
	var ports string
	if len(filters.Ports) > 0 {
		ports = " th dport { " + strings.Join(filters.Ports, ", ") + " }"
	}
	if len(filters.Protocols) == 0 && ports == "" {
		return []string{""}
	} else if len(filters.Protocols) == 0 {
		return []string{" meta l4proto { tcp, udp }" + ports}
	}
	for _, protocol := range filters.Protocols {
		switch {
		case protocol.Type == "tcp" || protocol.Type == "udp":
			matches = append(matches, " meta l4proto "+protocol.Type+ports)
		case protocol.Type != "icmp" || ports != "":
		case protocol.Value == nil:
			matches = append(matches, " meta l4proto icmp")
		case protocol.Value.Code == nil:
			matches = append(matches, fmt.Sprintf(" icmp type %d", protocol.Value.Type))
		default:
			matches = append(matches, fmt.Sprintf(" icmp type %d icmp code %s", protocol.Value.Type, *protocol.Value.Code))
		}
	}
	return matches
}
