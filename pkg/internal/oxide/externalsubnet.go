package oxide

import (
	"context"
	"errors"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

// Limits of a rack that no request reveals.
const (
	// MaxSubnetsPerInstance is how many external subnets one instance can hold, of both families together.
	MaxSubnetsPerInstance = 32
	// MaxAttachedSubnets is how many external subnets the switch routes in each family, for all tenants together.
	MaxAttachedSubnets = 512
	// MaxNATEntries is the size of the switch's NAT table in each family, for all tenants together.
	MaxNATEntries = 1024
)

// SubnetPool is a pool of external subnets that is linked to the silo.
type SubnetPool struct {
	Meta
	Version   IPVersion `json:"ip_version"`
	IsDefault bool      `json:"is_default"`
}

// ExternalSubnet is a range of external addresses that the rack routes to one instance, with no translation.
type ExternalSubnet struct {
	Meta
	ProjectID string       `json:"project_id"`
	Subnet    netip.Prefix `json:"subnet"`
	PoolID    string       `json:"subnet_pool_id"`
	// InstanceID is the holder, or empty.
	InstanceID string `json:"instance_id"`
}

// ExternalSubnetCreate asks for Subnet if that is set, and else for any of PrefixLength bits from Pool.
type ExternalSubnetCreate struct {
	Name         string
	Description  string
	Subnet       netip.Prefix
	PrefixLength int
	Pool         PoolSelector
}

// Bits is the length of the family's addresses, and so the prefix length of a subnet of one address.
func (v IPVersion) Bits() int {
	if v == IPv6 {
		return 128
	}
	return 32
}

var externalSubnets = collection{"/v1/external-subnets", "external-subnet"}

// SubnetPoolList lists the silo's subnet pools. It needs a role on the silo.
func (c *Client) SubnetPoolList(ctx context.Context) ([]SubnetPool, error) {
	return list[SubnetPool](ctx, c, request{operation: "subnet_pool_list", path: "/v1/subnet-pools"})
}

// SubnetPoolView reads a subnet pool. Unlike IPPoolView, it needs a role on the silo.
func (c *Client) SubnetPoolView(ctx context.Context, nameOrID string) (SubnetPool, error) {
	return call[SubnetPool](ctx, c, request{operation: "subnet_pool_view", path: "/v1/subnet-pools/" + url.PathEscape(nameOrID)})
}

// ExternalSubnetList lists the project's external subnets.
func (c *Client) ExternalSubnetList(ctx context.Context) ([]ExternalSubnet, error) {
	return list[ExternalSubnet](ctx, c, c.all(externalSubnets, "external_subnet_list"))
}

// ExternalSubnetView reads an external subnet.
func (c *Client) ExternalSubnetView(ctx context.Context, nameOrID string) (ExternalSubnet, error) {
	return call[ExternalSubnet](ctx, c, c.on(externalSubnets, nameOrID, "external_subnet_view", http.MethodGet, ""))
}

// ExternalSubnetCreate allocates a subnet.
func (c *Client) ExternalSubnetCreate(ctx context.Context, spec ExternalSubnetCreate) (ExternalSubnet, error) {
	type allocator struct {
		Type         string        `json:"type"`
		Subnet       netip.Prefix  `json:"subnet,omitzero"`
		PrefixLength *int          `json:"prefix_length,omitempty"`
		Pool         *PoolSelector `json:"pool_selector,omitempty"`
	}
	body := struct {
		Name        string    `json:"name"`
		Description string    `json:"description"`
		Allocator   allocator `json:"allocator"`
	}{spec.Name, spec.Description, allocator{Type: "auto", PrefixLength: &spec.PrefixLength, Pool: &spec.Pool}}
	if spec.Subnet.IsValid() {
		body.Allocator = allocator{Type: "explicit", Subnet: spec.Subnet}
	}
	return call[ExternalSubnet](ctx, c, c.all(externalSubnets, "external_subnet_create").with(http.MethodPost, body))
}

// ExternalSubnetUpdate replaces the description.
func (c *Client) ExternalSubnetUpdate(ctx context.Context, nameOrID, description string) (ExternalSubnet, error) {
	r := c.on(externalSubnets, nameOrID, "external_subnet_update", http.MethodPut, "")
	r.body = struct {
		Description string `json:"description"`
	}{description}
	return call[ExternalSubnet](ctx, c, r)
}

// ExternalSubnetAttach gives a free subnet to an instance.
func (c *Client) ExternalSubnetAttach(ctx context.Context, nameOrID, instanceID string) (ExternalSubnet, error) {
	r := c.on(externalSubnets, nameOrID, "external_subnet_attach", http.MethodPost, "/attach").toSled(c)
	r.body = struct {
		Instance string `json:"instance"`
	}{instanceID}
	return call[ExternalSubnet](ctx, c, r)
}

// ExternalSubnetDetach takes a subnet from whichever instance holds it. The rack refuses that for a free subnet, though
// not for a free floating IP. Here both succeed, so that a detach whose reply was lost can be repeated.
func (c *Client) ExternalSubnetDetach(ctx context.Context, nameOrID string) (ExternalSubnet, error) {
	subnet, err := call[ExternalSubnet](ctx, c, c.on(externalSubnets, nameOrID, "external_subnet_detach", http.MethodPost, "/detach").toSled(c))
	if refusal, ok := errors.AsType[*Error](err); !ok || !strings.Contains(refusal.Message, "is not attached to an instance") {
		return subnet, err
	}
	subnet, viewErr := c.ExternalSubnetView(ctx, nameOrID)
	if viewErr == nil && subnet.InstanceID != "" {
		return ExternalSubnet{}, err
	}
	return subnet, viewErr
}

// ExternalSubnetDelete frees a detached subnet.
func (c *Client) ExternalSubnetDelete(ctx context.Context, nameOrID string) error {
	return c.delete(ctx, externalSubnets, nameOrID, "external_subnet_delete")
}
