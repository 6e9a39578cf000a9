package offering

import (
	"fmt"

	karpcloud "sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instancetype"
)

// Overlays is Karpenter's store of evaluated NodeOverlays.
type Overlays interface {
	ApplyAll(nodePool string, types []*karpcloud.InstanceType) ([]*karpcloud.InstanceType, error)
}

// Overlay applies a NodePool's overlays to its instance types, and keeps their order.
//
// Planning, launching and the published status all come through here. If a launch ignored an overlay's resource, the
// pod that needs it would not fit its own booting node, and every round of planning would launch another.
func (p *Provider) Overlay(nodePool string, nodeClass *v1alpha1.OxideNodeClass, types []*karpcloud.InstanceType) ([]*karpcloud.InstanceType, error) {
	// Overlays are evaluated by NodePool, so a claim made by hand has none.
	if p.Overlays == nil || nodePool == "" {
		return types, nil
	}
	overlaid, err := p.Overlays.ApplyAll(nodePool, types)
	if err != nil {
		return nil, fmt.Errorf("applying NodeOverlays: %w", err)
	}
	// Where real nodes have had less than an overlay promises, they are right.
	for i, instanceType := range overlaid {
		overlaid[i] = instancetype.Correct(nodeClass, instanceType)
	}
	return overlaid, nil
}
