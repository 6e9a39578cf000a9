package instance

import (
	"context"
	"errors"
	"fmt"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/capacity"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/launchtemplate"
)

// start takes an instance from any state towards running, and waits so long for the rack's answer.
func (l *Launcher) start(ctx context.Context, req Request, instance oxide.Instance, wait time.Duration) (Launched, error) {
	if !instance.State.IsDown() {
		return Launched{Instance: instance, Queued: !hasStarted(instance)}, nil
	}
	endStart := l.metrics.time(phaseStart)
	waiting, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	started, err := l.Inventory.StartInstance(waiting, instance.ID)
	endStart()
	failure, _ := errors.AsType[*oxide.Error](err)
	switch {
	case isSlow(err):
		return Launched{Instance: instance, Queued: true}, nil
	case failure != nil && failure.Code == "Internal":
		return l.afterInternalError(ctx, req, instance.ID, err)
	case err != nil:
		return Launched{}, l.refused(ctx, req.Template, launchtemplate.SizeOf(instance), err)
	case started.State != oxide.Starting && !hasStarted(started):
		return Launched{}, fmt.Errorf("instance %s is %s", started.Name, started.State)
	}
	l.failures.reset(req.NodePool)
	l.placed(ctx, req, started)
	return Launched{Instance: started}, nil
}

// hasStarted leaves out starting, which is also how an instance reads while the rack calls a sled that is down.
func hasStarted(instance oxide.Instance) bool {
	state := instance.State
	return !state.IsDown() && state != oxide.Creating && state != oxide.Starting && state != oxide.Stopping
}

// afterInternalError looks whether the rack has undone the start, as it does when the sled does not answer.
func (l *Launcher) afterInternalError(ctx context.Context, req Request, id string, startErr error) (Launched, error) {
	instance, found, _ := l.read(ctx, req.Owner, id)
	switch {
	case !found:
		return Launched{}, startErr
	case instance.State.IsDown():
		return Launched{}, l.startFailed(req, startErr.Error())
	}
	return Launched{Instance: instance, Queued: !hasStarted(instance)}, nil
}

// placed takes in that a sled has accepted an instance.
func (l *Launcher) placed(ctx context.Context, req Request, instance oxide.Instance) {
	l.Unavailable.Succeeded(req.Template.SledDemand(launchtemplate.SizeOf(instance)))
	if err := l.groups.dropDetour(ctx, req.Template.Spread); err != nil {
		log.FromContext(ctx).Error(err, "deleting the detour's anti-affinity group; the next launch tries again")
	}
}

// startFailed turns the next launch away from the sled, and backs off if that has not helped.
func (l *Launcher) startFailed(req Request, detail string) *capacity.Refusal {
	refusal := capacity.Refuse(capacity.StartFailed, detail)
	if l.failures.record(req.NodePool, req.Created) >= repeatedFailures {
		demand := capacity.Demand{Groups: req.Template.Spread.Key()}
		if demand.Groups == "" {
			demand.Template = req.Template.Version
		}
		l.Unavailable.MarkUnavailable(demand, refusal)
	}
	return refusal
}
