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

// guest is an instance that is connected to the router, as one family sees it.
type guest struct {
	rack.Instance
	family family
	number uint8
	// rackSwitch knows the addresses that it has no room for.
	rackSwitch rack.Switch
}

func linkOf(number uint8) string { return fmt.Sprint("guest", number) }

func (g guest) link() string       { return linkOf(g.number) }
func (g guest) pods() netip.Prefix { return g.family.podsOf(g.number) }

// private is not valid if the guest lacks the family.
func (g guest) private() netip.Addr {
	if nic := g.NICs[0]; !g.family.has(nic.IPv4) {
		return nic.IPv6
	}
	return g.NICs[0].IPv4
}

// carries reports whether one of the guest's external addresses is of the family, and has a way through the switch.
func (g guest) carries(address netip.Addr) bool {
	return g.family.has(address) && !g.NATLost && !g.rackSwitch.Drops(address, g.ID)
}

// external returns the addresses that are translated to the guest's, in the order in which it prefers them as its source.
func (g guest) external() []netip.Addr {
	return slices.DeleteFunc(slices.Concat(g.FloatingIPs, g.EphemeralIPs), func(address netip.Addr) bool { return !g.carries(address) })
}

// routed returns the external subnets, whose packets reach the guest and leave it as they are.
func (g guest) routed() []netip.Prefix {
	return slices.DeleteFunc(slices.Clone(g.ExternalSubnets), func(subnet netip.Prefix) bool { return !g.carries(subnet.Addr()) })
}

// source is the address that the outside sees the guest's connections come from, if it has one.
func (g guest) source() netip.Addr {
	if external := g.external(); len(external) > 0 {
		return external[0]
	}
	if !g.carries(g.SNAT) {
		return netip.Addr{}
	}
	return g.SNAT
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
	return prefixOf(host).Contains(g.NICs[0].IPv4) || prefixOf(host).Contains(g.NICs[0].IPv6)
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

// table is one family's part of the router's configuration.
type table struct {
	family
	guests   []guest
	firewall map[string][]rack.FirewallRule
}

const known = "ct state established,related accept"

// String returns nftables commands that replace the table's rules.
func (t table) String() string {
	// The chains stay and only their rules change: a packet could slip between an old chain and a new one.
	return fmt.Sprintf("table %[1]s rack {}\nflush table %[1]s rack\ntable %[1]s rack {\ncounter denied {}\n%s%s%s}\n",
		t.nft, t.natChains(), t.linksChain(), t.firewallChains())
}

func (t table) natChains() string {
	var dnat, snat []string
	for _, g := range t.guests {
		for _, address := range g.external() {
			dnat = append(dnat, fmt.Sprintf("%s daddr %s dnat to %s", t.nft, address, g.private()))
		}
		if source := g.source(); source.IsValid() {
			snat = append(snat, fmt.Sprintf("%s saddr %s snat to %s", t.nft, g.private(), source))
		}
	}
	return chain("to_private", "nat hook prerouting priority dstnat", dnat) +
		chain("to_external", "nat hook postrouting priority srcnat", []string{
			fmt.Sprintf("%s daddr %s accept", t.nft, t.controlPlane),
			// A guest that calls a translated address goes out of the rack and comes back.
			fmt.Sprintf("oifname != %s ct status ! dnat accept", uplink),
		}, snat)
}

// linksChain drops what the rack would not carry, whatever the firewall says.
func (t table) linksChain() string {
	private := []string{t.controlPlane.String()}
	for _, g := range t.guests {
		private = append(private, g.private().String())
	}
	var drops, fromOutside []string
	for _, g := range t.guests {
		var routed []string
		for _, subnet := range g.routed() {
			routed = append(routed, subnet.String())
		}
		own := []string{g.private().String(), g.pods().String()}
		drops = append(drops, fmt.Sprintf("iifname %s %s saddr != %s drop", g.link(), t.nft, set(slices.Concat(own, routed))))
		if g.Silent {
			drops = append(drops, "iifname "+g.link()+" drop", "oifname "+g.link()+" drop")
		}
		if !g.source().IsValid() {
			drops = append(drops, fmt.Sprintf("iifname %s oifname %s %[3]s saddr %[4]s %[3]s daddr != %[5]s drop", g.link(), uplink, t.nft, set(own), t.controlPlane))
		}
		if len(routed) > 0 {
			drops = append(drops, fmt.Sprintf("%[1]s saddr %[2]s %[1]s daddr %[3]s ct status ! dnat drop", t.nft, set(routed), set(private)))
			fromOutside = append(fromOutside, fmt.Sprintf("%s daddr %s accept", t.nft, set(routed)))
		}
	}
	return chain("links", "filter hook forward priority 0", drops, fromOutside, []string{
		known, fmt.Sprintf("iifname %s %s saddr != %s ct status ! dnat drop", uplink, t.nft, t.controlPlane),
	})
}

// firewallChains match a guest by its link, so a rule opens a port on every address that the guest has.
func (t table) firewallChains() string {
	var outbound, inbound []string
	for _, g := range t.guests {
		for _, rule := range rulesFor(g, t.firewall[g.NICs[0].VPC]) {
			if rule.Direction == "inbound" {
				inbound = append(inbound, t.lines("oifname "+g.link(), "saddr", rule)...)
			} else {
				outbound = append(outbound, t.lines("iifname "+g.link(), "daddr", rule)...)
			}
		}
		inbound = append(inbound, "oifname "+g.link()+" "+deny)
	}
	return chain("outbound", "filter hook forward priority 1", []string{known}, outbound) +
		chain("inbound", "filter hook forward priority 2", []string{known}, inbound)
}

func set(elements []string) string { return "{ " + strings.Join(elements, ", ") + " }" }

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
func (t table) lines(link, remote string, rule rack.FirewallRule) (lines []string) {
	if hosts := rule.Filters.Hosts; len(hosts) > 0 {
		found := t.addresses(hosts)
		if len(found) == 0 {
			return nil
		}
		link += fmt.Sprintf(" %s %s %s", t.nft, remote, set(found))
	}
	verdict := "accept"
	if rule.Action == "deny" {
		verdict = deny
	}
	for _, match := range t.protocols(rule.Filters) {
		lines = append(lines, link+match+" "+verdict)
	}
	return lines
}

func (t table) addresses(hosts []rack.FirewallHost) (found []string) {
	for _, host := range hosts {
		if prefix := prefixOf(host); t.has(prefix.Addr()) {
			found = append(found, prefix.String())
		}
		if host.Type == "vpc" {
			found = append(found, t.controlPlane.String())
		}
		for _, g := range t.guests {
			// An address names a guest in its own family only.
			if prefix := prefixOf(host); g.is(host) && (!prefix.IsValid() || t.has(prefix.Addr())) {
				found = append(found, g.private().String(), g.pods().String())
			}
		}
	}
	return found
}

// protocols returns one match for each way to pass a rule's filters on protocol and port.
func (t table) protocols(filters rack.FirewallFilters) (matches []string) {
	var ports string
	if len(filters.Ports) > 0 {
		ports = " th dport " + set(filters.Ports)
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
		case protocol.Type != t.rackICMP || ports != "":
		case protocol.Value == nil:
			matches = append(matches, " meta l4proto "+t.icmp)
		case protocol.Value.Code == nil:
			matches = append(matches, fmt.Sprintf(" %s type %d", t.icmp, protocol.Value.Type))
		default:
			matches = append(matches, fmt.Sprintf(" %[1]s type %[2]d %[1]s code %[3]s", t.icmp, protocol.Value.Type, *protocol.Value.Code))
		}
	}
	return matches
}
