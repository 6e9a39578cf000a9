// Package instance launches and terminates the instances of NodeClaims.
//
// Both take several writes, and the process can die, or a reply be lost, between any two. Karpenter then calls Create
// or Delete again (pkg/controllers/nodeclaim/lifecycle). So neither keeps a record of its progress. Each finds the
// claim's instance by its name and mark, and takes the next step from the state that the rack shows.
//
// A launch creates the instance stopped, and then starts it. A create that also starts would hide why the start failed.
package instance

import (
	"context"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/semaphore"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/inventory"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/capacity"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/launchtemplate"
)

const (
	// searchAge can be long: the snapshot knows of this process's creates, and a repeated one collides by name.
	searchAge      = time.Minute
	cleanUpTimeout = 20 * time.Second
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
	metrics   *metrics
}

// NewLauncher returns a launcher.
func NewLauncher(cfg Config) *Launcher {
	l := &Launcher{Config: cfg, groups: newManagedGroups(cfg.Inventory, cfg.Clock), metrics: newMetrics(cfg.Registerer)}
	l.admission = admission{Config: &l.Config, turns: semaphore.NewWeighted(int64(cfg.MaxConcurrent)), metrics: l.metrics}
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
}

// Launch returns the owner's instance once the rack has placed it. After an error, call it again or call Abandon.
// An error that is a *capacity.Refusal would only be repeated.
func (l *Launcher) Launch(ctx context.Context, req Request) (oxide.Instance, error) {
	earlier, err := l.search(ctx, req.Owner)
	if err != nil {
		return oxide.Instance{}, err
	}
	if earlier != "" {
		instance, err := l.Inventory.Instances.Read(ctx, earlier)
		if err == nil {
			return l.resume(ctx, req, instance)
		}
		if !oxide.IsGone(err) {
			return instance, fmt.Errorf("reading the instance of an earlier attempt: %w", err)
		}
	}
	return l.admission.run(ctx, req, req.Template.Need, func(ctx context.Context, size launchtemplate.Size) (oxide.Instance, error) {
		instance, err := l.create(ctx, req, size)
		if err != nil {
			return instance, err
		}
		return l.start(ctx, req, instance)
	})
}

// search returns the ID of the owner's instance, or "" if none is known.
func (l *Launcher) search(ctx context.Context, owner ownership.Mark) (string, error) {
	name := owner.InstanceName()
	ctx, cancel := context.WithTimeout(ctx, l.Timeout)
	defer cancel()
	found, err := l.Inventory.Instances.Select(ctx, searchAge, func(i oxide.Instance) bool {
		return i.Name == name && owner.Owns(i.Description)
	})
	if err != nil {
		return "", fmt.Errorf("looking for an earlier attempt: %w", err)
	}
	if len(found) == 0 {
		return "", nil
	}
	return found[0].ID, nil
}

// resume goes on with the instance of an earlier attempt, whose disks the quota already counts.
func (l *Launcher) resume(ctx context.Context, req Request, instance oxide.Instance) (oxide.Instance, error) {
	if !instance.State.IsDown() {
		return l.start(ctx, req, instance)
	}
	compute := func(size launchtemplate.Size) oxide.Resources {
		return oxide.Resources{CPUs: size.CPUs, Memory: size.Memory}
	}
	req.Sizes = []launchtemplate.Size{launchtemplate.SizeOf(instance)}
	return l.admission.run(ctx, req, compute, func(ctx context.Context, _ launchtemplate.Size) (oxide.Instance, error) {
		return l.start(ctx, req, instance)
	})
}

// Abandon removes what a launch has made, because Karpenter drops a claim that never launched without a Delete.
// What the rack will not part with yet is left to the garbage collector.
func (l *Launcher) Abandon(ctx context.Context, owner ownership.Mark) {
	ctx, cancel := context.WithTimeout(ctx, cleanUpTimeout)
	defer cancel()
	id, err := l.search(ctx, owner)
	if id != "" {
		_, err = l.Terminator.remove(ctx, owner, id, false)
		l.Quota.Forget(owner.UID)
	}
	if err != nil {
		log.FromContext(ctx).Error(err, "removing what a failed launch made; it will be collected")
	}
}
