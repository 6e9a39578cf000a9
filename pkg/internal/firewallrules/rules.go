// Package firewallrules says which firewall rules a Service needs, and what is wrong with those that a VPC has.
// It is pure: the cloud controller manager writes the rules, and the plugin only gives the advice.
//
// The rack filters traffic after it has translated the floating IP, so a rule cannot name that address. It names the
// holder's instance instead, and has to follow the address when it moves.
package firewallrules

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// priority is that of the rack's default rules, so that any rule that an administrator adds to deny traffic wins.
const priority = 65534

// Opening is what one Service needs of the firewall.
type Opening struct {
	Owner            ownership.Mark
	Mode             servicespec.FirewallMode
	Ports, NodePorts []servicespec.Port
	// Routed means that the address is not translated, so that it does not lead to the holder's own ports.
	Routed bool
	// Sources is empty for anywhere.
	Sources []netip.Prefix
	// Holders are the holder and, during a move, the next one.
	Holders []Host
	// Frozen keeps the Service's rules as they are, apart from following the holder.
	Frozen bool
}

// Host is an instance as rules see it. Instances, VPCs and subnets go by name.
type Host struct {
	Instance, VPC, Subnet string
	// VPCID addresses the VPC, whose name can change.
	VPCID string
	// IPs are the primary NIC's.
	IPs []netip.Addr
	// Reachable means that an ephemeral or a floating IP leads to the instance's own ports.
	Reachable bool
}

// Rules returns the rules that the opening needs in a VPC. Own are those that its owner has there now.
func (o Opening) Rules(vpc string, own []oxide.FirewallRule) []oxide.FirewallRule {
	var holders []oxide.FirewallEndpoint
	for _, host := range o.Holders {
		if host.VPC == vpc {
			holders = append(holders, oxide.FirewallEndpoint{Type: oxide.EndpointInstance, Value: host.Instance})
		}
	}
	slices.SortFunc(holders, CompareEndpoints)
	holders = slices.Compact(holders)
	switch {
	case o.Frozen:
		return retarget(own, holders)
	case o.Mode == servicespec.FirewallNone || len(holders) == 0:
		return nil
	}
	rules := o.allow("lb", o.Ports, o.sources(), holders)
	if o.Mode == servicespec.FirewallAll {
		wholeVPC := []oxide.FirewallEndpoint{{Type: oxide.EndpointVPC, Value: vpc}}
		rules = append(rules, o.allow("np", o.NodePorts, wholeVPC, wholeVPC)...)
	}
	return rules
}

// retarget points the rules that name instances at the holders. Without a holder they stay, to be pointed later.
func retarget(rules []oxide.FirewallRule, holders []oxide.FirewallEndpoint) []oxide.FirewallRule {
	rules = slices.Clone(rules)
	for i, rule := range rules {
		if len(holders) > 0 && len(rule.Targets) > 0 && rule.Targets[0].Type == oxide.EndpointInstance {
			rules[i].Targets = holders
		}
	}
	return rules
}

// sources are not filtered by family: ranges of one family alone must close the other, and no ranges open both.
func (o Opening) sources() []oxide.FirewallEndpoint {
	var sources []oxide.FirewallEndpoint
	for _, prefix := range o.Sources {
		sources = append(sources, oxide.FirewallEndpoint{Type: oxide.EndpointIPNet, Value: prefix.String()})
	}
	slices.SortFunc(sources, CompareEndpoints)
	return slices.Compact(sources)
}

// allow makes a rule for each protocol, as a rule matches every pair of its ports and protocols,
// and more where a list is longer than the API allows.
func (o Opening) allow(role string, ports []servicespec.Port, sources, targets []oxide.FirewallEndpoint) []oxide.FirewallRule {
	sourceLists := slices.Collect(slices.Chunk(sources, oxide.MaxFirewallRuleItems))
	if len(sourceLists) == 0 {
		sourceLists = [][]oxide.FirewallEndpoint{nil}
	}
	var rules []oxide.FirewallRule
	for _, protocol := range []corev1.Protocol{corev1.ProtocolTCP, corev1.ProtocolUDP} {
		for numbers := range slices.Chunk(numbersOf(ports, protocol), oxide.MaxFirewallRuleItems) {
			for _, hosts := range sourceLists {
				rules = append(rules, oxide.FirewallRule{
					Name:        o.Owner.UniqueName(fmt.Sprintf("k8s-%s%d-%s", role, len(rules), o.Owner.Name)),
					Description: o.Owner.String(),
					Status:      oxide.RuleEnabled,
					Direction:   oxide.Inbound,
					Action:      oxide.Allow,
					Priority:    priority,
					Targets:     targets,
					Filters: oxide.FirewallFilters{
						Hosts:     hosts,
						Ports:     numbers,
						Protocols: []oxide.FirewallProtocol{{Type: strings.ToLower(string(protocol))}},
					},
				})
			}
		}
	}
	return rules
}

func numbersOf(ports []servicespec.Port, protocol corev1.Protocol) []string {
	var numbers []string
	for _, port := range slices.SortedFunc(slices.Values(ports), servicespec.Port.Compare) {
		if port.Protocol == protocol {
			numbers = append(numbers, strconv.Itoa(int(port.Number)))
		}
	}
	return slices.Compact(numbers)
}

// CompareEndpoints orders the targets or sources of a rule.
func CompareEndpoints(a, b oxide.FirewallEndpoint) int {
	return cmp.Or(cmp.Compare(a.Type, b.Type), cmp.Compare(a.Value, b.Value))
}
