package rack

import "slices"

const (
	groupNoun       = "anti_affinity_group"
	maxGroupMembers = 32
)

type group struct {
	identity
	policy  string
	members []*instance
}

type groupCreate struct {
	Name          string `json:"name" is:"required name"`
	Description   string `json:"description" is:"required"`
	Policy        string `json:"policy" is:"required" oneof:"allow fail"`
	FailureDomain string `json:"failure_domain" is:"required" oneof:"sled"`
}

type groupView struct {
	identity
	ProjectID     string `json:"project_id"`
	Policy        string `json:"policy"`
	FailureDomain string `json:"failure_domain"`
}

func (g *group) view() groupView { return groupView{g.identity, g.parent, g.policy, "sled"} }

func (g *group) export() Group {
	return Group{g.ID, g.Name, g.Description, g.policy, convert(g.members, func(inst *instance) string { return inst.ID })}
}

func listGroups(c *call) (any, error) { return listInProject(c, &c.groups, (*group).view) }

func viewGroup(c *call) (any, error) { return viewTarget(c, &c.groups, groupNoun, (*group).view) }

func createGroup(c *call) (any, error) {
	from, body, err := creation[groupCreate](c)
	if err != nil {
		return nil, err
	}
	id, err := claimName(c.nexus, &c.groups, from, body.Name, body.Description)
	if err != nil {
		return nil, err
	}
	g := &group{identity: id, policy: body.Policy}
	c.groups.add(g)
	return g.view(), nil
}

func deleteGroup(c *call) error {
	g, err := target(c, &c.groups, groupNoun)
	if err != nil {
		return err
	}
	for _, inst := range g.members {
		inst.groups = without(inst.groups, g)
	}
	c.groups.remove(g)
	return nil
}

type memberView struct {
	Type  string `json:"type"`
	Value struct {
		ID    string   `json:"id"`
		Name  string   `json:"name"`
		State RunState `json:"run_state"`
	} `json:"value"`
}

func listGroupMembers(c *call) (any, error) {
	g, err := target(c, &c.groups, groupNoun)
	if err != nil {
		return nil, err
	}
	return list(c, tableOf(g.members), everything, func(inst *instance) memberView {
		view := memberView{Type: "instance"}
		view.Value.ID, view.Value.Name, view.Value.State = inst.ID, inst.Name, inst.state
		return view
	})
}

func (nx *nexus) joinGroups(inst *instance, groups []string) error {
	for _, nameOrID := range groups {
		g, err := nx.groups.find(inst.parent, nameOrID)
		switch {
		case err != nil || g.project != inst.project:
			return notFound(nx.groups.kind, nameOrID)
		case slices.Contains(inst.groups, g):
			continue
		case len(g.members) >= maxGroupMembers:
			return invalid("Anti-affinity group already has maximum allowed members (%d)", maxGroupMembers)
		case len(inst.groups) >= maxGroupsPerInstance:
			return invalid("Instance already belongs to maximum allowed anti-affinity groups (%d)", maxGroupsPerInstance)
		}
		g.members, inst.groups = append(g.members, inst), append(inst.groups, g)
	}
	return nil
}
