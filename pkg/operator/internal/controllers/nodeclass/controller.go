// Package nodeclass resolves what an OxideNodeClass names into its status, so that a launch need look nothing up.
//
// A NodeClass selects images, subnets and the like by name or pattern, and the rack changes under it without notice.
// Karpenter plans no node for a NodePool whose NodeClass is not Ready (pkg/controllers/nodepool/readiness), and we
// drift nodes by what the status says. So the status must never be wrong because a read failed: each step has its own
// condition, which turns false only for something that the user must fix, and else keeps its last answer.
package nodeclass

import (
	"context"
	"fmt"
	"time"

	"github.com/awslabs/operatorpkg/status"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/discovery"
	"k8s.io/utils/clock"
	controllerruntime "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/bootstrap"
)

// Config is what the controller works with.
type Config struct {
	Settings  Settings
	Kube      client.Client
	Rack      *oxide.Client
	Bootstrap *bootstrap.Provider
	Version   discovery.ServerVersionInterface
	Recorder  events.Recorder
	Clock     clock.Clock
}

// Controller keeps the status of every NodeClass.
type Controller struct {
	Config
	memos *memos
}

// workers keep a NodeClass that is slow to check from delaying the others.
const workers = 8

// NewController returns a controller that has read nothing yet.
func NewController(config Config) *Controller {
	if config.Settings.RefreshInterval <= 0 {
		config.Settings.RefreshInterval = defaultRefreshInterval
	}
	return &Controller{Config: config, memos: &memos{rack: config.Rack, clock: config.Clock, retention: config.Settings.RefreshInterval}}
}

// Register adds the controller to a manager.
func (c *Controller) Register(_ context.Context, m manager.Manager) error {
	return controllerruntime.NewControllerManagedBy(m).
		Named("oxide.nodeclass").
		For(&v1alpha1.OxideNodeClass{}, builder.WithPredicates(predicate.Funcs{UpdateFunc: needsPass})).
		WithOptions(controller.Options{MaxConcurrentReconciles: workers}).
		Complete(reconcile.AsReconciler(m.GetClient(), c))
}

// needsPass passes over the controller's own writes.
func needsPass(e event.UpdateEvent) bool {
	before, after := e.ObjectOld.(*v1alpha1.OxideNodeClass), e.ObjectNew.(*v1alpha1.OxideNodeClass)
	return before.Generation != after.Generation || before.UID != after.UID ||
		len(after.Finalizers) < len(before.Finalizers) || len(after.Status.Conditions) < len(before.Status.Conditions) ||
		!equality.Semantic.DeepEqual(before.Status.ImageRecords, after.Status.ImageRecords)
}

// conflictRetry gives the cache time to catch up.
const conflictRetry = 200 * time.Millisecond

// Reconcile makes one pass over a NodeClass.
func (c *Controller) Reconcile(ctx context.Context, nodeClass *v1alpha1.OxideNodeClass) (reconcile.Result, error) {
	step := c.refresh
	if !nodeClass.DeletionTimestamp.IsZero() {
		step = c.finalize
	}
	again, err := step(ctx, nodeClass)
	switch {
	case apierrors.IsConflict(err):
		return reconcile.Result{RequeueAfter: conflictRetry}, nil
	case err != nil:
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	return reconcile.Result{RequeueAfter: again}, nil
}

func (c *Controller) refresh(ctx context.Context, nodeClass *v1alpha1.OxideNodeClass) (time.Duration, error) {
	err := c.patch(ctx, nodeClass, func() { controllerutil.AddFinalizer(nodeClass, v1alpha1.Finalizer) })
	if err != nil {
		return 0, err
	}
	stored := nodeClass.DeepCopy()
	c.resolve(ctx, nodeClass)
	if !equality.Semantic.DeepEqual(stored.Status, nodeClass.Status) {
		if err := c.Kube.Status().Patch(ctx, nodeClass, lockedPatch(stored)); err != nil {
			return 0, fmt.Errorf("writing the status: %w", err)
		}
	}
	return c.pace(nodeClass), c.stampHashes(ctx, nodeClass)
}

const minRetry = 5 * time.Second

// pace is how old a read may be. A NodeClass that has just stopped being ready is probably being mended,
// so it is looked at often at first.
func (c *Controller) pace(nodeClass *v1alpha1.OxideNodeClass) time.Duration {
	ready := nodeClass.StatusConditions(status.WithObservedOnly()).Root()
	if ready == nil || ready.IsTrue() {
		return c.Settings.RefreshInterval
	}
	return min(max(c.Clock.Since(ready.LastTransitionTime.Time)/4, minRetry), c.Settings.RefreshInterval)
}

// patch writes what change does to the metadata, if it does anything.
func (c *Controller) patch(ctx context.Context, nodeClass *v1alpha1.OxideNodeClass, change func()) error {
	stored := nodeClass.DeepCopy()
	change()
	if equality.Semantic.DeepEqual(stored.ObjectMeta, nodeClass.ObjectMeta) {
		return nil
	}
	if err := c.Kube.Patch(ctx, nodeClass, lockedPatch(stored)); err != nil {
		return fmt.Errorf("writing the metadata: %w", err)
	}
	return nil
}

// lockedPatch fails on a stale copy, because a merge patch replaces whole lists that others also write.
func lockedPatch(stored client.Object) client.Patch {
	return client.MergeFromWithOptions(stored, client.MergeFromWithOptimisticLock{})
}
