package loadbalancer

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// haltedAfter keeps a breaker that is open for a moment out of the Events.
	haltedAfter  = time.Minute
	haltedRepeat = 5 * time.Minute
)

// haltReporter says when an open breaker is due an Event.
type haltReporter struct{ next time.Time }

func (h *haltReporter) isDue(open bool, now time.Time) bool {
	switch {
	case !open:
		h.next = time.Time{}
	case h.next.IsZero():
		h.next = now.Add(haltedAfter)
	case !now.Before(h.next):
		h.next = now.Add(haltedRepeat)
		return true
	}
	return false
}

// reportBreakers raises the Events from which kubectl oxide learns of open breakers. The caller holds the mutex.
func (r *Reconciler) reportBreakers(suspect bool) {
	if r.failoverHalt.isDue(suspect, r.Clock.Now()) {
		r.warnCluster("FailoverHalted", "Most kubelets are silent, so addresses leave only holders that the rack reports down. Check the control plane and its network.")
	}
	if r.collectionHalt.isDue(r.collector.IsHalted(), r.Clock.Now()) {
		r.warnCluster("AddressCollectionHalted", "Many Services with floating IPs or firewall rules are gone, as after a restore, so none is collected. "+
			"Restore the Services with their status, or delete the addresses by hand.")
	}
}

// warnCluster puts an Event on the kube-system namespace, which stands for the cluster.
func (r *Reconciler) warnCluster(reason, message string) {
	r.Recorder.Event(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: metav1.NamespaceSystem}}, corev1.EventTypeWarning, reason, message)
}
