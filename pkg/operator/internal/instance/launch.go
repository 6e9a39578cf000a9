// Package instance launches and terminates the instances of NodeClaims.
//
// Both take several writes, and the process can die, or a reply be lost, between any two. Karpenter then calls Create
// or Delete again (pkg/controllers/nodeclaim/lifecycle). So neither keeps a record of its progress. Each finds the
// claim's instance by its name and mark, and takes the next step from the state that the rack shows.
//
// A launch creates the instance stopped, and then starts it. A create that also starts would hide why the start failed.
//
// While one claim has no provider ID, Karpenter plans nothing for any NodePool (Cluster.Synced in
// pkg/controllers/state). So Launch waits only briefly for each answer. The rack finishes a call that its client has
// left, and once the instance has an ID the claim can do without the rest: its start is queued, and Resume, which
// holds nothing up, sees it through.
package instance

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/inventory"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/capacity"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/launchtemplate"
)

const (
	// searchAge can be long: the snapshot knows of this process's creates, and a repeated one collides by name.
	searchAge = time.Minute
	// patience is how long a launch waits for one answer. With Karpenter's 10 s between looks at a pending pod, and
	// its pause before a retry, a call that hangs delays other workloads by less than 30 s.
	patience = 10 * time.Second
)

// Config is what a Launcher needs.
type Config struct {
	Settings
	Inventory   *inventory.Inventory
	Quota       *capacity.QuotaTracker
	Unavailable *capacity.UnavailableOfferings
	Terminator  *Terminator
	Clock       clock.PassiveClock
	Registerer  prometheus.Registerer
}

// Launcher makes instances.
type Launcher struct {
	Config
	admission admission
	groups    *managedGroups
	failures  *startFailures
	metrics   *metrics
	// givenUp holds the UIDs of the claims whose launch was refused.
	givenUp *lru.Cache
}

// NewLauncher returns a launcher.
func NewLauncher(cfg Config) *Launcher {
	l := &Launcher{
		Config: cfg, groups: newManagedGroups(cfg.Inventory, cfg.Clock), failures: newStartFailures(cfg.Clock),
		metrics: newMetrics(cfg.Registerer), givenUp: lru.New(remembered),
	}
	l.admission = admission{Config: &l.Config, turns: newTurns(cfg.MaxConcurrent, cfg.Clock, l.metrics.limit), metrics: l.metrics}
	return l
}

// Request is one NodeClaim's launch.
type Request struct {
	Owner    ownership.Mark
	NodePool string
	// Created is when the NodeClaim was made.
	Created  time.Time
	Template *launchtemplate.Template
	// Sizes are those that the claim accepts, best first. There is at least one.
	Sizes    []launchtemplate.Size
	UserData func(context.Context, launchtemplate.Size) ([]byte, error)
	// QueueStart leaves the instance stopped, which is the only state in which it can be given more disks.
	QueueStart bool
}

// Launched is an instance that a claim can take as its own.
type Launched struct {
	oxide.Instance
	// Queued means that the rack has not been seen to start it. Resume must follow.
	Queued bool
	// Unspread means that it stayed out of its NodePool's groups, to avoid a sled that is down.
	Unspread bool
}

// Launch returns the owner's instance once the rack has placed it, or is slow to. After an error, call it again or
// call Abandon. An error that is a *capacity.Refusal would only be repeated.
func (l *Launcher) Launch(ctx context.Context, req Request) (Launched, error) {
	launched, err := l.launch(ctx, req)
	if launched.Queued {
		size := launchtemplate.SizeOf(launched.Instance)
		need := size.Compute()
		// Its disks are charged one by one, as the create goes on.
		if launched.State == oxide.Creating {
			need = req.Template.Need(size)
		}
		l.Quota.Extend(req.Owner.UID, need)
		if !req.QueueStart {
			l.metrics.queued.Inc()
		}
	}
	return launched, err
}

func (l *Launcher) launch(ctx context.Context, req Request) (Launched, error) {
	earlier, found, err := l.search(ctx, req.Owner)
	switch {
	case err != nil:
		return Launched{}, fmt.Errorf("looking for an earlier attempt: %w", err)
	case !found:
		return l.admission.run(ctx, req, req.Template.Need, func(ctx context.Context, size launchtemplate.Size) (Launched, error) {
			return l.createAndStart(ctx, req, size)
		})
	case !earlier.State.IsDown():
		return l.start(ctx, req, earlier, patience)
	}
	// The quota already counts its disks.
	req.Sizes = []launchtemplate.Size{launchtemplate.SizeOf(earlier)}
	return l.admission.run(ctx, req, launchtemplate.Size.Compute, func(ctx context.Context, _ launchtemplate.Size) (Launched, error) {
		return l.start(ctx, req, earlier, patience)
	})
}

func (l *Launcher) createAndStart(ctx context.Context, req Request, size launchtemplate.Size) (Launched, error) {
	detour := req.Template.Spread.Policy == oxide.GroupAllow && l.failures.isRecent(req.NodePool)
	instance, err := creator{l}.create(ctx, req, size, detour)
	var launched Launched
	if err == nil {
		launched, err = l.start(ctx, req, instance, patience)
	} else if isSlow(err) {
		// An instance can be read by its name from the first step of its create.
		if made, found, _ := l.read(ctx, req.Owner, req.Owner.InstanceName()); found {
			launched, err = Launched{Instance: made, Queued: true}, nil
		}
	}
	if launched.Unspread = detour && err == nil; launched.Unspread {
		l.metrics.unspread.Inc()
	}
	return launched, err
}

// isSlow reports whether we stopped waiting for an answer. The rack may still be at work.
func isSlow(err error) bool { return errors.Is(err, context.DeadlineExceeded) }

// search returns the owner's instance as it is now. Where the snapshot has none, that costs no request.
func (l *Launcher) search(ctx context.Context, owner ownership.Mark) (instance oxide.Instance, found bool, err error) {
	name := owner.InstanceName()
	listing, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	listed, err := l.Inventory.Instances.Select(listing, searchAge, func(i oxide.Instance) bool {
		return i.Name == name && owner.Owns(i.Description)
	})
	switch {
	case isSlow(err):
		// The list that hangs may be another controller's, which every retry would wait behind.
		return l.read(ctx, owner, name)
	case len(listed) > 0:
		return l.read(ctx, owner, listed[0].ID)
	}
	return instance, false, err
}

// read asks the rack for an instance. One that is not the owner's is not found.
func (l *Launcher) read(ctx context.Context, owner ownership.Mark, nameOrID string) (instance oxide.Instance, found bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	instance, err = l.Inventory.Instances.Read(ctx, nameOrID)
	return instance, err == nil && owner.Owns(instance.Description), oxide.IgnoreGone(err)
}

// Abandon removes what a launch has made, because Karpenter drops a claim that never launched without a Delete.
// What the rack will not part with yet is left to the garbage collector.
func (l *Launcher) Abandon(ctx context.Context, owner ownership.Mark) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	instance, found, err := l.search(ctx, owner)
	if found {
		_, err = l.Terminator.remove(ctx, owner, instance.ID, false)
		l.Quota.Forget(owner.UID)
	}
	if err != nil {
		log.FromContext(ctx).Error(err, "removing what a failed launch made; it will be collected")
	}
}

// RecordRefusal counts a launch that has been given up.
func (l *Launcher) RecordRefusal(claim types.UID, refusal *capacity.Refusal) {
	l.givenUp.Add(claim, nil)
	l.metrics.refusals.WithLabelValues(string(refusal.Cause)).Inc()
}

// Freed is told that a claim's instance and disks are gone. Those of a refused launch made no room that the rack
// did not have when it refused, so the back-offs stay.
func (l *Launcher) Freed(claim types.UID) {
	l.Quota.Forget(claim)
	if _, refused := l.givenUp.Get(claim); !refused {
		l.Unavailable.Lift()
	}
}
