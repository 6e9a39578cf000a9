package cli

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/yaml"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/volumeset"
)

func storageClass() *storagev1.StorageClass {
	return &storagev1.StorageClass{ObjectMeta: named("", "oxide-disk"), Provisioner: volumeset.Provisioner}
}

// newClaim asks our class for 5 GiB.
func newClaim(name string) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{ObjectMeta: named("shop", name), Spec: corev1.PersistentVolumeClaimSpec{
		StorageClassName: new("oxide-disk"), AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		Resources: corev1.VolumeResourceRequirements{Requests: amounts("storage", "5Gi")},
	}}
}

func claimMark(id string, kind ownership.Kind, name string) ownership.Mark {
	mark := markOf(id, kind, name)
	mark.Name = "shop/" + name
	return mark
}

func (w *world) blankDisk(name, description string) oxide.Disk {
	w.t.Helper()
	disk, err := w.Client.DiskCreate(w.t.Context(), oxide.DiskCreate{Name: name, Description: description, Size: 5 * oxide.GiB})
	w.must(err)
	return disk
}

func (w *world) volumeDisk(id, claim string) oxide.Disk {
	return w.blankDisk(id+"-"+claim, claimMark(id, ownership.PersistentVolumeClaim, claim).String())
}

func (w *world) snapshotOf(id, claim string, disk oxide.Disk) oxide.Snapshot {
	w.t.Helper()
	snapshot, err := w.Client.SnapshotCreate(w.t.Context(), id+"-"+claim+"-backup", claimMark(id, ownership.Snapshot, claim).String(), disk.ID)
	w.must(err)
	return snapshot
}

func (w *world) attach(disk oxide.Disk, instanceID string) {
	w.t.Helper()
	w.must(w.Rack.ForceState(instanceID, rack.Stopped))
	_, err := w.Client.InstanceDiskAttach(w.t.Context(), instanceID, disk.ID)
	w.must(err)
	_, err = w.Client.InstanceStart(w.t.Context(), instanceID)
	w.must(err)
}

// bind returns a claim and its volume in the set "db", as the provider and Kubernetes leave them, not yet in the cluster.
func bind(name string, disk oxide.Disk) (*corev1.PersistentVolumeClaim, *corev1.PersistentVolume) {
	claim, volume := newClaim(name), volumeset.NewVolume("pv-"+name, "db", disk)
	claim.Spec.VolumeName, claim.Annotations["pv.kubernetes.io/bind-completed"] = volume.Name, "yes"
	volume.UID, volume.Finalizers = "uid-pv-"+claim.UID, []string{volumeset.Finalizer, "kubernetes.io/pv-protection"}
	volume.Spec.ClaimRef = &corev1.ObjectReference{Namespace: claim.Namespace, Name: name, UID: claim.UID}
	volume.Spec.PersistentVolumeReclaimPolicy, volume.Status.Phase = corev1.PersistentVolumeReclaimDelete, corev1.VolumeBound
	return claim, volume
}

// addVolume keeps the phase, which a create would drop.
func (w *world) addVolume(volume *corev1.PersistentVolume) {
	w.t.Helper()
	wanted := volume.Status
	w.add(volume)
	volume.Status = wanted
	w.must(w.kube.Status().Update(w.t.Context(), volume))
}

// served adds a claim that has a disk of ours.
func (w *world) served(name string) oxide.Disk {
	disk := w.volumeDisk(clusterID, name)
	claim, volume := bind(name, disk)
	w.add(claim)
	w.addVolume(volume)
	return disk
}

func (w *world) snapshots() []oxide.Snapshot {
	w.t.Helper()
	all, err := w.Client.SnapshotList(w.t.Context())
	w.must(err)
	return all
}

func strictly[T any](w *world, document string) (object T) {
	w.t.Helper()
	w.must(yaml.UnmarshalStrict([]byte(document), &object))
	return object
}

func TestASnapshotIsMarkedAndPrintsOnlyAClaimThatStartsFromIt(t *testing.T) {
	for _, subject := range []string{"pvc/data", "pvc data", "persistentvolumeclaim/data"} {
		w := newWorld(t)
		w.add(storageClass())
		disk := w.served("data")
		o := w.run(strings.Fields("snapshot -n shop " + subject)...).want(exitOK)
		taken := w.snapshots()
		if len(taken) != 1 || taken[0].DiskID != disk.ID || taken[0].Description != claimMark(clusterID, ownership.Snapshot, "data").String() || len(w.kubeWrites) > 0 {
			t.Fatalf("took %+v, and wrote %v", taken, w.kubeWrites)
		}
		if name := taken[0].Name; !strings.HasPrefix(name, "shop-data-") || !strings.HasSuffix(name, w.Clock.Now().UTC().Format("20060102-150405")) {
			t.Errorf("it is called %s", name)
		}
		got, want := strictly[corev1.PersistentVolumeClaim](w, o.stdout), newClaim("data").Spec
		want.DataSourceRef = &corev1.TypedObjectReference{APIGroup: new(volumeset.SnapshotGroup), Kind: volumeset.SnapshotKind, Name: taken[0].Name}
		if diff := cmp.Diff(want, got.Spec); diff != "" || got.Kind != "PersistentVolumeClaim" || got.Namespace != "shop" || got.Name != "data-restored" {
			t.Errorf("printed:\n%s%s", o.stdout, diff)
		}
		o.stdout = ""
		o.want(exitOK, "Took snapshot "+taken[0].Name, "only crash-consistent", "one disk alone", "oxide snapshot delete --snapshot "+taken[0].ID)
	}
}

func TestARepeatedSnapshotIsTakenOnceAndAnothersNameIsRefused(t *testing.T) {
	w := newWorld(t)
	w.add(storageClass())
	data, logs := w.served("data"), w.served("logs")
	take := func(name string) outcome { return w.run("snapshot", "pvc/data", "-n", "shop", "--name", name) }

	w.must(w.Rack.Inject(rack.Fault{Operation: "snapshot_create", LoseReply: true, Times: 1}))
	take("first").want(exitOK, "Took snapshot first")
	w.must(w.Rack.Inject(rack.Fault{Operation: "snapshot_create", LoseReply: true, Times: 1}))
	w.must(w.Rack.Inject(rack.Fault{Operation: "snapshot_view", Status: http.StatusServiceUnavailable, Skip: 1, Times: 1}))
	if o := take("second").want(exitError, "try again with --name second"); o.stdout != "" {
		t.Errorf("printed %s", o.stdout)
	}
	w.Clock.Step(5 * time.Hour)
	take("second").want(exitOK, "was already taken at", "(5h ago)", "name: second")
	if taken := w.snapshots(); len(taken) != 2 {
		t.Errorf("took %+v", taken)
	}

	_, err := w.Client.SnapshotCreate(w.ctx, "by-hand", "", data.ID)
	w.must(err)
	for _, name := range []string{"by-hand", w.snapshotOf(clusterID, "logs", logs).Name, w.snapshotOf("another", "data", data).Name} {
		if o := take(name).want(exitError, "is not of claim shop/data"); o.stdout != "" {
			t.Errorf("printed %s", o.stdout)
		}
	}
}

func TestASnapshotThatCannotBeTakenSaysWhy(t *testing.T) {
	w := newWorld(t)
	foreign := newClaim("nfs")
	foreign.Spec.StorageClassName = new("nfs")
	boot, err := w.Client.DiskView(w.ctx, w.machine(clusterID, "worker").BootDiskID)
	w.must(err)
	stolen, volume := bind("boot", boot)
	w.add(storageClass(), newClaim("new"), foreign, stolen, volume)
	w.must(w.Client.DiskDelete(w.ctx, w.served("lost").ID))
	w.served("data")
	w.Rack.SetQuota(w.Rack.State().Used)
	for name, want := range map[string]string{
		"absent": "not found", "new": "has no disk yet", "nfs": "is not on one of the rack's disks", "boot": "one of a node's own",
		"lost": "reading the disk of claim shop/lost", "data": "no room for a snapshot of 5 GiB",
	} {
		if o := w.run("snapshot", "pvc", name, "-n", "shop").want(exitError, want); o.stdout != "" || len(w.snapshots()) > 0 {
			t.Errorf("%s printed %q, or took a snapshot", name, o.stdout)
		}
	}
}

func TestTheSnapshotOfAnAdoptedDiskIsRestoredInAClassThatCanMountIt(t *testing.T) {
	w := newWorld(t)
	name := strings.Repeat("a", 243) + "." + strings.Repeat("b", 9)
	claim, volume := bind(name, w.blankDisk("old", ""))
	claim.UID, volume.Spec.ClaimRef.UID = "short", "short"
	claim.Spec.StorageClassName, claim.Spec.Resources.Requests, volume.Spec.Local.FSType = new(""), amounts("storage", "1Gi"), new("xfs")
	w.add(storageClass(), claim, volume)
	w.run("snapshot", "pvc", name, "-n", "shop").want(exitOK, "warning: no StorageClass", "xfs")

	xfs := storageClass()
	xfs.Name, xfs.Parameters = "xfs", map[string]string{volumeset.ParameterFSType: "xfs"}
	w.add(xfs)
	got := decode[corev1.PersistentVolumeClaim](w.run("snapshot", "pvc", name, "-n", "shop", "-o", "json").want(exitOK))
	if *got.Spec.StorageClassName != "xfs" || got.Spec.Resources.Requests.Storage().String() != "5Gi" || len(validation.IsDNS1123Subdomain(got.Name)) > 0 {
		t.Errorf("got %+v", got)
	}
}

func (w *world) adopt(args ...string) (corev1.PersistentVolume, corev1.PersistentVolumeClaim, outcome) {
	w.t.Helper()
	o := w.run(append([]string{"adopt", "-n", "shop"}, args...)...).want(exitOK)
	volume, claim, _ := strings.Cut(o.stdout, "\n---\n")
	return strictly[corev1.PersistentVolume](w, volume), strictly[corev1.PersistentVolumeClaim](w, claim), o
}

func TestAnAdoptedDiskIsRetainedAndServed(t *testing.T) {
	w := newWorld(t)
	data, logs := w.blankDisk("old-data", ""), w.blankDisk("old-logs", "")
	volume, claim, o := w.adopt("old-data", "--claim", "data")
	if spec := volume.Spec; spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain || volumeset.DiskOf(&volume) != data.ID ||
		spec.ClaimRef.Namespace != "shop" || spec.ClaimRef.Name != "data" || spec.StorageClassName != "" || spec.Local.FSType != nil ||
		claim.Spec.VolumeName != volume.Name || *claim.Spec.StorageClassName != "" || strings.Contains(o.stderr, "warning") {
		t.Errorf("printed:\n%s%s", o.stdout, o.stderr)
	}
	set := volumeset.SetOf(&volume)
	if apart, _, _ := w.adopt("old-logs", "--claim", "data"); volumeset.SetOf(&apart) == set {
		t.Errorf("two disks share the set %s unasked", set)
	}
	second, secondClaim, o := w.adopt(logs.ID, "--claim", "logs", "--set", set, "--fs-type", "xfs", "--storage-class", "oxide-disk")
	if volumeset.SetOf(&second) != set || *second.Spec.Local.FSType != "xfs" || second.Spec.StorageClassName != "oxide-disk" || *secondClaim.Spec.StorageClassName != "oxide-disk" {
		t.Errorf("printed:\n%s", o.stdout)
	}

	w.add(&volume, &claim, &second, &secondClaim, nodeClass("default"), volumePool())
	w.run("explain", "pvc/data", "-n", "shop").want(exitOK, "Served", data.ID)
	w.run("check").want(exitOK, "ok volumes 1 NodePool opted in, and no problem with 2 claims")
}

func TestAdoptRefusesWhatNoVolumeMayHaveAndWarnsOfOtherUsers(t *testing.T) {
	w := newWorld(t)
	instance := w.machine(clusterID, "worker")
	elsewhere, err := w.Rack.AddDisk(rack.DiskSpec{Name: "elsewhere", Project: "other"})
	w.must(err)
	for disk, want := range map[string]string{instance.BootDiskID: "one of a node's own", elsewhere.ID: "in another project", "absent": "has no disk"} {
		if o := w.run("adopt", disk, "--claim", "data").want(exitError, want); o.stdout != "" {
			t.Errorf("printed %s", o.stdout)
		}
	}

	used := w.served("data")
	w.attach(used, instance.ID)
	_, _, o := w.adopt(used.Name, "--claim", "data")
	o.want(exitOK, "is attached to the instance "+instance.ID, "PersistentVolume pv-data already has disk", "claim shop/data already exists")
	_, _, o = w.adopt(w.volumeDisk("another", "data").Name, "--claim", "moved")
	o.want(exitOK, "keeps the mark of cluster another")

	for policy, warns := range map[corev1.PersistentVolumeReclaimPolicy]bool{corev1.PersistentVolumeReclaimRetain: false, corev1.PersistentVolumeReclaimDelete: true} {
		disk := w.volumeDisk(clusterID, strings.ToLower(string(policy)))
		_, released := bind(disk.Name, disk)
		released.Name, released.Spec.PersistentVolumeReclaimPolicy, released.Status.Phase = disk.Name, policy, corev1.VolumeReleased
		w.addVolume(released)
		if volume, _, o := w.adopt(disk.Name, "--claim", "again"); volume.Name == released.Name || strings.Contains(o.stderr, "warning") != warns {
			t.Errorf("with %s:\n%s%s", policy, o.stdout, o.stderr)
		}
	}
}

func TestAdoptRefusesADiskThatItsNodeWouldTakeForAnother(t *testing.T) {
	w := newWorld(t)
	old, restored := w.blankDisk("postgres-production-data", ""), w.blankDisk("postgres-production-data-restored", "")
	_, released := bind("old", old)
	released.Finalizers, released.Status.Phase = nil, corev1.VolumeReleased
	w.addVolume(released)
	adopt := func(disk oxide.Disk, set string) outcome {
		return w.run("adopt", disk.Name, "--claim", "data", "--set", set)
	}
	adopt(restored, "db").want(exitError, "could not tell disk "+restored.Name+" from that of PersistentVolume pv-old")

	claim, _, instance := w.karpenterNode("worker")
	claim.Labels[volumeset.Label] = "db"
	w.add(claim)
	w.attach(old, instance.ID)
	adopt(old, "db").want(exitOK)
	w.must(w.kube.Delete(w.ctx, released))
	adopt(restored, "db").want(exitError, "from disk "+old.Name+" on NodeClaim worker")
	adopt(restored, "other").want(exitOK)
}

func TestAMistakeInAVolumeCommandIsNamed(t *testing.T) {
	for line, want := range map[string]string{
		"snapshot":                     "name one claim as pvc/NAME",
		"snapshot pod/db":              "name one claim as pvc/NAME",
		"snapshot pvc/data --name=":    `--name "" is not valid`,
		"snapshot pvc/data --name 1st": `--name "1st" is not valid`,
		"snapshot pvc/data --name a0000000-0000-4000-8000-000000000000": "for an ID",
		"adopt old":                                   "its claim with --claim",
		"adopt ../old --claim data":                   `disk "../old" is not valid`,
		"adopt old --claim Data":                      `--claim "Data" is not valid`,
		"adopt old --claim data --set=":               `--set "" is not valid`,
		"adopt old --claim data --storage-class=Fast": `--storage-class "Fast" is not valid`,
	} {
		newWorld(t).run(strings.Fields(line)...).want(exitUsage, want)
	}
}

func TestInitPrintsANodePoolThatOptsInToVolumes(t *testing.T) {
	w := newWorld(t)
	poolOf := func(args ...string) *karpv1.NodePool {
		_, pool, _ := strings.Cut(w.run(args...).want(exitOK).stdout, "\n---\n")
		return new(strictly[karpv1.NodePool](w, pool))
	}
	if volumeset.OptsIn(poolOf("init")) || poolOf("init", "--volumes", "--name", "default").Name != "default" {
		t.Error("a flag is not heeded")
	}
	pool := poolOf("init", "--volumes")
	if pool.Name != "volumes" || pool.Spec.Disruption.ConsolidationPolicy != karpv1.ConsolidationPolicyWhenEmpty {
		t.Errorf("got %+v", pool)
	}
	w.add(pool, nodeClass("volumes"), storageClass())
	w.run("check").want(exitOK, "ok volumes 1 NodePool opted in")
	w.run("init", "--volumes", "--family", "Talos", "--image", "ubuntu-k8s").want(exitError, "family Talos, which has no shell")
}

func TestACapturedRackLeavesOutVolumesAndListsSnapshots(t *testing.T) {
	w := newWorld(t)
	claim, worker, instance := w.karpenterNode("worker")
	w.add(claim, worker, storageClass())
	disk := w.served("data")
	w.attach(disk, instance.ID)
	snapshot := w.snapshotOf(clusterID, "data", disk)
	w.served("detached")
	w.volumeDisk("another", "data")
	if config := w.captured(); config.OtherUsage.Storage != 5*rack.GiB || len(config.Snapshots) != 1 || config.Snapshots[0].Name != snapshot.Name {
		t.Errorf("others use %v, and the snapshots are %v", config.OtherUsage, config.Snapshots)
	}
}
