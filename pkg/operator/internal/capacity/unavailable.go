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
	firstBackoff   = time.Minute
	longestBackoff = 16 * time.Minute
	// quotaBackoff only bridges the time until the tracker has caught up, so it does not grow.
	quotaBackoff = 10 * time.Second
	// forgetAfter is how long after a back-off has ended a new refusal still counts as a repeat.
	forgetAfter = longestBackoff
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
	// Template identifies one version of a NodeClass, so that an edit ends its back-offs.
	Template string
}

// covers reports whether other asks for at least all that d does.
func (d Demand) covers(other Demand) bool {
	return d.CPUs <= other.CPUs && d.Memory <= other.Memory && d.LocalStorage <= other.LocalStorage &&
		unsetOr(d.Platform, other.Platform) && unsetOr(d.Groups, other.Groups) &&
		unsetOr(d.Subnet, other.Subnet) && unsetOr(d.Template, other.Template)
}

func unsetOr[T ~string](value, other T) bool { return value == "" || value == other }

// Backoff is a refused demand that is not made again for a while.
type Backoff struct {
	Demand  Demand
	Refusal *Refusal
	Until   time.Time
	length  time.Duration
}

// Backoffs are the back-offs in force at one moment.
type Backoffs []Backoff

// Blocking returns the refusal that rules a demand out, or nil.
func (backoffs Backoffs) Blocking(demand Demand) *Refusal {
	for i := range backoffs {
		if backoffs[i].Demand.covers(demand) {
			return backoffs[i].Refusal
		}
	}
	return nil
}

// Lasting returns the back-offs that freeing an instance does not cure.
func (backoffs Backoffs) Lasting() Backoffs {
	return slices.DeleteFunc(slices.Clone(backoffs), Backoff.isCurable)
}

func (b Backoff) isCurable() bool { return b.Refusal.Cause != Rejected }

// UnavailableOfferings remembers what the rack has refused, so that Karpenter plans with something else.
//
// The AWS provider's cache of that name is keyed by instance type and zone. Here one refusal says more: if no sled
// takes 32 vCPUs, none takes 64. So a back-off is keyed by the Demand that was to blame, and rules out every launch
// that asks for at least as much. A restart forgets them all, at the cost of one more refusal each.
type UnavailableOfferings struct {
	clock clock.PassiveClock

	mu       sync.Mutex
	backoffs map[Demand]Backoff
}

// NewUnavailableOfferings returns a set with no back-offs.
func NewUnavailableOfferings(clk clock.PassiveClock) *UnavailableOfferings {
	return &UnavailableOfferings{clock: clk, backoffs: map[Demand]Backoff{}}
}

// MarkUnavailable backs off from a demand and every greater one, for twice as long as the last time.
// Launches that were refused together count once.
func (u *UnavailableOfferings) MarkUnavailable(demand Demand, refusal *Refusal) {
	u.mu.Lock()
	defer u.mu.Unlock()
	now := u.clock.Now()
	maps.DeleteFunc(u.backoffs, func(_ Demand, backoff Backoff) bool { return now.Sub(backoff.Until) > forgetAfter })
	last := u.backoffs[demand]
	if now.Before(last.Until) {
		return
	}
	length := min(max(2*last.length, firstBackoff), longestBackoff)
	if refusal.Cause == Quota {
		length = quotaBackoff
	}
	u.backoffs[demand] = Backoff{Demand: demand, Refusal: refusal, Until: now.Add(length), length: length}
}

// Succeeded resets the back-off of the refusals that a launch has disproved.
// A back-off in force stays, because the launch may have taken the last room just before the refusal.
func (u *UnavailableOfferings) Succeeded(demand Demand) {
	u.mu.Lock()
	defer u.mu.Unlock()
	now := u.clock.Now()
	maps.DeleteFunc(u.backoffs, func(refused Demand, backoff Backoff) bool {
		return refused.covers(demand) && !now.Before(backoff.Until)
	})
}

// Lift ends the back-offs that freeing an instance can cure.
func (u *UnavailableOfferings) Lift() {
	u.mu.Lock()
	defer u.mu.Unlock()
	now := u.clock.Now()
	for demand, backoff := range u.backoffs {
		if now.Before(backoff.Until) && backoff.isCurable() {
			backoff.Until = now
			u.backoffs[demand] = backoff
		}
	}
}

// Backoffs returns the back-offs in force.
func (u *UnavailableOfferings) Backoffs() Backoffs {
	u.mu.Lock()
	defer u.mu.Unlock()
	now := u.clock.Now()
	var backoffs Backoffs
	for _, backoff := range u.backoffs {
		if now.Before(backoff.Until) {
			backoffs = append(backoffs, backoff)
		}
	}
	return backoffs
}
