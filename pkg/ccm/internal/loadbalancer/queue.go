package loadbalancer

import (
	"cmp"
	"reflect"
	"time"

	"k8s.io/apimachinery/pkg/types"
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
	// members are the Services of the sync under way.
	members []types.UID
	// warned holds when each warning was last raised. Only the sync under way uses it.
	warned map[warning]time.Time
	// done is closed when the sync that is under way ends. It is nil when there is none.
	done chan struct{}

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
		q[key] = &entry{warned: map[warning]time.Time{}}
	}
	return q[key]
}

// keepOnly forgets the Frontends that are no more. It returns the Services of those that are still being synced: their
// heirs have to wait, or an address would have two writers.
func (q queue) keepOnly(frontends []*plan.Frontend) sets.Set[types.UID] {
	present, busy := sets.New[plan.Key](), sets.New[types.UID]()
	for _, f := range frontends {
		present.Insert(f.Key())
	}
	for key, e := range q {
		if !present.Has(key) && e.done == nil {
			delete(q, key)
		} else if !present.Has(key) {
			busy.Insert(e.members...)
		}
	}
	return busy
}

// stateOf does not make an entry.
func (q queue) stateOf(key plan.Key) plan.State {
	if e := q[key]; e != nil {
		return e.state
	}
	return plan.State{}
}

// isSettled reports whether the last sync was of this plan, and left nothing more to do.
func (e *entry) isSettled(summary plan.Summary) bool {
	return e.done == nil && e.result.resumeAt.IsZero() && reflect.DeepEqual(summary, e.summary)
}

// waiters want to know how a Service's syncs ended, once there is nothing more to do. Each has the Service's UID.
type waiters map[chan error]types.UID

func (w waiters) answer(frontends []*plan.Frontend, q queue) {
	for waiter, uid := range w {
		var err error
		found, settled := false, true
		for _, f := range frontends {
			if m := f.Member(uid); m != nil && m.Active {
				e := q.entry(f.Key())
				found, settled, err = true, settled && e.isSettled(f.Summary()), cmp.Or(m.Invalid, err, e.result.err)
			}
		}
		if found && settled {
			waiter <- err
			delete(w, waiter)
		}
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

func (e *entry) finish(state plan.State, summary plan.Summary, result result, now time.Time) {
	e.backoff = min(max(2*e.backoff, firstRetry), longestRetry)
	// A move must not inherit the back-off of some lasting lesser fault.
	if !result.retry || (result.urgent && !e.result.urgent) {
		e.backoff = firstRetry
	}
	close(e.done)
	e.done, e.state, e.members = nil, state, nil
	e.state.Assumed, e.summary, e.result, e.endedAt = "", summary, result, now
}
