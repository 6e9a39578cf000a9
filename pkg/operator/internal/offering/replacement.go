package offering

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/capacity"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instancetype"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/launchtemplate"
)

// ReplacementCheck says whether a node can be replaced by one of its own shape.
type ReplacementCheck struct {
	// Shortage is why the replacement cannot be launched first. It is nil if it can.
	Shortage *capacity.Refusal
	// FitsAfter means that it can be launched once the node is gone.
	FitsAfter bool
	// ReservationID is the one that a reserved node of that shape has.
	ReservationID string
}

// CheckReplacement judges the replacement of one of a NodePool's nodes.
func (p *Provider) CheckReplacement(ctx context.Context, claim *karpv1.NodeClaim, nodePool *karpv1.NodePool, nodeClass *v1alpha1.OxideNodeClass) (ReplacementCheck, error) {
	shape, err := instancetype.ParseShape(claim.Labels[corev1.LabelInstanceTypeStable])
	if err != nil {
		return ReplacementCheck{}, err
	}
	now, err := p.limits(ctx, nodePool, nodeClass)
	if err != nil {
		return ReplacementCheck{}, err
	}
	size := launchtemplate.NewSize(shape, v1alpha1.CPUPlatform(claim.Labels[v1alpha1.LabelCPUPlatform]))
	check := ReplacementCheck{
		Shortage:      now.headroom.Shortage(nodePool.Name, now.template.Need(size)),
		FitsAfter:     now.fitsAfterRemoval(size),
		ReservationID: topology{nodePool: nodePool.Name}.reservationID(shape),
	}
	if check.Shortage == nil {
		check.Shortage = now.template.Unavailable(now.backoffs, size)
	}
	return check, nil
}

// RecordRemoval keeps the quota of a reserved node that is being rolled or repaired for its replacement,
// and so from pods that wait for other NodePools or shapes. It ignores any other claim.
func (p *Provider) RecordRemoval(claim *karpv1.NodeClaim) {
	shape, err := instancetype.ParseShape(claim.Labels[corev1.LabelInstanceTypeStable])
	if err != nil || claim.Labels[karpv1.CapacityTypeLabelKey] != karpv1.CapacityTypeReserved {
		return
	}
	for _, condition := range claim.Status.Conditions {
		reason := karpv1.DisruptionReason(condition.Reason)
		if condition.Type == karpv1.ConditionTypeDisruptionReason && (reason == karpv1.DisruptionReasonDrifted || reason == karpv1.DisruptionReasonUnhealthy) {
			nodePool, chosen := claim.Labels[karpv1.NodePoolLabelKey], condition.LastTransitionTime.Time
			p.record(nodePool, func(a *activity) {
				if chosen.After(a.disrupted) {
					a.disrupted = chosen
				}
			})
			p.Quota.HoldForReplacement(claim.UID, capacity.ReplacementHold{
				NodePool:  nodePool,
				Resources: oxide.Resources{CPUs: shape.CPUs, Memory: shape.MemoryGiB * oxide.GiB, Storage: launchtemplate.StorageOf(claim)},
			})
		}
	}
}
