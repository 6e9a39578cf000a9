package oxide

import (
	"context"
	"encoding/json"
	"net/http"
)

// The API's limits for a VPC's firewall.
const (
	MaxFirewallRules = 1024
	// MaxFirewallRuleItems bounds each of a rule's targets, hosts, ports and protocols.
	MaxFirewallRuleItems = 256
)

type (
	// RuleStatus says whether a rule is in force.
	RuleStatus string
	// RuleDirection is the way of the traffic that a rule matches.
	RuleDirection string
	// RuleAction is what a rule does to the traffic it matches.
	RuleAction string
	// EndpointType is how a rule names a target or a remote host.
	EndpointType string
)

// The values of a rule's fields. VPCs, subnets and instances are given by name.
const (
	RuleEnabled  RuleStatus = "enabled"
	RuleDisabled RuleStatus = "disabled"

	Inbound  RuleDirection = "inbound"
	Outbound RuleDirection = "outbound"

	Allow RuleAction = "allow"
	Deny  RuleAction = "deny"

	EndpointVPC      EndpointType = "vpc"
	EndpointSubnet   EndpointType = "subnet"
	EndpointInstance EndpointType = "instance"
	EndpointIP       EndpointType = "ip"
	EndpointIPNet    EndpointType = "ip_net"
)

// FirewallRule holds every field that can be written, so that others' rules survive a rewrite.
type FirewallRule struct {
	Name        string        `json:"name"`
	Description string        `json:"description"`
	Status      RuleStatus    `json:"status"`
	Direction   RuleDirection `json:"direction"`
	Action      RuleAction    `json:"action"`
	// Priority: the lower number wins.
	Priority int                `json:"priority"`
	Targets  []FirewallEndpoint `json:"targets"`
	Filters  FirewallFilters    `json:"filters"`
}

// FirewallEndpoint is a rule's target or remote host.
type FirewallEndpoint struct {
	Type  EndpointType `json:"type"`
	Value string       `json:"value"`
}

// FirewallFilters must all match. A nil filter matches everything; an empty one is kept as it came.
type FirewallFilters struct {
	Hosts []FirewallEndpoint `json:"hosts,omitzero"`
	// Ports are "80" or "30000-32767".
	Ports     []string           `json:"ports,omitzero"`
	Protocols []FirewallProtocol `json:"protocols,omitzero"`
}

// FirewallProtocol is "tcp", "udp", "icmp" or "icmp6".
type FirewallProtocol struct {
	Type string `json:"type"`
	// Value is the ICMP filter, carried unread.
	Value json.RawMessage `json:"value,omitempty"`
}

type firewallRules struct {
	Rules []FirewallRule `json:"rules"`
}

func (c *Client) firewall(operation, vpc string) request {
	return request{operation: operation, path: "/v1/vpc-firewall-rules", query: c.under("vpc", vpc)}
}

// VPCFirewallRulesView returns all rules of a VPC, given by name or ID.
func (c *Client) VPCFirewallRulesView(ctx context.Context, vpc string) ([]FirewallRule, error) {
	r := c.firewall("vpc_firewall_rules_view", vpc)
	reply, err := call[firewallRules](ctx, c, r)
	// Writing back a set that was misread as empty would erase every rule.
	if err == nil && reply.Rules == nil {
		return nil, &Error{Operation: r.operation, Class: RetryLater, cause: errNotTheAPI}
	}
	return reply.Rules, err
}

// VPCFirewallRulesUpdate replaces all rules of a VPC. The last writer wins, and an error may follow a stored change.
func (c *Client) VPCFirewallRulesUpdate(ctx context.Context, vpc string, rules []FirewallRule) ([]FirewallRule, error) {
	r := c.firewall("vpc_firewall_rules_update", vpc).with(http.MethodPut, firewallRules{orEmpty(rules)})
	reply, err := call[firewallRules](ctx, c, r)
	return reply.Rules, err
}
