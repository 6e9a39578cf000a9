package firewall

import (
	"flag"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"pgregory.net/rapid"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/firewallrules"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

func init() {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "500", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
}

var (
	somePorts   = []servicespec.Port{servicespec.NewPort(80, ""), servicespec.NewPort(443, ""), servicespec.NewPort(443, "UDP"), servicespec.NewPort(53, "UDP")}
	someHosts   = []firewallrules.Host{{Instance: "a", VPC: "default"}, {Instance: "b", VPC: "default"}, {Instance: "c", VPC: "other"}}
	someSources = []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24"), netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("2001:db8::/32")}
	someClients = []netip.Addr{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("198.51.100.1"), netip.MustParseAddr("2001:db8::1"), netip.MustParseAddr("fd00::1")}
)

func owner(cluster, uid string) ownership.Mark {
	return ownership.Mark{Cluster: cluster, Kind: ownership.Service, Name: "default/" + strings.Repeat("web", 21), UID: types.UID(uid)}
}

func drawOpening(t *rapid.T, owner ownership.Mark) firewallrules.Opening {
	return firewallrules.Opening{
		Owner:     owner,
		Mode:      servicespec.FirewallMode(rapid.IntRange(0, 2).Draw(t, "mode")),
		Ports:     rapid.SliceOfN(rapid.SampledFrom(somePorts), 1, 3).Draw(t, "ports"),
		NodePorts: []servicespec.Port{servicespec.NewPort(30000, "")},
		Sources:   rapid.SliceOfN(rapid.SampledFrom(someSources), 0, 2).Draw(t, "sources"),
		Holders:   rapid.SliceOfN(rapid.SampledFrom(someHosts), 0, 2).Draw(t, "holders"),
	}
}

// drawRules has rules of the owner, of other Services here and elsewhere, and unmarked ones with the owner's names.
func drawRules(t *rapid.T, of ownership.Mark) []oxide.FirewallRule {
	rules, _ := merge(nil, "default", drawOpening(t, of))
	for i := range rules {
		rules[i].Description = "An administrator's."
	}
	rules, _ = merge(rules, "default", drawOpening(t, of), drawOpening(t, owner("here", "other")), drawOpening(t, owner("there", string(of.UID))))
	return rapid.Permutation(rules).Draw(t, "order")
}

func TestMergeKeepsEveryOtherRuleAndThenSettles(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		opening := drawOpening(t, owner("here", "uid"))
		opening.Frozen = rapid.Bool().Draw(t, "frozen")
		current := drawRules(t, opening.Owner)
		others := func(rules []oxide.FirewallRule) string {
			return fmt.Sprint(slices.DeleteFunc(slices.Clone(rules), func(rule oxide.FirewallRule) bool { return opening.Owner.Owns(rule.Description) }))
		}
		before := fmt.Sprint(current)
		merged, changed := merge(current, "default", opening)
		if fmt.Sprint(current) != before || others(merged) != others(current) || (!changed && fmt.Sprint(merged) != before) {
			t.Fatalf("from %v\nto %v", before, merged)
		}
		wantValid(t, merged)
		if _, again := merge(rapid.Permutation(merged).Draw(t, "order"), "default", opening); again {
			t.Fatal("a second merge changes the rules")
		}
	})
}

func wantValid(t rapid.TB, rules []oxide.FirewallRule) {
	names := sets.New[string]()
	for _, rule := range rules {
		if names.Has(rule.Name) || len(validation.IsDNS1035Label(rule.Name)) > 0 ||
			max(len(rule.Filters.Hosts), len(rule.Filters.Ports)) > oxide.MaxFirewallRuleItems {
			t.Fatalf("the rack would refuse rule %s", rule.Name)
		}
		names.Insert(rule.Name)
	}
}

// lets judges a packet from outside the VPC.
func lets(rules []oxide.FirewallRule, client netip.Addr, instance string, port servicespec.Port) bool {
	return slices.ContainsFunc(rules, func(rule oxide.FirewallRule) bool {
		from := rule.Filters.Hosts == nil || slices.ContainsFunc(rule.Filters.Hosts, func(host oxide.FirewallEndpoint) bool {
			return host.Type == oxide.EndpointIPNet && netip.MustParsePrefix(host.Value).Contains(client)
		})
		return from && slices.Contains(rule.Targets, oxide.FirewallEndpoint{Type: oxide.EndpointInstance, Value: instance}) &&
			slices.Contains(rule.Filters.Ports, fmt.Sprint(port.Number)) && strings.EqualFold(rule.Filters.Protocols[0].Type, string(port.Protocol))
	})
}

func TestRulesLetInExactlyWhatTheServiceAsksFor(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		opening := drawOpening(t, owner("here", "uid"))
		rules, _ := merge(nil, "default", drawOpening(t, opening.Owner), opening)
		for _, client := range someClients {
			for _, host := range someHosts {
				for _, port := range append(slices.Clone(somePorts), opening.NodePorts...) {
					want := opening.Mode != servicespec.FirewallNone && slices.Contains(opening.Ports, port) && host.VPC == "default" &&
						slices.ContainsFunc(opening.Holders, func(holder firewallrules.Host) bool { return holder.Instance == host.Instance }) &&
						(len(opening.Sources) == 0 || slices.ContainsFunc(opening.Sources, func(p netip.Prefix) bool { return p.Contains(client) }))
					if got := lets(rules, client, host.Instance, port); got != want {
						t.Fatalf("%s to %s port %s: let in %v, want %v", client, host.Instance, port, got, want)
					}
				}
			}
		}
	})
}

func TestLongListsAreSplitOverRules(t *testing.T) {
	opening := firewallrules.Opening{Owner: owner("here", "uid"), Mode: servicespec.FirewallFrontend, Holders: someHosts[:1]}
	for i := range 300 {
		opening.Ports = append(opening.Ports, servicespec.Port{Number: int32(1000 + i), Protocol: corev1.ProtocolTCP})
		opening.Sources = append(opening.Sources, netip.MustParsePrefix(fmt.Sprintf("10.%d.%d.0/24", i/256, i%256)))
	}
	rules, _ := merge(nil, "default", opening)
	wantValid(t, rules)
	for i, source := range opening.Sources {
		if !lets(rules, source.Addr(), "a", opening.Ports[299-i]) {
			t.Fatalf("%s cannot reach port %s", source, opening.Ports[299-i])
		}
	}
}
