package cloudprovider

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpcloud "sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/capacity"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instance"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instancetype"
)

const (
	// handoverTime is how long the CCM gets to move floating IPs off a node. A broken one cannot delay us more.
	handoverTime = 15 * time.Second
	addressesAge = 2 * time.Second
)

// Delete takes the next steps of a removal without waiting. Not-found means that the instance and its disks are gone.
func (p *CloudProvider) Delete(ctx context.Context, claim *karpv1.NodeClaim) error {
	if p.BeforeDelete != nil {
		p.BeforeDelete(ctx, claim)
	}
	p.earmark(claim)
	// With no usable provider ID, the instance is looked for by its name.
	id, _ := ownership.InstanceID(claim.Status.ProviderID)
	done, err := p.terminator.TerminateWhen(ctx, p.ownerOf(claim, id), id, func(running oxide.Instance) bool {
		return p.handedOver(ctx, running.ID)
	})
	switch {
	case done:
		return karpcloud.NewNodeClaimNotFoundError(fmt.Errorf("the instance and disks of NodeClaim %s are gone", claim.Name))
	case oxide.IsSledUnreachable(err):
		p.metrics.blocked.WithLabelValues(causeSledUnreachable).Inc()
		p.warn(claim, "SledUnreachable", "Instance "+id+" cannot be stopped because its sled does not answer. "+
			"The provider keeps trying; ask the rack's operator to restore or expunge the sled.")
	case errors.Is(err, instance.ErrNotOurs):
		p.metrics.blocked.WithLabelValues(causeOtherOwner).Inc()
		p.warn(claim, "InstanceNotOurs", err.Error())
	}
	return err
}

// ownerOf lets a claim that was restored from a backup, and so has a new UID, remove the instance that it names.
func (p *CloudProvider) ownerOf(claim *karpv1.NodeClaim, instanceID string) ownership.Mark {
	known, _ := p.Inventory.Instances.Peek(instanceID)
	if mark, ours := ownership.Ours(known.Description, p.ClusterID, ownership.NodeClaim); ours && mark.Name == claim.Name {
		return mark
	}
	return p.mark(claim)
}

// handedOver reports whether an instance holds no floating IP, or has been given long enough to lose it.
func (p *CloudProvider) handedOver(ctx context.Context, instanceID string) bool {
	began, waiting := p.handovers.Get(instanceID)
	if !waiting {
		began = p.Clock.Now()
		p.handovers.Add(instanceID, began)
	}
	left := handoverTime - p.Clock.Since(began.(time.Time))
	if left <= 0 {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, left)
	defer cancel()
	held, err := p.Inventory.FloatingIPs.Select(ctx, addressesAge, func(ip oxide.FloatingIP) bool { return ip.InstanceID == instanceID })
	return err == nil && len(held) == 0
}

// earmark keeps the quota of a node that is being rolled or repaired from pods that wait for other NodePools or shapes.
func (p *CloudProvider) earmark(claim *karpv1.NodeClaim) {
	shape, err := instancetype.ParseShape(claim.Labels[corev1.LabelInstanceTypeStable])
	if err != nil || claim.Labels[karpv1.CapacityTypeLabelKey] != karpv1.CapacityTypeReserved {
		return
	}
	for _, condition := range claim.Status.Conditions {
		reason := karpv1.DisruptionReason(condition.Reason)
		if condition.Type == karpv1.ConditionTypeDisruptionReason && (reason == karpv1.DisruptionReasonDrifted || reason == karpv1.DisruptionReasonUnhealthy) {
			nodePool, chosen := claim.Labels[karpv1.NodePoolLabelKey], condition.LastTransitionTime.Time
			p.history.record(nodePool, func(h *poolHistory) {
				if chosen.After(h.disrupted) {
					h.disrupted = chosen
				}
			})
			p.ledger.Earmark(claim.UID, capacity.Earmark{
				NodePool:  nodePool,
				Resources: oxide.Resources{CPUs: shape.CPUs, Memory: shape.MemoryGiB * oxide.GiB, Storage: storageOf(claim)},
			})
		}
	}
}
