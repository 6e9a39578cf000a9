// Package instance launches and terminates the instances of NodeClaims. Both can be cut off between
// any two requests and called again: they go by what the rack shows.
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
)

const (
	// searchAge can be long: the snapshot knows of this process's creates, and a repeated one collides by name.
	searchAge = time.Minute
	// shortestWait gives a claim that is already old, as after a restart, a chance of a turn.
	shortestWait   = 10 * time.Second
	cleanUpTimeout = 20 * time.Second
)

// Config is what a Launcher needs.
type Config struct {
	Settings
	Inventory  *inventory.Inventory
	Ledger     *capacity.Ledger
	Refusals   *capacity.Memory
	Terminator *Terminator
	Clock      clock.PassiveClock
	Registerer prometheus.Registerer
}

// Launcher makes instances.
type Launcher struct {
	Config
	turns   *semaphore.Weighted
	groups  *managedGroups
	metrics *metrics
}

// NewLauncher returns a launcher.
func NewLauncher(cfg Config) *Launcher {
	return &Launcher{
		Config:  cfg,
		turns:   semaphore.NewWeighted(int64(cfg.MaxConcurrent)),
		groups:  newManagedGroups(cfg.Inventory, cfg.Clock),
		metrics: newMetrics(cfg.Registerer),
	}
}

// Request is one NodeClaim's launch.
type Request struct {
	Owner    ownership.Mark
	NodePool string
	// Created is when the NodeClaim was made.
	Created  time.Time
	Template *Template
	// Sizes are those that the claim accepts, best first. There is at least one.
	Sizes    []Size
	UserData func(context.Context, Size) ([]byte, error)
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
	return l.admitted(ctx, req, req.Sizes, req.Template.Need, func(ctx context.Context, size Size) (oxide.Instance, error) {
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
	compute := func(size Size) oxide.Resources { return oxide.Resources{CPUs: size.CPUs, Memory: size.Memory} }
	return l.admitted(ctx, req, []Size{SizeOf(instance)}, compute, func(ctx context.Context, _ Size) (oxide.Instance, error) {
		return l.start(ctx, req, instance)
	})
}

// SizeOf returns an instance's size.
func SizeOf(instance oxide.Instance) Size {
	return Size{CPUs: instance.CPUs, Memory: instance.Memory, Platform: instance.CPUPlatform}
}

// Abandon removes what a launch has made, because Karpenter drops a claim that never launched without a Delete.
// What the rack will not part with yet is left to the garbage collector.
func (l *Launcher) Abandon(ctx context.Context, owner ownership.Mark) {
	ctx, cancel := context.WithTimeout(ctx, cleanUpTimeout)
	defer cancel()
	id, err := l.search(ctx, owner)
	if id != "" {
		_, err = l.Terminator.remove(ctx, owner, id, always)
		l.Ledger.Release(owner.UID)
	}
	if err != nil {
		log.FromContext(ctx).Error(err, "removing what a failed launch made; it will be collected")
	}
}
