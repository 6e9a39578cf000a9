package oxide

import (
	"context"
	"net/http"
)

// MaxGroupMembers is the most instances in an anti-affinity group, stopped ones included.
const MaxGroupMembers = 32

// GroupPolicy says what happens when every sled that fits already has a member.
type GroupPolicy string

// The policies of an anti-affinity group.
const (
	GroupAllow GroupPolicy = "allow"
	GroupFail  GroupPolicy = "fail"
)

// AntiAffinityGroup keeps its members on different sleds.
type AntiAffinityGroup struct {
	Meta
	ProjectID string      `json:"project_id"`
	Policy    GroupPolicy `json:"policy"`
}

// GroupMember is an instance in a group.
type GroupMember struct {
	ID    string   `json:"id"`
	Name  string   `json:"name"`
	State RunState `json:"run_state"`
}

var groups = collection{"/v1/anti-affinity-groups", "anti-affinity-group"}

// AntiAffinityGroupList lists the project's groups.
func (c *Client) AntiAffinityGroupList(ctx context.Context) ([]AntiAffinityGroup, error) {
	return list[AntiAffinityGroup](ctx, c, c.all(groups, "anti_affinity_group_list"))
}

// AntiAffinityGroupView reads a group.
func (c *Client) AntiAffinityGroupView(ctx context.Context, nameOrID string) (AntiAffinityGroup, error) {
	return call[AntiAffinityGroup](ctx, c, c.on(groups, nameOrID, "anti_affinity_group_view", http.MethodGet, ""))
}

// AntiAffinityGroupCreate makes an empty group.
func (c *Client) AntiAffinityGroupCreate(ctx context.Context, name, description string, policy GroupPolicy) (AntiAffinityGroup, error) {
	body := struct {
		Name          string      `json:"name"`
		Description   string      `json:"description"`
		Policy        GroupPolicy `json:"policy"`
		FailureDomain string      `json:"failure_domain"`
	}{name, description, policy, "sled"}
	return call[AntiAffinityGroup](ctx, c, c.all(groups, "anti_affinity_group_create").with(http.MethodPost, body))
}

// AntiAffinityGroupDelete deletes a group, even one that has members.
func (c *Client) AntiAffinityGroupDelete(ctx context.Context, nameOrID string) error {
	return c.delete(ctx, groups, nameOrID, "anti_affinity_group_delete")
}

// AntiAffinityGroupMemberList lists a group's instances.
func (c *Client) AntiAffinityGroupMemberList(ctx context.Context, nameOrID string) ([]GroupMember, error) {
	items, err := list[struct {
		Value GroupMember `json:"value"`
	}](ctx, c, c.on(groups, nameOrID, "anti_affinity_group_member_list", http.MethodGet, "/members"))
	if err != nil {
		return nil, err
	}
	members := make([]GroupMember, len(items))
	for i, item := range items {
		members[i] = item.Value
	}
	return members, nil
}
