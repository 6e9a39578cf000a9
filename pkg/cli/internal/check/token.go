package check

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/project"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// nearExpiry leaves time for a rotation, which takes a person: a token cannot renew itself.
const nearExpiry = 14 * 24 * time.Hour

const renewToken = "Get a new one with `oxide auth login`."

// Token judges the roles and the expiry of a client's token.
func Token(ctx context.Context, rack *oxide.Client, source string, writesFirewall bool, now time.Time) []Finding {
	var all []Finding
	if roles, err := project.ReadRoles(ctx, rack); err != nil {
		all = one("token-roles", Warning, "Look up the user's roles in the web console.", "the roles of the token from %s are unknown: %v", source, err)
	} else {
		all = judgeRoles(roles, source, writesFirewall)
	}
	expiry, err := project.ReadExpiry(ctx, rack, now)
	if err != nil {
		return slices.Concat(all, one("token-expiry", Warning, "Look up the token in the web console.", "the expiry of the token from %s is unknown: %v", source, err))
	}
	return slices.Concat(all, judgeExpiry(expiry, source, now))
}

func judgeRoles(roles project.Roles, source string, writesFirewall bool) []Finding {
	f := findings{check: "token-roles"}
	needed := oxide.RoleLimitedCollaborator
	if writesFirewall {
		needed = oxide.RoleCollaborator
	}
	grant := fmt.Sprintf("Give the token's user the %s role on the project.", needed)
	switch {
	case !roles.InProject(oxide.RoleLimitedCollaborator):
		f.add(Failure, grant, "the token from %s may not create instances or floating IPs in the project", source)
	case !roles.InProject(needed):
		f.add(Failure, grant, "the token from %s may not write the firewall, which --firewall-mode asks for", source)
	}
	if roles.Silo == "" {
		f.add(Failure, "Give the token's user the viewer role on the silo.", "the token from %s has no role on the silo, so it cannot use images or list IP pools", source)
	}
	dedicated := fmt.Sprintf("Use a dedicated Oxide user with viewer on the silo and %s on the project.", needed)
	switch {
	case project.Includes(roles.Silo, oxide.RoleLimitedCollaborator):
		f.add(Warning, dedicated, "the token from %s has more than it needs: %s on the silo can change every project", source, roles.Silo)
	case roles.Project == oxide.RoleAdmin:
		f.add(Warning, dedicated, "the token from %s has more than it needs: admin on the project can give others access", source)
	}
	fleet := ""
	if roles.FleetViewer {
		fleet = "; it also reads the fleet, which only sled labels need"
	}
	return f.orOK("the token from %s is %s on the silo and %s on the project%s", source, roles.Silo, cmp.Or(roles.Project, "nothing"), fleet)
}

func judgeExpiry(expiry project.Expiry, source string, now time.Time) []Finding {
	if expiry.First.IsZero() {
		return one("token-expiry", OK, "", "the token from %s does not expire", source)
	}
	left := expiry.First.Sub(now)
	when := fmt.Sprintf("in %s, on %s", duration.HumanDuration(left), expiry.First.UTC().Format(time.DateOnly))
	message := fmt.Sprintf("the token from %s expires %s", source, when)
	if expiry.Tokens > 1 {
		message = fmt.Sprintf("the token from %s may expire %s: one of its user's %d tokens does, and the rack does not say which", source, when, expiry.Tokens)
	}
	if left < nearExpiry {
		return one("token-expiry", Warning, renewToken, "%s", message)
	}
	return one("token-expiry", OK, "", "%s", message)
}
