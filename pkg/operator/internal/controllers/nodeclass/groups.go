package nodeclass

import (
	"context"
	"fmt"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// resolveGroups resolves the user's own groups. Managed ones are made at launch.
func resolveGroups(ctx context.Context, l *lookups, nodeClass *v1alpha1.OxideNodeClass) error {
	var resolved []v1alpha1.ResolvedGroup
	for _, name := range nodeClass.Spec.SledSpread.Groups {
		groups, err := l.groups.get(ctx, l, "", l.rack.AntiAffinityGroupList)
		if err != nil {
			return fmt.Errorf("listing anti-affinity groups: %w", err)
		}
		group, ok := find(groups, name)
		if !ok {
			return problemf("GroupNotFound", "The project has no anti-affinity group %s. Create it or change sledSpread.groups. Its groups: %s.", name, choices(groups))
		}
		resolved = append(resolved, v1alpha1.ResolvedGroup{ID: group.ID, Name: group.Name, Hard: group.Policy == oxide.GroupFail})
	}
	nodeClass.Status.AntiAffinityGroups = resolved
	return nil
}
