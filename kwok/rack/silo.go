package rack

import (
	"cmp"
	"time"
)

type sshKey struct {
	identity
	PublicKey string `json:"public_key"`
	UserID    string `json:"silo_user_id"`
}

// principalView is a user or a group of users.
type principalView struct {
	ID           string    `json:"id"`
	DisplayName  string    `json:"display_name"`
	SiloID       string    `json:"silo_id"`
	TimeCreated  time.Time `json:"time_created"`
	TimeModified time.Time `json:"time_modified"`
}

func (c *call) principal(id *identity) principalView {
	return principalView{id.ID, id.Name, c.siloID, id.TimeCreated, id.TimeModified}
}

func ping(*call) (any, error) {
	return struct {
		Status string `json:"status"`
	}{"ok"}, nil
}

func viewCurrentUser(c *call) (any, error) {
	return struct {
		principalView
		SiloName    string `json:"silo_name"`
		SiloAdmin   bool   `json:"silo_admin"`
		FleetViewer bool   `json:"fleet_viewer"`
	}{c.principal(&c.user.identity), c.config.Silo, c.user.roles.Silo == Admin, c.user.roles.FleetViewer}, nil
}

func listTokens(c *call) (any, error) {
	type tokenView struct {
		ID          string     `json:"id"`
		TimeCreated time.Time  `json:"time_created"`
		TimeExpires *time.Time `json:"time_expires"`
	}
	return listByID(c, []*identity{&c.user.token}, func(token *identity) tokenView {
		return tokenView{token.ID, token.TimeCreated, optionalTime(c.user.expires)}
	})
}

func listUserGroups(c *call) (any, error) {
	return listByID(c, []*identity{&c.user.group}, c.principal)
}

func listSSHKeys(c *call) (any, error) {
	return list(c, &c.sshKeys, everything, func(key *sshKey) sshKey { return sshKey{key.identity, key.PublicKey, c.user.ID} })
}

func viewProject(c *call) (any, error) {
	p, err := visible(c, &c.projects, "", c.param)
	if err != nil {
		return nil, err
	}
	return p.identity, nil
}

func viewSiloPolicy(c *call) (any, error) {
	return c.policy(func(roles Roles) Role { return roles.Silo }), nil
}

func viewProjectPolicy(c *call) (any, error) {
	p, err := visible(c, &c.projects, "", c.param)
	if err != nil {
		return nil, err
	}
	return c.policy(func(roles Roles) Role {
		if p != c.project {
			return ""
		}
		return roles.Project
	}), nil
}

type policyView struct {
	Assignments []roleAssignment `json:"role_assignments"`
}

type roleAssignment struct {
	ID   string `json:"identity_id"`
	Type string `json:"identity_type"`
	Role Role   `json:"role_name"`
}

func (nx *nexus) policy(roleOf func(Roles) Role) policyView {
	policy := policyView{[]roleAssignment{}}
	for _, u := range nx.users {
		assignment := roleAssignment{u.ID, "silo_user", roleOf(u.roles)}
		if u.roles.ViaGroup {
			assignment.ID, assignment.Type = u.group.ID, "silo_group"
		}
		if assignment.Role != "" {
			policy.Assignments = append(policy.Assignments, assignment)
		}
	}
	return policy
}

func viewUtilization(c *call) (any, error) {
	return struct {
		Capacity    Resources `json:"capacity"`
		Provisioned Resources `json:"provisioned"`
	}{c.capacity.quota, c.capacity.provisioned()}, nil
}

func optionalTime(t time.Time) *time.Time {
	if t.IsZero() {
		return nil
	}
	return new(t.UTC())
}

func (nx *nexus) addProject(name string) (*project, error) {
	id, err := declare(nx, &nx.projects, nil, "", name)
	if err != nil {
		return nil, err
	}
	p := &project{id}
	p.project = p
	nx.projects.add(p)
	return p, nil
}

func (nx *nexus) ensureProject(name string) (*project, error) {
	if p, err := nx.projects.find("", cmp.Or(name, nx.project.Name)); err == nil {
		return p, nil
	}
	p, err := nx.addProject(name)
	if err != nil {
		return nil, err
	}
	return p, nx.addSubnet(p, Subnet{Name: "default"})
}

func (nx *nexus) addSSHKey(spec SSHKey) error {
	id, err := declare(nx, &nx.sshKeys, nil, spec.ID, spec.Name)
	if err != nil {
		return err
	}
	nx.sshKeys.add(&sshKey{identity: id, PublicKey: cmp.Or(spec.PublicKey, "ssh-ed25519 simulated "+spec.Name)})
	return nil
}

type project struct{ identity }
