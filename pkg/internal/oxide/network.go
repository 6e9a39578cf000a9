package oxide

import (
	"context"
	"encoding/json"
	"net/http"
	"net/netip"
)

// VPC is a private network.
type VPC struct {
	Meta
	IPv6Prefix netip.Prefix `json:"ipv6_prefix"`
}

// Subnet is a range of a VPC's addresses.
type Subnet struct {
	Meta
	VPCID     string       `json:"vpc_id"`
	IPv4Block netip.Prefix `json:"ipv4_block"`
	IPv6Block netip.Prefix `json:"ipv6_block"`
}

// IPStack is the IP families that a NIC has.
type IPStack string

// The stacks of a NIC.
const (
	IPv4Only  IPStack = "v4"
	IPv6Only  IPStack = "v6"
	DualStack IPStack = "dual_stack"
)

// NIC is an instance's network interface. External addresses are translated to the primary one's.
type NIC struct {
	Meta
	InstanceID string       `json:"instance_id"`
	VPCID      string       `json:"vpc_id"`
	SubnetID   string       `json:"subnet_id"`
	Primary    bool         `json:"primary"`
	IPs        NICAddresses `json:"ip_stack"`
}

// NICAddresses are a NIC's private addresses, IPv4 first.
type NICAddresses []netip.Addr

// UnmarshalJSON flattens the API's three shapes.
func (a *NICAddresses) UnmarshalJSON(data []byte) error {
	type address struct {
		IP netip.Addr `json:"ip"`
	}
	var stack struct {
		Value struct {
			address
			V4 address `json:"v4"`
			V6 address `json:"v6"`
		} `json:"value"`
	}
	if err := json.Unmarshal(data, &stack); err != nil {
		return err
	}
	*a = nil
	for _, ip := range []netip.Addr{stack.Value.IP, stack.Value.V4.IP, stack.Value.V6.IP} {
		if ip.IsValid() {
			*a = append(*a, ip)
		}
	}
	return nil
}

var (
	vpcs    = collection{path: "/v1/vpcs"}
	subnets = collection{path: "/v1/vpc-subnets"}
)

// VPCList lists the project's VPCs.
func (c *Client) VPCList(ctx context.Context) ([]VPC, error) {
	return list[VPC](ctx, c, c.all(vpcs, "vpc_list"))
}

// VPCView reads a VPC.
func (c *Client) VPCView(ctx context.Context, nameOrID string) (VPC, error) {
	return call[VPC](ctx, c, c.on(vpcs, nameOrID, "vpc_view", http.MethodGet, ""))
}

// VPCSubnetList lists the subnets of a VPC, given by name or ID.
func (c *Client) VPCSubnetList(ctx context.Context, vpc string) ([]Subnet, error) {
	return list[Subnet](ctx, c, request{operation: "vpc_subnet_list", path: subnets.path, query: c.under("vpc", vpc)})
}

// VPCSubnetListNetworkInterfaces lists every NIC in a subnet, given by ID.
func (c *Client) VPCSubnetListNetworkInterfaces(ctx context.Context, id string) ([]NIC, error) {
	return list[NIC](ctx, c, c.on(subnets, id, "vpc_subnet_list_network_interfaces", http.MethodGet, "/network-interfaces"))
}

// InstanceNetworkInterfaceList lists an instance's NICs.
func (c *Client) InstanceNetworkInterfaceList(ctx context.Context, nameOrID string) ([]NIC, error) {
	return list[NIC](ctx, c, request{
		operation: "instance_network_interface_list",
		path:      "/v1/network-interfaces",
		query:     c.under("instance", nameOrID),
		subject:   instances.subject,
	})
}
