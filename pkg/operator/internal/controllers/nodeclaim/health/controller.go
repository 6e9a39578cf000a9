// Package health replaces nodes whose instance is dead, and launches that died before joining.
//
// Karpenter sees only the Node. It cannot tell a stopped instance from a network partition, so its repair waits many
// minutes (pkg/controllers/disruption/repair.go), and it gives a launch 15 to join. The rack does know, and tells any
// tenant. So we go by the instance's run state, which needs no feature gate and no fleet role.
//
// A pass surveys all claims, decides in a pure function (diagnose), and confirms each verdict with a fresh read before
// it acts. A NodePool with many dead nodes is left alone: that is a fault or an update of the rack.
package health

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/conditions"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/inventory"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/controllers/periodic"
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
	report reporter
	// downSince survives the state changes of one outage, such as from failed to stopped. It is by NodeClaim,
	// and nil until the first survey.
	downSince map[types.UID]time.Time
}

// NewController returns the controller.
func NewController(cfg Config) *Controller {
	return &Controller{Config: cfg, report: reporter{recorder: cfg.Recorder, clock: cfg.Clock, metrics: newMetrics(cfg.Registerer)}}
}

// Register adds the controller to the manager.
func (c *Controller) Register(_ context.Context, m manager.Manager) error {
	return periodic.Controller(m, "oxide.health").Complete(periodic.Every(interval, "checking the health of instances", c.Check))
}

// Check makes one pass over the claims.
func (c *Controller) Check(ctx context.Context) error {
	machines, err := c.survey(ctx)
	if err != nil {
		return err
	}
	plan := diagnose(machines, c.Settings, c.Clock.Now())
	c.report.halts(plan.halted)
	// The wait starts again once the alarm is over, so that the last instances get time to be started too.
	for _, m := range plan.spared {
		c.downSince[m.claim.UID] = c.Clock.Now()
	}
	errs := []error{c.liftVetoes(ctx, machines)}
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
	if _, err := c.Inventory.Instances.List(ctx, snapshotAge); err != nil {
		return nil, fmt.Errorf("listing instances: %w", err)
	}
	var machines []machine
	downSince := map[types.UID]time.Time{}
	for i := range claims.Items {
		m, ours := c.examine(&claims.Items[i])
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

// examine sends no request, so that many instances vanishing together cannot flood the rack.
func (c *Controller) examine(claim *karpv1.NodeClaim) (m machine, ours bool) {
	id, err := ownership.InstanceID(claim.Status.ProviderID)
	if err != nil || isTerminating(claim) {
		return machine{}, false
	}
	joinedAt, joined := conditions.TrueSince(claim, karpv1.ConditionTypeRegistered)
	m = machine{claim: claim, instanceID: id, joined: joined, state: oxide.Destroyed, since: c.Clock.Now()}
	instance, listed := c.Inventory.Instances.Peek(id)
	if !listed {
		return m, true
	}
	m.state = instance.State
	// A node can join before the snapshot has seen its start end. Conditions are timed to the second.
	if m.state == oxide.Starting && instance.StateChanged.Before(joinedAt.Add(time.Second)) {
		m.state = oxide.Running
	}
	m.since = c.outageBegan(claim, instance)
	_, ours = ownership.Ours(instance.Description, c.ClusterID, ownership.NodeClaim)
	return m, ours
}

// outageBegan is when our patience with an instance that does not run began.
func (c *Controller) outageBegan(claim *karpv1.NodeClaim, instance oxide.Instance) time.Time {
	since, known := c.downSince[claim.UID]
	switch {
	case instance.State == oxide.Starting && instance.StateChanged.After(since):
		// A start gets all its time, however long the instance was down before.
		return instance.StateChanged
	case known:
		return since
	case c.downSince == nil:
		// What stopped the provider may have stopped the instance too, and still be passing.
		return c.Clock.Now()
	}
	return instance.StateChanged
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
