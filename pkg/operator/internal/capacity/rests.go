package capacity

import (
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/utils/clock"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

const (
	firstRest   = time.Minute
	longestRest = 16 * time.Minute
	// quotaRest only bridges the time until the ledger has caught up, so it does not grow.
	quotaRest = 10 * time.Second
	// forgetAfter is how long after a rest has ended a new refusal still counts as a repeat.
	forgetAfter = longestRest
)

// Demand is what a launch asks of the rack besides quota. In a refused Demand, a zero field played no part.
type Demand struct {
	CPUs, Memory int64
	Platform     oxide.CPUPlatform
	// LocalStorage is the size of the disks that must fit on the same sled.
	LocalStorage int64
	// Groups identifies the anti-affinity groups that can refuse the launch.
	Groups string
	Subnet string
	// Template identifies one version of a NodeClass, so that an edit ends its rests.
	Template string
}

// covers reports whether other asks for at least all that d does.
func (d Demand) covers(other Demand) bool {
	return d.CPUs <= other.CPUs && d.Memory <= other.Memory && d.LocalStorage <= other.LocalStorage &&
		unsetOr(d.Platform, other.Platform) && unsetOr(d.Groups, other.Groups) &&
		unsetOr(d.Subnet, other.Subnet) && unsetOr(d.Template, other.Template)
}

func unsetOr[T ~string](value, other T) bool { return value == "" || value == other }

// Rest is a refused demand that is not made again for a while.
type Rest struct {
	Demand  Demand
	Refusal *Refusal
	Until   time.Time
	length  time.Duration
}

// Rests are the rests in force at one moment.
type Rests []Rest

// Blocking returns the refusal that rules a demand out, or nil.
func (rests Rests) Blocking(demand Demand) *Refusal {
	for i := range rests {
		if rests[i].Demand.covers(demand) {
			return rests[i].Refusal
		}
	}
	return nil
}

// Lasting returns the rests that freeing an instance does not cure.
func (rests Rests) Lasting() Rests {
	return slices.DeleteFunc(slices.Clone(rests), Rest.isCurable)
}

func (r Rest) isCurable() bool { return r.Refusal.Cause != Rejected }

// Memory remembers refusals. A restart forgets them, at the cost of one more refusal each.
type Memory struct {
	clock clock.PassiveClock

	mu    sync.Mutex
	rests map[Demand]Rest
}

// NewMemory returns an empty memory.
func NewMemory(clk clock.PassiveClock) *Memory {
	return &Memory{clock: clk, rests: map[Demand]Rest{}}
}

// Remember rests a demand and every greater one, for twice as long as the last time.
// Launches that were refused together count once.
func (m *Memory) Remember(demand Demand, refusal *Refusal) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := m.clock.Now()
	maps.DeleteFunc(m.rests, func(_ Demand, rest Rest) bool { return now.Sub(rest.Until) > forgetAfter })
	last := m.rests[demand]
	if now.Before(last.Until) {
		return
	}
	length := min(max(2*last.length, firstRest), longestRest)
	if refusal.Cause == Quota {
		length = quotaRest
	}
	m.rests[demand] = Rest{Demand: demand, Refusal: refusal, Until: now.Add(length), length: length}
}

// Succeeded resets the back-off of the refusals that a launch has disproved.
// A rest in force stays, because the launch may have taken the last room just before the refusal.
func (m *Memory) Succeeded(demand Demand) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := m.clock.Now()
	maps.DeleteFunc(m.rests, func(refused Demand, rest Rest) bool { return refused.covers(demand) && !now.Before(rest.Until) })
}

// Lift ends the rests that freeing an instance can cure.
func (m *Memory) Lift() {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := m.clock.Now()
	for demand, rest := range m.rests {
		if now.Before(rest.Until) && rest.isCurable() {
			rest.Until = now
			m.rests[demand] = rest
		}
	}
}

// Rests returns the rests in force.
func (m *Memory) Rests() Rests {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := m.clock.Now()
	var rests Rests
	for _, rest := range m.rests {
		if now.Before(rest.Until) {
			rests = append(rests, rest)
		}
	}
	return rests
}
