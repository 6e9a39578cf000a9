package scenario

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/report"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

func showing(service *corev1.Service, ips ...string) {
	service.Status.LoadBalancer.Ingress = nil
	for _, ip := range ips {
		service.Status.LoadBalancer.Ingress = append(service.Status.LoadBalancer.Ingress, corev1.LoadBalancerIngress{IP: ip})
	}
}

func addressAlone(v *view) { showing(&v.services.Items[0], "192.0.2.1") }

func routed(v *view) {
	v.rack.FloatingIPs, v.rack.ExternalSubnets = nil, []rack.ExternalSubnet{{Subnet: netip.MustParsePrefix("192.0.2.1/32"), InstanceID: "a"}}
	addressAlone(v)
}

func proxied(v *view) {
	v.services.Items[0].Status.LoadBalancer.Ingress[0].IPMode = new(corev1.LoadBalancerIPModeProxy)
}

func companionListing(ip string) func(*view) {
	return func(v *view) {
		v.services.Items[0].UID = "web"
		companion := v.services.Items[0].DeepCopy()
		companion.UID, companion.Spec.LoadBalancerClass = "companion", new(companionClass)
		companion.OwnerReferences = []metav1.OwnerReference{{Kind: "Service", UID: "web"}}
		showing(companion, ip)
		v.services.Items = append(v.services.Items, *companion)
	}
}

func local(app string) func(*view) {
	return func(v *view) {
		v.pods.Items[0].Labels = map[string]string{"app": "web"}
		spec := &v.services.Items[0].Spec
		spec.ExternalTrafficPolicy, spec.Selector = corev1.ServiceExternalTrafficPolicyLocal, map[string]string{"app": app}
	}
}

// behind gives the Service port 443, and the VPC these changes of a rule that allows it.
func behind(changes ...func(*rack.FirewallRule)) func(*view) {
	return func(v *view) {
		v.services.Items[0].Spec.Ports = []corev1.ServicePort{{Port: 443, Protocol: corev1.ProtocolTCP}}
		v.rack.Firewall = map[string][]rack.FirewallRule{}
		for _, change := range changes {
			rule := rack.FirewallRule{
				Status: "enabled", Direction: "inbound", Action: "allow", Priority: 100, Targets: []rack.FirewallHost{{Type: "ip", Value: "10.0.0.1"}},
				Filters: rack.FirewallFilters{Ports: []string{"400-500"}, Protocols: []rack.FirewallProtocol{{Type: "tcp"}}},
			}
			change(&rule)
			v.rack.Firewall[""] = append(v.rack.Firewall[""], rule)
		}
	}
}

func TestAnAddressIsServedOnlyIfAPacketWouldArrive(t *testing.T) {
	type rule = *rack.FirewallRule
	asItIs := func(rule) {}
	from := func(kind, value string) func(rule) {
		return func(r rule) { r.Filters.Hosts = []rack.FirewallHost{{Type: kind, Value: value}} }
	}
	onlyFromTen := func(v *view) { v.services.Items[0].Spec.LoadBalancerSourceRanges = []string{"10.1.0.0/16"} }
	overflow := func(v *view) {
		v.rack.Switch.Overflow = []rack.SwitchEntry{{Prefix: netip.MustParsePrefix("192.0.2.1/32"), InstanceID: "a"}}
	}
	const untold, closed = "kube-proxy has not been told", "the firewall lets nothing in to 443/TCP"
	for name, tc := range map[string]struct {
		view    *view
		problem string
	}{
		"a floating IP alone":             {healthy(addressAlone), untold},
		"with its companion":              {healthy(addressAlone, companionListing("10.0.0.1")), ""},
		"with a companion that lags":      {healthy(addressAlone, companionListing("10.0.0.2")), untold},
		"routed":                          {healthy(routed), ""},
		"routed to a dead node":           {healthy(routed, guestsDown), noHolder},
		"routed, for a proxy":             {healthy(routed, proxied), untold},
		"routed, to a proxy":              {healthy(routed, proxied, companionListing("192.0.2.1")), ""},
		"a full switch":                   {healthy(overflow), "the rack's switch has no room"},
		"Local, with a pod":               {healthy(local("web")), ""},
		"Local, with none":                {healthy(local("other")), "its holder runs none of its pods"},
		"no rule":                         {healthy(behind()), closed},
		"a rule":                          {healthy(behind(asItIs)), ""},
		"a rule for the last holder":      {healthy(behind(asItIs), addressMoved, statusMoved), closed},
		"a rule for UDP":                  {healthy(behind(func(r rule) { r.Filters.Protocols[0].Type = "udp" })), closed},
		"a rule within the VPC":           {healthy(behind(from("vpc", "default"))), closed},
		"a rule for the Service's ranges": {healthy(behind(from("ip_net", "10.0.0.0/8")), onlyFromTen), ""},
		"a rule for other clients":        {healthy(behind(from("ip_net", "192.0.2.0/24")), onlyFromTen), closed},
		"a denial":                        {healthy(behind(asItIs, func(r rule) { r.Action = "deny" })), closed},
	} {
		got := play(tc.view).addresses.all
		if len(got) != 1 || !strings.HasPrefix(got[0].Problem, tc.problem) || (got[0].Spans[0].Holder == "a") != (tc.problem == "") {
			t.Errorf("%s: got %+v, want the problem %q", name, got, tc.problem)
		}
	}
}

func TestEachOfSeveralAddressesHasItsOwnDowntime(t *testing.T) {
	several := func(secondHolder string) *view {
		return healthy(routed, func(v *view) {
			v.services.Items[0].Annotations = map[string]string{countAnnotation: "3"}
			v.rack.ExternalSubnets = append(v.rack.ExternalSubnets, rack.ExternalSubnet{
				Subnet: netip.MustParsePrefix("192.0.2.2/32"), InstanceID: secondHolder, Description: "k8s.oxide/v1 cluster=c kind=Service name=ns/web#2 uid=web#2",
			})
			showing(&v.services.Items[0], "192.0.2.2", "192.0.2.1")
		})
	}
	var got []string
	for _, address := range play(several("b"), several(""), several("b")).addresses.all {
		got = append(got, fmt.Sprint(address.Label(), ": ", address.Detail(), ", down ", address.LongestDown))
	}
	want := []string{"ns/web: 192.0.2.1, routed, down 0s", "ns/web #2: 192.0.2.2, routed, down 10s", "ns/web #3: never served, down 0s"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestASharedAddressIsKeptIfAnySharerAsks(t *testing.T) {
	got := play(healthy(func(v *view) {
		other := v.services.Items[0].DeepCopy()
		other.Name, other.UID, other.Annotations = "www", "www", map[string]string{sharedAnnotation: "front"}
		v.services.Items[0].Annotations = map[string]string{sharedAnnotation: "front", keepAnnotation: "true"}
		v.services.Items = append(v.services.Items, *other)
	})).addresses
	if len(got.all) != 2 || got.all[1].Detail() != "192.0.2.1, shared as front" || !got.kept[netip.MustParseAddr("192.0.2.1")] {
		t.Errorf("got %+v", got)
	}
}

func TestAScenarioThatExpectsNothingStillNeedsItsPodsAndServices(t *testing.T) {
	for missed, v := range map[string]*view{"": healthy(), "maxPendingPods": healthy(podsRefused), "servicesServed": healthy(unserved)} {
		checks := expect{}.orDefault().judge(play(v).outcome())
		if len(checks) != 2 || slices.ContainsFunc(checks, func(c report.Check) bool { return c.Met == (c.Name == missed) }) {
			t.Errorf("got %+v, want only %q missed", checks, missed)
		}
	}
	if own := (expect{MaxNodes: new(1)}); own.orDefault() != own {
		t.Error("a scenario's own expectations were added to")
	}
}

func TestOutgrowingTheSwitchFailsARun(t *testing.T) {
	using := func(entries int) *view {
		return healthy(func(v *view) { v.rack.Switch.Others.NATv4, v.rack.Switch.Wanted.NATv4 = 1000, 1000+entries })
	}
	fits := play(using(24), using(3)).switchUse
	if diff := cmp.Diff([]report.SwitchTable{{Name: "IPv4 NAT entries", Size: 1024, Others: 1000, Peak: 24, Final: 3}}, fits.used()); diff != "" || len(fits.overflows()) > 0 {
		t.Errorf("overflows %v (-want +got):\n%s", fits.overflows(), diff)
	}
	if got := play(using(25), using(3)).switchUse.overflows(); len(got) != 1 || got[0].Met || got[0].Want != "at most 24 IPv4 NAT entries" {
		t.Errorf("got %+v", got)
	}
}

func TestTheCCMOpensTheFirewallUnlessTheScenarioSaysHow(t *testing.T) {
	for text, want := range map[string]string{
		"":                                 "--firewall-mode=Frontend",
		"ccmArgs: [--firewall-mode, All]":  "--firewall-mode All",
		"rack: {openPorts: [443, 53/UDP]}": "",
	} {
		s, err := load(t, text)
		if err != nil {
			t.Fatal(err)
		}
		if got := strings.Join(s.ccmArgs(), " "); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}
