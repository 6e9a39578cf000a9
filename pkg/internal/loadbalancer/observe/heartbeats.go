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
	Heard time.Time
	// Sent is when the node says that it sent it.
	Sent time.Time
	// Lease is the duration of the node's Lease. A kubelet renews it four times as often.
	Lease time.Duration
}

type leaseDigest struct {
	metav1.ObjectMeta
	Heartbeat
}

func (w *Watches) leaseDigester(clk clock.PassiveClock) func(*coordinationv1.Lease) *leaseDigest {
	return func(lease *coordinationv1.Lease) *leaseDigest {
		digest := &leaseDigest{ObjectMeta: identity(lease)}
		if lease.Spec.RenewTime == nil || lease.Spec.LeaseDurationSeconds == nil {
			return digest
		}
		digest.Heartbeat = Heartbeat{clk.Now(), lease.Spec.RenewTime.Time, time.Duration(*lease.Spec.LeaseDurationSeconds) * time.Second}
		// A watch that starts over shows old Leases again.
		if last, found := w.Heartbeat(lease.Name); found && last.Sent.Equal(digest.Sent) {
			digest.Heard = last.Heard
		}
		return digest
	}
}

// Heartbeat returns a node's last heartbeat, if it has a Lease.
func (w *Watches) Heartbeat(node string) (Heartbeat, bool) {
	item, found, err := w.leases.GetStore().GetByKey(corev1.NamespaceNodeLease + "/" + node)
	if err != nil || !found {
		return Heartbeat{}, false
	}
	heartbeat := item.(*leaseDigest).Heartbeat
	return heartbeat, heartbeat.Lease > 0
}
