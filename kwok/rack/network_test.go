package rack_test

import (
	"strings"
	"testing"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

const firewall = "/v1/vpc-firewall-rules?vpc=default&project=$P"

func rule(name string, filters object) object {
	return object{
		"name": name, "description": "", "status": "enabled", "direction": "inbound", "action": "allow", "priority": 100,
		"targets": []object{{"type": "instance", "value": "not-made-yet"}}, "filters": filters,
	}
}

func TestFirewallWriteReplacesEveryRule(t *testing.T) {
	s := simulate(t)
	defaults := s.get(firewall).list("rules")
	web := rule("web", object{
		"ports": []string{"443", "30000-32767"}, "protocols": []object{{"type": "tcp"}},
		"hosts": []object{{"type": "ip_net", "value": "192.0.2.0/24"}, {"type": "ip_net", "value": "2001:db8::/32"}},
	})
	s.do("PUT "+firewall, object{"rules": []object{web, defaults[0], defaults[1]}}).is(200)
	equal(t, "leftovers", strings.Join(s.Leftovers(), ","), "firewall rule default/allow-ssh,firewall rule default/web")

	restored := s.do("PUT "+firewall, object{"rules": defaults}).is(200).list("rules")
	equal(t, "leftovers", len(s.Leftovers()), 0)
	equal(t, "a rule keeps its ID", restored[0].text("id") == defaults[0].text("id"), false)
	equal(t, "rules after {}", len(s.do("PUT "+firewall, object{}).is(200).list("rules")), 0)
}

func TestBadFirewallWriteChangesNothing(t *testing.T) {
	s := simulate(t)
	put := func(rules ...object) response { return s.offSpec().do("PUT "+firewall, object{"rules": rules}) }
	put(rule("a", object{}), rule("a", object{})).refuses(400, "InvalidValue", `Rule names must be unique. Duplicates: ["a"]`)
	put(rule("a", object{"ports": make([]string, 257)})).refuses(400, "InvalidValue", "max length 256")
	put(rule("a", object{"protocols": []object{{"type": "sctp"}}})).refuses(400, "", "unknown variant `sctp`")
	put(rule("a", object{"hosts": []object{{"type": "vpc", "value": "other"}}})).refuses(400, "InvalidRequest", "cross-VPC")
	put().refuses(400, "", "null")
	equal(t, "leftovers", len(s.Leftovers()), 0)
}

func TestFloatingIPVersions(t *testing.T) {
	s := simulate(t, func(cfg *rack.Config) {
		cfg.Pools = append(cfg.Pools, rack.Pool{Name: "six", IPVersion: "v6", Default: true})
	})
	s.do("POST /v1/floating-ips?project=$P", object{"name": "any", "description": ""}).refuses(400, "InvalidRequest", "Multiple default unicast IP pools")
	_, ip := s.create("floating-ips", object{
		"name": "six", "description": "",
		"address_allocator": object{"type": "auto", "pool_selector": object{"type": "explicit", "pool": "six"}},
	})
	onlyV4, _ := s.instance(nil)
	s.attach(ip, onlyV4).refuses(400, "InvalidRequest", "The floating external IP is an IPv6 address")
	both, _ := s.instance(object{"network_interfaces": object{"type": "create", "params": []object{
		{"name": "net0", "description": "", "vpc_name": "default", "subnet_name": "default"},
	}}})
	s.attach(ip, both).is(202)
}

func TestInstanceHoldsThirtyTwoAddresses(t *testing.T) {
	s := simulate(t)
	id, _ := s.instance(object{"external_ips": []object{{"type": "ephemeral"}}})
	for range 31 {
		s.attach(s.floatingIP(), id).is(202)
	}
	s.attach(s.floatingIP(), id).refuses(400, "InvalidRequest", "may not have more than 32 external IP addresses")
}
