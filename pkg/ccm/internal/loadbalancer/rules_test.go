package loadbalancer

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

func firewallMode(mode servicespec.FirewallMode) option {
	return func(s *Settings, _ *rack.Config) { s.FirewallMode = mode }
}

func sources(ranges ...string) serviceEdit {
	return func(s *corev1.Service) { s.Spec.LoadBalancerSourceRanges = ranges }
}

// rules reads the rack's state, so that it is no request that a fault could hit.
func (w *world) rules() (rules []oxide.FirewallRule) {
	data, err := json.Marshal(w.rack.State().Firewall["default"])
	w.must(err)
	w.must(json.Unmarshal(data, &rules))
	return rules
}

// ourRules describes each as its targets, sources, ports and protocol.
func (w *world) ourRules() (texts []string) {
	values := func(endpoints []oxide.FirewallEndpoint) (values []string) {
		for _, endpoint := range endpoints {
			values = append(values, endpoint.Value)
		}
		return values
	}
	for _, rule := range w.rules() {
		if _, ours := ownership.Ours(rule.Description, clusterID, ownership.Service); ours {
			texts = append(texts, fmt.Sprint(values(rule.Targets), values(rule.Filters.Hosts), rule.Filters.Ports, " ", rule.Filters.Protocols[0].Type))
		}
	}
	slices.Sort(texts)
	return texts
}

func (w *world) setRules(rules []oxide.FirewallRule) {
	w.t.Helper()
	_, err := w.client.VPCFirewallRulesUpdate(w.t.Context(), "default", rules)
	w.must(err)
}

func TestAnnotationCanOnlyLowerTheFirewallMode(t *testing.T) {
	frontend := []string{"[a] [10.1.0.0/16] [443] tcp", "[a] [10.1.0.0/16] [53] udp"}
	all := append(slices.Clone(frontend), "[default] [default] [30053] udp", "[default] [default] [30443] tcp")
	for _, tc := range []struct {
		flag       servicespec.FirewallMode
		annotation string
		rules      []string
	}{
		{servicespec.FirewallNone, "", nil},
		{servicespec.FirewallNone, "All", nil},
		{servicespec.FirewallFrontend, "", frontend},
		{servicespec.FirewallFrontend, "All", frontend},
		{servicespec.FirewallAll, "", all},
		{servicespec.FirewallAll, "Frontend", frontend},
		{servicespec.FirewallAll, "None", nil},
	} {
		t.Run(fmt.Sprint(tc.flag, "/", tc.annotation), func(t *testing.T) {
			run(t, func(w *world) {
				w.addNodes("a")
				w.serve("web", 443, annotated(servicespec.Firewall, tc.annotation), sources("10.1.2.3/16"), func(s *corev1.Service) {
					s.Spec.Ports = []corev1.ServicePort{{Port: 443, NodePort: 30443}, {Port: 53, NodePort: 30053, Protocol: corev1.ProtocolUDP}}
				})
				w.must(want("rules", w.ourRules(), tc.rules))
				w.must(want("writes", w.rack.Requests().Of("vpc_firewall_rules_update").Total(), min(len(tc.rules), 1)))
				w.deleteService("web")
				w.wantEmptyRack()
			}, firewallMode(tc.flag))
		})
	}
}

func TestFirewallOpensOnTheNextHolderBeforeTheAddressArrives(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a", "b")
		w.serve("web", 443)
		w.editNode("a", disrupted)
		w.wait(time.Second)
		w.must(want("rules during the move", w.ourRules(), []string{"[a b] [] [443] tcp"}))
		w.wait(time.Second)
		w.must(want("rules after it", w.ourRules(), []string{"[b] [] [443] tcp"}))
	}, firewallMode(servicespec.FirewallFrontend))
}

func TestAdministratorsRulesSurviveOurWrites(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a", "b")
		w.serve("first", 80)
		admins := w.rules()[0]
		admins.Name, admins.Description = "admins", "Added since our last read."
		w.setRules(append(w.rules(), admins))
		w.must(w.rack.Inject(rack.Fault{Operation: "vpc_firewall_*", Delay: 300 * time.Millisecond}))
		w.rack.ResetRequests()
		for i := range 10 {
			w.addService(fmt.Sprint("web", i), int32(1000+i))
		}
		w.wait(5 * time.Second)
		w.must(want("our rules", len(w.ourRules()), 11))
		w.must(want("other rules", len(w.rules())-11, 4))
		if writes := w.rack.Requests().Of("vpc_firewall_rules_update").Total(); writes > 3 {
			t.Errorf("%d writes for Services that came together", writes)
		}
		w.rack.ClearFaults()
	}, firewallMode(servicespec.FirewallFrontend))
}

func TestRuleErasedByAnotherWriterComesBack(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		before := w.rules()
		w.serve("web", 443)
		w.setRules(before)
		w.within(90*time.Second, func() error { return want("our rules", len(w.ourRules()), 1) })
	}, firewallMode(servicespec.FirewallFrontend))
}

func TestFirewallThatCannotBeWrittenHoldsUpNoMove(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a", "b")
		w.must(w.rack.Inject(rack.Fault{Operation: "vpc_firewall_rules_update", Status: http.StatusForbidden}))
		w.serve("web", 443)
		w.wantEvent("Warning FirewallNotUpdated", "403")
		w.wait(2 * time.Minute)
		w.editNode("a", draining)
		w.within(3*time.Second, w.served("web", "b"))
	}, firewallMode(servicespec.FirewallFrontend))
}

func TestSuggestedRuleOpensAClosedFirewall(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		w.serve("web", 443, sources("192.0.2.0/24"))
		w.wantEvent("Warning HolderExposed", "allow-ssh")
		w.wantEvent("Warning FirewallClosed", "443/TCP")
		_, suggestion, _ := strings.Cut(w.eventsWith("FirewallClosed")[0], "rules: ")
		var suggested []oxide.FirewallRule
		w.must(json.Unmarshal([]byte("["+suggestion+"]"), &suggested))
		w.setRules(append(slices.DeleteFunc(w.rules(), func(rule oxide.FirewallRule) bool { return rule.Name == "allow-ssh" }), suggested...))
		w.locked(func() { w.events = nil })
		w.wait(time.Second)
		w.restart()
		w.wait(time.Minute)
		w.wantNoEvent("Warning")
	})
}
