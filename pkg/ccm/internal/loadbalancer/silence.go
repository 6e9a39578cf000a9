package loadbalancer

import (
	"cmp"
	"slices"
	"time"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/observe"
)

// Percentages of a Lease's duration, which is 40 s with a stock kubelet.
const (
	// renewalPercent is how often a kubelet renews its Lease.
	renewalPercent = 25
	// latePercent is one missed renewal.
	latePercent = 30
	// silentPercent is two.
	silentPercent = 55
)

func percentOf(heartbeat observe.Heartbeat, percent time.Duration) time.Duration {
	return heartbeat.Lease * percent / 100
}

func isLate(heartbeat observe.Heartbeat, now time.Time) bool {
	return heartbeat.Lease > 0 && now.Sub(heartbeat.Heard) > percentOf(heartbeat, latePercent)
}

// silence tells a silent kubelet from a control plane that hears nobody.
type silence struct {
	now time.Time
	// suspect means that most kubelets of running instances are late.
	suspect bool
	// suspectedAt is the last time that they were. Kubelets get their whole allowance again from then.
	suspectedAt time.Time
	// halfHeardAt is the time since which half of the kubelets have been heard.
	halfHeardAt time.Time
}

func judgeSilence(members []*member, now, suspectedAt time.Time) silence {
	var heard []time.Time
	late := 0
	for _, m := range members {
		if isUp(m.state) && m.heartbeat.Lease > 0 {
			heard = append(heard, m.heartbeat.Heard)
			if isLate(m.heartbeat, now) {
				late++
			}
		}
	}
	s := silence{now: now, suspect: 2*late > len(heard), suspectedAt: suspectedAt}
	if s.suspect {
		s.suspectedAt = now
	}
	if len(heard) > 0 {
		slices.SortFunc(heard, time.Time.Compare)
		s.halfHeardAt = heard[len(heard)/2]
	}
	return s
}

// isSilent reports whether a kubelet has been silent for longer than limit, or the default if that is zero.
// As the first to fall silent in an outage looks no different, others must have been heard since it was due.
func (s silence) isSilent(heartbeat observe.Heartbeat, limit time.Duration) bool {
	// A node whose clock is behind looks silent until we have seen it renew.
	if heartbeat.Lease == 0 || s.now.Sub(heartbeat.WatchedSince) <= percentOf(heartbeat, latePercent) {
		return false
	}
	limit = max(cmp.Or(limit, percentOf(heartbeat, silentPercent)), percentOf(heartbeat, latePercent))
	due := heartbeat.Heard.Add(percentOf(heartbeat, renewalPercent))
	return s.now.Sub(heartbeat.Heard) > limit && s.now.Sub(s.suspectedAt) > limit && s.halfHeardAt.After(due)
}
