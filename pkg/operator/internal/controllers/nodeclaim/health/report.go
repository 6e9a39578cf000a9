package health

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// reporter tells the user what healing did or did not do, in Events on the claims and in metrics.
type reporter struct {
	recorder events.Recorder
	clock    clock.PassiveClock
	metrics  *metrics
}

func (r reporter) warn(m machine, reason, message string) {
	r.recorder.Publish(events.Event{
		InvolvedObject: m.claim,
		Type:           corev1.EventTypeWarning,
		Reason:         reason,
		Message:        message,
		DedupeValues:   []string{string(m.claim.UID)},
	})
}

func (r reporter) downFor(m machine) time.Duration {
	return r.clock.Since(m.since).Round(time.Second)
}

func (r reporter) deadLaunch(m machine) {
	if m.state == oxide.Starting {
		r.metrics.replaced.WithLabelValues(causeStuck).Inc()
		r.warn(m, "InstanceStuck", fmt.Sprintf("Instance %s has been starting for %s and is being replaced. If this repeats, tell the rack's operator.", m.instanceID, r.downFor(m)))
		return
	}
	r.metrics.replaced.WithLabelValues(causeDeadLaunch).Inc()
	r.warn(m, "LaunchDied", fmt.Sprintf("Instance %s was %s before its node joined, and is being replaced.", m.instanceID, m.state))
}

func (r reporter) deadNode(m machine) {
	r.metrics.replaced.WithLabelValues(causeDeadNode).Inc()
	r.warn(m, "DeadNodeReplaced", fmt.Sprintf("Instance %s has not run for at least %s. Its node is being replaced without a drain.", m.instanceID, r.downFor(m)))
}

func (r reporter) held(m machine, by string) {
	r.warn(m, "DeadNodeHeld", fmt.Sprintf("Instance %s is %s, but the node is kept because of %s. Start the instance or remove the annotation.", m.instanceID, m.state, by))
}

func (r reporter) halts(pools []poolHealth) {
	r.metrics.halted.Set(float64(len(pools)))
	for _, pool := range pools {
		for _, m := range pool.down {
			r.warn(m, "HealingHalted", fmt.Sprintf(
				"%d of the %d nodes of NodePool %q are down, which looks like a fault or an update of the rack, so none is replaced. "+
					"Start the instances, or delete the NodeClaims that will not come back.", len(pool.down), pool.nodes, pool.name))
		}
	}
}
