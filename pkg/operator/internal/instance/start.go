package instance

import (
	"context"
	"errors"
	"fmt"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/log"

	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/capacity"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instancetype"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/launchtemplate"
)

// start takes an instance from any state towards running, and waits so long for the rack's answer.
func (l *Launcher) start(ctx context.Context, req Request, instance oxide.Instance, wait time.Duration) (Launched, error) {
	if req.QueueStart || !instance.State.IsDown() {
		return Launched{Instance: instance, Queued: req.QueueStart || !hasStarted(instance)}, nil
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

// AwaitsStart reports whether a claim's start is queued: its instance exists, and has not been seen to run yet.
// Such an instance is not dead, and only the start controller acts on it.
func AwaitsStart(claim *karpv1.NodeClaim) bool {
	return claim.Annotations[launchtemplate.AnnotationAwaitsStart] != ""
}

// HoldQuota keeps the quota of a queued start from other launches for a while. It ignores any other claim.
func (l *Launcher) HoldQuota(claim *karpv1.NodeClaim) {
	shape, err := instancetype.ParseShape(claim.Labels[corev1.LabelInstanceTypeStable])
	if err == nil && AwaitsStart(claim) && claim.DeletionTimestamp.IsZero() {
		need := launchtemplate.NewSize(shape, "").Compute()
		id, _ := ownership.InstanceID(claim.Status.ProviderID) // Without one, nothing is found.
		if instance, found := l.Inventory.Instances.Peek(id); !found || instance.State == oxide.Creating {
			need.Storage = l.Quota.Assumed(claim.UID).Storage
		}
		l.Quota.Extend(claim.UID, need)
	}
}

// Resume takes the next step of a start that was queued at that time, and reports whether it has ended well.
// An error that is a *capacity.Refusal means that the claim must go. The request needs no sizes and no user data.
func (l *Launcher) Resume(ctx context.Context, req Request, instanceID string, queued time.Time) (started bool, err error) {
	// Waiting goes by the snapshot, so that many slow launches share one list. Acting takes a fresh read.
	listing, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if seen, err := l.Inventory.Instances.Get(listing, instanceID, pollAge); err == nil && l.isUnderWay(req, seen, queued) {
		return false, nil
	}
	instance, ours, err := l.read(ctx, req.Owner, instanceID)
	switch {
	case err != nil:
		return false, fmt.Errorf("reading the instance: %w", err)
	case instance.ID == "":
		refusal := capacity.Refuse(capacity.CreateFailed, req.Owner.InstanceName())
		l.Unavailable.MarkUnavailable(capacity.Demand{Template: req.Template.Version}, refusal)
		return false, refusal
	case !ours:
		return false, NotOurs(instance, req.Owner.Cluster)
	case hasStarted(instance):
		l.placed(ctx, req, instance)
		return true, nil
	case l.isUnderWay(req, instance, queued):
		return false, nil
	case instance.State == oxide.Starting:
		return false, l.startFailed(req, fmt.Sprintf("%s is still starting after %s", instance.Name, l.startTimeout(req)))
	case !instance.State.IsDown():
		return false, capacity.Refuse(capacity.Stuck, fmt.Sprintf("%s is %s", instance.Name, instance.State))
	}
	return l.startQueued(ctx, req, instance, queued)
}

func (l *Launcher) startQueued(ctx context.Context, req Request, instance oxide.Instance, queued time.Time) (bool, error) {
	// The time of a long create is not held against the start.
	overdue := l.Clock.Since(later(queued, instance.StateChanged)) >= l.Timeout
	launched, err := l.start(ctx, req, instance, l.startTimeout(req))
	if launched.Queued && overdue {
		err = errors.New("the rack does not answer the start")
	}
	if _, refused := errors.AsType[*capacity.Refusal](err); err != nil && !refused && overdue && ctx.Err() == nil {
		return false, capacity.Refuse(capacity.TimedOut, err.Error())
	}
	return err == nil && !launched.Queued, err
}

// isUnderWay reports whether the rack is at work on an instance, and still has time to finish.
func (l *Launcher) isUnderWay(req Request, instance oxide.Instance, queued time.Time) bool {
	if instance.State == oxide.Starting {
		// Our own time bounds the rack's, in case its clock is behind.
		return l.Clock.Since(later(queued.Add(-patience), instance.StateChanged)) < l.startTimeout(req)
	}
	return (instance.State == oxide.Creating || instance.State == oxide.Stopping) && l.Clock.Since(queued) < l.Timeout
}

func (l *Launcher) startTimeout(req Request) time.Duration {
	return l.failures.stretch(req.NodePool, l.StartTimeout)
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
