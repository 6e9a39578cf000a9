package garbagecollection_test

import (
	"context"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/keptdisks"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide/oxidetest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/pause"
)

func (f *fixture) launchWithData(name string) oxide.Instance {
	owner := mark("ours", name)
	spec := oxidetest.Spec(owner)
	spec.DataDisks = []oxide.DiskCreate{{Name: owner.DataDiskName(0), Description: owner.String(), Size: oxide.GiB}}
	return f.Launch(f.t, spec)
}

func TestAnOrphanLeavesItsDataDisksUnlessItIsKnownNeverToHaveJoined(t *testing.T) {
	f := newFixture(t)
	for _, name := range []string{"unknown", "joined", "given-up"} {
		f.launchWithData(name)
	}
	joined := claim("joined")
	joined.StatusConditions().SetTrue(karpv1.ConditionTypeRegistered)
	f.controller.ClaimDeleted(joined)
	f.controller.ClaimDeleted(claim("given-up"))
	f.run(10 * time.Minute)

	f.wantLeft(2)
	kept, err := keptdisks.Read(t.Context(), f.kube)
	oxidetest.Must(t, err)
	for _, disk := range f.Rack.State().Disks {
		if owner := kept[disk.ID].NodeClaim; owner == "given-up" || disk.Name != mark("ours", owner).DataDiskName(0) {
			t.Errorf("%s is left, and recorded as %+v", disk.Name, kept[disk.ID])
		}
	}
	collected := len(f.events.Messages("OrphanCollected"))
	f.wantNoWritesFor(time.Hour)
	if again := f.events.Messages("OrphanCollected"); len(again) != collected {
		t.Errorf("kept disks are taken for leaks: %q", again[collected:])
	}
}

func TestAnOrphanThatAVolumeIsTiedToLeavesEveryDisk(t *testing.T) {
	f := newFixture(t)
	volume := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "db"}, Status: corev1.PersistentVolumeStatus{Phase: corev1.VolumeBound}}
	volume.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
		MatchExpressions: []corev1.NodeSelectorRequirement{
			{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{f.launchWithData("db").Name}},
		},
	}}}}
	f.create(volume)
	f.run(10 * time.Minute)
	if state := f.Rack.State(); len(state.Instances) != 0 || len(state.Disks) != 2 {
		t.Errorf("the rack has %q", f.Rack.Leftovers())
	}
}

func TestAPauseSparesAllButLaunchesThatNeverJoined(t *testing.T) {
	f := newFixture(t)
	f.pause = pause.Pause{Until: f.Clock.Now().Add(time.Hour)}
	spared := f.launch("unknown")
	f.launch("given-up")
	f.controller.ClaimDeleted(claim("given-up"))
	f.run(59 * time.Minute)
	if instances := f.Rack.State().Instances; len(instances) != 1 || instances[0].ID != spared.ID {
		t.Fatalf("the rack has %q", f.Rack.Leftovers())
	}
	f.events.Want(t, "OrphanFound", "paused until")
	f.run(3 * time.Minute)
	f.wantLeft(0)
}

func TestALateJoinerThatCouldTakePodsKeepsItsData(t *testing.T) {
	f := newFixture(t)
	f.pause = pause.Pause{Until: f.Clock.Now().Add(time.Hour)}
	f.create(readyNode("late", ownership.ProviderID(f.launchWithData("late").ID)))
	f.controller.ClaimDeleted(claim("late"))
	f.wantNoWritesFor(59 * time.Minute)
	f.run(5 * time.Minute)
	f.wantLeft(1)
	f.events.Want(t, "DisksKept", mark("ours", "late").DataDiskName(0))
}

func TestManyLaunchesThatWereGivenUpDoNotHaltCollection(t *testing.T) {
	f := newFixture(t)
	for _, name := range []string{"a", "b", "c", "d", "e"} {
		f.launch(name)
		f.controller.ClaimDeleted(claim(name))
	}
	f.run(8 * time.Minute)
	f.wantLeft(0)
}

func TestNothingIsCollectedBesideAClone(t *testing.T) {
	f := newFixture(t)
	f.cloned = true
	f.launch("the-others")
	f.addGroup("the-others")
	f.wantNoWritesFor(time.Hour)
	f.events.Want(t, "OrphanFound", "another live cluster")
	f.cloned = false
	f.run(7 * time.Minute)
	f.wantLeft(0)
}

func TestALaunchThatJoinedAfterItWasGivenUpIsDrainedAndRemoved(t *testing.T) {
	for name, prepare := range map[string]func(*fixture, *corev1.Node){
		"known by its taint": func(_ *fixture, node *corev1.Node) {
			node.Spec.Taints = []corev1.Taint{karpv1.UnregisteredNoExecuteTaint}
		},
		"known by its claim": func(f *fixture, _ *corev1.Node) { f.controller.ClaimDeleted(claim("late")) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			node := readyNode("late", ownership.ProviderID(f.launch("late").ID))
			prepare(f, node)
			f.create(node)
			daemon := metav1.NewControllerRef(&metav1.ObjectMeta{Name: "cni"}, appsv1.SchemeGroupVersion.WithKind("DaemonSet"))
			for name, owners := range map[string][]metav1.OwnerReference{"cni": {*daemon}, "guarded": nil} {
				f.create(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, OwnerReferences: owners}, Spec: corev1.PodSpec{NodeName: node.Name}})
			}
			f.controller.Kube = interceptor.NewClient(f.kube.(client.WithWatch), interceptor.Funcs{
				SubResourceCreate: func(context.Context, client.Client, string, client.Object, client.Object, ...client.SubResourceCreateOption) error {
					return apierrors.NewTooManyRequests("the budget allows no disruption", 0)
				},
			})
			f.wantNoWritesFor(10 * time.Minute)
			f.events.Want(t, "OrphanDraining", node.Name)
			oxidetest.Must(t, f.kube.Get(t.Context(), client.ObjectKeyFromObject(node), node))
			if !node.Spec.Unschedulable {
				t.Error("the Node is not cordoned")
			}

			f.controller.Kube = f.kube
			f.run(time.Minute)
			f.wantLeft(0)
		})
	}
}
