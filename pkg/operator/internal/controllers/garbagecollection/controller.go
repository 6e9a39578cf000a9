// Package garbagecollection removes our instances, disks and groups whose owner is gone.
// Karpenter never does: it removes only what a NodeClaim points at.
package garbagecollection

import (
	"context"
	"errors"
	"time"

	"github.com/awslabs/operatorpkg/reconciler"
	"github.com/awslabs/operatorpkg/singleton"
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/clock"
	controllerruntime "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/inventory"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/orphan"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instance"
)

const (
	idleInterval = time.Minute
	// busyInterval is used while something is half removed.
	busyInterval = 5 * time.Second
)

// Config is what the controller needs.
type Config struct {
	Settings
	Kube client.Reader
	// Live reads from the API server, for the last check before a deletion.
	Live       client.Reader
	Inventory  *inventory.Inventory
	Terminator *instance.Terminator
	Recorder   events.Recorder
	Clock      clock.PassiveClock
	Registerer prometheus.Registerer
	ClusterID  string
}

// Controller looks at the whole project at once, because its breaker counts across all that is ours.
type Controller struct {
	Config
	metrics *metrics
	// leakTimer is by the missing NodeClaim's UID, and groupTimer by group ID.
	leakTimer  orphan.Timer[types.UID]
	groupTimer orphan.Timer[string]
	// knownMember holds, by group ID, an instance that was last seen in that group.
	knownMember map[string]string
}

// NewController returns the controller.
func NewController(cfg Config) *Controller {
	return &Controller{Config: cfg, metrics: newMetrics(cfg.Registerer), knownMember: map[string]string{}}
}

// Register adds the controller to the manager. A deleted NodePool wakes it, so that a teardown does not wait for groups.
func (c *Controller) Register(_ context.Context, m manager.Manager) error {
	wake := func(_ context.Context, _ event.DeleteEvent, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) {
		queue.Add(reconcile.Request{})
	}
	return controllerruntime.NewControllerManagedBy(m).
		Named("oxide.garbagecollection").
		WatchesRawSource(singleton.Source()).
		Watches(&karpv1.NodePool{}, handler.Funcs{DeleteFunc: wake}).
		Complete(singleton.AsReconciler(c))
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
	world, err := c.survey(ctx)
	if err != nil {
		return false, err
	}
	found := audit(world, c.ClusterID, c.Clock.Now())
	c.report(found)
	if found.halted() {
		c.leakTimer.Reset()
		c.groupTimer.Reset()
		return false, nil
	}
	machinesBusy, machinesErr := c.collectMachines(ctx, found.orphans)
	groupsBusy, groupsErr := c.collectGroups(ctx, world.instances)
	return machinesBusy || groupsBusy, errors.Join(machinesErr, groupsErr)
}
