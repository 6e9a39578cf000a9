package offering

import (
	"cmp"
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/capacity"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instancetype"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/launchtemplate"
)

// annotationAwaitsReplacement is on a NodePool that has lost a reserved node to a roll or a repair, and has launched
// none since. Its value is when Karpenter chose that node. It is stored so that a restart costs no further node.
const annotationAwaitsReplacement = v1alpha1.Group + "/awaits-replacement"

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
	return ReplacementCheck{
		Shortage:      cmp.Or(now.falseLabels, now.headroom.Shortage(nodePool.Name, now.template.Need(size)), now.template.Unavailable(now.backoffs, size)),
		FitsAfter:     now.fitsAfterRemoval(size),
		ReservationID: topology{nodePool: nodePool.Name}.reservationID(shape),
	}, nil
}

// RecordRemoval keeps the quota of a reserved node that is being rolled or repaired for its replacement,
// and so from pods that wait for other NodePools or shapes. It ignores any other claim.
func (p *Provider) RecordRemoval(ctx context.Context, claim *karpv1.NodeClaim) {
	shape, err := instancetype.ParseShape(claim.Labels[corev1.LabelInstanceTypeStable])
	if err != nil || claim.Labels[karpv1.CapacityTypeLabelKey] != karpv1.CapacityTypeReserved {
		return
	}
	for _, condition := range claim.Status.Conditions {
		reason := karpv1.DisruptionReason(condition.Reason)
		if condition.Type == karpv1.ConditionTypeDisruptionReason && (reason == karpv1.DisruptionReasonDrifted || reason == karpv1.DisruptionReasonUnhealthy) {
			nodePool, chosen := claim.Labels[karpv1.NodePoolLabelKey], condition.LastTransitionTime.Time
			if chosen.After(p.last(nodePool).launched) {
				p.storeRemoval(ctx, nodePool, chosen)
			}
			p.Quota.HoldForReplacement(claim.UID, capacity.ReplacementHold{
				NodePool:  nodePool,
				Resources: oxide.Resources{CPUs: shape.CPUs, Memory: shape.MemoryGiB * oxide.GiB, Storage: launchtemplate.StorageOf(claim)},
			})
		}
	}
}

// removalOf returns when the node was chosen whose replacement a NodePool awaits, or zero.
func removalOf(nodePool *karpv1.NodePool) time.Time {
	chosen, _ := time.Parse(time.RFC3339, nodePool.Annotations[annotationAwaitsReplacement])
	return chosen
}

// storeRemoval records a later removal on a NodePool, or with the zero time that it awaits no replacement.
// An error is only logged: Karpenter repeats each Delete, and a record that a launch has overtaken counts for nothing.
func (p *Provider) storeRemoval(ctx context.Context, name string, chosen time.Time) {
	stored := &karpv1.NodePool{}
	err := p.Kube.Get(ctx, client.ObjectKey{Name: name}, stored)
	switch nodePool := stored.DeepCopy(); {
	case err != nil:
	case chosen.After(removalOf(stored)):
		metav1.SetMetaDataAnnotation(&nodePool.ObjectMeta, annotationAwaitsReplacement, chosen.UTC().Format(time.RFC3339))
		err = p.Kube.Patch(ctx, nodePool, client.MergeFrom(stored))
	case chosen.IsZero() && !removalOf(stored).IsZero():
		delete(nodePool.Annotations, annotationAwaitsReplacement)
		err = p.Kube.Patch(ctx, nodePool, client.MergeFrom(stored))
	}
	if client.IgnoreNotFound(err) != nil {
		log.FromContext(ctx).Error(err, "recording whether a NodePool awaits a replacement", "NodePool", name)
	}
}
