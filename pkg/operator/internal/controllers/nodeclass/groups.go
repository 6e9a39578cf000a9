package nodeclass

import (
	"context"
	"fmt"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// groups resolves the user's own groups. Managed ones are made at launch.
func (p *pass) groups(ctx context.Context) error {
	var resolved []v1alpha1.ResolvedGroup
	for _, name := range p.nodeClass.Spec.SledSpread.Groups {
		groups, err := p.memos.groups.get(ctx, p, "", p.Rack.AntiAffinityGroupList)
		if err != nil {
			return fmt.Errorf("listing anti-affinity groups: %w", err)
		}
		group, ok := find(groups, name)
		if !ok {
			return problemf("GroupNotFound", "The project has no anti-affinity group %s. Create it or change sledSpread.groups. Its groups: %s.", name, choices(groups))
		}
		resolved = append(resolved, v1alpha1.ResolvedGroup{ID: group.ID, Name: group.Name, Hard: group.Policy == oxide.GroupFail})
	}
	p.nodeClass.Status.AntiAffinityGroups = resolved
	return nil
}
