package cloudprovider

import (
	"context"

	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpcloud "sigs.k8s.io/karpenter/pkg/cloudprovider"
)

// WithOverlays returns the provider to plan with. It takes the place of Karpenter's overlay.Decorate, so that planning
// and Create apply overlays in one way. Karpenter evaluates them against plain, which is p or a decoration of it.
func WithOverlays(p *CloudProvider, plain karpcloud.CloudProvider) karpcloud.CloudProvider {
	if p.Overlays == nil {
		return plain
	}
	return overlaid{CloudProvider: plain, provider: p}
}

type overlaid struct {
	karpcloud.CloudProvider
	provider *CloudProvider
}

func (o overlaid) GetInstanceTypes(ctx context.Context, nodePool *karpv1.NodePool) ([]*karpcloud.InstanceType, error) {
	types, err := o.CloudProvider.GetInstanceTypes(ctx, nodePool)
	if err != nil {
		return nil, err
	}
	nodeClass, err := o.provider.nodeClass(ctx, nodePool.Spec.Template.Spec.NodeClassRef)
	if err != nil {
		return nil, err
	}
	return o.provider.Offerings.Overlay(nodePool.Name, nodeClass, types)
}
