package loadbalancer

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

const (
	// resync is how often a settled Service's firewall rules are looked at.
	resync     = 30 * time.Second
	firstRetry = 200 * time.Millisecond
	// longestMoveRetry bounds the wait while traffic is not being served, or when the plan has changed.
	longestMoveRetry = 2 * time.Second
	// longestStuckRetry bounds it while the rack refuses a detach, which can last for hours.
	// A change in the holder's state is a change of plan.
	longestStuckRetry = 10 * time.Second
	longestRetry      = 30 * time.Second
)

// memory is what one job hands to the next. Losing it, as a restart does, costs a little time and nothing else.
type memory struct {
	// written is the Service as we last wrote it, which the informer may not have yet.
	written *corev1.Service
	// announced is the node that the status has named as the next holder since announcedAt.
	announced   string
	announcedAt time.Time
	movingSince time.Time
	// stuck, patient and refused are those of placement.Demand, and lent is that of address.Claimant.
	stuck, patient bool
	refused        map[string]time.Time
	lent           map[string]string
	servedPorts    []servicespec.Port
	// problem is the last one with the addresses that a fresh list has confirmed.
	problem string
	// warned holds when each warning was last raised.
	warned map[string]time.Time
}

// state is a Service's place in the queue. The Reconciler's mutex guards it.
type state struct {
	memory
	// working is closed when the job that is under way ends. It is nil when there is none.
	working chan struct{}
	// goal is the node that this job may put in the status.
	goal string

	// The rest is about the last job. plan sums up what it was given.
	plan     string
	outcome  outcome
	endedAt  time.Time
	retry    time.Duration
	watchers []chan error
}

// outcome is how a job ended.
type outcome struct {
	// err is why the Service is not as it asks to be.
	err error
	// retry means that err may pass by itself. urgent means that it holds up a move.
	retry, urgent bool
	// resumeAt is set when the job has more to do then.
	resumeAt time.Time
}

func (r *Reconciler) stateOf(uid types.UID) *state {
	if r.states[uid] == nil {
		r.states[uid] = &state{}
	}
	return r.states[uid]
}

// dispatch starts a job if one is due, and returns how long until it should be asked again.
func (r *Reconciler) dispatch(ctx context.Context, b *balancer, f *fleet) time.Duration {
	s := r.stateOf(b.service.UID)
	if s.working != nil {
		return tick
	}
	plan := b.summary()
	if plan == s.plan && s.outcome.resumeAt.IsZero() {
		for _, watcher := range s.watchers {
			watcher <- s.outcome.err
		}
		s.watchers = nil
	}
	if wait := s.dueAt(plan).Sub(r.Clock.Now()); wait > 0 {
		return wait
	}
	j := r.begin(b, f)
	r.jobs.Go(func() {
		result := j.run(ctx)
		if result.retry && ctx.Err() == nil {
			klog.FromContext(ctx).Error(result.err, "Reconciling a load balancer", "service", klog.KObj(b.service))
		}
		r.end(j, plan, result)
	})
	return tick
}

func (s *state) dueAt(plan string) time.Time {
	switch {
	case s.outcome.retry && s.stuck && plan == s.plan:
		return s.endedAt.Add(min(s.retry, longestStuckRetry))
	case s.outcome.retry && (s.outcome.urgent || plan != s.plan):
		return s.endedAt.Add(min(s.retry, longestMoveRetry))
	case plan != s.plan:
		return s.endedAt
	case !s.outcome.resumeAt.IsZero():
		return s.outcome.resumeAt
	case s.outcome.retry:
		return s.endedAt.Add(s.retry)
	}
	return s.endedAt.Add(resync)
}

// begin makes a job the Service's one writer. The caller holds the mutex.
func (r *Reconciler) begin(b *balancer, f *fleet) *job {
	s := r.stateOf(b.service.UID)
	s.working = make(chan struct{})
	if b.target != nil && !b.decision.Blocked {
		s.goal = b.target.Name
	}
	j := &job{Reconciler: r, balancer: b, fleet: f, memory: s.memory}
	j.refused, j.lent, j.warned = cloneOrMake(s.refused), cloneOrMake(s.lent), cloneOrMake(s.warned)
	return j
}

func cloneOrMake[V any](original map[string]V) map[string]V {
	clone := make(map[string]V, len(original))
	maps.Copy(clone, original)
	return clone
}

func (r *Reconciler) end(j *job, plan string, result outcome) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.stateOf(j.service.UID)
	close(s.working)
	retry := min(max(2*s.retry, firstRetry), longestRetry)
	// A move must not inherit the back-off of some lasting lesser fault.
	if !result.retry || (result.urgent && !s.outcome.urgent) {
		retry = firstRetry
	}
	*s = state{memory: j.memory, watchers: s.watchers, plan: plan, outcome: result, endedAt: r.Clock.Now(), retry: retry}
	r.Wake()
}

// summary differs whenever a job would act differently.
func (b *balancer) summary() string {
	var text strings.Builder
	fmt.Fprint(&text, b.service.ResourceVersion, b.decision, b.graceful, len(b.holding.Serving), b.holding.Missing, b.holding.UnknownPools, b.holding.Problem)
	for _, held := range b.holding.All() {
		fmt.Fprint(&text, held.ID, held.InstanceID, held.Description, held.Borrowed)
	}
	for _, m := range []*member{b.holder, b.target} {
		if m != nil {
			fmt.Fprint(&text, m.Name, m.state, m.host, m.internalIPs)
		}
	}
	return text.String()
}
