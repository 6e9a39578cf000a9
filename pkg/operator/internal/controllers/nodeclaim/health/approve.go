package health

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/hold"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/corepatch"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/nodedata"
)

// Approve is a corepatch.Approver. It looks afresh, because a node can die between two passes.
func (c *Controller) Approve(ctx context.Context, claim *karpv1.NodeClaim, cause corepatch.Cause) error {
	if cause == corepatch.CauseNodeDeleted {
		// That may be a person's doing. But the CCM deletes Nodes too, and so do tools that tidy up those that are not Ready.
		if claim.Annotations[nodedata.AnnotationDisks] != "" {
			return nil
		}
		return c.setDiskPolicy(ctx, claim, nodedata.KeepIfDown)
	}
	if !c.config.synced() {
		return errors.New("the alarm for another cluster with this ID has not been read yet")
	}
	if cause == corepatch.CauseNeverJoined {
		// In a copy of the cluster, that is how a node looks that has joined the original.
		if held := c.config.cloned(); held.Reason != "" {
			return fmt.Errorf("%w: %s", corepatch.ErrHeld, held.Message)
		}
		return nil
	}
	view, err := c.surveyor.inspector.Look(ctx)
	if err != nil {
		return err
	}
	data, err := view.Data(ctx, claim)
	if err != nil {
		return err
	}
	held, err := c.holdAgainst(ctx, claim, data, cause)
	if err != nil {
		return err
	}
	if held.Reason != "" {
		c.report.refused(claim, cause, held)
		return fmt.Errorf("%w: %s", corepatch.ErrHeld, held.Message)
	}
	if !data.Any() {
		return nil
	}
	if cause == corepatch.CauseRepair || cause == corepatch.CauseInstanceGone {
		return c.setDiskPolicy(ctx, claim, nodedata.Keep)
	}
	return c.setDiskPolicy(ctx, claim, nodedata.KeepIfDown)
}

func (c *Controller) setDiskPolicy(ctx context.Context, claim *karpv1.NodeClaim, policy string) error {
	return c.healer.marks.annotate(ctx, &machine{claim: claim}, map[string]string{nodedata.AnnotationDisks: policy})
}

func (c *Controller) holdAgainst(ctx context.Context, claim *karpv1.NodeClaim, data nodedata.Data, cause corepatch.Cause) (hold.Hold, error) {
	if paused := c.config.paused(ctx); paused.Reason != "" || cause == corepatch.CauseInstanceGone {
		return paused, nil
	}
	if stored, held := hold.Of(claim); held && stored.Reason != hold.LocalVolume && stored.Reason != hold.Paused {
		return stored, nil
	}
	if len(data.Volumes) > 0 && cause != corepatch.CauseRepair {
		return localVolume(data.Volumes), nil
	}
	if !data.Any() {
		return hold.Hold{}, nil
	}
	m, err := c.readMachine(ctx, claim)
	if err != nil || m.gone() {
		return hold.Hold{}, err
	}
	s := situation{Settings: c.config.Settings, now: c.config.Clock.Now()}
	m.data = true
	if m.outage = m.advance(s.HoldReturned, s.now, s.now); m.instance.State == oxide.Stopping && !m.outage.open() {
		m.outage = outage{Began: s.now}
	}
	return s.holdFor(m), nil
}

func (c *Controller) readMachine(ctx context.Context, claim *karpv1.NodeClaim) (machine, error) {
	id, err := ownership.InstanceID(claim.Status.ProviderID)
	if err != nil {
		return machine{}, err
	}
	found, err := c.config.Inventory.Instances.Read(ctx, id)
	if oxide.IsGone(err) {
		found.State = oxide.Destroyed
	} else if err != nil {
		return machine{}, fmt.Errorf("reading instance %s: %w", id, err)
	}
	node := &corev1.Node{}
	if err = c.config.Kube.Get(ctx, client.ObjectKey{Name: claim.Status.NodeName}, node); err != nil {
		node = nil
	}
	return newMachine(claim, node, found), client.IgnoreNotFound(err)
}
