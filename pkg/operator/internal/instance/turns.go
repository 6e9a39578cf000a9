package instance

import (
	"context"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/semaphore"
	"k8s.io/utils/clock"
)

const (
	// lowestLimit is few enough for any rack. Below it, a sled that is down would hold up the launches to all others.
	lowestLimit = 10
	// slowLaunch is well before the patience of a launch ends.
	slowLaunch = patience / 2
	// allTurns is large so that any limit divides it finely enough.
	allTurns = 1 << 30
)

// turns limits the launches in flight, as TCP limits packets: the limit halves when the rack fails or is slow, and
// grows by one for each limit's worth of launches that go well. So a high cap costs a struggling rack little.
// A launch takes one limit's share of a semaphore, whose size cannot change.
type turns struct {
	shares *semaphore.Weighted
	most   float64
	clock  clock.PassiveClock
	gauge  prometheus.Gauge
	// door lets one launch at a time wait for its share, so that those behind it are weighed by the limit of their turn.
	door *semaphore.Weighted

	mu    sync.Mutex
	limit float64
	// halvings tells the launches that began before the last one. They say nothing of its effect.
	halvings int
}

func newTurns(most int, clk clock.PassiveClock, gauge prometheus.Gauge) *turns {
	gauge.Set(float64(most))
	return &turns{shares: semaphore.NewWeighted(allTurns), door: semaphore.NewWeighted(1), most: float64(most), limit: float64(most), clock: clk, gauge: gauge}
}

// take waits for a turn. End must follow, and is told whether the rack failed.
func (t *turns) take(ctx context.Context) (end func(failed bool), err error) {
	if err := t.door.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer t.door.Release(1)
	t.mu.Lock()
	share, halvings := allTurns/int64(t.limit), t.halvings
	t.mu.Unlock()
	if err := t.shares.Acquire(ctx, share); err != nil {
		return nil, err
	}
	began := t.clock.Now()
	return func(failed bool) {
		t.adjust(halvings, failed || t.clock.Since(began) >= slowLaunch)
		t.shares.Release(share)
	}, nil
}

func (t *turns) adjust(halvings int, strained bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case halvings != t.halvings:
	case strained:
		t.limit, t.halvings = max(t.limit/2, min(t.most, lowestLimit)), t.halvings+1
	default:
		t.limit = min(t.limit+1/t.limit, t.most)
	}
	t.gauge.Set(float64(int(t.limit)))
}
