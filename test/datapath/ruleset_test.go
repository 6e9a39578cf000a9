//go:build datapath && linux

package datapath

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

// ruleset is what the rack does to IPv4 packets, as one nftables transaction. It rewrites a floating IP to its
// holder's private address, cuts connections to a former holder, and lets nothing into an instance without a rule.
func ruleset(state rack.State) string {
	var nat, filter []string
	for _, ip := range state.FloatingIPs {
		holder := slices.IndexFunc(state.Instances, func(i rack.Instance) bool { return i.ID == ip.InstanceID })
		if holder < 0 {
			nat = append(nat, fmt.Sprintf("ip daddr %s drop", ip.IP))
			filter = append(filter, fmt.Sprintf("ct original ip daddr %s drop", ip.IP))
			continue
		}
		private := state.Instances[holder].NICs[0].IPv4
		nat = append(nat, fmt.Sprintf("ip daddr %s dnat to %s", ip.IP, private))
		filter = append(filter, fmt.Sprintf("ct original ip daddr %s ct reply ip saddr != %s drop", ip.IP, private))
	}
	filter = append(filter, "ct state established,related accept")
	for _, instance := range state.Instances {
		filter = append(filter, inboundRules(state, instance)...)
	}
	return fmt.Sprintf(`flush ruleset
table ip rack {
counter denied {}
chain translate {
type nat hook prerouting priority dstnat
%s
}
chain firewall {
type filter hook forward priority filter
%s
}
}
`, strings.Join(nat, "\n"), strings.Join(filter, "\n"))
}

var verdicts = map[string]string{"allow": "accept", "deny": "counter name denied drop"}

func inboundRules(state rack.State, instance rack.Instance) []string {
	nic := instance.NICs[0]
	// The lowest number wins, and among equals a deny.
	rules := slices.SortedFunc(slices.Values(state.Firewall[nic.VPC]), func(a, b rack.FirewallRule) int {
		return cmp.Or(cmp.Compare(a.Priority, b.Priority), cmp.Compare(b.Action, a.Action))
	})
	var lines []string
	for _, rule := range rules {
		targets, sources := addresses(state, rule.Targets), addresses(state, rule.Filters.Hosts)
		if rule.Status != "enabled" || rule.Direction != "inbound" || len(targets) == 0 || (len(rule.Filters.Hosts) > 0 && len(sources) == 0) {
			continue
		}
		lines = append(lines, fmt.Sprint("ip daddr ", nic.IPv4, " ", oneOf("ip daddr", targets), oneOf("ip saddr", sources),
			oneOf("meta l4proto", protocols(rule.Filters.Protocols)), oneOf("th dport", rule.Filters.Ports), verdicts[rule.Action]))
	}
	return append(lines, fmt.Sprint("ip daddr ", nic.IPv4, " ", verdicts["deny"]))
}

// oneOf matches everything when there are no values.
func oneOf(field string, values []string) string {
	if len(values) == 0 {
		return ""
	}
	return fmt.Sprintf("%s { %s } ", field, strings.Join(values, ", "))
}

func addresses(state rack.State, hosts []rack.FirewallHost) []string {
	var found []string
	for _, host := range hosts {
		if strings.HasPrefix(host.Type, "ip") && !strings.Contains(host.Value, ":") {
			found = append(found, host.Value)
		}
		for _, instance := range state.Instances {
			nic := instance.NICs[0]
			names := map[string]string{"vpc": nic.VPC, "subnet": nic.Subnet, "instance": instance.Name}
			if names[host.Type] == host.Value {
				found = append(found, nic.IPv4.String())
			}
		}
	}
	return found
}

func protocols(filters []rack.FirewallProtocol) []string {
	numbers := map[string]string{"icmp": "1", "tcp": "6", "udp": "17", "icmp6": "58"}
	var found []string
	for _, filter := range filters {
		found = append(found, numbers[filter.Type])
	}
	return found
}
