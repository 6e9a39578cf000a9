package firewallrules

import (
	"net/netip"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

func TestARoutedPortExposesOnlyAHolderThatCanBeReached(t *testing.T) {
	reserved := servicespec.PortRanges{{First: 22, Last: 22, Protocol: "TCP"}}
	for name, tc := range map[string]struct {
		port               int32
		reachable, exposed bool
	}{
		"SSH beside an ephemeral IP": {22, true, true},
		"SSH alone":                  {22, false, false},
		"another port":               {443, true, false},
	} {
		t.Run(name, func(t *testing.T) {
			host := Host{Instance: "a", VPC: "default", Reachable: tc.reachable}
			opening := Opening{Mode: servicespec.FirewallFrontend, Routed: true, Ports: []servicespec.Port{servicespec.NewPort(tc.port, "")}, Holders: []Host{host}}
			warnings := Advise(opening.Rules(host.VPC, nil), opening, host, reserved)
			if (len(warnings) > 0) != tc.exposed || tc.exposed && warnings[0].Reason != ReasonExposed {
				t.Errorf("got %v", warnings)
			}
		})
	}
}

func TestAdvise(t *testing.T) {
	host := Host{Instance: "a", VPC: "default", Subnet: "nodes", IPs: []netip.Addr{netip.MustParseAddr("172.30.0.5")}}
	type edit = func(*oxide.FirewallRule)
	rule := func(port string, edits ...edit) oxide.FirewallRule {
		r := oxide.FirewallRule{
			Status: oxide.RuleEnabled, Direction: oxide.Inbound, Action: oxide.Allow, Priority: 100,
			Targets: []oxide.FirewallEndpoint{{Type: oxide.EndpointVPC, Value: "default"}},
			Filters: oxide.FirewallFilters{Ports: []string{port}, Protocols: []oxide.FirewallProtocol{{Type: "tcp"}}},
		}
		for _, change := range edits {
			change(&r)
		}
		return r
	}
	to := func(kind oxide.EndpointType, value string) edit {
		return func(r *oxide.FirewallRule) { r.Targets = []oxide.FirewallEndpoint{{Type: kind, Value: value}} }
	}
	from := func(kind oxide.EndpointType, value string) edit {
		return func(r *oxide.FirewallRule) { r.Filters.Hosts = []oxide.FirewallEndpoint{{Type: kind, Value: value}} }
	}
	deny := func(r *oxide.FirewallRule) { r.Action, r.Priority = oxide.Deny, 1 }
	type rules = []oxide.FirewallRule
	clients := []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}
	closed := []string{ReasonClosed}
	for name, tc := range map[string]struct {
		rules   rules
		sources []netip.Prefix
		want    []string
	}{
		"no rule":           {want: closed},
		"a range of ports":  {rules: rules{rule("400-500")}},
		"by subnet":         {rules: rules{rule("443", to(oxide.EndpointSubnet, "nodes"))}},
		"by private range":  {rules: rules{rule("443", to(oxide.EndpointIPNet, "172.30.0.0/22"))}},
		"by floating IP":    {rules: rules{rule("443", to(oxide.EndpointIP, "198.18.0.2"))}, want: closed},
		"another instance":  {rules: rules{rule("443", to(oxide.EndpointInstance, "b"))}, want: closed},
		"from the VPC only": {rules: rules{rule("1-65535", from(oxide.EndpointVPC, "default"))}, want: closed},
		"disabled":          {rules: rules{rule("443", func(r *oxide.FirewallRule) { r.Status = oxide.RuleDisabled })}, want: closed},
		"UDP only":          {rules: rules{rule("443", func(r *oxide.FirewallRule) { r.Filters.Protocols[0].Type = "udp" })}, want: closed},
		"denied":            {rules: rules{rule("443"), rule("443", deny)}, want: closed},
		"other clients":     {rules{rule("443", from(oxide.EndpointIPNet, "10.0.0.0/8"))}, clients, closed},
		"wider than asked":  {rules{rule("443")}, clients, []string{ReasonWiderThanSpec}},
		"SSH":               {rules: rules{rule("443"), rule("22")}, want: []string{ReasonExposed}},
		"SSH from a range":  {rules: rules{rule("443"), rule("22", from(oxide.EndpointIPNet, "10.0.0.0/8"))}},
		"SSH denied":        {rules: rules{rule("443"), rule("22"), rule("22", deny)}},
		"no filters":        {rules: rules{rule("", func(r *oxide.FirewallRule) { r.Filters = oxide.FirewallFilters{} })}, want: []string{ReasonExposed}},
	} {
		t.Run(name, func(t *testing.T) {
			opening := Opening{Ports: []servicespec.Port{servicespec.NewPort(443, "")}, Sources: tc.sources}
			var got []string
			for _, warning := range Advise(tc.rules, opening, host, servicespec.PortRanges{{First: 22, Last: 22, Protocol: "TCP"}}) {
				got = append(got, warning.Reason)
			}
			if diff := cmp.Diff(tc.want, got); diff != "" {
				t.Error(diff)
			}
		})
	}
}
