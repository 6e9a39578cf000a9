// Package terminatefirst watches drifted nodes for which a full rack has no replacement.
//
// Karpenter launches a replacement before it removes a node. Where that cannot fit, a roll stalls, and Karpenter's
// Event says only that the pods would not schedule (pkg/controllers/disruption/drift.go). The way out is its
// terminate-first, which costs the node's pods some downtime, so the user must opt in. This controller makes the node
// eligible where the NodeClass has opted in, and else says what blocks it and what to change.
package terminatefirst

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/awslabs/operatorpkg/reconciler"
	"github.com/awslabs/operatorpkg/singleton"
	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/conditions"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/volumeset"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/controllers/periodic"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/corepatch"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/offering"
)

const (
	interval = 5 * time.Second
	// patience gives Karpenter time to find a way of its own, such as room on other nodes.
	patience = 15 * time.Second
)

// Config is what the controller needs.
type Config struct {
	Kube       client.Client
	Offerings  *offering.Provider
	Recorder   events.Recorder
	Clock      clock.PassiveClock
	Registerer prometheus.Registerer
}

// Controller looks at all claims together, because a NodePool whose roll is moving is not blocked.
type Controller struct {
	Config
	blocked prometheus.Gauge
}

// NewController returns the controller.
func NewController(cfg Config) *Controller {
	return &Controller{Config: cfg, blocked: newBlockedGauge(cfg.Registerer)}
}

// Register adds the controller to the manager.
func (c *Controller) Register(_ context.Context, m manager.Manager) error {
	return periodic.Controller(m, "oxide.roll").Complete(singleton.AsReconciler(c))
}

// Reconcile makes one pass over the drifted claims.
func (c *Controller) Reconcile(ctx context.Context) (reconciler.Result, error) {
	var claims karpv1.NodeClaimList
	if err := c.Kube.List(ctx, &claims, client.UnsafeDisableDeepCopy); err != nil {
		return reconciler.Result{}, fmt.Errorf("listing NodeClaims: %w", err)
	}
	moving := sets.New[string]()
	for i := range claims.Items {
		if claim := &claims.Items[i]; !claim.DeletionTimestamp.IsZero() || conditions.IsTrue(claim, karpv1.ConditionTypeDisruptionReason) {
			moving.Insert(claim.Labels[karpv1.NodePoolLabelKey])
		}
	}
	var errs []error
	var blocked float64
	for i := range claims.Items {
		claim := &claims.Items[i]
		since, drifted := conditions.TrueSince(claim, karpv1.ConditionTypeDrifted)
		if !drifted || !claim.DeletionTimestamp.IsZero() || claim.Labels[v1alpha1.LabelInstanceCPU] == "" {
			continue
		}
		message, err := c.unblock(ctx, claim)
		errs = append(errs, client.IgnoreNotFound(err))
		if message != "" && !moving.Has(claim.Labels[karpv1.NodePoolLabelKey]) && c.Clock.Since(since) >= patience {
			blocked++
			c.Recorder.Publish(events.Event{
				InvolvedObject: claim, Type: corev1.EventTypeWarning, Reason: "RollBlocked", Message: message,
				DedupeValues: []string{string(claim.UID)},
			})
		}
	}
	c.blocked.Set(blocked)
	if err := errors.Join(errs...); err != nil {
		return reconciler.Result{}, err
	}
	return reconciler.Result{RequeueAfter: interval}, nil
}

// unblock does what it can for a drifted claim, and returns what only the user can do, if anything.
func (c *Controller) unblock(ctx context.Context, claim *karpv1.NodeClaim) (string, error) {
	nodePool := &karpv1.NodePool{}
	if err := c.Kube.Get(ctx, client.ObjectKey{Name: claim.Labels[karpv1.NodePoolLabelKey]}, nodePool); err != nil {
		return "", fmt.Errorf("reading the NodePool of NodeClaim %s: %w", claim.Name, err)
	}
	nodeClass := &v1alpha1.OxideNodeClass{}
	if err := c.Kube.Get(ctx, client.ObjectKey{Name: nodePool.Spec.Template.Spec.NodeClassRef.Name}, nodeClass); err != nil {
		return "", fmt.Errorf("reading the NodeClass of NodePool %s: %w", nodePool.Name, err)
	}
	check, err := c.Offerings.CheckReplacement(ctx, claim, nodePool, nodeClass)
	if err != nil || check.Shortage == nil {
		return "", err
	}
	problem := "This drifted node cannot be replaced by one of its shape. " + check.Shortage.Error()
	switch {
	case !check.FitsAfter:
		return problem + " Removing the node first would not make enough room.", nil
	case !nodeClass.Spec.ReservedCapacity && !volumeset.OptsIn(nodePool):
		return problem + " Or set reservedCapacity: true in the OxideNodeClass, so that the old node is removed first.", nil
	case !offering.AllowsCapacityType(nodePool, karpv1.CapacityTypeReserved):
		return problem + " Or allow the capacity type reserved in the NodePool, so that the old node is removed first.", nil
	case claim.Labels[v1alpha1.LabelReservationID] != check.ReservationID && conditions.IsTrue(claim, karpv1.ConditionTypeRegistered):
		return "", corepatch.RelabelAsReserved(ctx, c.Kube, claim, check.ReservationID)
	// Any on-demand offering, available or not, makes Karpenter launch first (staticReservations in pkg/controllers/disruption).
	case nodePool.Spec.Replicas != nil && offering.AllowsCapacityType(nodePool, karpv1.CapacityTypeOnDemand):
		return problem + " Or require the capacity type reserved in this static NodePool, so that the old node is removed first.", nil
	}
	return "", nil
}
