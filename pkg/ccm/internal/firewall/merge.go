package firewall

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/firewallrules"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// merge returns a VPC's rules with those of the openings' owners brought up to date, and whether that changed any.
// Every other rule is kept as it is.
func merge(current []oxide.FirewallRule, vpc string, openings ...firewallrules.Opening) ([]oxide.FirewallRule, bool) {
	merged, changed := current, false
	for _, opening := range openings {
		var own, others []oxide.FirewallRule
		for _, rule := range merged {
			if opening.Owner.Owns(rule.Description) {
				own = append(own, rule)
			} else {
				others = append(others, rule)
			}
		}
		wanted := opening.Rules(vpc, own)
		avoidNames(wanted, others, opening.Owner)
		if !reflect.DeepEqual(canonical(own), canonical(wanted)) {
			merged, changed = append(others, wanted...), true
		}
	}
	return merged, changed
}

// followRename puts the VPC's present name into all of a cluster's rules. One with a former name would have the whole set refused.
func followRename(rules []oxide.FirewallRule, cluster, vpc string) []oxide.FirewallRule {
	rename := func(endpoints []oxide.FirewallEndpoint) []oxide.FirewallEndpoint {
		endpoints = slices.Clone(endpoints)
		for i := range endpoints {
			if endpoints[i].Type == oxide.EndpointVPC {
				endpoints[i].Value = vpc
			}
		}
		return endpoints
	}
	rules = slices.Clone(rules)
	for i, rule := range rules {
		if _, ours := ownership.Ours(rule.Description, cluster, ownership.Service); ours {
			rules[i].Targets, rules[i].Filters.Hosts = rename(rule.Targets), rename(rule.Filters.Hosts)
		}
	}
	return rules
}

// avoidNames renames our rules where someone else's has the name, as the rack would refuse the whole set.
func avoidNames(wanted, others []oxide.FirewallRule, owner ownership.Mark) {
	for i := range wanted {
		name := wanted[i].Name
		isTaken := func(other oxide.FirewallRule) bool { return other.Name == wanted[i].Name }
		for attempt := 1; slices.ContainsFunc(others, isTaken); attempt++ {
			wanted[i].Name = owner.UniqueName(fmt.Sprintf("k8s%d-%s", attempt, name))
		}
	}
}

// canonical undoes what the rack may do to a rule of ours: reorder its lists, and give a protocol a null value.
func canonical(rules []oxide.FirewallRule) []oxide.FirewallRule {
	sorted := slices.SortedFunc(slices.Values(rules), func(a, b oxide.FirewallRule) int { return cmp.Compare(a.Name, b.Name) })
	for i, rule := range sorted {
		sorted[i].Targets = slices.SortedFunc(slices.Values(rule.Targets), firewallrules.CompareEndpoints)
		sorted[i].Filters.Hosts = slices.SortedFunc(slices.Values(rule.Filters.Hosts), firewallrules.CompareEndpoints)
		sorted[i].Filters.Protocols = nil
		for _, protocol := range rule.Filters.Protocols {
			sorted[i].Filters.Protocols = append(sorted[i].Filters.Protocols, oxide.FirewallProtocol{Type: protocol.Type})
		}
		sorted[i].Filters.Ports = slices.Sorted(slices.Values(rule.Filters.Ports))
	}
	return sorted
}
