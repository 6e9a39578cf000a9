package loadbalancer

import (
	"maps"
	"reflect"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/plan"
)

const (
	// resync is how often the firewall rules of a Frontend with nothing to do are looked at.
	resync     = 30 * time.Second
	firstRetry = 200 * time.Millisecond
	// longestMoveRetry bounds the wait while traffic is not being served, or when the plan has changed.
	longestMoveRetry = 2 * time.Second
	// longestBlockedRetry bounds it while the rack refuses a detach, which can last for hours.
	// A change in the holder's state is a change of plan.
	longestBlockedRetry = 10 * time.Second
	longestRetry        = 30 * time.Second
)

// queue gives each Frontend one writer at a time, and says when its next sync is due. The Reconciler's mutex guards it.
//
// It is not client-go's workqueue, whose workers read the world once they have a key. Here the plan comes first, and
// is for all Frontends: a sync has to start in the same step, so that the next plan counts the node that it assumes.
type queue map[plan.Key]*entry

// entry is a Frontend's place in the queue.
type entry struct {
	state plan.State
	// services are as the last sync left them, which the informer may not have yet.
	services []*corev1.Service
	// warned holds when each warning was last raised. Only the sync under way uses it.
	warned map[string]time.Time
	// done is closed when the sync that is under way ends. It is nil when there is none.
	done chan struct{}
	// waiters want to know how a sync ended, once there is nothing more to do.
	waiters []chan error

	// The rest is about the last sync: what it was given, and how it ended.
	summary plan.Summary
	result  result
	endedAt time.Time
	backoff time.Duration
}

// result is how a sync ended.
type result struct {
	// err is why the Frontend is not as its Services ask.
	err error
	// retry means that err may pass by itself. urgent means that it holds up a move.
	retry, urgent bool
	// resumeAt is set when there is more to do then.
	resumeAt time.Time
}

func (q queue) entry(key plan.Key) *entry {
	if q[key] == nil {
		q[key] = &entry{warned: map[string]time.Time{}}
	}
	return q[key]
}

func (q queue) forgetAllBut(services []*corev1.Service) {
	present := sets.New[plan.Key]()
	for _, service := range services {
		present.Insert(plan.KeyOf(service))
	}
	maps.DeleteFunc(q, func(key plan.Key, e *entry) bool { return !present.Has(key) && e.done == nil })
}

// newest shows our own write before the informer does. A plan that missed one would give the same port on that node
// to another Frontend.
func (e *entry) newest(cached *corev1.Service) *corev1.Service {
	for _, written := range e.services {
		order, err := resourceversion.CompareResourceVersion(written.ResourceVersion, cached.ResourceVersion)
		if written.UID == cached.UID && err == nil && order > 0 {
			return written
		}
	}
	return cached
}

func (e *entry) answerWaiters(summary plan.Summary) {
	if len(e.waiters) > 0 && e.result.resumeAt.IsZero() && reflect.DeepEqual(summary, e.summary) {
		for _, waiter := range e.waiters {
			waiter <- e.result.err
		}
		e.waiters = nil
	}
}

func (e *entry) dueAt(summary plan.Summary) time.Time {
	switch changed := !reflect.DeepEqual(summary, e.summary); {
	case e.result.retry && e.state.Move.Phase == plan.Blocked && !changed:
		return e.endedAt.Add(min(e.backoff, longestBlockedRetry))
	case e.result.retry && (e.result.urgent || changed):
		return e.endedAt.Add(min(e.backoff, longestMoveRetry))
	case changed:
		return e.endedAt
	case !e.result.resumeAt.IsZero():
		return e.result.resumeAt
	case e.result.retry:
		return e.endedAt.Add(e.backoff)
	}
	return e.endedAt.Add(resync)
}

func (e *entry) finish(f *plan.Frontend, summary plan.Summary, result result, now time.Time) {
	e.backoff = min(max(2*e.backoff, firstRetry), longestRetry)
	// A move must not inherit the back-off of some lasting lesser fault.
	if !result.retry || (result.urgent && !e.result.urgent) {
		e.backoff = firstRetry
	}
	close(e.done)
	e.done, e.state, e.services = nil, f.State, f.Services
	e.state.Assumed, e.summary, e.result, e.endedAt = "", summary, result, now
}
