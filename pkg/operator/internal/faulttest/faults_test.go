package faulttest_test

import (
	"time"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide/oxidetest"
)

func (w *world) spoilRequests() {
	fault := pick(w,
		rack.Fault{Status: pick(w, 401, 403, 429, 500, 503)},
		rack.Fault{Drop: true},
		rack.Fault{LoseReply: true},
		rack.Fault{LoseReply: true, Status: 504},
		rack.Fault{Late: pick(w, time.Second, 30*time.Second, 3*time.Minute)},
	)
	fault.Operation = pick(w, "", "*_list", "*_view", "*_create", "instance_create", "instance_start", "instance_stop", "instance_delete", "disk_delete")
	fault.Skip, fault.Times = w.random.IntN(2), pick(w, 1, 1, 2, 10)
	w.note("fault %+v", fault)
	oxidetest.Must(w.t, w.rack.Inject(fault))
}

// mishap ignores errors: most mishaps need a running instance, and the one picked may not be.
func (w *world) mishap() {
	sled, victim := w.random.IntN(sleds), ownerOf(1+w.random.IntN(w.claimsMade+1)).InstanceName()
	stuck := rack.Stuck{State: pick(w, rack.Creating, rack.Starting, rack.Stopping, rack.Failed), Name: "pool-*", Times: 1}
	kind := pick(w, "stick", "stick", "crash", "power off", "reboot sled", "silence sled", "update", "update", "pause", "take quota", "lose access")
	w.note("%s (sled %d, %s, %s)", kind, sled, victim, stuck.State)
	switch kind {
	case "stick":
		_ = w.rack.Stick(stuck)
	case "crash":
		_ = w.rack.FailInstance(victim)
	case "power off":
		_ = w.rack.PowerOff(victim)
	case "reboot sled":
		_ = w.rack.RebootSled(sled)
	case "silence sled":
		_ = w.rack.SilenceSled(sled)
	case "update":
		update := rack.Update{Away: pick(w, 30*time.Second, 3*time.Minute, 32*time.Minute), Between: pick(w, 0, 2*time.Minute), Silent: pick(w, false, false, true)}
		if length, err := w.rack.UpdateSleds(update); err == nil {
			w.note("%+v", update)
			w.updateEnds = w.clock.Now().Add(length)
		}
	case "pause":
		w.pause.Until = w.clock.Now().Add(10 * time.Minute)
	case "take quota":
		w.rack.SetOtherUsage(rack.Resources{CPUs: w.random.IntN(40)})
	case "lose access":
		w.rack.SetProjectAccess(false)
	}
}

func (w *world) stopFaults() {
	w.note("faults stop")
	w.rack.ClearFaults()
	w.rack.SetProjectAccess(true)
	w.rack.SetOtherUsage(rack.Resources{})
	for sled := range sleds {
		oxidetest.Must(w.t, w.rack.RestoreSled(sled))
	}
}
