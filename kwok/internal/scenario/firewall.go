package scenario

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

// inbound is traffic from outside the rack to one instance.
type inbound struct {
	holder rack.Instance
	ipv4   bool
	// clients is empty for anywhere.
	clients []netip.Prefix
}

func clientsOf(service *corev1.Service) []netip.Prefix {
	texts := service.Spec.LoadBalancerSourceRanges
	if len(texts) == 0 {
		texts = strings.Split(service.Annotations[corev1.AnnotationLoadBalancerSourceRangesKey], ",")
	}
	var clients []netip.Prefix
	for _, text := range texts {
		if prefix, err := netip.ParsePrefix(strings.TrimSpace(text)); err == nil {
			clients = append(clients, prefix)
		}
	}
	return clients
}

// closedPorts names those of the ports to which the VPC's rules let no client through.
func (in inbound) closedPorts(firewall map[string][]rack.FirewallRule, ports []corev1.ServicePort) []string {
	// The ranges shut a whole family out on purpose.
	if len(in.clients) > 0 && !slices.ContainsFunc(in.clients, func(p netip.Prefix) bool { return p.Addr().Is4() == in.ipv4 }) {
		return nil
	}
	var rules []rack.FirewallRule
	for _, rule := range firewall[in.holder.NICs[0].VPC] {
		if rule.Status == "enabled" && rule.Direction == "inbound" && slices.ContainsFunc(rule.Targets, in.isTarget) && in.isFromClients(rule) {
			rules = append(rules, rule)
		}
	}
	// The lowest number decides, and among equals a denial.
	slices.SortStableFunc(rules, func(a, b rack.FirewallRule) int {
		return cmp.Or(cmp.Compare(a.Priority, b.Priority), cmp.Compare(b.Action, a.Action))
	})
	var closed []string
	for _, port := range ports {
		if i := slices.IndexFunc(rules, func(rule rack.FirewallRule) bool { return covers(rule.Filters, port) }); i < 0 || rules[i].Action != "allow" {
			closed = append(closed, fmt.Sprintf("%d/%s", port.Port, port.Protocol))
		}
	}
	return closed
}

func (in inbound) isTarget(target rack.FirewallHost) bool {
	nic := in.holder.NICs[0]
	if prefix, isAddress := prefixOf(target); isAddress {
		return prefix.Contains(nic.IPv4) || prefix.Contains(nic.IPv6)
	}
	return target == rack.FirewallHost{Type: "vpc", Value: nic.VPC} || target == rack.FirewallHost{Type: "subnet", Value: nic.Subnet} ||
		target == rack.FirewallHost{Type: "instance", Value: in.holder.Name}
}

// isFromClients counts a rule that allows some of the clients, or that denies everybody.
func (in inbound) isFromClients(rule rack.FirewallRule) bool {
	return rule.Filters.Hosts == nil || slices.ContainsFunc(rule.Filters.Hosts, func(host rack.FirewallHost) bool {
		prefix, isAddress := prefixOf(host)
		someClient := len(in.clients) == 0 || slices.ContainsFunc(in.clients, prefix.Overlaps)
		return isAddress && prefix.Addr().Is4() == in.ipv4 && (prefix.Bits() == 0 || (rule.Action == "allow" && someClient))
	})
}

func prefixOf(host rack.FirewallHost) (netip.Prefix, bool) {
	if ip, err := netip.ParseAddr(host.Value); err == nil {
		return netip.PrefixFrom(ip, ip.BitLen()), true
	}
	prefix, err := netip.ParsePrefix(host.Value)
	return prefix, err == nil
}

func covers(filters rack.FirewallFilters, port corev1.ServicePort) bool {
	hasProtocol := slices.ContainsFunc(filters.Protocols, func(p rack.FirewallProtocol) bool { return strings.EqualFold(p.Type, string(port.Protocol)) })
	hasPort := slices.ContainsFunc(filters.Ports, func(text string) bool {
		from, to, _ := strings.Cut(text, "-")
		first, _ := strconv.Atoi(from) // The rack has checked them.
		last, _ := strconv.Atoi(cmp.Or(to, from))
		return first <= int(port.Port) && int(port.Port) <= last
	})
	return (filters.Protocols == nil || hasProtocol) && (filters.Ports == nil || hasPort)
}
