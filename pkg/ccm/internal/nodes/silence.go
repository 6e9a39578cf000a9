package nodes

import (
	"cmp"
	"slices"
	"time"
)

// Heartbeat is the last sign of life of a kubelet. It is the zero value for a node without a Lease.
type Heartbeat struct {
	// Heard is when we saw it, by our own clock, as the node's may be wrong.
	// Only for a Lease's first heartbeat is there nothing but the node's word.
	Heard time.Time
	// WatchedSince is when we first saw the Lease.
	WatchedSince time.Time
	// Lease is the duration of the node's Lease.
	Lease time.Duration
}

// Percentages of a Lease's duration, which is 40 s with a stock kubelet.
const (
	// renewalPercent is how often a kubelet renews its Lease.
	renewalPercent = 25
	// latePercent is one missed renewal.
	latePercent = 30
	// silentPercent is two.
	silentPercent = 55
	// longSilencePercent is more than a change of leader takes.
	longSilencePercent = 125
)

func (h Heartbeat) percent(percent time.Duration) time.Duration { return h.Lease * percent / 100 }

// IsLate reports whether a renewal has been missed.
func (h Heartbeat) IsLate(now time.Time) bool {
	return h.Lease > 0 && now.Sub(h.Heard) > h.percent(latePercent)
}

// Silence tells a silent kubelet from a control plane that hears nobody.
//
// Kubernetes takes 50 seconds to call a Node not ready (--node-monitor-grace-period), so we watch its Lease instead.
// But when the API server or our own network fails, every Lease goes stale, and moving addresses would cut
// connections that work. So a kubelet counts as silent only while most others are heard. The node lifecycle
// controller stops its evictions for the same reason (k8s.io/kubernetes/pkg/controller/nodelifecycle).
type Silence struct {
	now time.Time
	// Suspect means that most kubelets of running instances are late.
	Suspect bool
	// suspectedAt is the last time that they were. Kubelets get their whole allowance again from then.
	suspectedAt time.Time
	// halfHeardAt is the time since which half of the kubelets have been heard.
	halfHeardAt time.Time
}

// Next judges the nodes as they are now. The zero Silence is the one to start from.
func (s Silence) Next(nodes []*Node, now time.Time) Silence {
	var heard []time.Time
	late := 0
	for _, node := range nodes {
		if node.IsUp() && node.Heartbeat.Lease > 0 {
			heard = append(heard, node.Heartbeat.Heard)
			if node.Heartbeat.IsLate(now) {
				late++
			}
		}
	}
	s = Silence{now: now, Suspect: 2*late > len(heard), suspectedAt: s.suspectedAt}
	if s.Suspect {
		s.suspectedAt = now
	}
	if len(heard) > 0 {
		slices.SortFunc(heard, time.Time.Compare)
		s.halfHeardAt = heard[len(heard)/2]
	}
	return s
}

// IsSilent reports whether a kubelet has been silent for longer than limit, or the default if that is zero.
// As the first to fall silent in an outage looks no different, others must have been heard since it was due.
func (s Silence) IsSilent(heartbeat Heartbeat, limit time.Duration) bool {
	// A node whose clock is behind looks silent until we have seen it renew.
	if heartbeat.Lease == 0 || s.now.Sub(heartbeat.WatchedSince) <= heartbeat.percent(latePercent) {
		return false
	}
	limit = max(cmp.Or(limit, heartbeat.percent(silentPercent)), heartbeat.percent(latePercent))
	// A silence that was this old when we began may be from an outage that the leader before us was sitting out.
	if heartbeat.WatchedSince.Sub(heartbeat.Heard) > heartbeat.percent(longSilencePercent) && s.now.Sub(heartbeat.WatchedSince) <= limit {
		return false
	}
	due := heartbeat.Heard.Add(heartbeat.percent(renewalPercent))
	return s.now.Sub(heartbeat.Heard) > limit && s.now.Sub(s.suspectedAt) > limit && s.halfHeardAt.After(due)
}
