package firewallrules

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// Warning is something that an administrator should change in the firewall.
type Warning struct {
	Reason, Message string
}

// The reasons of warnings.
const (
	ReasonClosed        = "FirewallClosed"
	ReasonWiderThanSpec = "FirewallWiderThanSourceRanges"
	ReasonExposed       = "HolderExposed"
)

// Advise judges the rules that a Service's traffic meets at a holder. Reserved are the ports that nodes serve themselves.
func Advise(rules []oxide.FirewallRule, opening Opening, holder Host, reserved servicespec.PortRanges) []Warning {
	rules = slices.DeleteFunc(slices.Clone(rules), func(rule oxide.FirewallRule) bool { return !appliesTo(rule, holder) })
	var warnings []Warning
	if closed := opening.closedBy(rules); len(closed) > 0 {
		warnings = append(warnings, closedWarning(rules, opening, holder, closed))
	}
	if names := admitting(rules, rangesOf(opening.Ports...), isFromAnywhere); len(names) > 0 && len(opening.Sources) > 0 && !slices.ContainsFunc(opening.Sources, isEverything) {
		warnings = append(warnings, Warning{ReasonWiderThanSpec, fmt.Sprintf(
			"Firewall rule %s of VPC %s lets anyone reach the Service's ports, so the rack does not enforce loadBalancerSourceRanges",
			strings.Join(names, ", "), holder.VPC)})
	}
	if opening.Routed {
		return append(warnings, routedExposure(rules, opening, holder, reserved)...)
	}
	if names := admitting(rules, reserved, isFromAnywhere); len(names) > 0 {
		warnings = append(warnings, Warning{ReasonExposed, fmt.Sprintf(
			"Firewall rule %s of VPC %s lets anyone who can reach the floating IP reach its holder's own ports, such as SSH: limit the rule's hosts, or remove it",
			strings.Join(names, ", "), holder.VPC)})
	}
	return warnings
}

// routedExposure warns of a routed address's port that its holder also serves itself. A rule cannot name the
// destination address, so the one that lets the Service's clients in also lets them in on the holder's other addresses.
func routedExposure(rules []oxide.FirewallRule, opening Opening, holder Host, reserved servicespec.PortRanges) []Warning {
	own := slices.DeleteFunc(slices.Clone(opening.Ports), func(port servicespec.Port) bool { return !reserved.Contains(port) })
	names := admitting(rules, rangesOf(own...), opening.isFromClients)
	if len(names) == 0 || !holder.Reachable {
		return nil
	}
	return []Warning{{ReasonExposed, fmt.Sprintf(
		"Firewall rule %s of VPC %s also lets the Service's clients reach instance %s's own ports %v, through its ephemeral or floating IP: "+
			"use k8s.oxide/node-selector to choose nodes that have neither, or narrow loadBalancerSourceRanges",
		strings.Join(names, ", "), holder.VPC, holder.Instance, own)}}
}

func (o Opening) closedBy(rules []oxide.FirewallRule) []servicespec.Port {
	return slices.DeleteFunc(slices.Clone(o.Ports), func(port servicespec.Port) bool {
		return len(admitting(rules, rangesOf(port), o.isFromClients)) > 0
	})
}

// closedWarning blames a denial only for ports that the missing rules would not open.
// It suggests rules that target the whole VPC, because nobody will point them at the next holder.
func closedWarning(rules []oxide.FirewallRule, opening Opening, holder Host, closed []servicespec.Port) Warning {
	missing := opening.allow("in", closed, opening.sources(), []oxide.FirewallEndpoint{{Type: oxide.EndpointVPC, Value: holder.VPC}})
	switch denied := opening.closedBy(slices.Concat(rules, missing)); {
	case len(denied) > 0:
		return Warning{ReasonClosed, fmt.Sprintf("A firewall rule of VPC %s denies ports %v", holder.VPC, denied)}
	case opening.Mode != servicespec.FirewallNone:
		return Warning{ReasonClosed, fmt.Sprintf(
			"No firewall rule of VPC %s lets traffic in to ports %v, though the firewall mode is %s. The CCM has not written its rule: "+
				"see whether it runs with that mode, whether its token has the collaborator role, and what the Service's Events say.",
			holder.VPC, closed, opening.Mode)}
	}
	var texts []string
	for _, rule := range missing {
		rule.Description = "Traffic to Service " + opening.Owner.Name
		// A rule is plain strings and numbers, which always marshal.
		text, _ := json.Marshal(rule)
		texts = append(texts, string(text))
	}
	return Warning{ReasonClosed, fmt.Sprintf(
		"No firewall rule of VPC %s lets traffic in to ports %v. Use --firewall-mode=Frontend, or add to the VPC's rules: %s",
		holder.VPC, closed, strings.Join(texts, ","))}
}

// admitting names the rules that allow traffic from some source to any of the ports, and that no denial overrides.
func admitting(rules []oxide.FirewallRule, ports servicespec.PortRanges, from func(oxide.FirewallRule) bool) []string {
	var names []string
	for _, rule := range rules {
		if rule.Action != oxide.Allow || !from(rule) {
			continue
		}
		if slices.ContainsFunc(ports, func(r servicespec.PortRange) bool { return matches(rule, r) && !isDenied(rules, r, rule.Priority) }) {
			names = append(names, rule.Name)
		}
	}
	return names
}

func isDenied(rules []oxide.FirewallRule, ports servicespec.PortRange, allowedAt int) bool {
	first, last := ports, ports
	first.Last, last.First = ports.First, ports.Last
	return slices.ContainsFunc(rules, func(rule oxide.FirewallRule) bool {
		return rule.Action == oxide.Deny && rule.Priority < allowedAt && isFromAnywhere(rule) && matches(rule, first) && matches(rule, last)
	})
}

func matches(rule oxide.FirewallRule, ports servicespec.PortRange) bool {
	hasProtocol := slices.ContainsFunc(rule.Filters.Protocols, func(p oxide.FirewallProtocol) bool {
		return corev1.Protocol(strings.ToUpper(p.Type)) == ports.Protocol
	})
	hasPort := slices.ContainsFunc(rule.Filters.Ports, func(text string) bool {
		r, err := servicespec.ParsePortRange(text + "/" + string(ports.Protocol))
		return err == nil && r.Overlaps(ports)
	})
	return (hasProtocol || rule.Filters.Protocols == nil) && (hasPort || rule.Filters.Ports == nil)
}

func appliesTo(rule oxide.FirewallRule, host Host) bool {
	if rule.Status != oxide.RuleEnabled || rule.Direction != oxide.Inbound {
		return false
	}
	names := map[oxide.EndpointType]string{oxide.EndpointVPC: host.VPC, oxide.EndpointSubnet: host.Subnet, oxide.EndpointInstance: host.Instance}
	return slices.ContainsFunc(rule.Targets, func(target oxide.FirewallEndpoint) bool {
		if prefix, isAddress := prefixOf(target); isAddress {
			return slices.ContainsFunc(host.IPs, prefix.Contains)
		}
		return names[target.Type] == target.Value
	})
}

func isFromAnywhere(rule oxide.FirewallRule) bool {
	return isFrom(rule, isEverything)
}

func isEverything(prefix netip.Prefix) bool { return prefix.Bits() == 0 }

// isFromClients reports whether a rule matches any client outside the VPC that the Service wants.
func (o Opening) isFromClients(rule oxide.FirewallRule) bool {
	return isFrom(rule, func(p netip.Prefix) bool { return len(o.Sources) == 0 || slices.ContainsFunc(o.Sources, p.Overlaps) })
}

func isFrom(rule oxide.FirewallRule, match func(netip.Prefix) bool) bool {
	return rule.Filters.Hosts == nil || slices.ContainsFunc(rule.Filters.Hosts, func(host oxide.FirewallEndpoint) bool {
		prefix, isAddress := prefixOf(host)
		return isAddress && match(prefix)
	})
}

func prefixOf(endpoint oxide.FirewallEndpoint) (netip.Prefix, bool) {
	if endpoint.Type == oxide.EndpointIP {
		ip, err := netip.ParseAddr(endpoint.Value)
		return netip.PrefixFrom(ip, ip.BitLen()), err == nil
	}
	prefix, err := netip.ParsePrefix(endpoint.Value)
	return prefix, err == nil
}

func rangesOf(ports ...servicespec.Port) (ranges servicespec.PortRanges) {
	for _, port := range ports {
		ranges = append(ranges, servicespec.PortRange{First: port.Number, Last: port.Number, Protocol: port.Protocol})
	}
	return ranges
}
