package capacity

import (
	"context"
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

const (
	// idleAge and Karpenter's 10 s between looks at a pending pod bound how long freed quota lies unused.
	idleAge = 15 * time.Second
	// changedAge applies while we are launching or removing.
	changedAge = 2 * time.Second
	// trustedAge ends a reading's say, so that an old "full" cannot block launches for good.
	trustedAge = 2 * time.Minute
	// readTimeout keeps a slow reading from using up a launch's time.
	readTimeout = 10 * time.Second
)

// Start keeps the reading current until ctx ends, so that planning never waits for the rack.
func (l *Ledger) Start(ctx context.Context) error {
	for {
		l.Poll(ctx)
		select {
		case <-ctx.Done():
			return nil
		case <-l.clock.After(time.Second):
		}
	}
}

// Poll reads the quota if that is due.
func (l *Ledger) Poll(ctx context.Context) {
	l.mu.Lock()
	maxAge := idleAge
	if l.changed {
		maxAge = changedAge
	}
	l.mu.Unlock()
	l.Refresh(ctx, maxAge)
}

// Refresh reads the quota unless it was asked for within maxAge. Callers that wait together share one request.
// A failure is only logged, because the rack enforces the quota anyway.
func (l *Ledger) Refresh(ctx context.Context, maxAge time.Duration) {
	oldest := l.clock.Now().Add(-maxAge)
	if l.askedAfter(oldest) {
		return
	}
	select {
	case l.reading <- struct{}{}:
		defer func() { <-l.reading }()
	case <-ctx.Done():
		return
	}
	if l.askedAfter(oldest) {
		return
	}
	if err := l.read(ctx); err != nil {
		log.FromContext(ctx).Error(err, "reading the silo's quota")
	}
}

func (l *Ledger) askedAfter(oldest time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.askedAt.After(oldest)
}

func (l *Ledger) read(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	began, included := l.clock.Now(), l.beginReading()
	utilization, err := l.client.UtilizationView(ctx)

	l.mu.Lock()
	defer l.mu.Unlock()
	l.askedAt = l.clock.Now()
	if err != nil {
		return err
	}
	l.utilization, l.readAt = utilization, began
	maps.DeleteFunc(l.holds, func(claim types.UID, held *hold) bool { return included[claim] == held })
	l.metrics.report(utilization, l.room().Free)
	return nil
}

// beginReading returns the holds that a reading which begins now is sure to include.
func (l *Ledger) beginReading() map[types.UID]*hold {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.changed = false
	settled := maps.Clone(l.holds)
	maps.DeleteFunc(settled, func(_ types.UID, held *hold) bool { return !held.settled })
	return settled
}
