package capacity

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

const (
	// A launch is admitted on a reading this old at most, and refused only on a younger one.
	admitAge  = 5 * time.Second
	refuseAge = time.Second
	// earmarkLife covers Karpenter's 10 s between looks at a pending pod, and its 10 s batch.
	earmarkLife = 30 * time.Second
)

// Ledger is the silo's last reported usage plus the launches that the report may lack.
// Where it cannot tell whether a launch was counted it counts it twice, until the next reading.
type Ledger struct {
	client  *oxide.Client
	clock   clock.Clock
	reserve Percent
	metrics *metrics
	// reading admits one request at a time. It is a channel so that waiting can be cancelled.
	reading chan struct{}

	mu          sync.Mutex
	utilization oxide.Utilization
	// readAt is when the last good reading began, and askedAt when the last attempt ended.
	readAt, askedAt time.Time
	// changed is set when we have taken or freed something since the last reading began.
	changed bool
	// holds and earmarks are by NodeClaim.
	holds    map[types.UID]*hold
	earmarks map[types.UID]*earmark
}

type hold struct {
	resources oxide.Resources
	// settled means that the rack has answered, so that any later reading includes the launch.
	settled bool
}

type earmark struct {
	Earmark
	until time.Time
	used  bool
}

// NewLedger returns a ledger that leaves reserve of the quota free.
func NewLedger(client *oxide.Client, clk clock.Clock, reserve Percent, registerer prometheus.Registerer) *Ledger {
	return &Ledger{
		client: client, clock: clk, reserve: reserve, metrics: newMetrics(registerer),
		reading: make(chan struct{}, 1),
		holds:   map[types.UID]*hold{}, earmarks: map[types.UID]*earmark{},
	}
}

// Room returns what is free now. It sends no request.
func (l *Ledger) Room() Room {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.room()
}

func (l *Ledger) room() Room {
	now := l.clock.Now()
	maps.DeleteFunc(l.earmarks, func(_ types.UID, e *earmark) bool { return !now.Before(e.until) })
	if now.Sub(l.readAt) > trustedAge {
		return Room{}
	}
	quota := l.utilization.Capacity
	room := Room{Known: true, Free: minus(minus(quota, l.reserve.of(quota)), l.utilization.Provisioned)}
	for _, held := range l.holds {
		room.Free = minus(room.Free, held.resources)
	}
	for _, e := range l.earmarks {
		if !e.used {
			room.Earmarks = append(room.Earmarks, e.Earmark)
		}
	}
	return room
}

// Hold takes quota for the first of needs that fits and returns its index. It replaces the claim's earlier hold.
// Settle or Release must follow. Needs must not be empty.
func (l *Ledger) Hold(ctx context.Context, claim types.UID, nodePool string, needs []oxide.Resources) (int, *Refusal) {
	l.Refresh(ctx, admitAge)
	if index, refusal := l.hold(claim, nodePool, needs); refusal == nil {
		return index, nil
	}
	l.Refresh(ctx, refuseAge)
	return l.hold(claim, nodePool, needs)
}

func (l *Ledger) hold(claim types.UID, nodePool string, needs []oxide.Resources) (int, *Refusal) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.holds, claim)
	room := l.room()
	for index, need := range needs {
		if room.Count(nodePool, need) > 0 {
			l.holds[claim] = &hold{resources: need}
			l.useEarmark(nodePool, need)
			return index, nil
		}
	}
	return 0, room.Shortage(nodePool, needs[0])
}

func (l *Ledger) useEarmark(nodePool string, need oxide.Resources) {
	for _, e := range l.earmarks {
		if !e.used && e.isFor(nodePool, need) {
			e.used = true
			return
		}
	}
}

// Settle ends a launch that the rack has charged, or may have.
func (l *Ledger) Settle(claim types.UID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if held, found := l.holds[claim]; found {
		held.settled, l.changed = true, true
	}
}

// Release ends a launch that took nothing, or says that a claim's instance has given its share back.
// Nothing is credited until a reading shows it: another tenant may be quicker.
func (l *Ledger) Release(claim types.UID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.holds, claim)
	l.changed = true
}

// Earmark keeps what a claim is about to free for its relaunch, until shortly after the last call for that claim.
func (l *Ledger) Earmark(claim types.UID, mark Earmark) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.earmarks[claim] == nil {
		l.earmarks[claim] = &earmark{Earmark: mark}
	}
	l.earmarks[claim].until = l.clock.Now().Add(earmarkLife)
}
