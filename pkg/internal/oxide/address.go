package oxide

import (
	"context"
	"encoding/json"
	"net/http"
	"net/netip"
	"net/url"
)

// IPVersion is an address family.
type IPVersion string

// The address families.
const (
	IPv4 IPVersion = "v4"
	IPv6 IPVersion = "v6"
)

// VersionOf returns an address's family.
func VersionOf(ip netip.Addr) IPVersion {
	if ip.Is4() {
		return IPv4
	}
	return IPv6
}

// IPPool is a pool of external addresses that is linked to the silo.
type IPPool struct {
	Meta
	Version IPVersion `json:"ip_version"`
	// Type is "unicast" or "multicast".
	Type      string `json:"pool_type"`
	IsDefault bool   `json:"is_default"`
}

// PoolSelector picks Pool (a name or an ID), or else the silo's default pool, of Version if that is set.
type PoolSelector struct {
	Pool    string
	Version IPVersion
}

// MarshalJSON writes the API's tagged form.
func (s PoolSelector) MarshalJSON() ([]byte, error) {
	body := struct {
		Type    string    `json:"type"`
		Pool    string    `json:"pool,omitempty"`
		Version IPVersion `json:"ip_version,omitempty"`
	}{Type: "explicit", Pool: s.Pool}
	if s.Pool == "" {
		body.Type, body.Version = "auto", s.Version
	}
	return json.Marshal(body)
}

// ExternalIPKind is how an instance came by an external address.
type ExternalIPKind string

// The kinds of external address. SNAT is outbound only, and shared with other instances.
const (
	SNAT      ExternalIPKind = "snat"
	Ephemeral ExternalIPKind = "ephemeral"
	Floating  ExternalIPKind = "floating"
)

// ExternalIP is one of an instance's external addresses.
type ExternalIP struct {
	Kind   ExternalIPKind `json:"kind"`
	IP     netip.Addr     `json:"ip"`
	PoolID string         `json:"ip_pool_id"`
}

// FloatingIP is an external address that can move between instances.
type FloatingIP struct {
	Meta
	ProjectID string     `json:"project_id"`
	IP        netip.Addr `json:"ip"`
	PoolID    string     `json:"ip_pool_id"`
	// InstanceID is the holder, or empty.
	InstanceID string `json:"instance_id"`
}

// FloatingIPCreate asks for the address IP if that is set, and else for any from Pool.
type FloatingIPCreate struct {
	Name        string
	Description string
	IP          netip.Addr
	Pool        PoolSelector
}

var floatingIPs = collection{"/v1/floating-ips", "floating-ip"}

// IPPoolList lists the silo's pools. It needs a role on the silo.
func (c *Client) IPPoolList(ctx context.Context) ([]IPPool, error) {
	return list[IPPool](ctx, c, request{operation: "ip_pool_list", path: "/v1/ip-pools"})
}

// IPPoolView reads a pool.
func (c *Client) IPPoolView(ctx context.Context, nameOrID string) (IPPool, error) {
	return call[IPPool](ctx, c, request{operation: "ip_pool_view", path: "/v1/ip-pools/" + url.PathEscape(nameOrID)})
}

// InstanceExternalIPList lists an instance's external addresses. The API does not page this list.
func (c *Client) InstanceExternalIPList(ctx context.Context, nameOrID string) ([]ExternalIP, error) {
	reply, err := call[page[ExternalIP]](ctx, c, c.on(instances, nameOrID, "instance_external_ip_list", http.MethodGet, "/external-ips"))
	return reply.Items, err
}

// FloatingIPList lists the project's floating IPs.
func (c *Client) FloatingIPList(ctx context.Context) ([]FloatingIP, error) {
	return list[FloatingIP](ctx, c, c.all(floatingIPs, "floating_ip_list"))
}

// FloatingIPView reads a floating IP.
func (c *Client) FloatingIPView(ctx context.Context, nameOrID string) (FloatingIP, error) {
	return call[FloatingIP](ctx, c, c.on(floatingIPs, nameOrID, "floating_ip_view", http.MethodGet, ""))
}

// FloatingIPCreate allocates an address.
func (c *Client) FloatingIPCreate(ctx context.Context, spec FloatingIPCreate) (FloatingIP, error) {
	type allocator struct {
		Type string        `json:"type"`
		IP   netip.Addr    `json:"ip,omitzero"`
		Pool *PoolSelector `json:"pool_selector,omitempty"`
	}
	body := struct {
		Name        string    `json:"name"`
		Description string    `json:"description"`
		Allocator   allocator `json:"address_allocator"`
	}{spec.Name, spec.Description, allocator{Type: "auto", Pool: &spec.Pool}}
	if spec.IP.IsValid() {
		body.Allocator = allocator{Type: "explicit", IP: spec.IP}
	}
	return call[FloatingIP](ctx, c, c.all(floatingIPs, "floating_ip_create").with(http.MethodPost, body))
}

// FloatingIPUpdate replaces the description. Nothing renames an address: Oxide's CCM finds them by name.
func (c *Client) FloatingIPUpdate(ctx context.Context, nameOrID, description string) (FloatingIP, error) {
	r := c.on(floatingIPs, nameOrID, "floating_ip_update", http.MethodPut, "")
	r.body = struct {
		Description string `json:"description"`
	}{description}
	return call[FloatingIP](ctx, c, r)
}

// FloatingIPAttach gives a free address to an instance.
func (c *Client) FloatingIPAttach(ctx context.Context, nameOrID, instanceID string) (FloatingIP, error) {
	r := c.on(floatingIPs, nameOrID, "floating_ip_attach", http.MethodPost, "/attach").toSled(c)
	r.body = struct {
		Kind   string `json:"kind"`
		Parent string `json:"parent"`
	}{"instance", instanceID}
	return call[FloatingIP](ctx, c, r)
}

// FloatingIPDetach takes an address from whichever instance holds it.
func (c *Client) FloatingIPDetach(ctx context.Context, nameOrID string) (FloatingIP, error) {
	return call[FloatingIP](ctx, c, c.on(floatingIPs, nameOrID, "floating_ip_detach", http.MethodPost, "/detach").toSled(c))
}

// FloatingIPDelete frees a detached address.
func (c *Client) FloatingIPDelete(ctx context.Context, nameOrID string) error {
	return c.delete(ctx, floatingIPs, nameOrID, "floating_ip_delete")
}
