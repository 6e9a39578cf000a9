package cli

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/status"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/clone"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/hold"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/keptdisks"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide/oxidetest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/pause"
)

// dataNode launches an instance of ours with a data disk, and returns that disk too.
func (w *world) dataNode(name string) (oxide.Instance, rack.Disk) {
	mark := markOf(clusterID, ownership.NodeClaim, name)
	spec := oxidetest.Spec(mark)
	spec.DataDisks = []oxide.DiskCreate{{Name: mark.DataDiskName(0), Description: mark.String(), Size: 20 * oxide.GiB}}
	instance := w.Launch(w.t, spec)
	disks := w.Rack.State().Disks
	return instance, disks[slices.IndexFunc(disks, func(d rack.Disk) bool { return d.Name == mark.DataDiskName(0) })]
}

// keptDisk leaves what the provider does after it has replaced a node that held data, and a record that is out of date.
func (w *world) keptDisk() rack.Disk {
	instance, disk := w.dataNode("dead")
	w.must(w.Rack.RemoveInstance(instance.ID))
	w.must(w.Client.DiskDelete(w.ctx, instance.BootDiskID))
	w.must(keptdisks.Add(w.ctx, w.kube, w.kube, keptdisks.Set{
		disk.ID: {Name: disk.Name, Node: "dead", NodePool: "storage", Since: w.Clock.Now().Add(-3 * time.Hour)}, "deleted": {Name: "deleted-by-hand"},
	}))
	return disk
}

func (w *world) cloneAlarm() *corev1.ConfigMap {
	return configMap(clone.Namespace, clone.Name, map[string]string{"clusterID": clusterID, "lastSeen": w.Clock.Now().Format(time.RFC3339)})
}

func (w *world) wantDisks(names ...string) {
	w.t.Helper()
	var left []string
	for _, disk := range w.Rack.State().Disks {
		left = append(left, disk.Name)
	}
	if !slices.Equal(left, names) {
		w.t.Errorf("the rack has the disks %q, want %q", left, names)
	}
}

func TestStatusAndCheckShowWhatHoldsDeletionsBack(t *testing.T) {
	w := newWorld(t)
	disk := w.keptDisk()
	for name, h := range map[string]hold.Hold{
		"db":     {Reason: hold.DataNodeDown, Message: "It holds data.", Until: w.Clock.Now().Add(23 * time.Hour)},
		"halted": {Reason: hold.Halted, Message: "Many are down."},
		"a":      {Reason: hold.Paused, Message: "It is paused."},
		"b":      {Reason: hold.Paused, Message: "It is paused."},
	} {
		claim, _, _ := w.karpenterNode(name)
		w.add(withHold(claim, h))
	}
	w.add(w.pauseFor(14*time.Hour), w.cloneAlarm(),
		w.event(systemNamespace(), "karpenter", "CollectionHalted", "4 run without a NodeClaim.", time.Minute),
		w.event(systemNamespace(), "rollouts", "RolloutHalted", "not ours", 2*time.Minute),
		w.event(systemNamespace(), "karpenter", "ClusterIDMismatch", "long ago", 50*time.Minute))
	shared := []string{"(in 14h): rack update", "Another live cluster has this cluster's ID", "4 run without a NodeClaim. (said 60s ago)",
		"these are not replaced: halted.", "(in 23h)", "It holds data.", "oxide disk delete --disk " + disk.ID}

	o := w.run("status").want(exitOK, shared...).want(exitOK, "Node db: DataNodeDown until", "2 Nodes: a, b: Paused", disk.Name+" 20 GiB dead storage 3h")
	o.stdout += w.run("check").want(exitCheckFailed, shared...).want(exitCheckFailed,
		"WARN pause", "FAIL breakers another live cluster", "WARN held-nodes down and held: db (DataNodeDown)", "ok held-nodes held: a, b", "WARN data-disks").stdout
	for _, stale := range []string{"long ago", "not ours", "deleted-by-hand"} {
		if strings.Contains(o.stdout, stale) {
			t.Errorf("%q is in:\n%s", stale, o.stdout)
		}
	}

	w.Clock.Step(15 * time.Hour)
	if got := decode[status.Status](w.run("status", "-o", "json")); got.Pause.Active || got.Clone != "" || len(got.Breakers) != 1 || got.KeptDisks[0].ID != disk.ID {
		t.Errorf("later, got %+v", got)
	}
}

func TestAMalformedPauseIsNamed(t *testing.T) {
	w := newWorld(t)
	w.add(configMap(pause.Namespace, pause.Name, map[string]string{"until": "2030-01-31 18:00"}))
	w.run("status").want(exitOK, "paused with no end", "has no time zone")
	w.run("check").want(exitCheckFailed, "FAIL pause", "has no time zone")
	w.run("resume").want(exitOK, "Resumed.")
}

func TestCheckWarnsOnlyOfDisksThatLookLikeScratch(t *testing.T) {
	w := newWorld(t)
	used, unused := nodeClass("default"), nodeClass("unused")
	unused.Spec.DataDisks = []v1alpha1.DataDisk{{Name: "cache"}}
	used.Spec.DataDisks = []v1alpha1.DataDisk{
		{Name: "longhorn", MountPath: "/var/lib/longhorn"}, {Name: "templates"}, {Name: "tmp", Scratch: true}, {Name: "containerd", KubeletStorage: true},
		{Name: "builds", MountPath: "/var/cache/builds"}, {Name: "model-cache"},
	}
	w.add(used, unused, nodePool("default"))
	if o := w.run("check").want(exitOK, "data disk builds of", "data disk model-cache of", "scratch: true"); strings.Count(o.stdout, "not declared scratch") != 2 {
		t.Error(o.stdout)
	}
}

func TestTeardownWarnsOfDataAndLeavesKeptDisksUnlessAsked(t *testing.T) {
	for _, flags := range [][]string{nil, {"--cluster-id", clusterID}} {
		w := newWorld(t)
		kept := w.keptDisk()
		_, live := w.dataNode("live")
		if flags != nil {
			w.kube = nil
		}
		line := append([]string{"teardown", "--force"}, flags...)
		w.run(line...).want(exitRefused, "This deletes 1 data disk and all the data there, local PersistentVolumes included: "+live.Name+". Delete",
			"To stay: 1 disk disk "+kept.Name, "--delete-kept-disks deletes it")
		w.run(append(line, "--yes")...).want(exitOK, "Done.", "Still kept: 1 disk")
		w.wantDisks(kept.Name)
		w.run(append(line, "--yes", "--delete-kept-disks")...).want(exitOK, "This deletes 1 data disk", "Done.")
		w.wantDisks()
	}
}

func TestTeardownFinishesDuringAPauseAndRemovesItLast(t *testing.T) {
	l := newLiving(t)
	l.add(l.pauseFor(time.Hour))
	l.run("teardown", "--yes", "--timeout=5s").want(exitUnfinished, "1 pause")
	if l.storedPause() == nil {
		t.Error("the pause went while a node was left")
	}
	l.between = l.runControllers
	if l.run("teardown", "--yes").want(exitOK, "Done."); l.storedPause() != nil {
		t.Error("the pause is left")
	}
}

func TestTeardownRefusesWhileACloneIsAlive(t *testing.T) {
	l := newLiving(t)
	l.add(l.cloneAlarm())
	l.run("teardown", "--yes", "--force").want(exitRefused, "Another live cluster")
}

func TestTeardownSweepsAProbeOnlyAfterItsClusterIsGone(t *testing.T) {
	w := newWorld(t)
	_, err := w.Client.AntiAffinityGroupCreate(w.ctx, "probe", markOf(clusterID, ownership.Probe, "provider").String(), oxide.GroupAllow)
	w.must(err)
	w.run("teardown", "--yes").want(exitOK, "To delete: nothing")
	w.kube = nil
	w.run("teardown", "--yes", "--cluster-id", clusterID).want(exitOK, "To delete: 1 group", "Done.")
	if groups := w.Rack.State().Groups; len(groups) > 0 {
		t.Errorf("left: %+v", groups)
	}
}
