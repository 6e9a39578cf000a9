package project

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// Roles is what a token's user may do, directly or through a group. An empty role is none.
type Roles struct {
	Silo, Project oxide.Role
	FleetViewer   bool
}

var weakestFirst = []oxide.Role{"", oxide.RoleViewer, oxide.RoleLimitedCollaborator, oxide.RoleCollaborator, oxide.RoleAdmin}

// Includes reports whether a role allows all that another does.
func Includes(role, other oxide.Role) bool {
	return slices.Index(weakestFirst, role) >= slices.Index(weakestFirst, other)
}

// InProject reports whether the user has a role in the project. A role on the silo applies in every project.
func (r Roles) InProject(role oxide.Role) bool {
	return Includes(r.Project, role) || Includes(r.Silo, role)
}

// ReadRoles works out the roles of the token's user.
func ReadRoles(ctx context.Context, rack *oxide.Client) (Roles, error) {
	identity, err := rack.Identity(ctx)
	if err != nil {
		return Roles{}, err
	}
	groups, err := rack.CurrentUserGroups(ctx)
	if err != nil {
		return Roles{}, fmt.Errorf("listing the user's groups: %w", err)
	}
	ids := []string{identity.User.ID}
	for _, group := range groups {
		ids = append(ids, group.ID)
	}
	project, err := rack.ProjectPolicyView(ctx)
	if err != nil {
		return Roles{}, fmt.Errorf("reading the project's roles: %w", err)
	}
	// The rack may refuse the silo's policy to a user who has no role in it.
	silo, err := rack.PolicyView(ctx)
	if err != nil && !oxide.IsNoAccess(err) && !oxide.IsMissing(err) {
		return Roles{}, fmt.Errorf("reading the silo's roles: %w", err)
	}
	roles := Roles{Silo: strongest(silo, ids), Project: strongest(project, ids), FleetViewer: identity.User.FleetViewer}
	if identity.User.SiloAdmin {
		roles.Silo = oxide.RoleAdmin
	}
	return roles, nil
}

func strongest(policy oxide.Policy, ids []string) oxide.Role {
	var role oxide.Role
	for _, assignment := range policy.Assignments {
		if slices.Contains(ids, assignment.IdentityID) && Includes(assignment.Role, role) {
			role = assignment.Role
		}
	}
	return role
}

// Expiry is what can be known of a token's end: the API lists a user's tokens, but not which one is calling.
type Expiry struct {
	// First is when the first of the user's live tokens expires, or zero if none does.
	First  time.Time
	Tokens int
}

// ReadExpiry looks at the tokens of the token's user.
func ReadExpiry(ctx context.Context, rack *oxide.Client, now time.Time) (Expiry, error) {
	tokens, err := rack.CurrentUserAccessTokenList(ctx)
	if err != nil {
		return Expiry{}, fmt.Errorf("listing the user's tokens: %w", err)
	}
	var expiry Expiry
	for _, token := range tokens {
		if token.Expires.IsZero() {
			expiry.Tokens++
		} else if token.Expires.After(now) {
			expiry.Tokens++
			if expiry.First.IsZero() || token.Expires.Before(expiry.First) {
				expiry.First = token.Expires
			}
		}
	}
	return expiry, nil
}
