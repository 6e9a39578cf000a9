package volume_test

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/volumeset"
)

func TestAClusterWithoutOurClaimsCostsTheRackNothing(t *testing.T) {
	f := newFixture(t)
	f.addClaim("data", func(c *corev1.PersistentVolumeClaim) { c.Spec.StorageClassName = new("other") })
	f.addPod("db", "data")
	f.settle()
	want(f, "requests", f.Rack.Requests().Total(), 0)
}

func TestAClaimGetsItsDiskWithItsFirstPod(t *testing.T) {
	f := newFixture(t)
	edit(f, f.class, func(c *storagev1.StorageClass) {
		c.Parameters, c.MountOptions, c.ReclaimPolicy = map[string]string{"fsType": "xfs"}, []string{"noatime"}, new(corev1.PersistentVolumeReclaimRetain)
	})
	claim := f.addClaim("data", sized("1G"))
	f.settle()
	f.events.Want(t, "WaitForFirstConsumer", "once a pod uses")
	want(f, "disks", f.disks(), 0)

	f.addPod("db", "data")
	f.settle()
	disk, spec := f.Rack.State().Disks[0], f.volume("pvc-data").Spec
	// Marks, names and paths are stored, so these must never change.
	want(f, "the mark", disk.Description, "k8s.oxide/v1 cluster=ours kind=PersistentVolumeClaim name=shop/data uid=data")
	want(f, "the volume", fmt.Sprint(spec.Local.Path, " ", *spec.Local.FSType, " ", spec.Capacity.Storage(), " ", spec.MountOptions, " ", spec.PersistentVolumeReclaimPolicy),
		"/dev/oxide/"+disk.Name[:20]+" xfs 1Gi [noatime] Retain")
	edit(f, claim, func(*corev1.PersistentVolumeClaim) {})
	want(f, "what is left on the claim", len(claim.Finalizers)+len(claim.Annotations), 1)
}

func TestPodsTieClaimsIntoSets(t *testing.T) {
	f := newFixture(t)
	f.addPod("one", "a", "b")
	f.addPod("two", "b", "c")
	f.addPod("apart", "d")
	f.settle()
	f.addPod("later", "c", "e")
	f.settle()
	for claim, together := range map[string]bool{"b": true, "c": true, "d": false, "e": true} {
		want(f, claim+" is in the set of a", f.setOf(claim) == f.setOf("a"), together)
	}

	f.addPod("torn", "a", "d", "f")
	f.settle()
	f.events.Want(t, "VolumeSetsConflict", "pod torn would have to be on one node with the claims a and d")
	want(f, "disks", f.disks(), 5)
}

func TestAClaimThatCannotBeMetSaysWhyAndGetsNoDisk(t *testing.T) {
	claim := func(change func(*corev1.PersistentVolumeClaim)) func(*fixture) {
		return func(f *fixture) { f.addClaim("data", change) }
	}
	family := func(bootstrap v1alpha1.Bootstrap) func(*fixture) {
		return func(f *fixture) {
			edit(f, f.nodeClass, func(c *v1alpha1.OxideNodeClass) { c.Spec.Bootstrap = bootstrap })
		}
	}
	for text, test := range map[string]struct {
		reason  volumeset.Reason
		arrange func(*fixture)
	}{
		"asks for ReadWriteMany":  {volumeset.AccessModeUnsupported, claim(func(c *corev1.PersistentVolumeClaim) { c.Spec.AccessModes[0] = corev1.ReadWriteMany })},
		"a disk's 1023 GiB":       {volumeset.TooLarge, claim(sized("1023.1Gi"))},
		"more than a disk's":      {volumeset.TooLarge, claim(sized("7Ei"))},
		"has no room for 102 GiB": {volumeset.QuotaExceeded, claim(sized("100Gi"))},
		"the volumeMode Block":    {volumeset.Unsupported, claim(func(c *corev1.PersistentVolumeClaim) { c.Spec.VolumeMode = new(corev1.PersistentVolumeBlock) })},
		"has a selector":          {volumeset.Unsupported, claim(func(c *corev1.PersistentVolumeClaim) { c.Spec.Selector = &metav1.LabelSelector{} })},
		"is not a snapshot of the rack's": {volumeset.Unsupported, claim(func(c *corev1.PersistentVolumeClaim) {
			c.Spec.DataSource = &corev1.TypedLocalObjectReference{Kind: "PersistentVolumeClaim", Name: "wal"}
		})},
		`parameter "type" set to "gp3"`: {volumeset.Unsupported, func(f *fixture) {
			edit(f, f.class, func(c *storagev1.StorageClass) { c.Parameters = map[string]string{"type": "gp3"} })
		}},
		"no NodePool opts in": {volumeset.NoNodePool, func(f *fixture) {
			edit(f, f.pool, func(p *karpv1.NodePool) { p.Spec.Template.Spec.Requirements = nil })
		}},
		"init --volumes":   {volumeset.NoNodePool, func(f *fixture) { edit(f, f.pool, func(p *karpv1.NodePool) { p.Spec.Replicas = new(int64(1)) }) }},
		"family Talos":     {volumeset.FamilyUnsupported, family(v1alpha1.Bootstrap{Family: v1alpha1.FamilyTalos})},
		"{{ .NameDisks }}": {volumeset.FamilyUnsupported, family(v1alpha1.Bootstrap{Family: v1alpha1.FamilyCustom})},
		"have room for 1": {volumeset.TooMany, func(f *fixture) {
			edit(f, f.nodeClass, func(c *v1alpha1.OxideNodeClass) { c.Spec.DataDisks = make([]v1alpha1.DataDisk, 10) })
		}},
	} {
		t.Run(text, func(t *testing.T) {
			f := newFixture(t, func(c *rack.Config) { c.Quota.Storage = 100 * rack.GiB })
			test.arrange(f)
			pod := f.addPod("db", "data", "wal")
			f.settle()
			f.events.Want(t, string(test.reason), text)
			want(f, "disks", f.disks(), 0)
			state, err := volumeset.Read(t.Context(), f.kube)
			f.must(err)
			want(f, "the pod's problem", state.PodProblem(pod).Reason, test.reason)
		})
	}
}

func TestAResizeIsReportedAndTheVolumeStillServes(t *testing.T) {
	f := newFixture(t)
	claim := f.addClaim("data")
	pod := f.addPod("db", "data")
	f.settle()
	edit(f, claim, sized("3Gi"))
	f.settle()
	f.events.Want(t, "ResizeUnsupported", "more than the 2 GiB")
	servable, err := volumeset.Servable(t.Context(), f.kube, []corev1.Pod{*pod})
	f.must(err)
	want(f, "servable pods", len(servable), 1)
}

func TestPlanningCountsANewDiskAtOnce(t *testing.T) {
	f := newFixture(t, func(c *rack.Config) { c.Quota.Storage = 10 * rack.GiB })
	f.addPod("db", "data", "wal")
	f.must(f.Provisioner.Provision(t.Context()))
	want(f, "free storage", f.quota.Headroom().Free.Storage, 6*oxide.GiB)
}

func TestAClaimStartsOnlyFromASnapshotOfItsNamespace(t *testing.T) {
	ours := ownership.Mark{Cluster: clusterID, Kind: ownership.Snapshot, Name: "shop/old", UID: "old"}
	neighbours, theirs := ours, ours
	neighbours.Name, theirs.Cluster = "shopping/old", "theirs"
	for _, test := range []struct{ description, size, refusal string }{
		{ours.String(), "3Gi", ""},
		{ours.String(), "1Gi", "2Gi or more"},
		{neighbours.String(), "2Gi", "no snapshot"},
		{theirs.String(), "2Gi", "no snapshot"},
		{"made by hand", "2Gi", "no snapshot"},
	} {
		f := newFixture(t)
		snapshot, err := f.Client.SnapshotCreate(t.Context(), "nightly", test.description, f.createDisk(oxide.DiskCreate{Name: "a"}).ID)
		f.must(err)
		f.addClaim("data", sized(test.size), func(c *corev1.PersistentVolumeClaim) {
			c.Spec.DataSourceRef = &corev1.TypedObjectReference{APIGroup: new("k8s.oxide"), Kind: "Snapshot", Name: "nightly"}
		})
		f.addPod("db", "data")
		f.settle()
		if test.refusal == "" {
			want(f, "the disk's source", f.Rack.State().Disks[1].SnapshotID, snapshot.ID)
			continue
		}
		f.events.Want(t, "SnapshotUnusable", test.refusal)
		want(f, "disks", f.disks(), 1)
	}
}

func TestADiskThatArrivesAfterItsClaimWasDeletedIsNotLeaked(t *testing.T) {
	f := newFixture(t)
	f.must(f.Rack.Inject(rack.Fault{Operation: "disk_create", Times: 1, Late: 3 * time.Minute}))
	f.addPod("db", "data")
	f.must(f.Provisioner.Provision(t.Context()))
	f.removeClaim("data")
	for range 4 {
		f.settle()
	}
	want(f, "disks once it has arrived", f.disks(), 1)
	f.settle()
	f.settle()
	want(f, "disks and volumes", f.disks()+len(f.volumes()), 0)
}
