package volume_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide/oxidetest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/volumeset"
)

func TestOnlyTheReclaimPolicyOfTheOriginalVolumeDeletesADisk(t *testing.T) {
	change := func(change func(*corev1.PersistentVolume)) func(*fixture) {
		return func(f *fixture) { edit(f, f.volume("pvc-data"), change) }
	}
	retain := change(func(v *corev1.PersistentVolume) {
		v.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	})
	remove := func(f *fixture) { f.must(f.kube.Delete(f.t.Context(), f.volume("pvc-data"))) }
	for name, test := range map[string]struct {
		arrange        func(*fixture)
		disks, volumes int
	}{
		"Delete":                    {func(*fixture) {}, 0, 0},
		"the volume is deleted too": {remove, 0, 0},
		"Retain":                    {retain, 1, 1},
		"Retain, and deleted":       {func(f *fixture) { retain(f); remove(f) }, 1, 0},
		"a pause":                   {func(f *fixture) { f.paused = true }, 1, 1},
		"a clone":                   {func(f *fixture) { f.cloned = true }, 1, 1},
		"a copy from a backup":      {change(func(v *corev1.PersistentVolume) { v.Annotations["k8s.oxide/provisioned-uid"] = "another" }), 1, 1},
		"given to another claim":    {change(func(v *corev1.PersistentVolume) { v.Spec.ClaimRef.UID = "another" }), 1, 1},
		"pointed at another disk": {func(f *fixture) {
			id := f.createDisk(oxide.DiskCreate{Name: "theirs"}).ID
			change(func(v *corev1.PersistentVolume) { v.Annotations[volumeset.AnnotationDisk] = id })(f)
		}, 2, 1},
		"adopted meanwhile": {func(f *fixture) {
			disk, err := f.Client.DiskView(f.t.Context(), volumeset.DiskOf(f.volume("pvc-data")))
			f.must(err)
			f.adopt("again", disk)
		}, 1, 2},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.addPod("db", "data")
			f.settle()
			test.arrange(f)
			f.removeClaim("data")
			f.settle()
			want(f, "disks and volumes", [2]int{f.disks(), len(f.volumes())}, [2]int{test.disks, test.volumes})
		})
	}
}

func TestAnAdoptedDiskIsAlwaysRetained(t *testing.T) {
	f := newFixture(t)
	kept := ownership.Mark{Cluster: "an-earlier-one", Kind: ownership.PersistentVolumeClaim, Name: "shop/data", UID: "data"}
	f.adopt("data", f.createDisk(oxide.DiskCreate{Name: kept.VolumeDiskName(), Description: kept.String()}))
	f.addPod("db", "data")
	f.settle()
	f.events.Want(t, "AlwaysRetained", "set to Retain")
	want(f, "its problem", volumeset.StoredProblem(f.volume("data")), volumeset.Problem{})
	f.removeClaim("data")
	f.settle()
	want(f, "its policy", f.volume("data").Spec.PersistentVolumeReclaimPolicy, corev1.PersistentVolumeReclaimRetain)
	want(f, "disks", f.disks(), 1)
}

func TestADiskThatNoVolumeMayHaveIsRefused(t *testing.T) {
	node := ownership.Mark{Cluster: clusterID, Kind: ownership.NodeClaim, Name: "node", UID: "node"}
	old := oxide.DiskCreate{Name: "a-name-of-twenty-bytes"}
	for text, arrange := range map[string]func(*fixture){
		"one of a node's own": func(f *fixture) {
			f.adopt("data", f.createDisk(oxide.DiskCreate{Name: "kept", Description: node.String()}))
		},
		"a Local disk": func(f *fixture) { f.adopt("data", f.createDisk(oxide.DiskCreate{Name: "local", Local: true})) },
		"is not an ID": func(f *fixture) { f.adopt("data", oxide.Disk{Meta: oxide.Meta{ID: "name"}, Size: 2 * oxide.GiB}) },
		"does not exist": func(f *fixture) {
			disk := f.createDisk(old)
			f.adopt("data", disk)
			f.must(f.Client.DiskDelete(f.t.Context(), disk.ID))
		},
		"must have the local path /dev/oxide/a-name-of-twenty-byt,": func(f *fixture) {
			f.adopt("data", f.createDisk(old), func(v *corev1.PersistentVolume) { v.Spec.Local.Path = "/dev/nvme1n1" })
		},
		"already belongs to PersistentVolume before": func(f *fixture) {
			disk := f.createDisk(old)
			f.adopt("before", disk)
			f.adopt("data", disk)
		},
		"cannot tell them apart": func(f *fixture) {
			f.adopt("before", f.createDisk(old))
			f.adopt("data", f.createDisk(oxide.DiskCreate{Name: old.Name + "-2"}))
		},
		"no node of its volume set": func(f *fixture) {
			spec := oxidetest.Spec(node)
			spec.BootDisk.Description = "somebody's"
			f.Launch(f.t, spec)
			disk, err := f.Client.DiskView(f.t.Context(), spec.BootDisk.Name)
			f.must(err)
			f.adopt("data", disk)
		},
	} {
		t.Run(text, func(t *testing.T) {
			f := newFixture(t)
			arrange(f)
			pod := f.addPod("db", "data")
			// The attacher refuses it before the volume has been checked, too.
			edit(f, f.volume("data"), func(v *corev1.PersistentVolume) { v.Status.Phase = corev1.VolumeBound })
			f.reconcile(f.launch("early", "adopted"))
			want(f, "attaches", f.Rack.Requests().Of("instance_disk_attach").Total(), 0)

			f.settle()
			f.events.Want(t, "DiskUnusable", text)
			servable, err := volumeset.Servable(t.Context(), f.kube, []corev1.Pod{*pod})
			f.must(err)
			want(f, "servable pods", len(servable), 0)
		})
	}
}
