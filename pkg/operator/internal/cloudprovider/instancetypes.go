package cloudprovider

import (
	"context"
	"fmt"

	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpcloud "sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instance"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instancetype"
)

// GetInstanceTypes lists every shape, with those unavailable that the quota or a recent refusal rules out.
// Once the zone is known it sends no request to the rack.
func (p *CloudProvider) GetInstanceTypes(ctx context.Context, nodePool *karpv1.NodePool) ([]*karpcloud.InstanceType, error) {
	nodeClass, err := p.nodeClass(ctx, nodePool.Spec.Template.Spec.NodeClassRef)
	if err != nil {
		return nil, err
	}
	where, err := p.site(ctx, nodePool.Name)
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	now, err := p.market(ctx, nodePool, nodeClass)
	if err != nil {
		return nil, err
	}
	m := p.menus[nodePool.UID]
	if m == nil || m.key != instancetype.PredictionKey(nodeClass) || !m.lists(now.inUse) {
		m = newMenu(nodeClass, where, p.Catalogue.Entries(now.inUse...))
		p.menus[nodePool.UID] = m
	}
	m.used = p.Clock.Now()
	return m.instanceTypes(now), nil
}

func (p *CloudProvider) site(ctx context.Context, nodePool string) (site, error) {
	identity, err := p.Inventory.Client.Identity(ctx)
	if err != nil {
		return site{}, fmt.Errorf("reading the rack's zone: %w", err)
	}
	return site{nodePool: nodePool, region: identity.Region, zone: identity.Zone}, nil
}

// market gathers what is known now. The caller holds p.mu.
func (p *CloudProvider) market(ctx context.Context, nodePool *karpv1.NodePool, nodeClass *v1alpha1.OxideNodeClass) (*market, error) {
	nodes, err := p.fleet(ctx, nodePool.Name)
	if err != nil {
		return nil, err
	}
	template := templateOf(nodeClass, ownership.Mark{Cluster: p.ClusterID, Kind: ownership.NodePool, Name: nodePool.Name, UID: nodePool.UID})
	now := &market{
		nodePool: nodePool.Name, template: template, variants: variantsOf(nodeClass),
		room: p.ledger.Room(), rests: p.refusals.Rests(),
		inUse: nodes.shapes, freedStorage: nodes.freedStorage(template.Need(instance.Size{}).Storage),
	}
	// A node frees its place on a sled and its addresses too, which may cure a refusal. Once a removal has
	// failed to, more would only empty the NodePool.
	if now.lasting = now.rests; !p.history.of(nodePool.Name).lacksSuccessor() {
		now.lasting = now.rests.Lasting()
	}
	requirements := requirementsOf(nodePool)
	for i, v := range now.variants {
		if accepts(requirements, map[string]string{v1alpha1.LabelCPUPlatform: string(v.platform)}) {
			now.allowed |= 1 << i
		}
	}
	return now, nil
}

func requirementsOf(nodePool *karpv1.NodePool) scheduling.Requirements {
	requirements := scheduling.NewNodeSelectorRequirementsWithMinValues(nodePool.Spec.Template.Spec.Requirements...)
	requirements.Add(scheduling.NewLabelRequirements(nodePool.Spec.Template.Labels).Values()...)
	return requirements
}
