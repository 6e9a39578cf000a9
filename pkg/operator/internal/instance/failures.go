package instance

import (
	"maps"
	"sync"
	"time"

	"k8s.io/utils/clock"
)

const (
	// detourFor is how long after a failed start a NodePool's launches stay out of its groups.
	detourFor = 10 * time.Minute
	// repeatedFailures in a row are more than a detour lets one dead sled cause.
	repeatedFailures = 4
	// mostDoublings bounds how the start timeout grows.
	mostDoublings = 3
	// failuresLife outlasts the longest back-off.
	failuresLife = time.Hour
)

// startFailures remembers the starts that the rack placed and could not carry out.
//
// A sled that is down stays a placement target until an operator expunges it. It holds no member of the NodePool's
// anti-affinity group, so once the other sleds each hold one, the rack sends every launch there. A tenant can neither
// see nor name a sled, and has only groups to steer with.
//
// So after a failure, launches that merely prefer to be spread take a detour: they join an empty group instead, and
// the rack picks among all sleds. If it picks the dead one again, that instance stays there for a minute, as a member
// of the group, which turns the next launch away for certain. A member on a live sled would do the opposite, so the
// group is deleted whenever a start succeeds.
//
// A restart forgets all this, at the cost of one more failed start.
type startFailures struct {
	clock clock.PassiveClock

	mu         sync.Mutex
	byNodePool map[string]streak
}

type streak struct {
	last time.Time
	// length counts the failures since the rack last answered a start.
	length int
}

func newStartFailures(clk clock.PassiveClock) *startFailures {
	return &startFailures{clock: clk, byNodePool: map[string]streak{}}
}

// record returns the length of the streak. Launches that were under way together count once.
func (f *startFailures) record(nodePool string, claimCreated time.Time) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.DeleteFunc(f.byNodePool, func(_ string, s streak) bool { return f.clock.Since(s.last) > failuresLife })
	s := f.byNodePool[nodePool]
	// A claim's creation is timed to the second.
	if !claimCreated.Before(s.last.Truncate(time.Second)) {
		s.length++
	}
	s.last = f.clock.Now()
	f.byNodePool[nodePool] = s
	return s.length
}

// reset ends a streak. The detour goes on, because the sled may well be down still.
func (f *startFailures) reset(nodePool string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if s, found := f.byNodePool[nodePool]; found {
		f.byNodePool[nodePool] = streak{last: s.last}
	}
}

func (f *startFailures) isRecent(nodePool string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.clock.Since(f.byNodePool[nodePool].last) < detourFor
}

// stretch doubles a timeout for each failure that a dead sled does not explain, so that a slow rack still launches.
func (f *startFailures) stretch(nodePool string, timeout time.Duration) time.Duration {
	f.mu.Lock()
	defer f.mu.Unlock()
	return timeout << min(max(f.byNodePool[nodePool].length-2, 0), mostDoublings)
}
