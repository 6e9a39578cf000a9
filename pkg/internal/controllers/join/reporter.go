// Package join follows launched nodes until they join or fail to, and records in their NodeClass's status
// what that shows about their image.
package join

import (
	"context"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/clock"
	controllerruntime "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/conditions"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// Config is what the reporter works with.
type Config struct {
	Settings Settings
	Kube     client.Client
	// Secrets reads from the API server, and Namespace holds the Secrets that NodeClasses name.
	Secrets    client.Reader
	Namespace  string
	Rack       *oxide.Client
	Recorder   events.Recorder
	Clock      clock.Clock
	Registerer prometheus.Registerer
}

// Reporter is both a controller of NodeClaims and a hook for the cloud provider's Delete.
type Reporter struct {
	Config
	metrics *metrics
}

// NewReporter returns a reporter, which must also be registered with the manager.
func NewReporter(config Config) *Reporter {
	if config.Settings.Timeout <= 0 {
		config.Settings.Timeout = coreTimeout
	}
	return &Reporter{Config: config, metrics: newMetrics(config.Registerer)}
}

// Register adds the controller to a manager.
func (r *Reporter) Register(_ context.Context, m manager.Manager) error {
	return controllerruntime.NewControllerManagedBy(m).
		Named("oxide.join").
		For(&karpv1.NodeClaim{}, builder.WithPredicates(predicate.Funcs{UpdateFunc: progressed})).
		Complete(reconcile.AsReconciler(m.GetClient(), r))
}

func progressed(e event.UpdateEvent) bool {
	before, after := e.ObjectOld.(*karpv1.NodeClaim), e.ObjectNew.(*karpv1.NodeClaim)
	return isLaunched(before) != isLaunched(after) || hasJoined(before) != hasJoined(after)
}

func isLaunched(claim *karpv1.NodeClaim) bool {
	return imageOf(claim) != "" && conditions.IsTrue(claim, karpv1.ConditionTypeLaunched)
}

func hasJoined(claim *karpv1.NodeClaim) bool {
	return conditions.IsTrue(claim, karpv1.ConditionTypeRegistered)
}

func imageOf(claim *karpv1.NodeClaim) string { return claim.Annotations[v1alpha1.AnnotationImageID] }

func (r *Reporter) sinceLaunch(claim *karpv1.NodeClaim) time.Duration {
	launched, _ := conditions.TrueSince(claim, karpv1.ConditionTypeLaunched)
	return r.Clock.Since(launched)
}

const (
	conflictRetry = 100 * time.Millisecond
	nodeRetry     = 2 * time.Second
)

// Reconcile learns from a claim that has joined, and deletes one that is overdue.
func (r *Reporter) Reconcile(ctx context.Context, claim *karpv1.NodeClaim) (reconcile.Result, error) {
	if !isLaunched(claim) {
		return reconcile.Result{}, nil
	}
	step := r.awaitJoin
	if hasJoined(claim) {
		step = r.learn
	}
	again, err := step(ctx, claim)
	if apierrors.IsConflict(err) {
		return reconcile.Result{RequeueAfter: conflictRetry}, nil
	}
	return reconcile.Result{RequeueAfter: again}, client.IgnoreNotFound(err)
}

func (r *Reporter) awaitJoin(ctx context.Context, claim *karpv1.NodeClaim) (time.Duration, error) {
	if r.Settings.Timeout >= coreTimeout || !claim.DeletionTimestamp.IsZero() {
		return 0, nil
	}
	if left := r.Settings.Timeout - r.sinceLaunch(claim); left > 0 {
		return left, nil
	}
	// The precondition spares a claim that has joined since it was cached.
	return 0, r.Kube.Delete(ctx, claim, client.Preconditions{ResourceVersion: &claim.ResourceVersion})
}

func (r *Reporter) learn(ctx context.Context, claim *karpv1.NodeClaim) (time.Duration, error) {
	var node corev1.Node
	if err := r.Kube.Get(ctx, client.ObjectKey{Name: claim.Status.NodeName}, &node); err != nil {
		return 0, fmt.Errorf("reading Node %s: %w", claim.Status.NodeName, err)
	}
	if node.Status.Capacity.Memory().IsZero() {
		return nodeRetry, nil
	}
	return 0, r.updateRecord(ctx, claim, func(record *v1alpha1.ImageRecord, _ *v1alpha1.OxideNodeClass) {
		recordJoin(record, claim, &node)
	})
}

// updateRecord writes only a change, because every write to a NodeClass makes Karpenter look at all its claims.
func (r *Reporter) updateRecord(ctx context.Context, claim *karpv1.NodeClaim, change func(*v1alpha1.ImageRecord, *v1alpha1.OxideNodeClass)) error {
	stored := &v1alpha1.OxideNodeClass{}
	if err := r.Kube.Get(ctx, client.ObjectKey{Name: claim.Spec.NodeClassRef.Name}, stored); err != nil {
		return fmt.Errorf("reading the NodeClass: %w", err)
	}
	nodeClass := stored.DeepCopy()
	change(ensureRecord(&nodeClass.Status, imageOf(claim)), nodeClass)
	if equality.Semantic.DeepEqual(stored.Status.ImageRecords, nodeClass.Status.ImageRecords) {
		return nil
	}
	if err := r.Kube.Status().Patch(ctx, nodeClass, client.MergeFromWithOptions(stored, client.MergeFromWithOptimisticLock{})); err != nil {
		return fmt.Errorf("writing the status of NodeClass %s: %w", nodeClass.Name, err)
	}
	return nil
}
