package rack

import (
	"cmp"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	maxRules     = 1024
	maxRuleParts = 256
)

// FirewallRule is a VPC firewall rule, with the API's names and values.
type FirewallRule struct {
	Name        string          `json:"name" is:"required name"`
	Description string          `json:"description" is:"required"`
	Status      string          `json:"status" is:"required" oneof:"enabled disabled"`
	Direction   string          `json:"direction" is:"required" oneof:"inbound outbound"`
	Action      string          `json:"action" is:"required" oneof:"allow deny"`
	Priority    uint16          `json:"priority" is:"required"`
	Targets     []FirewallHost  `json:"targets" is:"required"`
	Filters     FirewallFilters `json:"filters" is:"required"`
}

// FirewallFilters narrows a rule. A nil list matches everything.
type FirewallFilters struct {
	Hosts     []FirewallHost     `json:"hosts" is:"nullable"`
	Ports     []string           `json:"ports" is:"nullable"`
	Protocols []FirewallProtocol `json:"protocols" is:"nullable"`
}

// FirewallHost is a rule's target or remote end. A VPC, subnet or instance is given by name.
type FirewallHost struct {
	Type  string `json:"type" is:"required" oneof:"vpc subnet instance ip ip_net"`
	Value string `json:"value" is:"required"`
}

// FirewallProtocol is a protocol that a rule matches. Only ICMP has a value.
type FirewallProtocol struct {
	Type  string      `json:"type" is:"required" oneof:"tcp udp icmp icmp6"`
	Value *ICMPFilter `json:"value"`
}

// ICMPFilter picks ICMP messages.
type ICMPFilter struct {
	Type uint8   `json:"icmp_type" is:"required"`
	Code *string `json:"code"`
}

type storedRule struct {
	FirewallRule
	ID           string    `json:"id"`
	VPCID        string    `json:"vpc_id"`
	TimeCreated  time.Time `json:"time_created"`
	TimeModified time.Time `json:"time_modified"`
}

type rulesView struct {
	Rules []storedRule `json:"rules"`
}

func defaultRules(vpcName string) []FirewallRule {
	wholeVPC := []FirewallHost{{"vpc", vpcName}}
	rule := func(name, description string, filters FirewallFilters) FirewallRule {
		return FirewallRule{name, description, "enabled", "inbound", "allow", 65534, wholeVPC, filters}
	}
	return []FirewallRule{
		rule("allow-icmp", "ICMP from anywhere", FirewallFilters{Protocols: []FirewallProtocol{{Type: "icmp"}}}),
		rule("allow-internal-inbound", "all traffic within the VPC", FirewallFilters{Hosts: wholeVPC}),
		rule("allow-ssh", "SSH from anywhere", FirewallFilters{Ports: []string{"22"}, Protocols: []FirewallProtocol{{Type: "tcp"}}}),
	}
}

// openPorts adds the rule that an administrator would write for a Service.
func (nx *nexus) openPorts(text string) error {
	ports, protocol, _ := strings.Cut(strings.ToLower(text), "/")
	protocol = cmp.Or(protocol, "tcp")
	for _, v := range nx.vpcs.byName {
		rule := FirewallRule{
			"open-" + protocol + "-" + ports, "", "enabled", "inbound", "allow", 65534, []FirewallHost{{"vpc", v.Name}},
			FirewallFilters{Ports: []string{ports}, Protocols: []FirewallProtocol{{Type: protocol}}},
		}
		if !hasWord("tcp udp", protocol) || rule.check(v.Name) != nil {
			return fmt.Errorf("%q is not a port or a range, such as 443 or 5000-5010/udp", text)
		}
		if err := nx.replaceRules(v, append(v.exportRules(), rule)); err != nil {
			return err
		}
		v.firstRules = v.exportRules()
	}
	return nil
}

func viewFirewall(c *call) (any, error) {
	v, err := c.queryVPC()
	if err != nil {
		return nil, err
	}
	return rulesView{v.rules}, nil
}

func updateFirewall(c *call) (any, error) {
	body, err := decode[struct {
		Rules []FirewallRule `json:"rules"`
	}](c)
	if err != nil {
		return nil, err
	}
	v, err := c.queryVPC()
	if err != nil {
		return nil, err
	}
	if err := c.replaceRules(v, body.Rules); err != nil {
		return nil, err
	}
	return rulesView{v.rules}, nil
}

// replaceRules swaps the whole set, and gives every rule a new ID.
func (nx *nexus) replaceRules(v *vpc, rules []FirewallRule) error {
	if len(rules) > maxRules {
		return badValue("rules", "max length %d", maxRules)
	}
	rules = slices.SortedFunc(slices.Values(rules), func(a, b FirewallRule) int { return cmp.Compare(a.Name, b.Name) })
	for i, rule := range rules {
		if i > 0 && rule.Name == rules[i-1].Name {
			return badValue("rules", "Rule names must be unique. Duplicates: [%q]", rule.Name)
		}
		if err := rule.check(v.Name); err != nil {
			return err
		}
	}
	v.rules = convert(rules, func(rule FirewallRule) storedRule {
		return storedRule{rule, nx.random.newID(), v.ID, nx.timers.now, nx.timers.now}
	})
	return nil
}

func (rule FirewallRule) check(vpcName string) error {
	filters := rule.Filters
	for field, length := range map[string]int{
		"targets": len(rule.Targets), "filters.hosts": len(filters.Hosts),
		"filters.ports": len(filters.Ports), "filters.protocols": len(filters.Protocols),
	} {
		if length > maxRuleParts {
			return badValue(field, "max length %d", maxRuleParts)
		}
	}
	for _, host := range slices.Concat(rule.Targets, filters.Hosts) {
		if err := host.check(); err != nil {
			return badBody("%v", err)
		}
		if host.Type == "vpc" && host.Value != vpcName {
			return invalid("cross-VPC firewall target unsupported")
		}
	}
	for _, ports := range filters.Ports {
		if err := checkPortRange(ports); err != nil {
			return badBody("%v", err)
		}
	}
	return checkDescription(rule.Description)
}

func (host FirewallHost) check() error {
	var err error
	switch host.Type {
	case "ip":
		_, err = netip.ParseAddr(host.Value)
	case "ip_net":
		_, err = netip.ParsePrefix(host.Value)
	default:
		err = checkName(host.Value)
	}
	return err
}

func checkPortRange(ports string) error {
	from, to, isRange := strings.Cut(ports, "-")
	if !isRange {
		to = from
	}
	first, firstErr := strconv.ParseUint(from, 10, 16)
	last, lastErr := strconv.ParseUint(to, 10, 16)
	if firstErr != nil || lastErr != nil || first == 0 || first > last {
		return fmt.Errorf("invalid port range %q", ports)
	}
	return nil
}

func (v *vpc) exportRules() []FirewallRule {
	return convert(v.rules, func(stored storedRule) FirewallRule { return stored.FirewallRule })
}

// changedRules names the rules that API writes have added, changed or removed.
func (v *vpc) changedRules() []string {
	now := v.exportRules()
	var names []string
	for _, rule := range slices.Concat(now, v.firstRules) {
		same := func(other FirewallRule) bool { return reflect.DeepEqual(rule, other) }
		if !slices.ContainsFunc(now, same) || !slices.ContainsFunc(v.firstRules, same) {
			names = append(names, rule.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
