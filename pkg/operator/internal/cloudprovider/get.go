package cloudprovider

import (
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpcloud "sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instance"
)

// snapshotAge can only make an instance seem to exist for longer: what the snapshot lacks is read by ID.
const snapshotAge = 15 * time.Second

// Get reports an instance in any state and with any mark, because Karpenter removes the Node of one that is not found.
func (p *CloudProvider) Get(ctx context.Context, providerID string) (*karpv1.NodeClaim, error) {
	id, err := ownership.InstanceID(providerID)
	if err != nil {
		return nil, karpcloud.NewNodeClaimNotFoundError(err)
	}
	found, err := p.Inventory.Instances.Get(ctx, id, snapshotAge)
	if oxide.IsGone(err) {
		return nil, karpcloud.NewNodeClaimNotFoundError(err)
	}
	if err != nil {
		return nil, fmt.Errorf("reading instance %s: %w", id, err)
	}
	return claimOf(found), nil
}

// List returns our instances and any other that a claim names, because Karpenter removes the claims of those it lacks.
func (p *CloudProvider) List(ctx context.Context) ([]*karpv1.NodeClaim, error) {
	var claims karpv1.NodeClaimList
	if err := p.Kube.List(ctx, &claims, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("listing NodeClaims: %w", err)
	}
	ours, err := p.Inventory.Instances.Select(ctx, snapshotAge, func(i oxide.Instance) bool {
		_, marked := ownership.Ours(i.Description, p.ClusterID, ownership.NodeClaim)
		return marked
	})
	if err != nil {
		return nil, fmt.Errorf("listing instances: %w", err)
	}
	var listed []*karpv1.NodeClaim
	providerIDs := sets.New[string]()
	for _, found := range ours {
		listed = append(listed, claimOf(found))
		providerIDs.Insert(ownership.ProviderID(found.ID))
	}
	for i := range claims.Items {
		if providerID := claims.Items[i].Status.ProviderID; !providerIDs.Has(providerID) {
			found, err := p.Get(ctx, providerID)
			if err == nil {
				listed = append(listed, found)
			} else if !karpcloud.IsNodeClaimNotFoundError(err) {
				return nil, err
			}
		}
	}
	return listed, nil
}

func claimOf(found oxide.Instance) *karpv1.NodeClaim {
	mark, _ := ownership.ParseMark(found.Description)
	return &karpv1.NodeClaim{
		ObjectMeta: metav1.ObjectMeta{
			Name:              mark.Name,
			Labels:            shapeOf(instance.SizeOf(found)).Labels(),
			CreationTimestamp: metav1.NewTime(found.Created),
		},
		Status: karpv1.NodeClaimStatus{ProviderID: ownership.ProviderID(found.ID), ImageID: instance.OriginOf(found).ImageID},
	}
}
