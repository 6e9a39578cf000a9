package observe

import (
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
)

// Heartbeat is the last sign of life of a kubelet.
type Heartbeat struct {
	// Heard is when we saw it, by our own clock, as the node's may be wrong.
	// Only for a Lease's first heartbeat is there nothing but the node's word.
	Heard time.Time
	// WatchedSince is when we first saw the Lease.
	WatchedSince time.Time
	// Lease is the duration of the node's Lease. A kubelet renews it four times as often.
	Lease time.Duration
}

type leaseDigest struct {
	metav1.ObjectMeta
	Heartbeat
	renewed time.Time
}

func (w *Watches) leaseDigester(clk clock.PassiveClock) func(*coordinationv1.Lease) *leaseDigest {
	return func(lease *coordinationv1.Lease) *leaseDigest {
		digest := &leaseDigest{ObjectMeta: identity(lease)}
		if lease.Spec.RenewTime == nil || lease.Spec.LeaseDurationSeconds == nil {
			return digest
		}
		now := clk.Now()
		digest.renewed = lease.Spec.RenewTime.Time
		digest.Heartbeat = Heartbeat{Heard: now, WatchedSince: now, Lease: time.Duration(*lease.Spec.LeaseDurationSeconds) * time.Second}
		switch last := w.lease(lease.Name); {
		case last.Lease == 0 && digest.renewed.Before(now):
			digest.Heard = digest.renewed
		case last.Lease == 0:
		// A watch that starts over shows old Leases again.
		case last.renewed.Equal(digest.renewed):
			digest.Heard, digest.WatchedSince = last.Heard, last.WatchedSince
		default:
			digest.WatchedSince = last.WatchedSince
		}
		return digest
	}
}

func (w *Watches) lease(node string) *leaseDigest {
	item, found, err := w.leases.GetStore().GetByKey(corev1.NamespaceNodeLease + "/" + node)
	if err != nil || !found {
		return &leaseDigest{}
	}
	return item.(*leaseDigest)
}

// Heartbeat returns a node's last heartbeat, or the zero value if it has no Lease.
func (w *Watches) Heartbeat(node string) Heartbeat { return w.lease(node).Heartbeat }
