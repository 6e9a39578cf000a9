package health

import (
	"time"

	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// deadLaunchAfter gives the rack's own restart, which it tries at once, the first go.
const deadLaunchAfter = 20 * time.Second

// machine is a claim and the state of its instance. One that the snapshot lacks is Destroyed.
type machine struct {
	// claim is the cache's own copy: it must not be changed.
	claim      *karpv1.NodeClaim
	instanceID string
	joined     bool
	state      oxide.RunState
	// since is when our wait for the instance to run began.
	since time.Time
}

// down leaves out stopping, in which the guest may still be writing.
func (m machine) down() bool { return m.state.IsDown() || m.state == oxide.Starting }

func (m machine) overdue(downAfter, stuckAfter time.Duration, now time.Time) bool {
	patience := downAfter
	if m.state == oxide.Starting {
		patience = stuckAfter
	}
	return m.down() && patience > 0 && now.Sub(m.since) >= patience
}

// poolHealth counts a NodePool's joined nodes.
type poolHealth struct {
	name  string
	nodes int
	down  []machine
}

// tripped is the breaker: so many dead nodes mean a fault or an update of the rack, which replacing would not mend.
func (p poolHealth) tripped() bool { return len(p.down) > 1 && len(p.down)*5 > p.nodes }

type plan struct {
	deadLaunches []machine
	deadNodes    []machine
	halted       []poolHealth
	// spared are the dead nodes of halted NodePools.
	spared []machine
}

// diagnose decides what to replace. Launches pass no breaker: they hold no pods, and Karpenter
// would drop them anyway, only later. A joined node whose instance is deleted is Karpenter's to remove.
func diagnose(machines []machine, settings Settings, now time.Time) plan {
	var p plan
	pools := map[string]poolHealth{}
	for _, m := range machines {
		if !m.joined {
			if m.state == oxide.Destroyed || m.overdue(deadLaunchAfter, settings.StuckAfter, now) {
				p.deadLaunches = append(p.deadLaunches, m)
			}
			continue
		}
		name := m.claim.Labels[karpv1.NodePoolLabelKey]
		pool := pools[name]
		pool.name = name
		pool.nodes++
		if m.down() {
			pool.down = append(pool.down, m)
		}
		pools[name] = pool
	}
	if settings.DeadAfter <= 0 {
		return p
	}
	for _, pool := range pools {
		if pool.tripped() {
			p.halted = append(p.halted, pool)
		}
		for _, m := range pool.down {
			switch {
			// Deleting a claim is the way past the breaker. Its drain would otherwise hang on a PDB.
			case pool.tripped() && m.claim.DeletionTimestamp.IsZero():
				p.spared = append(p.spared, m)
			case m.overdue(settings.DeadAfter, settings.StuckAfter, now):
				p.deadNodes = append(p.deadNodes, m)
			}
		}
	}
	return p
}
