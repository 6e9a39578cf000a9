package registration

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/conditions"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/drift"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instance"
)

const (
	// fairChance is how long a running node must have had before its removal counts as a failed join.
	fairChance = 5 * time.Minute
	// burstWindow is how far apart the claims of one scale-up may be.
	burstWindow = time.Minute
	// reportTimeout keeps a slow rack from holding up the deletion.
	reportTimeout = 10 * time.Second
)

// BeforeDelete reports a claim whose node never joined, while its instance can still be read.
// It is called whoever deleted the claim, and never stands in the way.
func (c *Controller) BeforeDelete(ctx context.Context, claim *karpv1.NodeClaim) {
	// Karpenter sets InstanceTerminating after its first call to Delete. An instance that never ran has no console.
	if !isLaunched(claim) || instance.AwaitsStart(claim) || hasJoined(claim) || conditions.IsTrue(claim, karpv1.ConditionTypeInstanceTerminating) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	if err := c.reportFailure(ctx, claim); err != nil {
		log.FromContext(ctx).Error(err, "reporting a node that did not join")
	}
}

func (c *Controller) reportFailure(ctx context.Context, claim *karpv1.NodeClaim) error {
	id, err := ownership.InstanceID(claim.Status.ProviderID)
	if err != nil {
		return err
	}
	found, err := c.Rack.InstanceView(ctx, id)
	if err != nil {
		return oxide.IgnoreGone(err)
	}
	console := c.consoleTail(ctx, claim, id)
	// An instance that the rack never ran, or lost, says nothing about the image.
	waited := c.sinceLaunch(claim)
	failed := found.State == oxide.Running && waited >= min(c.Settings.Timeout, fairChance)
	event := events.Event{InvolvedObject: claim, Type: corev1.EventTypeNormal, Reason: "RemovedBeforeJoin", DedupeValues: []string{string(claim.UID)}}
	if failed || found.State != oxide.Running {
		event.Type, event.Reason = corev1.EventTypeWarning, "JoinFailed"
	}
	event.Message = fmt.Sprintf("No node had joined after %s, and the instance is %s. %s", waited.Round(time.Second), found.State, console)
	c.Recorder.Publish(event)
	if !failed {
		return nil
	}
	c.metrics.failures.Inc()
	return c.blameImage(ctx, claim)
}

func (c *Controller) blameImage(ctx context.Context, claim *karpv1.NodeClaim) error {
	var claims karpv1.NodeClaimList
	if err := c.Kube.List(ctx, &claims, client.UnsafeDisableDeepCopy); err != nil {
		return fmt.Errorf("listing NodeClaims: %w", err)
	}
	if slices.ContainsFunc(claims.Items, func(other karpv1.NodeClaim) bool { return vouchesFor(&other, claim) }) {
		return nil
	}
	var backedOff bool
	// The claims of a burst fail together, and so race for the status.
	err := retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		return c.updateRecord(ctx, claim, func(record *v1alpha1.ImageRecord, nodeClass *v1alpha1.OxideNodeClass) {
			backedOff = claim.Annotations[v1alpha1.AnnotationHash] == drift.SpecHash(nodeClass) &&
				recordFailure(record, claim, nodeClass.Generation, c.Clock.Now())
		})
	})
	if err == nil && backedOff {
		c.metrics.backOffs.Inc()
	}
	return client.IgnoreNotFound(err)
}

// vouchesFor reports whether other joined from the same image and spec, at about the same time or later.
func vouchesFor(other, failed *karpv1.NodeClaim) bool {
	return hasJoined(other) && imageOf(other) == imageOf(failed) &&
		other.Annotations[v1alpha1.AnnotationHash] == failed.Annotations[v1alpha1.AnnotationHash] &&
		other.CreationTimestamp.After(failed.CreationTimestamp.Add(-burstWindow))
}
