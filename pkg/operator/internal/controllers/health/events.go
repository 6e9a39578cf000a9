package health

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

func (c *Controller) warn(m machine, reason, message string) {
	c.Recorder.Publish(events.Event{
		InvolvedObject: m.claim,
		Type:           corev1.EventTypeWarning,
		Reason:         reason,
		Message:        message,
		DedupeValues:   []string{string(m.claim.UID)},
	})
}

func (c *Controller) downFor(m machine) time.Duration {
	return c.Clock.Since(m.since).Round(time.Second)
}

func (c *Controller) reportDeadLaunch(m machine) {
	if m.state == oxide.Starting {
		c.metrics.replaced.WithLabelValues(causeStuck).Inc()
		c.warn(m, "InstanceStuck", fmt.Sprintf("Instance %s has been starting for %s and is being replaced. If this repeats, tell the rack's operator.", m.instanceID, c.downFor(m)))
		return
	}
	c.metrics.replaced.WithLabelValues(causeDeadLaunch).Inc()
	c.warn(m, "LaunchDied", fmt.Sprintf("Instance %s was %s before its node joined, and is being replaced.", m.instanceID, m.state))
}

func (c *Controller) reportDeadNode(m machine) {
	c.metrics.replaced.WithLabelValues(causeDeadNode).Inc()
	c.warn(m, "DeadNodeReplaced", fmt.Sprintf("Instance %s has not run for at least %s. Its node is being replaced without a drain.", m.instanceID, c.downFor(m)))
}

func (c *Controller) reportHold(m machine, hold string) {
	c.warn(m, "DeadNodeHeld", fmt.Sprintf("Instance %s is %s, but the node is kept because of %s. Start the instance or remove the annotation.", m.instanceID, m.state, hold))
}

func (c *Controller) reportHalts(pools []poolHealth) {
	c.metrics.halted.Set(float64(len(pools)))
	for _, pool := range pools {
		for _, m := range pool.down {
			c.warn(m, "HealingHalted", fmt.Sprintf(
				"%d of the %d nodes of NodePool %q are down, which looks like a fault or an update of the rack, so none is replaced. "+
					"Start the instances, or delete the NodeClaims that will not come back.", len(pool.down), pool.nodes, pool.name))
		}
	}
}
