package cli

import (
	"context"
	"errors"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/teardown"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/keptdisks"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// wantStored requires the names of the project's disks and snapshots.
func (w *world) wantStored(want ...string) {
	w.t.Helper()
	disks, err := w.Client.DiskList(w.t.Context())
	w.must(err)
	var got []string
	for _, disk := range disks {
		got = append(got, disk.Name)
	}
	for _, snapshot := range w.snapshots() {
		got = append(got, snapshot.Name)
	}
	if diff := cmp.Diff(slices.Sorted(slices.Values(want)), slices.Sorted(slices.Values(got))); diff != "" {
		w.t.Errorf("the disks and snapshots differ: %s", diff)
	}
}

func (w *world) wantVolumes(want ...string) {
	w.t.Helper()
	var volumes corev1.PersistentVolumeList
	w.must(w.kube.List(w.t.Context(), &volumes))
	var got []string
	for _, volume := range volumes.Items {
		if volume.DeletionTimestamp != nil {
			volume.Name += " held by " + strings.Join(volume.Finalizers, ", ")
		}
		got = append(got, volume.Name)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		w.t.Errorf("the PersistentVolumes differ: %s", diff)
	}
}

// newLivingWithVolumes has a volume on its node with a snapshot, an adopted one there too, and another cluster's.
func newLivingWithVolumes(t *testing.T) (living, oxide.Disk) {
	l := newLiving(t)
	data, adopted := l.served("data"), l.blankDisk("adopted", "")
	l.add(bind("adopted", adopted))
	l.attach(data, l.instance.ID)
	l.attach(adopted, l.instance.ID)
	l.snapshotOf(clusterID, "data", data)
	l.snapshotOf("another", "data", l.volumeDisk("another", "data"))
	l.between = l.runControllers
	return l, data
}

func TestTeardownLeavesVolumesAndSnapshotsWhateverElseItIsTold(t *testing.T) {
	l, data := newLivingWithVolumes(t)
	l.must(keptdisks.Add(l.ctx, l.kube, l.kube, keptdisks.Set{data.ID: {Node: "worker"}}))
	l.run("teardown", "--yes", "--force", "--skip-drain", "--delete-kept-disks").want(exitOK,
		"To stay: 2 volumes, 1 snapshot", "volume our-cluster-data 5 GiB of claim shop/data; --delete-volumes deletes it", "Done.", "Left on the rack: 2 volumes, 1 snapshot")
	l.wantStored("adopted", "another-data", "our-cluster-data", "another-data-backup", "our-cluster-data-backup")
	l.wantVolumes("pv-adopted", "pv-data")
}

func TestDeleteVolumesTakesOnlyWhatIsMarkedAndItsPersistentVolumes(t *testing.T) {
	l, data := newLivingWithVolumes(t)
	_, second := bind("second", data)
	second.Finalizers = append(second.Finalizers, "example.com/backup")
	l.add(second)
	l.run("teardown", "--delete-volumes").want(exitRefused, "2 PersistentVolumes", "This deletes 1 volume, 1 snapshot and all the data there")
	l.run("teardown", "--delete-volumes", "--dry-run").want(exitOK, "adopted by PersistentVolume pv-adopted, and has no mark")
	l.run("teardown", "--delete-volumes", "--yes").want(exitOK, "Done.", "Left on the rack: 1 volume.")
	l.wantStored("adopted", "another-data", "another-data-backup")
	l.wantVolumes("pv-adopted", "pv-second held by example.com/backup")
}

func TestADiskOutlivesAPersistentVolumeThatCannotBeRemoved(t *testing.T) {
	l, _ := newLivingWithVolumes(t)
	sound := l.kube
	l.kube = interceptor.NewClient(sound, interceptor.Funcs{Patch: func(context.Context, client.WithWatch, client.Object, client.Patch, ...client.PatchOption) error {
		return errors.New("a webhook is down")
	}})
	l.run("teardown", "--delete-volumes", "--yes", "--timeout=1m").want(exitUnfinished, "a webhook is down", "volume our-cluster-data")
	l.kube = sound
	l.run("teardown", "--delete-volumes", "--delete-kept-disks", "--yes").want(exitOK)
	l.wantStored("adopted", "another-data", "another-data-backup")
	l.wantVolumes("pv-adopted")
}

func TestAVolumeThatIsMadeDuringATeardownIsNotDeletedUnseen(t *testing.T) {
	for flag, code := range map[string]int{"--delete-volumes": exitUnfinished, "--force": exitOK} {
		l := newLiving(t)
		var late oxide.Disk
		l.between = func() {
			if l.runControllers(); late.ID == "" {
				late = l.volumeDisk(clusterID, "late")
			}
		}
		l.run("teardown", "--yes", flag).want(code)
		_, err := l.Client.DiskView(l.ctx, late.ID)
		l.must(err)
	}
}

func TestAGoneClustersVolumesSurviveTheirNodeUntilAskedFor(t *testing.T) {
	w, others := newShared(t)
	instance, _, _ := w.populate(goneID)
	disk := w.volumeDisk(goneID, "data")
	w.attach(disk, instance.ID)
	snapshot := w.snapshotOf(goneID, "data", disk)
	w.run(append(forceGone, "--delete-kept-disks")...).want(exitOK, "Left on the rack: 1 volume, 1 snapshot")
	left := slices.DeleteFunc(w.Rack.Leftovers(), func(name string) bool { return slices.Contains(others, name) })
	if len(left) != 2 || !strings.HasSuffix(left[0], disk.Name) || !strings.HasSuffix(left[1], snapshot.Name) {
		t.Errorf("left %v", left)
	}
	if got := decode[teardown.ClusterList](w.run("teardown", "--list", "-o", "json")).Clusters[0]; got.Volumes != 1 || got.Snapshots != 1 || got.Disks != 0 {
		t.Errorf("got %+v", got)
	}
	w.run("teardown", "--cluster-id", goneID, "--delete-volumes", "--yes").want(exitOK, "To delete: 1 volume, 1 snapshot")
	w.wantOnly(others)
}

func TestAGoneClustersDisksStayWithWhoeverHasAdoptedThem(t *testing.T) {
	w := newWorld(t)
	w.attach(w.volumeDisk(goneID, "attached"), w.machine("another", "theirs").ID)
	w.add(bind("data", w.volumeDisk(goneID, "detached")))
	before := w.Rack.Leftovers()
	w.volumeDisk(goneID, "unwanted")
	w.run(append(forceGone, "--delete-volumes")...).want(exitOK, "which is not this cluster's", "adopted by PersistentVolume pv-data of the cluster in your kubeconfig")
	w.wantOnly(before)
	w.wantVolumes("pv-data")
}

func TestAClusterThatWillNotSayWhatItHasAdoptedIsNotTakenForOneThatHasNothing(t *testing.T) {
	w := newWorld(t)
	w.add(bind("data", w.volumeDisk(goneID, "data")))
	sound := w.kube
	failing := func(kind client.ObjectList, err error) {
		w.kube = interceptor.NewClient(sound, interceptor.Funcs{List: func(ctx context.Context, c client.WithWatch, list client.ObjectList, opts ...client.ListOption) error {
			if reflect.TypeOf(list) == reflect.TypeOf(kind) {
				return err
			}
			return c.List(ctx, list, opts...)
		}})
	}
	forbidden, line := apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("no role")), append(forceGone, "--delete-volumes")
	failing(&appsv1.DeploymentList{}, forbidden)
	w.run(line...).want(exitOK, "adopted by PersistentVolume pv-data")
	failing(&corev1.PersistentVolumeList{}, forbidden)
	w.run(line...).want(exitRefused, "may have adopted these disks")
	w.wantStored("gone-data")

	line = append(line, "--dry-run")
	failing(&corev1.PersistentVolumeList{}, errors.New("no route to host"))
	w.run(line...).want(exitOK, "warning: no cluster could be asked", "To delete: 1 volume")
	w.kube = nil
	w.run(line...).want(exitOK, "warning: no cluster could be asked", "To delete: 1 volume")
}

func TestAReplyLostWhileVolumesAreDeletedIsMendedByTheNextTry(t *testing.T) {
	for lose, reached := int64(1), true; reached; lose++ {
		w := newWorld(t)
		w.kube = nil
		disk := w.volumeDisk(goneID, "data")
		w.attach(disk, w.machine(goneID, "worker").ID)
		w.snapshotOf(goneID, "data", disk)
		var writes atomic.Int64
		w.Rack.SetHook(func(call rack.Call) error {
			if call.Method != http.MethodGet && writes.Add(1) == lose {
				return errors.New("lost")
			}
			return nil
		})
		w.run(append(forceGone, "--delete-volumes")...).want(exitOK)
		w.wantStored()
		reached = writes.Load() >= lose
	}
}
