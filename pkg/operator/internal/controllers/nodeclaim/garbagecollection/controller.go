// Package garbagecollection removes our instances, disks and groups whose owner is gone.
//
// Karpenter's own collector goes the other way: it removes claims that have lost their instance
// (pkg/controllers/nodeclaim/garbagecollection). What a kill or a dropped claim leaves on the rack would take quota for good.
//
// A pass surveys the rack and the cluster, and compares them in a pure function (audit). Something is deleted only if
// it carries our mark, has been an orphan for the grace period, backs no Ready Node that has been in use, and
// the API server itself confirms that its owner is gone. Nothing is while the cluster looks restored or cloned. An orphan
// that may have had pods also waits out a pause, and leaves its data disks behind.
package garbagecollection

import (
	"context"
	"errors"
	"time"

	"github.com/awslabs/operatorpkg/reconciler"
	"github.com/awslabs/operatorpkg/singleton"
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/clock"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/inventory"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/pause"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/controllers/periodic"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instance"
)

const (
	idleInterval = time.Minute
	// busyInterval is used while something is half removed.
	busyInterval = 5 * time.Second
	// rememberedClaims is how many deleted NodeClaims are kept in mind. Forgetting one can only keep a disk too many.
	rememberedClaims = 2000
)

// Config is what the controller needs.
type Config struct {
	Settings
	Kube client.Client
	// Live reads from the API server, for the last check before a deletion.
	Live       client.Reader
	Inventory  *inventory.Inventory
	Terminator *instance.Terminator
	// KeepDisks records which of a claim's disks must outlive its instance.
	KeepDisks func(context.Context, *karpv1.NodeClaim) error
	// Pause reads the pause afresh, and says whether it is active.
	Pause func(context.Context) (pause.Pause, bool)
	// Cloned reports whether another live cluster has our ID, or may have.
	Cloned func() bool

	Recorder   events.Recorder
	Clock      clock.PassiveClock
	Registerer prometheus.Registerer
	ClusterID  string
}

// Controller looks at the whole project at once, because its breaker counts across all that is ours.
type Controller struct {
	Config
	report    reporter
	instances instanceCollector
	groups    groupCollector
}

// NewController returns the controller.
func NewController(cfg Config) *Controller {
	c := &Controller{Config: cfg, report: reporter{recorder: cfg.Recorder, metrics: newMetrics(cfg.Registerer)}}
	c.instances = instanceCollector{Config: &c.Config, report: c.report, deleted: lru.New(rememberedClaims), schedulable: lru.New(rememberedClaims)}
	c.groups = groupCollector{Config: &c.Config, report: c.report, knownMember: map[string]string{}}
	return c
}

// Register adds the controller to the manager. A deleted NodePool wakes it, so that a teardown does not wait for groups.
func (c *Controller) Register(_ context.Context, m manager.Manager) error {
	wake := func(_ context.Context, _ event.DeleteEvent, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) {
		queue.Add(reconcile.Request{})
	}
	remember := func(_ context.Context, e event.DeleteEvent, _ workqueue.TypedRateLimitingInterface[reconcile.Request]) {
		// After a gap in the watch, the claim may have registered unseen.
		if claim, ok := e.Object.(*karpv1.NodeClaim); ok && !e.DeleteStateUnknown {
			c.ClaimDeleted(claim)
		}
	}
	return periodic.Controller(m, "oxide.garbagecollection").
		Watches(&karpv1.NodePool{}, handler.Funcs{DeleteFunc: wake}).
		Watches(&karpv1.NodeClaim{}, handler.Funcs{DeleteFunc: remember}).
		Complete(singleton.AsReconciler(c))
}

// ClaimDeleted takes a NodeClaim's last state.
func (c *Controller) ClaimDeleted(claim *karpv1.NodeClaim) {
	claim = claim.DeepCopy()
	claim.Spec.Requirements = nil // They are most of its size.
	c.instances.deleted.Add(claim.UID, claim)
}

// Reconcile keeps its pace through errors, so that one thing that cannot be deleted does not delay the others.
func (c *Controller) Reconcile(ctx context.Context) (reconciler.Result, error) {
	busy, err := c.Collect(ctx)
	if err != nil {
		log.FromContext(ctx).Error(err, "collecting leaked resources")
	}
	if busy {
		return reconciler.Result{RequeueAfter: busyInterval}, nil
	}
	return reconciler.Result{RequeueAfter: min(idleInterval, max(c.GracePeriod, busyInterval))}, nil
}

// Collect makes one pass, and reports whether another is needed soon.
func (c *Controller) Collect(ctx context.Context) (busy bool, err error) {
	seen, err := c.survey(ctx)
	if err != nil {
		return false, err
	}
	found := audit(seen, c.ClusterID, c.instances.givenUp, c.Clock.Now())
	c.report.findings(found, c.ClusterID)
	cloned := c.Cloned()
	if cloned && len(found.orphans) > 0 {
		c.report.mayBeCloned()
	}
	if found.halted() || cloned {
		c.instances.timer.Reset()
		c.groups.timer.Reset()
		return false, nil
	}
	instancesBusy, instancesErr := c.instances.collect(ctx, found.orphans)
	groupsBusy, groupsErr := c.groups.collect(ctx, seen.instances)
	return instancesBusy || groupsBusy, errors.Join(instancesErr, groupsErr)
}
