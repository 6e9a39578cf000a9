package oxide

import (
	"context"
	"net/url"
	"time"
)

// GiB is the unit of memory and disk sizes, which the API gives in bytes.
const GiB int64 = 1 << 30

// Meta is what every named object has.
type Meta struct {
	ID          string    `json:"id"`
	Name        string    `json:"name"`
	Description string    `json:"description"`
	Created     time.Time `json:"time_created"`
}

// Metadata lets generic code reach the embedded Meta.
func (m Meta) Metadata() Meta { return m }

// User is the owner of the token.
type User struct {
	ID          string `json:"id"`
	DisplayName string `json:"display_name"`
	SiloID      string `json:"silo_id"`
	SiloName    string `json:"silo_name"`
	SiloAdmin   bool   `json:"silo_admin"`
	FleetViewer bool   `json:"fleet_viewer"`
}

// UserGroup is a group of users.
type UserGroup struct {
	ID          string `json:"id"`
	DisplayName string `json:"display_name"`
}

// AccessToken describes one of the user's tokens.
type AccessToken struct {
	ID      string    `json:"id"`
	Created time.Time `json:"time_created"`
	// Expires is zero for a token that lives for ever.
	Expires time.Time `json:"time_expires"`
}

// SSHKey is one of the user's public keys.
type SSHKey struct {
	Meta
	PublicKey string `json:"public_key"`
}

// Project holds instances, disks, VPCs and floating IPs.
type Project struct{ Meta }

// Role is a role on a silo or a project.
type Role string

// The roles, strongest first.
const (
	RoleAdmin               Role = "admin"
	RoleCollaborator        Role = "collaborator"
	RoleLimitedCollaborator Role = "limited_collaborator"
	RoleViewer              Role = "viewer"
)

// RoleAssignment gives a role to a user or a group.
type RoleAssignment struct {
	IdentityID string `json:"identity_id"`
	Role       Role   `json:"role_name"`
}

// Policy lists the roles on a silo or a project.
type Policy struct {
	Assignments []RoleAssignment `json:"role_assignments"`
}

// Resources are what a silo's quota counts. Memory and storage are in bytes.
type Resources struct {
	CPUs    int64 `json:"cpus"`
	Memory  int64 `json:"memory"`
	Storage int64 `json:"storage"`
}

// Utilization is the silo's quota and what all its projects use of it. It says nothing of free hardware.
type Utilization struct {
	Capacity    Resources `json:"capacity"`
	Provisioned Resources `json:"provisioned"`
}

// Sled is one of the rack's servers.
type Sled struct {
	ID      string `json:"id"`
	Threads int64  `json:"usable_hardware_threads"`
	Memory  int64  `json:"usable_physical_ram"`
}

// SledInstance is an instance, of any silo, that is placed on a sled.
type SledInstance struct {
	ID     string `json:"id"`
	SledID string `json:"active_sled_id"`
}

const projectViewOperation = "project_view"

// CurrentUserView returns the token's user.
func (c *Client) CurrentUserView(ctx context.Context) (User, error) {
	return call[User](ctx, c, request{operation: "current_user_view", path: "/v1/me"})
}

// CurrentUserGroups lists the user's groups.
func (c *Client) CurrentUserGroups(ctx context.Context) ([]UserGroup, error) {
	return list[UserGroup](ctx, c, request{operation: "current_user_groups", path: "/v1/me/groups"})
}

// CurrentUserAccessTokenList lists the user's tokens.
func (c *Client) CurrentUserAccessTokenList(ctx context.Context) ([]AccessToken, error) {
	return list[AccessToken](ctx, c, request{operation: "current_user_access_token_list", path: "/v1/me/access-tokens"})
}

// CurrentUserSSHKeyList lists the user's SSH keys.
func (c *Client) CurrentUserSSHKeyList(ctx context.Context) ([]SSHKey, error) {
	return list[SSHKey](ctx, c, request{operation: "current_user_ssh_key_list", path: "/v1/me/ssh-keys"})
}

// PolicyView returns the roles on the silo.
func (c *Client) PolicyView(ctx context.Context) (Policy, error) {
	return call[Policy](ctx, c, request{operation: "policy_view", path: "/v1/policy"})
}

// ProjectView returns the client's project. One that is not found is NoAccess.
func (c *Client) ProjectView(ctx context.Context) (Project, error) {
	return call[Project](ctx, c, request{operation: projectViewOperation, path: c.projectPath()})
}

// ProjectPolicyView returns the roles on the project.
func (c *Client) ProjectPolicyView(ctx context.Context) (Policy, error) {
	return call[Policy](ctx, c, request{operation: "project_policy_view", path: c.projectPath() + "/policy"})
}

func (c *Client) projectPath() string { return "/v1/projects/" + url.PathEscape(c.config.Project) }

// UtilizationView returns the silo's quota and its use.
func (c *Client) UtilizationView(ctx context.Context) (Utilization, error) {
	return call[Utilization](ctx, c, request{operation: "utilization_view", path: "/v1/utilization"})
}

// SledList needs a fleet role.
func (c *Client) SledList(ctx context.Context) ([]Sled, error) {
	return list[Sled](ctx, c, request{operation: "sled_list", path: "/v1/system/hardware/sleds"})
}

// SledInstanceList needs a fleet role.
func (c *Client) SledInstanceList(ctx context.Context, sledID string) ([]SledInstance, error) {
	path := "/v1/system/hardware/sleds/" + url.PathEscape(sledID) + "/instances"
	return list[SledInstance](ctx, c, request{operation: "sled_instance_list", path: path})
}
