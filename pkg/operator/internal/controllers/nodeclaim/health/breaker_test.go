package health_test

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/hold"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide/oxidetest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/corepatch"
)

func TestNodePoolsOfOneNodeAreCountedTogether(t *testing.T) {
	f := newFixture(t)
	for i := range 3 {
		f.pool = fmt.Sprint("pool-", i)
		oxidetest.Must(t, f.Rack.PowerOff(f.launch(fmt.Sprint("node-", i), "ours", true)))
	}
	f.run(160 * time.Second)
	f.skip(2 * time.Hour)
	f.wantDeleted()
	f.wantHold(0, hold.Halted)
	f.wantTainted(0, false)
	f.events.Want(t, "HealingHalted", "3 of the 3 nodes of all NodePools")
}

func TestDeathsOneByOneOpenTheBreakerForAnHour(t *testing.T) {
	f := newFixture(t)
	ids := f.readyNodes(20)
	for _, id := range ids[:3] {
		oxidetest.Must(t, f.Rack.PowerOff(id))
		f.run(3 * time.Minute)
		f.skip(7 * time.Minute)
	}
	f.wantDeleted("node-0", "node-1")
	f.wantHold(2, hold.Halted)
	f.wantTainted(2, true)
	f.events.Want(t, "HealingHalted", "3 nodes went down in the past hour")

	// A healthy node that reports a fault is still Karpenter's to repair.
	f.wantApproved(3, corepatch.CauseRepair, true)
	f.skip(30 * time.Minute)
	f.wantHold(2, hold.Returning)
	f.run(2 * time.Minute)
	f.wantDeleted("node-0", "node-1", "node-2")
}

func TestAnOpenBreakerHoldsKarpentersRepairAndStillStartsInstances(t *testing.T) {
	f := newFixture(t)
	ids := f.readyNodes(6)
	for i := range 3 {
		f.setReady(i, corev1.ConditionUnknown)
	}
	oxidetest.Must(t, f.Rack.ForceState(ids[0], rack.Failed))
	f.run(2 * time.Minute)
	f.wantState(ids[0], rack.Running)
	f.wantHold(1, hold.Halted)
	f.wantApproved(1, corepatch.CauseRepair, false)
	f.wantHold(3, "")
}

func TestAPauseHoldsEveryNodeUntilItEnds(t *testing.T) {
	f := newFixture(t)
	ids := f.readyNodes(10)
	f.pause.Until = f.Clock.Now().Add(14 * time.Hour)
	f.wantApproved(5, corepatch.CauseExpiry, false)
	oxidetest.Must(t, f.Rack.PowerOff(ids[0]))
	oxidetest.Must(t, f.Rack.ForceState(ids[1], rack.Failed))
	oxidetest.Must(t, f.Rack.PowerOff(f.launch("launch", "ours", false)))
	f.run(5 * time.Minute)
	f.wantDeleted("launch")
	f.wantState(ids[1], rack.Running)
	f.wantHold(5, hold.Paused)

	f.skip(14 * time.Hour)
	f.wantHold(5, "")
	f.wantDeleted("launch")
	f.run(2 * time.Minute)
	f.wantDeleted("launch", "node-0")
}

func TestAClonedClusterDeletesNoNode(t *testing.T) {
	f := newFixture(t)
	f.cloned = true
	oxidetest.Must(t, f.Rack.PowerOff(f.readyNodes(2)[0]))
	f.run(5 * time.Minute)
	f.wantDeleted()
	f.wantApproved(1, corepatch.CauseDisruption, false)
	f.wantApproved(1, corepatch.CauseNeverJoined, false)
	f.cloned = false
	f.wantApproved(1, corepatch.CauseNeverJoined, true)
}

func TestNoNodeIsHeldOrDeletedBeforeTheCloneAlarmIsRead(t *testing.T) {
	f := newFixture(t)
	f.cloned, f.unsynced = true, true
	f.readyNodes(1)
	f.run(time.Minute)
	f.wantHold(0, "")
	if err := f.controller.Approve(t.Context(), f.claim(0), corepatch.CauseExpiry); err == nil {
		t.Error("a deletion was approved")
	}
}

func TestARestartDoesNotResetTheWaitForADeadNode(t *testing.T) {
	f := newFixture(t)
	oxidetest.Must(t, f.Rack.PowerOff(f.readyNodes(1)[0]))
	f.run(time.Minute)
	f.skip(time.Minute)
	f.wantDeleted("node-0")
}
