// Package start finishes the launches that the rack was too slow for.
//
// Create gives such a claim its provider ID early, so that Karpenter can go on planning, and marks its start as queued.
// To Karpenter the claim has then launched, and it would wait 15 minutes for the node. So this controller does what
// Create would have: it starts the instance, or on a refusal deletes the claim, and Karpenter plans again.
//
// The start of a node with volumes is always queued, and waits here until the disks are attached.
package start

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/workqueue"
	controllerruntime "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/conditions"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/volumeset"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/capacity"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instance"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/launchtemplate"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/offering"
)

const (
	interval = 2 * time.Second
	// longestRetry is well within the time for which a pass holds the quota.
	longestRetry = 15 * time.Second
)

// Config is what the controller needs.
type Config struct {
	Kube      client.Client
	Launcher  *instance.Launcher
	Offerings *offering.Provider
	Recorder  events.Recorder
	ClusterID string
}

// Controller reconciles the NodeClaims whose start is queued.
type Controller struct {
	Config
}

// NewController returns the controller.
func NewController(cfg Config) *Controller { return &Controller{Config: cfg} }

// Register adds the controller to the manager. Its workers are not the turns of Create, which must not wait for them.
func (c *Controller) Register(_ context.Context, m manager.Manager) error {
	queued := predicate.NewPredicateFuncs(func(claim client.Object) bool { return instance.AwaitsStart(claim.(*karpv1.NodeClaim)) })
	return controllerruntime.NewControllerManagedBy(m).
		Named("oxide.start").
		For(&karpv1.NodeClaim{}, builder.WithPredicates(queued)).
		WithOptions(controller.Options{
			MaxConcurrentReconciles: c.Launcher.MaxConcurrent,
			RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](time.Second, longestRetry),
		}).
		Complete(reconcile.AsReconciler(m.GetClient(), c))
}

// Reconcile takes one step on a claim.
func (c *Controller) Reconcile(ctx context.Context, claim *karpv1.NodeClaim) (reconcile.Result, error) {
	// Karpenter writes the annotation before the provider ID.
	if !instance.AwaitsStart(claim) || claim.Status.ProviderID == "" {
		return reconcile.Result{}, nil
	}
	if !claim.DeletionTimestamp.IsZero() {
		c.Launcher.Quota.Commit(claim.UID)
		return reconcile.Result{}, nil
	}
	c.Launcher.HoldQuota(claim)
	if volumeset.AwaitsDisks(claim) {
		return reconcile.Result{RequeueAfter: interval}, nil
	}
	started, err := c.resume(ctx, claim)
	refusal, refused := errors.AsType[*capacity.Refusal](err)
	switch {
	case refused:
		return reconcile.Result{}, c.giveUp(ctx, claim, refusal)
	case err != nil:
		return reconcile.Result{}, err
	case started:
		return reconcile.Result{}, c.finish(ctx, claim)
	}
	return reconcile.Result{RequeueAfter: interval}, nil
}

func (c *Controller) resume(ctx context.Context, claim *karpv1.NodeClaim) (started bool, err error) {
	// A node that has joined has run. If it is stopped now, a person may have done that.
	if conditions.IsTrue(claim, karpv1.ConditionTypeRegistered) {
		return true, nil
	}
	id, err := ownership.InstanceID(claim.Status.ProviderID)
	if err != nil {
		return false, err
	}
	nodeClass := &v1alpha1.OxideNodeClass{}
	if err := c.Kube.Get(ctx, client.ObjectKey{Name: claim.Spec.NodeClassRef.Name}, nodeClass); err != nil {
		return false, fmt.Errorf("reading the NodeClass: %w", err)
	}
	queued, err := time.Parse(time.RFC3339, claim.Annotations[launchtemplate.AnnotationAwaitsStart])
	if err != nil {
		queued = claim.CreationTimestamp.Time
	}
	return c.Launcher.Resume(ctx, instance.Request{
		Owner:    ownership.Mark{Cluster: c.ClusterID, Kind: ownership.NodeClaim, Name: claim.Name, UID: claim.UID},
		NodePool: claim.Labels[karpv1.NodePoolLabelKey], Created: claim.CreationTimestamp.Time,
		Template: launchtemplate.New(nodeClass, launchtemplate.NodePoolOf(claim, c.ClusterID)),
	}, id, queued)
}

func (c *Controller) finish(ctx context.Context, stored *karpv1.NodeClaim) error {
	c.Launcher.Quota.Commit(stored.UID)
	c.Offerings.RecordLaunch(ctx, stored.Labels[karpv1.NodePoolLabelKey])
	claim := stored.DeepCopy()
	delete(claim.Annotations, launchtemplate.AnnotationAwaitsStart)
	if err := c.Kube.Patch(ctx, claim, client.MergeFrom(stored)); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("recording the start: %w", err)
	}
	return nil
}

// giveUp leaves the instance and its disks to the claim's finalizer.
func (c *Controller) giveUp(ctx context.Context, claim *karpv1.NodeClaim, refusal *capacity.Refusal) error {
	c.Launcher.Quota.Forget(claim.UID)
	// This comes first, because a static NodePool answers the deletion with a new claim at once.
	c.Offerings.RecordRefusal(claim.Labels[karpv1.NodePoolLabelKey])
	c.Launcher.RecordRefusal(claim.UID, refusal)
	c.Recorder.Publish(events.Event{
		InvolvedObject: claim, Type: corev1.EventTypeWarning, Reason: refusal.Reason(), Message: refusal.Error(),
		DedupeValues: []string{string(claim.UID)},
	})
	if err := c.Kube.Delete(ctx, claim.DeepCopy(), client.Preconditions{UID: &claim.UID}); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("deleting the refused claim: %w", err)
	}
	return nil
}
