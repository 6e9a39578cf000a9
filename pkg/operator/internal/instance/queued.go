package instance

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/capacity"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instancetype"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/launchtemplate"
)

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
