package corepatch

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpcloud "sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/offering"
)

// SpotAsOnDemand returns a provider that launches a claim for spot as on-demand, if its NodePool allows that.
//
// Where a NodePool does not rule spot out, consolidation requires every replacement to be spot, without looking whether
// any is offered (computeConsolidation in pkg/controllers/disruption/consolidation.go). A rack has none, so such a
// NodePool would never get a smaller node. The stored claim is left as it is.
func SpotAsOnDemand(provider karpcloud.CloudProvider, kube client.Reader) karpcloud.CloudProvider {
	return spotRewriter{CloudProvider: provider, kube: kube}
}

type spotRewriter struct {
	karpcloud.CloudProvider
	kube client.Reader
}

func (r spotRewriter) Create(ctx context.Context, claim *karpv1.NodeClaim) (*karpv1.NodeClaim, error) {
	const key = karpv1.CapacityTypeLabelKey
	asked, name := scheduling.NewNodeSelectorRequirementsWithMinValues(claim.Spec.Requirements...).Get(key), claim.Labels[karpv1.NodePoolLabelKey]
	if asked.Len() != 1 || !asked.Has(karpv1.CapacityTypeSpot) || name == "" {
		return r.CloudProvider.Create(ctx, claim)
	}
	nodePool := &karpv1.NodePool{}
	err := r.kube.Get(ctx, client.ObjectKey{Name: name}, nodePool)
	if client.IgnoreNotFound(err) != nil {
		return nil, fmt.Errorf("reading NodePool %s: %w", name, err)
	}
	if err == nil && offering.AllowsCapacityType(nodePool, karpv1.CapacityTypeOnDemand) {
		claim = claim.DeepCopy()
		claim.Spec.Requirements = append(
			slices.DeleteFunc(claim.Spec.Requirements, func(r karpv1.NodeSelectorRequirementWithMinValues) bool { return r.Key == key }),
			karpv1.NodeSelectorRequirementWithMinValues{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{karpv1.CapacityTypeOnDemand}})
	}
	return r.CloudProvider.Create(ctx, claim)
}
