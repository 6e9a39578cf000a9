package rack

import (
	"encoding/hex"
	"errors"
	"net/http"
	"slices"
	"time"
)

// Role is a role in a silo or a project. The empty role gives no access.
type Role string

// The roles, from the weakest.
const (
	Viewer              Role = "viewer"
	LimitedCollaborator Role = "limited_collaborator"
	Collaborator        Role = "collaborator"
	Admin               Role = "admin"
)

var roleOrder = []Role{"", Viewer, LimitedCollaborator, Collaborator, Admin}

func (role Role) includes(other Role) bool {
	return slices.Index(roleOrder, role) >= slices.Index(roleOrder, other)
}

// Roles is what a token's user may do.
type Roles struct {
	// Silo must be at least [Viewer] to read images and list pools. It applies in every project too.
	Silo    Role `yaml:"silo"`
	Project Role `yaml:"project"`
	// FleetViewer may read sleds.
	FleetViewer bool `yaml:"fleetViewer"`
	// ViaGroup grants the roles to a group that the user is in, rather than to the user.
	ViaGroup bool `yaml:"viaGroup"`
}

// user is a user with one token and one group.
type user struct {
	identity
	group, token identity
	secret       string
	expires      time.Time
	roles        Roles
}

// AddToken makes a new user and returns their token. The zero time never expires.
func (r *Rack) AddToken(roles Roles, expires time.Time) string {
	defer r.lock()()
	var secret [20]byte
	_, _ = r.source.Read(secret[:]) // It never fails.
	u := &user{
		identity: r.newIdentity(nil, "operator", ""), group: r.newIdentity(nil, "operators", ""), token: r.newIdentity(nil, "", ""),
		secret: "oxide-token-" + hex.EncodeToString(secret[:]), expires: expires, roles: roles,
	}
	r.users = append(r.users, u)
	return u.secret
}

// RevokeToken makes a token answer 401 from now on.
func (r *Rack) RevokeToken(token string) error {
	return r.withUser(token, func(u *user) { r.users = without(r.users, u) })
}

// SetRoles changes the roles of a token's user.
func (r *Rack) SetRoles(token string, roles Roles) error {
	return r.withUser(token, func(u *user) { u.roles = roles })
}

// SetProjectAccess takes the project from all users, or gives it back. Without access, the project
// and everything in it answers 404, just as if it had been deleted.
func (r *Rack) SetProjectAccess(allowed bool) {
	defer r.lock()()
	r.projectHidden = !allowed
}

func (r *Rack) withUser(token string, do func(*user)) error {
	defer r.lock()()
	i := slices.IndexFunc(r.users, func(u *user) bool { return u.secret == token })
	if i < 0 {
		return errors.New("the rack has no such token")
	}
	do(r.users[i])
	return nil
}

func (r *Rack) authenticate(authorization string) *user {
	for _, u := range r.users {
		if authorization == "Bearer "+u.secret && (u.expires.IsZero() || r.now.Before(u.expires)) {
			return u
		}
	}
	return nil
}

// roleIn returns the caller's role in a project, or in the silo for nil.
func (c *call) roleIn(p *project) Role {
	switch roles := c.user.roles; {
	case p != c.project:
		return roles.Silo
	case c.projectHidden:
		return ""
	case roles.Project.includes(roles.Silo):
		return roles.Project
	default:
		return roles.Silo
	}
}

func forbidUnless(allowed bool) error {
	if !allowed {
		return statusError(http.StatusForbidden)
	}
	return nil
}
