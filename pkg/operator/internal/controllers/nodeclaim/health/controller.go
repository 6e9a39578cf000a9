// Package health decides what becomes of a node that is down: it is started again, waited for, or replaced.
//
// Karpenter sees only the Node. It cannot tell a stopped instance from a network partition, so its repair waits many
// minutes (pkg/controllers/disruption/repair.go), and it gives a launch 15 to join. The rack does know, and tells any
// tenant. So we go by the instance's run state, which needs no feature gate and no fleet role.
//
// Most deaths on a rack are a sled's reboot, and pass. So a node that holds data is waited for, and so is any node
// while many are dying. Such a node is held: Karpenter's own annotations keep it from disruption and repair, and
// Approve refuses the deletions that ignore those.
//
// A pass surveys all claims, decides in pure functions (breaker.go, diagnose.go), and confirms each verdict with a
// fresh read before it acts. Every time that it needs later is stored in the cluster.
package health

import (
	"context"
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/hold"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/inventory"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/pause"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/capacity"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/controllers/periodic"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/nodedata"
)

const (
	interval   = 5 * time.Second
	pruneEvery = time.Minute
)

// Config is what the controller needs.
type Config struct {
	Settings
	Kube client.Client
	// Live reads from the API server itself.
	Live      client.Reader
	Inventory *inventory.Inventory
	Quota     *capacity.QuotaTracker
	// Pause returns the pause, and whether it is active. Cloned reports another live cluster with our ID. Each may be nil.
	Pause  func(context.Context) (pause.Pause, bool)
	Cloned func() bool
	// Synced, if set, reports whether Cloned knows its answer yet.
	Synced func() bool
	// Workers is how many nodes are treated at once, so that a sled that does not answer delays no other's nodes.
	Workers    int
	Recorder   events.Recorder
	Clock      clock.Clock
	Registerer prometheus.Registerer
	ClusterID  string
}

func (c *Config) synced() bool { return c.Synced == nil || c.Synced() }

// paused returns the hold that covers every node, if there is one.
func (c *Config) paused(ctx context.Context) hold.Hold {
	if c.Pause != nil {
		if p, active := c.Pause(ctx); active {
			return hold.Hold{Reason: hold.Paused, Until: p.Until, Message: "Automatic deletions are " + p.String() + ". kubectl oxide resume ends the pause."}
		}
	}
	return c.cloned()
}

func (c *Config) cloned() hold.Hold {
	if c.Cloned != nil && c.Cloned() {
		return hold.Hold{Reason: hold.Paused, Message: "Another live cluster has this cluster's ID, so no node is deleted automatically. Give one of them its own OXIDE_CLUSTER_ID."}
	}
	return hold.Hold{}
}

// Controller looks at all claims together, because its breakers count across them.
type Controller struct {
	// Keeper must be put in front of the provider's Delete, and be given to its Terminator.
	Keeper nodedata.Keeper

	config   *Config
	surveyor *surveyor
	deaths   deathLog
	healer   healer
	report   reporter
	pruned   time.Time
}

// NewController returns the controller.
func NewController(cfg Config) *Controller {
	if cfg.DeadAfter <= 0 {
		cfg.DataAfter = 0 // Whoever turned replacing off meant it for every node.
	}
	inspector := nodedata.Inspector{Kube: cfg.Kube, Inventory: cfg.Inventory, ClusterID: cfg.ClusterID}
	report := reporter{recorder: cfg.Recorder, clock: cfg.Clock, metrics: newMetrics(cfg.Registerer)}
	return &Controller{
		Keeper: nodedata.Keeper{
			Inspector: inspector, Live: cfg.Live, Writer: cfg.Kube, Recorder: cfg.Recorder, Clock: cfg.Clock,
			Paused: func(ctx context.Context) bool { return cfg.paused(ctx).Reason != "" },
		},
		config: &cfg, report: report,
		surveyor: &surveyor{Config: &cfg, inspector: inspector},
		deaths:   deathLog{live: cfg.Live, kube: cfg.Kube},
		healer:   healer{Config: &cfg, marks: marker{kube: cfg.Kube}, report: report},
	}
}

// Register adds the controller to the manager.
func (c *Controller) Register(_ context.Context, m manager.Manager) error {
	return periodic.Controller(m, "oxide.health").Complete(periodic.Every(interval, "checking the health of instances", c.Check))
}

// Check makes one pass over the claims.
func (c *Controller) Check(ctx context.Context) error {
	if !c.config.synced() {
		return nil
	}
	paused := c.config.paused(ctx)
	c.report.paused(paused)
	machines, err := c.surveyor.survey(ctx)
	if err != nil {
		return err
	}
	now := c.config.Clock.Now()
	recentDeaths, logErr := c.deaths.count(ctx, machines, now)
	breakers := newBreakers(machines, recentDeaths, logErr, now)
	verdicts := make([]verdict, len(machines))
	for i, m := range machines {
		verdicts[i] = diagnose(m, situation{Settings: c.config.Settings, now: now, paused: paused, halt: breakers.of(m)})
	}
	c.report.survey(verdicts)
	errs := make([]error, len(verdicts))
	workqueue.ParallelizeUntil(ctx, max(c.config.Workers, 1), len(verdicts), func(i int) { errs[i] = c.healer.treat(ctx, verdicts[i]) })
	return errors.Join(logErr, errors.Join(errs...), c.pruneKeptDisks(ctx, now))
}

func (c *Controller) pruneKeptDisks(ctx context.Context, now time.Time) error {
	if now.Sub(c.pruned) < pruneEvery {
		return nil
	}
	c.pruned = now
	left, err := c.Keeper.Prune(ctx)
	if err == nil {
		c.report.metrics.keptDisks.Set(float64(left))
	}
	return err
}
