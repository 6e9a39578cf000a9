package rack

import (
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

func (nx *nexus) authenticate(authorization string) *user {
	for _, u := range nx.users {
		if authorization == "Bearer "+u.secret && (u.expires.IsZero() || nx.timers.now.Before(u.expires)) {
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
