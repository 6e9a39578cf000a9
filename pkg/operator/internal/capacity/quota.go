package capacity

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/singleflight"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

const (
	// A launch is admitted on a reading this old at most, and refused only on a younger one.
	admitAge  = 5 * time.Second
	refuseAge = time.Second
	// shortAge and Karpenter's 10 s between looks at a pending pod bound how long freed quota lies unused.
	shortAge = 15 * time.Second
	// ampleAge applies while the quota rules nothing out. No launch is admitted on so old a reading.
	ampleAge = 90 * time.Second
	// changedAge applies while we are launching or removing.
	changedAge = 2 * time.Second
	// trustedAge ends a reading's say, so that an old "full" cannot block launches for good.
	trustedAge = 2 * time.Minute
	// readTimeout keeps a slow reading from using up a launch's time.
	readTimeout = 10 * time.Second
	// holdLife covers Karpenter's 10 s between looks at a pending pod, and its 10 s batch.
	holdLife = 30 * time.Second
	// extensionLife outlasts any one call to the rack, and frees the quota of a claim that has vanished.
	extensionLife = 2 * time.Minute
)

// QuotaTracker is the silo's last reported usage plus the launches that the report may lack.
//
// Karpenter plans each shape as if it had the whole quota, and then launches the batch at once, while the rack's
// report lags by the launches in flight. Kubernetes' scheduler has the same gap between choosing a node and seeing
// the pod bound, and we borrow its cache's answer (pkg/scheduler/backend/cache):
//
//   - Assume counts a launch before the rack is asked.
//   - Extend keeps counting one whose start is queued.
//   - Commit says that the rack has answered. The first reading to begin after that takes the assumption's place.
//   - Forget drops a launch that took nothing.
//
// Where the tracker cannot tell whether a reading includes a launch, it counts it twice until the next one.
type QuotaTracker struct {
	client  *oxide.Client
	clock   clock.PassiveClock
	reserve Percent
	metrics *metrics
	reading singleflight.Group

	mu          sync.Mutex
	utilization oxide.Utilization
	// readAt is when the last good reading began, and askedAt when the last attempt ended.
	readAt, askedAt time.Time
	// changed is set when we have taken or freed something since the last reading began.
	changed bool
	// shortAt is when the quota last ruled out one of a NodePool's instance types, and ampleAt when it ruled out none.
	shortAt, ampleAt time.Time
	// assumed and holds are by NodeClaim.
	assumed map[types.UID]*assumption
	holds   map[types.UID]*timedHold
}

type assumption struct {
	resources oxide.Resources
	committed bool
	// until is set once it has been extended.
	until time.Time
}

type timedHold struct {
	ReplacementHold
	until time.Time
	used  bool
}

// NewQuotaTracker returns a tracker that leaves reserve of the quota free.
func NewQuotaTracker(client *oxide.Client, clk clock.PassiveClock, reserve Percent, registerer prometheus.Registerer) *QuotaTracker {
	return &QuotaTracker{
		client: client, clock: clk, reserve: reserve, metrics: newMetrics(registerer),
		assumed: map[types.UID]*assumption{}, holds: map[types.UID]*timedHold{},
	}
}

// Headroom returns what is free now. It sends no request.
func (q *QuotaTracker) Headroom() Headroom {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.headroom()
}

func (q *QuotaTracker) headroom() Headroom {
	now := q.clock.Now()
	maps.DeleteFunc(q.holds, func(_ types.UID, hold *timedHold) bool { return !now.Before(hold.until) })
	maps.DeleteFunc(q.assumed, func(_ types.UID, launch *assumption) bool { return !launch.until.IsZero() && now.After(launch.until) })
	if now.Sub(q.readAt) > trustedAge {
		return Headroom{}
	}
	quota := q.utilization.Capacity
	headroom := Headroom{Known: true, Free: minus(minus(quota, q.reserve.of(quota)), q.utilization.Provisioned)}
	for _, launch := range q.assumed {
		headroom.Free = minus(headroom.Free, launch.resources)
	}
	for _, hold := range q.holds {
		if !hold.used {
			headroom.Holds = append(headroom.Holds, hold.ReplacementHold)
		}
	}
	return headroom
}

// Assume takes quota for the first of needs that fits and returns its index. It replaces the claim's earlier
// assumption. Commit or Forget must follow. Needs must not be empty.
func (q *QuotaTracker) Assume(ctx context.Context, claim types.UID, nodePool string, needs []oxide.Resources) (int, *Refusal) {
	q.Refresh(ctx, admitAge)
	if index, refusal := q.assume(claim, nodePool, needs); refusal == nil {
		return index, nil
	}
	q.Refresh(ctx, refuseAge)
	return q.assume(claim, nodePool, needs)
}

func (q *QuotaTracker) assume(claim types.UID, nodePool string, needs []oxide.Resources) (int, *Refusal) {
	q.mu.Lock()
	defer q.mu.Unlock()
	delete(q.assumed, claim)
	headroom := q.headroom()
	for index, need := range needs {
		if headroom.Count(nodePool, need) > 0 {
			q.assumed[claim] = &assumption{resources: need}
			q.useHold(nodePool, need)
			return index, nil
		}
	}
	return 0, headroom.Shortage(nodePool, needs[0])
}

func (q *QuotaTracker) useHold(nodePool string, need oxide.Resources) {
	for _, hold := range q.holds {
		if !hold.used && hold.isFor(nodePool, need) {
			hold.used = true
			return
		}
	}
}

// Extend counts what a queued start will take, until shortly after the last call. It never refuses: the launch was
// admitted already, if perhaps by an earlier process.
func (q *QuotaTracker) Extend(claim types.UID, need oxide.Resources) {
	q.mu.Lock()
	defer q.mu.Unlock()
	// A renewal changes nothing on the rack, so it is no reason to read the quota sooner.
	if last, found := q.assumed[claim]; !found || last.until.IsZero() {
		q.changed = true
	}
	q.assumed[claim] = &assumption{resources: need, until: q.clock.Now().Add(extensionLife)}
}

// Assumed returns what is counted for a launch, if anything.
func (q *QuotaTracker) Assumed(claim types.UID) oxide.Resources {
	q.mu.Lock()
	defer q.mu.Unlock()
	if launch, found := q.assumed[claim]; found {
		return launch.resources
	}
	return oxide.Resources{}
}

// Commit ends a launch that the rack has charged, or may have.
func (q *QuotaTracker) Commit(claim types.UID) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if launch, found := q.assumed[claim]; found {
		launch.committed, q.changed = true, true
	}
}

// Forget ends a launch that took nothing, or says that a claim's instance has given its share back.
// Nothing is credited until a reading shows it: another tenant may be quicker.
func (q *QuotaTracker) Forget(claim types.UID) {
	q.mu.Lock()
	defer q.mu.Unlock()
	delete(q.assumed, claim)
	q.changed = true
}

// HoldForReplacement keeps what a claim is about to free, until shortly after the last call for that claim.
func (q *QuotaTracker) HoldForReplacement(claim types.UID, hold ReplacementHold) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.holds[claim] == nil {
		q.holds[claim] = &timedHold{ReplacementHold: hold}
	}
	q.holds[claim].until = q.clock.Now().Add(holdLife)
}

// RecordShortage says whether the quota rules out any of a NodePool's instance types. If so, something may be waiting
// for the next reading.
func (q *QuotaTracker) RecordShortage(short bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if short {
		q.shortAt = q.clock.Now()
	} else {
		q.ampleAt = q.clock.Now()
	}
}

// Start keeps the reading current until ctx ends, so that planning never waits for the rack.
func (q *QuotaTracker) Start(ctx context.Context) error {
	wait.UntilWithContext(ctx, q.Poll, time.Second)
	return nil
}

// Poll reads the quota if that is due.
func (q *QuotaTracker) Poll(ctx context.Context) {
	q.mu.Lock()
	maxAge := shortAge
	switch succeeded := q.askedAt.Sub(q.readAt) < readTimeout; {
	case q.changed:
		maxAge = changedAge
	case succeeded && q.ampleAt.After(q.askedAt) && q.clock.Since(q.shortAt) >= ampleAge:
		maxAge = ampleAge
	}
	q.mu.Unlock()
	q.Refresh(ctx, maxAge)
}

// Refresh reads the quota unless it was asked for within maxAge. Callers that wait together share one request.
// A failure is only logged, because the rack enforces the quota anyway.
func (q *QuotaTracker) Refresh(ctx context.Context, maxAge time.Duration) {
	oldest := q.clock.Now().Add(-maxAge)
	if ctx.Err() != nil || q.askedAfter(oldest) {
		return
	}
	var reads atomic.Bool
	done := q.reading.DoChan("", func() (any, error) {
		reads.Store(true)
		// A reading may have ended since the check above.
		if !q.askedAfter(oldest) {
			q.read(ctx)
		}
		return nil, nil
	})
	select {
	case <-done:
	case <-ctx.Done():
		// The caller's own request ends with ctx, and must not outlive the call.
		if reads.Load() {
			<-done
		}
	}
}

func (q *QuotaTracker) askedAfter(oldest time.Time) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.askedAt.After(oldest)
}

func (q *QuotaTracker) read(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	began, included := q.clock.Now(), q.beginReading()
	utilization, err := q.client.UtilizationView(ctx)

	q.mu.Lock()
	defer q.mu.Unlock()
	q.askedAt = q.clock.Now()
	if err != nil {
		log.FromContext(ctx).Error(err, "reading the silo's quota")
		return
	}
	q.utilization, q.readAt = utilization, began
	maps.DeleteFunc(q.assumed, func(claim types.UID, launch *assumption) bool { return included[claim] == launch })
	q.metrics.report(utilization, q.headroom().Free)
}

// beginReading returns the launches that a reading which begins now is sure to include.
func (q *QuotaTracker) beginReading() map[types.UID]*assumption {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.changed = false
	committed := maps.Clone(q.assumed)
	maps.DeleteFunc(committed, func(_ types.UID, launch *assumption) bool { return !launch.committed })
	return committed
}
