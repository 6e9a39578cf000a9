package rack

import (
	"slices"
	"sort"
	"time"
)

// timers holds the changes that the rack makes by itself, such as from starting to running.
//
// A test on a fake clock must see the same rack however goroutines are scheduled, so no goroutine runs them. Whoever
// next locks the rack runs those that are due, in order, each with now set to the time at which it was due.
type timers struct {
	now     time.Time
	pending []timer
	// added is called when the next timer may have become an earlier one.
	added func()
}

type timer struct {
	due time.Time
	run func()
}

// schedule never runs a timer at once, so a reply shows the state before it even with no latency.
func (t *timers) schedule(wait time.Duration, run func()) {
	due := t.now.Add(wait)
	at := sort.Search(len(t.pending), func(i int) bool { return t.pending[i].due.After(due) })
	t.pending = slices.Insert(t.pending, at, timer{due, run})
	t.added()
}

func (t *timers) advance(now time.Time) {
	if now.Before(t.now) {
		now = t.now
	}
	for len(t.pending) > 0 && !t.pending[0].due.After(now) {
		next := t.pending[0]
		t.pending = t.pending[1:]
		t.now = next.due
		next.run()
	}
	t.now = now
}

func (t *timers) untilNext() time.Duration {
	if len(t.pending) == 0 {
		return time.Hour
	}
	return t.pending[0].due.Sub(t.now)
}
