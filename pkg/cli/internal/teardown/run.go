package teardown

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

const (
	pollInterval = 2 * time.Second
	// explainInterval is longer, as an explanation reads every pod and Event.
	explainInterval = 10 * time.Second
)

// Teardown is the removal of one cluster from one project.
type Teardown struct {
	ClusterID string
	Rack      *oxide.Client
	// Kube is nil for a cluster that is gone.
	Kube  client.Client
	Clock clock.Clock
	// HasCCM is set if the CCM is installed in the cluster.
	HasCCM bool
	// Timeout is how long to keep trying. Zero means for ever.
	Timeout time.Duration
	// Force allows stopping a running instance that no NodeClaim stands for, and taking an address from one.
	Force bool
	// SkipDrain lets Karpenter delete pods whatever their disruption budgets say.
	SkipDrain bool
	// DeleteKeptDisks includes the data disks that had outlived their nodes before teardown began.
	DeleteKeptDisks bool
	// DeleteVolumes includes the marked disks of PersistentVolumeClaims, their PersistentVolumes, and the marked snapshots.
	DeleteVolumes bool
	// Adopted are another cluster's PersistentVolumes, whose disks stay.
	Adopted []corev1.PersistentVolume
	// Progress is called with what remains after every look. At the first, and then now and again, that has reasons.
	Progress func(elapsed time.Duration, remaining []Item)
}

// Outcome is how a teardown ended.
type Outcome string

// The outcomes. After any of them the teardown can be run again.
const (
	Planned     Outcome = "planned"
	Done        Outcome = "done"
	TimedOut    Outcome = "timedOut"
	Blocked     Outcome = "blocked"
	Interrupted Outcome = "interrupted"
)

// Result is a plan and what became of it.
type Result struct {
	Plan
	Outcome Outcome `json:"outcome"`
	// Remaining is what was still there at the last look, with reasons.
	Remaining []Item `json:"remaining"`
	// LastError is set if the last attempt failed.
	LastError string `json:"lastError,omitempty"`
}

// attempt is the state after one look, and what was done about it.
type attempt struct {
	remaining []Item
	// blocked means that waiting will not help.
	blocked bool
}

// Run carries out a confirmed plan. It keeps no state, so a new run takes up where an earlier one stopped.
func (t *Teardown) Run(ctx context.Context, plan Plan) (Result, error) {
	confirmed := map[string]bool{}
	for _, item := range plan.Delete {
		confirmed[item.key()] = true
	}
	result := Result{Plan: plan, Remaining: plan.Delete}
	if len(plan.Delete) == 0 {
		result.Outcome = Done
		return result, nil
	}
	reporter := reporter{Teardown: t, began: t.Clock.Now()}
	for {
		state, err := t.advance(ctx, plan, confirmed)
		if oxide.IsNoAccess(err) || apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) {
			return result, err
		}
		if result.LastError = ""; err != nil && ctx.Err() == nil {
			result.LastError = err.Error()
		}
		if state != nil {
			result.Remaining = append([]Item{}, state.remaining...)
			reporter.report(ctx, state)
		}
		if result.Outcome = t.outcome(ctx, state, reporter.began); result.Outcome == TimedOut {
			result.Remaining, err = explain(ctx, t.Kube, result.Remaining)
			if err != nil && result.LastError == "" {
				result.LastError = err.Error()
			}
		}
		if result.Outcome != "" {
			return result, nil
		}
		select {
		case <-ctx.Done():
		case <-t.Clock.After(pollInterval):
		}
	}
}

// reporter passes each look on, and says what is waited for whenever a kind of object has gone or some time has passed.
type reporter struct {
	*Teardown
	began, explainedAt time.Time
	first              Kind
}

func (r *reporter) report(ctx context.Context, state *attempt) {
	remaining := state.remaining
	if len(remaining) > 0 && !state.blocked && (remaining[0].Kind != r.first || r.Clock.Since(r.explainedAt) >= explainInterval) {
		r.first, r.explainedAt = remaining[0].Kind, r.Clock.Now()
		remaining, _ = explain(ctx, r.Kube, remaining) // Without reasons it is still progress. A timeout reports the error.
	}
	r.Progress(r.Clock.Since(r.began), remaining)
}

func (t *Teardown) outcome(ctx context.Context, state *attempt, began time.Time) Outcome {
	switch {
	case state != nil && len(state.remaining) == 0:
		return Done
	case ctx.Err() != nil:
		return Interrupted
	case state != nil && state.blocked:
		return Blocked
	case t.Timeout > 0 && t.Clock.Since(began) >= t.Timeout:
		return TimedOut
	}
	return ""
}

// advance takes every step that is possible now. It returns no attempt if it could not look.
func (t *Teardown) advance(ctx context.Context, plan Plan, confirmed map[string]bool) (*attempt, error) {
	now, err := t.readSnapshot(ctx)
	if err != nil {
		return nil, err
	}
	objects := now.objects()
	resources, _ := t.resources(now)
	resources = append(slices.DeleteFunc(resources, plan.keeps), remainingVolumes(t, now, plan)...)
	state := &attempt{remaining: append(slices.Clone(objects), resources...)}
	for i, item := range state.remaining {
		if !confirmed[item.key()] && t.needsConfirming(item.Kind) {
			state.blocked = true
			state.remaining[i].Reason = "was made after teardown began: stop whatever makes it, then run teardown again"
		}
	}
	switch {
	case state.blocked:
		return state, nil
	case len(objects) > 0:
		return state, t.deleteOwners(ctx, now.Owners, now.companions)
	case len(resources) == 0 && now.StoredPause != nil:
		// The pause holds back no person's deletion, and protects what is left if teardown stops half way.
		if err := t.delete(ctx, Pause, now.StoredPause); err != nil {
			return &attempt{remaining: []Item{objectItem(Pause, now.StoredPause)}}, err
		}
		return state, nil
	case !t.Force && slices.ContainsFunc(resources, func(item Item) bool { return item.InUse }):
		return blockAll(resources), nil
	case len(only(resources, PersistentVolume)) > 0:
		return state, deleteVolumes(ctx, t, now, resources)
	}
	return sweeper{t.Rack, t.ClusterID, t.Force, t.DeleteVolumes}.sweep(ctx, resources)
}

// blockAll spares everything while any of it is in use: a copy of the cluster would need its rules and stopped nodes too.
func blockAll(resources []Item) *attempt {
	state := &attempt{blocked: true}
	for _, item := range resources {
		reason := "stays while anything with this cluster's mark is in use"
		if item.InUse {
			reason = "is in use, and may serve a copy of this cluster: pass --force to delete it"
		}
		state.remaining = append(state.remaining, item.because(reason))
	}
	return state
}

// needsConfirming is false for what a NodePool or a Service that is on its way out may still make.
func (t *Teardown) needsConfirming(kind Kind) bool {
	return t.Kube == nil || kind == Service || kind == NodePool || kind.isVolumeData()
}

// Err is nil if the teardown did all that it set out to do.
func (r Result) Err() error {
	switch r.Outcome {
	case TimedOut, Blocked:
		return fmt.Errorf("%w: %s left", ErrUnfinished, Summary(r.Remaining))
	case Interrupted:
		return context.Canceled
	}
	return nil
}

// ErrUnfinished marks a teardown that timed out or is blocked.
var ErrUnfinished = errors.New("teardown is not finished")
