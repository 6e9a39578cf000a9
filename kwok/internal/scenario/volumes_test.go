package scenario

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/manifest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/report"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

// mounted gives the pod on node a a volume.
func mounted(changes ...func(*view)) *view {
	return healthy(append([]func(*view){func(v *view) {
		v.rack.Disks = []rack.Disk{{ID: "disk", Name: "disk", InstanceID: "a"}}
		onInstanceA(func(i *rack.Instance) { i.Disks = []rack.Disk{{ID: "boot"}, v.rack.Disks[0]} })(v)
		v.volumeClaims.Items = []corev1.PersistentVolumeClaim{{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "data", UID: "claim"}}}
		v.volumes.Items = []corev1.PersistentVolume{{
			ObjectMeta: metav1.ObjectMeta{Name: "pv", Annotations: map[string]string{manifest.DiskAnnotation: "disk"}},
			Spec: corev1.PersistentVolumeSpec{
				ClaimRef: &corev1.ObjectReference{Namespace: "ns", Name: "data", UID: "claim"}, PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimDelete,
			},
		}}
		v.pods.Items[0].Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"},
		}}}
	}}, changes...)...)
}

func podPending(v *view) {
	v.pods.Items[0].Spec.NodeName, v.pods.Items[0].Status.Phase = "", corev1.PodPending
}

func TestAMoveCountsTheTimeThatItsPodHadNoNode(t *testing.T) {
	onB := mounted(func(v *view) { v.pods.Items[0].Spec.NodeName, v.rack.Disks[0].InstanceID = "b", "b" })
	unmounted := mounted(func(v *view) {
		v.pods.Items[0].Status.ContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{}}}}
	})
	for name, tc := range map[string]struct {
		views   []*view
		moves   []report.Move
		waiting report.Seconds
	}{
		"first start":    {[]*view{mounted(podPending), mounted()}, nil, 0},
		"restarted":      {[]*view{mounted(), mounted(aDown), mounted()}, nil, 0},
		"died":           {[]*view{mounted(), mounted(aDown), mounted(podPending), onB, onB}, []report.Move{{At: 30, From: "a", To: "b", PodDown: 20}}, 0},
		"scaled to zero": {[]*view{mounted(), mounted(noPods), mounted(podPending), onB}, []report.Move{{At: 30, From: "a", To: "b", PodDown: 10}}, 0},
		"never mounted":  {[]*view{mounted(), mounted(aDown), unmounted, unmounted}, nil, 20},
	} {
		got := play(tc.views...).outcome()
		if diff := cmp.Diff(tc.moves, got.volumes[0].Moves); diff != "" || got.volumes[0].PodWaiting != tc.waiting || len(got.disks) > 0 {
			t.Errorf("%s: got %+v and the data disks %v\n%s", name, got.volumes, got.disks, diff)
		}
	}
}

func TestAVolumesDiskMayGoOnlyByItsPolicy(t *testing.T) {
	noDisk, noVolume := func(v *view) { v.rack.Disks = nil }, func(v *view) { v.volumes.Items = nil }
	noClaim := func(v *view) { v.volumeClaims.Items, v.pods.Items = nil, nil }
	deleting := func(v *view) { v.volumeClaims.Items[0].DeletionTimestamp = &metav1.Time{} }
	retain := func(v *view) {
		v.volumes.Items[0].Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	}
	detached := func(v *view) { v.rack.Disks[0].InstanceID = "" }
	for name, tc := range map[string]struct {
		last *view
		fate report.Fate
		owed bool
	}{
		"in use":                {mounted(), report.DiskAttached, true},
		"retained":              {mounted(retain, noClaim, detached), report.DiskKept, true},
		"leaked":                {mounted(noClaim, detached), report.DiskKept, false},
		"deleted":               {mounted(noClaim, noVolume, noDisk), report.DiskDeleted, false},
		"deleted, seen late":    {mounted(deleting, noPods, noDisk), report.DiskDeleted, false},
		"gone under its pod":    {mounted(deleting, noDisk), report.DiskLost, true},
		"gone with its record":  {mounted(noPods, noVolume, noDisk), report.DiskLost, true},
		"gone despite a Retain": {mounted(retain, noClaim, noDisk), report.DiskLost, true},
	} {
		got := play(mounted(), tc.last).volumes
		if v := got["disk"]; v.Fate != tc.fate || v.owed != tc.owed || got.checks()[0].Met == (tc.fate == report.DiskLost) {
			t.Errorf("%s: got %+v and %+v", name, v, got.checks())
		}
	}
	if checks := play(healthy()).volumes.checks(); checks != nil {
		t.Errorf("a run without volumes has the checks %v", checks)
	}
}

func TestClaimsForDisksAreLeftToTheProvider(t *testing.T) {
	var claims []corev1.PersistentVolumeClaim
	for _, class := range []*string{new("disk"), nil, new("other")} {
		claims = append(claims, corev1.PersistentVolumeClaim{Spec: corev1.PersistentVolumeClaimSpec{StorageClassName: class}})
	}
	kube, made := fake.NewClientBuilder().Build(), corev1.PersistentVolumeList{}
	if err := bindClaims(t.Context(), kube, claims, storageClasses{disk: []string{"disk"}, diskIsDefault: true}); err != nil {
		t.Fatal(err)
	}
	if err := kube.List(t.Context(), &made); err != nil || len(made.Items) != 1 || made.Items[0].Spec.StorageClassName != "other" {
		t.Errorf("got %v and %v", err, made.Items)
	}
}

func TestADryRunKnowsTheClassesOfDisks(t *testing.T) {
	ledger, err := filepath.Abs("../../examples/manifests/ledger.yaml")
	if err != nil {
		t.Fatal(err)
	}
	steps := "steps: [apply: [" + ledger + "]]\n"
	s, err := load(t, steps)
	if err != nil {
		t.Fatal(err)
	}
	inputs := s.Inputs()
	if !slices.Contains(s.Plan(), "expect noVolumeLost: true") || !strings.Contains(strings.Join(inputs.Assumptions, " "), "class oxide-disk gets a new disk") || len(inputs.Skipped) > 0 {
		t.Errorf("the plan is %q, with %+v", s.Plan(), inputs)
	}
	if _, err := load(t, steps+"localStorageClasses: [oxide-disk]"); err == nil || !strings.Contains(err.Error(), "take it off the list") {
		t.Errorf("got %v", err)
	}
}

func TestAPendingPodGetsItsClaimsReason(t *testing.T) {
	d := &diagnosis{view: mounted(podPending)}
	for _, message := range []string{"earlier", "no NodePool opts in"} {
		d.events.Items = append(d.events.Items, corev1.Event{InvolvedObject: corev1.ObjectReference{UID: "claim"}, Message: message})
	}
	if got := d.whyPending(&d.pods.Items[0], ""); got[0] != "Volumes: no NodePool opts in" {
		t.Errorf("got %q", got)
	}
}
