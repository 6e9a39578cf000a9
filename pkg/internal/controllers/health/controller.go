// Package health replaces nodes whose instance is dead, and launches that died before joining.
// It needs no feature gate and no fleet role: it goes by the run state that any tenant can read.
package health

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/awslabs/operatorpkg/reconciler"
	"github.com/awslabs/operatorpkg/singleton"
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	controllerruntime "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/conditions"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/inventory"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

const (
	interval = 5 * time.Second
	// snapshotAge sets what this costs at idle: one list in that time. Each verdict is confirmed by a fresh read.
	snapshotAge = 15 * time.Second
)

// Config is what the controller needs.
type Config struct {
	Settings
	Kube       client.Client
	Inventory  *inventory.Inventory
	Recorder   events.Recorder
	Clock      clock.Clock
	Registerer prometheus.Registerer
	ClusterID  string
}

// Controller looks at all claims together, because its breaker counts across a NodePool.
type Controller struct {
	Config
	metrics *metrics
	// downSince survives the state changes of one outage, such as from failed to stopped. It is by NodeClaim.
	downSince map[types.UID]time.Time
}

// NewController returns the controller.
func NewController(cfg Config) *Controller {
	return &Controller{Config: cfg, metrics: newMetrics(cfg.Registerer)}
}

// Register adds the controller to the manager.
func (c *Controller) Register(_ context.Context, m manager.Manager) error {
	return controllerruntime.NewControllerManagedBy(m).
		Named("oxide.health").
		WatchesRawSource(singleton.Source()).
		Complete(singleton.AsReconciler(c))
}

// Reconcile keeps its pace through errors, so that one node that cannot be stopped does not delay the others.
func (c *Controller) Reconcile(ctx context.Context) (reconciler.Result, error) {
	if err := c.Check(ctx); err != nil {
		log.FromContext(ctx).Error(err, "checking the health of instances")
	}
	return reconciler.Result{RequeueAfter: interval}, nil
}

// Check makes one pass over the claims.
func (c *Controller) Check(ctx context.Context) error {
	machines, err := c.survey(ctx)
	if err != nil {
		return err
	}
	plan := diagnose(machines, c.Settings, c.Clock.Now())
	c.reportHalts(plan.halted)
	var errs []error
	for _, m := range plan.deadLaunches {
		errs = append(errs, c.replaceLaunch(ctx, m))
	}
	for _, m := range plan.deadNodes {
		errs = append(errs, c.replaceNode(ctx, m))
	}
	return errors.Join(errs...)
}

// survey pairs each of our launched claims with its instance.
func (c *Controller) survey(ctx context.Context) ([]machine, error) {
	var claims karpv1.NodeClaimList
	if err := c.Kube.List(ctx, &claims, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("listing NodeClaims: %w", err)
	}
	var machines []machine
	downSince := map[types.UID]time.Time{}
	for i := range claims.Items {
		m, ours, err := c.examine(ctx, &claims.Items[i])
		if err != nil {
			return nil, err
		}
		if !ours {
			continue
		}
		if m.down() {
			downSince[m.claim.UID] = m.since
		}
		machines = append(machines, m)
	}
	c.downSince = downSince
	return machines, nil
}

func (c *Controller) examine(ctx context.Context, claim *karpv1.NodeClaim) (m machine, ours bool, err error) {
	id, parseErr := ownership.InstanceID(claim.Status.ProviderID)
	if skip := parseErr != nil || isTerminating(claim); skip {
		return machine{}, false, nil
	}
	joinedAt, joined := conditions.TrueSince(claim, karpv1.ConditionTypeRegistered)
	m = machine{claim: claim, instanceID: id, joined: joined, since: c.Clock.Now()}
	instance, err := c.Inventory.Instances.Get(ctx, id, snapshotAge)
	switch {
	case oxide.IsGone(err):
		m.state = oxide.Destroyed
		return m, true, nil
	case err != nil:
		return machine{}, false, fmt.Errorf("reading the instance of NodeClaim %s: %w", claim.Name, err)
	}
	m.state = instance.State
	// A node can join before the snapshot has seen its start end. Conditions are timed to the second.
	if m.state == oxide.Starting && instance.StateChanged.Before(joinedAt.Add(time.Second)) {
		m.state = oxide.Running
	}
	if since, known := c.downSince[claim.UID]; known {
		m.since = since
	} else if instance.StateChanged.Before(m.since) {
		m.since = instance.StateChanged
	}
	_, ours = ownership.Ours(instance.Description, c.ClusterID, ownership.NodeClaim)
	return m, ours, nil
}

// isTerminating reports whether the instance is down, or soon will be, because Karpenter is removing it.
func isTerminating(claim *karpv1.NodeClaim) bool {
	if claim.DeletionTimestamp.IsZero() {
		return false
	}
	return !conditions.IsTrue(claim, karpv1.ConditionTypeRegistered) ||
		conditions.IsTrue(claim, karpv1.ConditionTypeInstanceTerminating) ||
		conditions.IsTrue(claim, karpv1.ConditionTypeVolumesDetached)
}
