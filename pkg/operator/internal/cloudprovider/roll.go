package cloudprovider

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/capacity"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instancetype"
)

// Outlook says whether a node can be replaced by one of its own shape.
type Outlook struct {
	// Shortage is why the replacement cannot be launched first. It is nil if it can.
	Shortage *capacity.Refusal
	// FitsAfter means that it can be launched once the node is gone.
	FitsAfter bool
	// ClassReserves and PoolReserves say whether the NodeClass offers reserved capacity, and the NodePool takes it.
	ClassReserves, PoolReserves bool
	// ReservationID is the one that a reserved node of that shape has.
	ReservationID string
}

// Outlook judges the replacement of one of a NodePool's nodes.
func (p *CloudProvider) Outlook(ctx context.Context, nodePool *karpv1.NodePool, claim *karpv1.NodeClaim) (Outlook, error) {
	shape, err := instancetype.ParseShape(claim.Labels[corev1.LabelInstanceTypeStable])
	if err != nil {
		return Outlook{}, err
	}
	nodeClass, err := p.nodeClass(ctx, nodePool.Spec.Template.Spec.NodeClassRef)
	if err != nil {
		return Outlook{}, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	now, err := p.market(ctx, nodePool, nodeClass)
	if err != nil {
		return Outlook{}, err
	}
	v := variant{platform: v1alpha1.CPUPlatform(claim.Labels[v1alpha1.LabelCPUPlatform])}
	outlook := Outlook{
		Shortage:      now.room.Shortage(nodePool.Name, now.template.Need(v.size(shape))),
		FitsAfter:     now.canRelaunch(shape, v),
		ClassReserves: nodeClass.Spec.ReservedCapacity,
		PoolReserves:  requirementsOf(nodePool).Get(karpv1.CapacityTypeLabelKey).Has(karpv1.CapacityTypeReserved),
		ReservationID: site{nodePool: nodePool.Name}.reservationID(shape),
	}
	if outlook.Shortage == nil {
		outlook.Shortage = now.template.Resting(now.rests, v.size(shape))
	}
	return outlook, nil
}
