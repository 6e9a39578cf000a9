// Package orphan holds the two safeguards that every garbage collector shares.
//
// An orphan is something on the rack that carries this cluster's mark, and whose owner is not in the cluster. Usually
// it has leaked. But the owner may also be missing only from a cache that lags, or from a cluster that is being
// restored, and a deletion cannot be undone. So an orphan is collected only after it has been one for a whole grace
// period (Timer), and none is collected while there are too many (TooMany).
package orphan

import "time"

// TooMany is the breaker of every collector. Leaks come one at a time; more than 3 resources in use,
// and more than 10% of ours, losing their owners at once means a restored or cloned cluster.
func TooMany(orphans, ours int) bool {
	return orphans > 3 && orphans*10 > ours
}

// Timer measures how long each orphan has been one without a break. It is kept in memory only: a restart makes a
// grace period longer, which is the safe side. The zero value is ready to use, by one goroutine.
type Timer[K comparable] struct {
	since map[K]time.Time
}

// Observe takes all the orphans that one pass found. It starts timing the new ones, and forgets any that is not among them.
func (t *Timer[K]) Observe(now time.Time, orphans []K) {
	since := make(map[K]time.Time, len(orphans))
	for _, key := range orphans {
		since[key] = now.Add(-t.Age(now, key))
	}
	t.since = since
}

// Age is how long something has been an orphan. It is zero for what the last pass did not find.
func (t *Timer[K]) Age(now time.Time, key K) time.Duration {
	if since, found := t.since[key]; found {
		return now.Sub(since)
	}
	return 0
}

// Reset starts every grace period again. Call it while the breaker is open: during a restore, the first owners to
// return would otherwise close the breaker and doom the rest.
func (t *Timer[K]) Reset() { t.since = nil }
