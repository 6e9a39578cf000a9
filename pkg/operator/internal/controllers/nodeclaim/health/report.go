package health

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/clock"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/conditions"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/hold"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/corepatch"
)

// reporter tells the user what healing did or did not do, in Events on the claims and in metrics.
type reporter struct {
	recorder events.Recorder
	clock    clock.PassiveClock
	metrics  *metrics
}

func (r reporter) publish(claim *karpv1.NodeClaim, kind, reason, message string) {
	r.recorder.Publish(events.Event{InvolvedObject: claim, Type: kind, Reason: reason, Message: message, DedupeValues: []string{string(claim.UID)}})
}

func (r reporter) warn(m machine, reason, message string) {
	r.publish(m.claim, corev1.EventTypeWarning, reason, message)
}

func (r reporter) since(t time.Time) time.Duration { return r.clock.Since(t).Round(time.Second) }

func (r reporter) deadLaunch(m machine) {
	if m.instance.State == oxide.Starting {
		r.metrics.replaced.WithLabelValues(causeStuck).Inc()
		r.warn(m, "InstanceStuck", fmt.Sprintf("Instance %s has been starting for %s and is being replaced. If this repeats, tell the rack's operator.", m.instance.ID, r.since(m.instance.StateChanged)))
		return
	}
	r.metrics.replaced.WithLabelValues(causeDeadLaunch).Inc()
	r.warn(m, "LaunchDied", fmt.Sprintf("Instance %s was %s before its node joined, and is being replaced.", m.instance.ID, m.instance.State))
}

func (r reporter) deadNode(m machine) {
	r.metrics.replaced.WithLabelValues(causeDeadNode).Inc()
	trouble := "has not run"
	if m.nodeless() {
		trouble = "has had no Node"
	} else if !m.off() {
		trouble = "has not been Ready"
	}
	r.warn(m, "DeadNodeReplaced", fmt.Sprintf("Instance %s %s for at least %s. Its node is being replaced without a drain.", m.instance.ID, trouble, r.since(m.outage.Began)))
}

func (r reporter) started(m machine, err error) {
	if err != nil {
		r.metrics.starts.WithLabelValues(resultFailed).Inc()
		r.warn(m, "InstanceNotStarted", fmt.Sprintf("Instance %s could not be started again: %v. The provider keeps trying. "+
			"This passes if its sled is away; if the quota is used up, free some.", m.instance.ID, err))
		return
	}
	r.metrics.starts.WithLabelValues(resultStarted).Inc()
	r.publish(m.claim, corev1.EventTypeNormal, "InstanceStarted", fmt.Sprintf("Instance %s was started again after %s.", m.instance.ID, r.since(m.outage.Began)))
}

func (r reporter) rebooted(m machine) {
	r.warn(m, "InstanceRebooted", fmt.Sprintf("Instance %s runs, but its node has not served for %s. It holds data, so it is rebooted and not replaced.", m.instance.ID, r.since(m.outage.Began)))
}

func (r reporter) released(m machine) {
	r.warn(m, "PodsReleased", fmt.Sprintf("Instance %s has not run for %s. Its node is out of service until it returns, so that its pods can run elsewhere.", m.instance.ID, r.since(m.outage.Began)))
}

func (r reporter) refused(claim *karpv1.NodeClaim, cause corepatch.Cause, h hold.Hold) {
	if cause == corepatch.CauseScaleDown {
		h.Message += " Karpenter may pick this node again: to shrink the NodePool now, delete another of its NodeClaims."
	}
	r.publish(claim, corev1.EventTypeWarning, "DeletionRefused", fmt.Sprintf("The node was not deleted for %s. %s", cause, h.Message))
}

// hold repeats what needs a person for as long as it lasts, and tells the rest once.
func (r reporter) hold(v verdict) {
	if v.halt != (halt{}) {
		r.warn(v.machine, "HealingHalted", v.halt.message())
	}
	switch before, _ := hold.Of(v.claim); {
	case v.hold.Reason == "", v.hold.Reason == hold.Halted:
	case v.down():
		r.warn(v.machine, "DeadNodeHeld", fmt.Sprintf("Instance %s is %s. %s", v.instance.ID, v.instance.State, v.hold.Message))
	case v.hold.Reason == hold.LocalVolume && conditions.IsTrue(v.claim, karpv1.ConditionTypeDrifted):
		r.warn(v.machine, "DriftedNodeHeld", v.hold.Message)
	case v.hold.Reason != before.Reason:
		r.publish(v.claim, corev1.EventTypeNormal, "NodeHeld", v.hold.Message)
	}
}

func (r reporter) paused(h hold.Hold) { r.metrics.paused.Set(oneIf(h.Reason != "")) }

func (r reporter) survey(verdicts []verdict) {
	pools, open, held := sets.New[string](), sets.New[breaker](), map[hold.Reason]int{}
	var longest time.Duration
	drifted := 0
	for _, v := range verdicts {
		held[v.hold.Reason]++
		if v.halt != (halt{}) {
			pools.Insert(v.nodePool())
			open.Insert(v.halt.breaker)
		}
		if v.data && v.down() {
			longest = max(longest, r.since(v.outage.Began))
		}
		if v.hold.Reason == hold.LocalVolume && conditions.IsTrue(v.claim, karpv1.ConditionTypeDrifted) {
			drifted++
		}
	}
	r.metrics.halted.Set(float64(pools.Len()))
	r.metrics.dataDown.Set(longest.Seconds())
	r.metrics.driftedHeld.Set(float64(drifted))
	for _, b := range []breaker{inNodePool, inCluster, inHour} {
		r.metrics.breakers.WithLabelValues(string(b)).Set(oneIf(open.Has(b)))
	}
	for _, reason := range hold.Reasons {
		r.metrics.held.WithLabelValues(string(reason)).Set(float64(held[reason]))
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
