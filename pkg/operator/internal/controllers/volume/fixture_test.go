package volume_test

import (
	"context"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/kubetest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide/oxidetest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/pause"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/volumeset"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/capacity"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/controllers/volume"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/corepatch"
)

const clusterID = "ours"

// fixture is the controllers on a simulated rack, with a StorageClass and a NodePool that opts in.
type fixture struct {
	*oxidetest.Env
	volume.Controllers
	t              *testing.T
	kube           client.Client
	events         *kubetest.Recorder
	quota          *capacity.QuotaTracker
	class          *storagev1.StorageClass
	nodeClass      *v1alpha1.OxideNodeClass
	pool           *karpv1.NodePool
	paused, cloned bool
}

func newFixture(t *testing.T, changes ...func(*rack.Config)) *fixture {
	f := &fixture{
		Env: oxidetest.New(t, changes...), t: t, events: &kubetest.Recorder{},
		class:     &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "disk"}, Provisioner: volumeset.Provisioner},
		nodeClass: &v1alpha1.OxideNodeClass{ObjectMeta: metav1.ObjectMeta{Name: "default"}},
		pool:      &karpv1.NodePool{ObjectMeta: metav1.ObjectMeta{Name: "default"}},
	}
	f.pool.Spec.Template.Spec.NodeClassRef = &karpv1.NodeClassReference{Name: "default"}
	f.pool.Spec.Template.Spec.Requirements = []karpv1.NodeSelectorRequirementWithMinValues{{Key: volumeset.Label, Operator: corev1.NodeSelectorOpExists}}
	f.pool.Spec.Disruption.Budgets = []karpv1.Budget{{Nodes: "1"}}
	f.kube, f.quota = kubetest.NewClient(f.class, f.nodeClass, f.pool), capacity.NewQuotaTracker(f.Client, f.Clock, 0, nil)
	f.Controllers = volume.NewControllers(volume.Config{
		Kube: f.kube, Live: f.kube, Inventory: f.Inventory, Quota: f.quota, Recorder: f.events, Clock: f.Clock, ClusterID: clusterID,
		Approve: func(context.Context, *karpv1.NodeClaim, corepatch.Cause) error {
			if f.paused {
				return corepatch.ErrHeld
			}
			return nil
		},
		Pause: func(context.Context) (pause.Pause, bool) { return pause.Pause{}, f.paused }, Cloned: func() bool { return f.cloned },
	})
	return f
}

func (f *fixture) must(err error) {
	f.t.Helper()
	oxidetest.Must(f.t, err)
}

func want[T comparable](f *fixture, what string, got, wanted T) {
	f.t.Helper()
	if got != wanted {
		f.t.Errorf("%s: got %v, want %v", what, got, wanted)
	}
}

// edit changes the stored object, and its status.
func edit[T client.Object](f *fixture, object T, change func(T)) {
	f.t.Helper()
	f.must(f.kube.Get(f.t.Context(), client.ObjectKeyFromObject(object), object))
	change(object)
	f.must(f.kube.Update(f.t.Context(), object))
	change(object)
	f.must(client.IgnoreNotFound(f.kube.Status().Update(f.t.Context(), object)))
}

func (f *fixture) addClaim(name string, changes ...func(*corev1.PersistentVolumeClaim)) *corev1.PersistentVolumeClaim {
	claim := &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, UID: types.UID(name), Annotations: map[string]string{storagehelpers.AnnStorageProvisioner: volumeset.Provisioner}},
		Spec:       corev1.PersistentVolumeClaimSpec{StorageClassName: &f.class.Name, AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}},
	}
	for _, change := range slices.Insert(changes, 0, sized("2Gi")) {
		change(claim)
	}
	f.must(f.kube.Create(f.t.Context(), claim))
	return claim
}

func sized(size string) func(*corev1.PersistentVolumeClaim) {
	return func(c *corev1.PersistentVolumeClaim) {
		c.Spec.Resources.Requests = corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(size)}
	}
}

// addPod adds a pending pod, and those of its claims that do not exist.
func (f *fixture) addPod(name string, claims ...string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}}
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Reason: corev1.PodReasonUnschedulable}}
	for _, claim := range claims {
		if f.kube.Get(f.t.Context(), client.ObjectKey{Namespace: "shop", Name: claim}, &corev1.PersistentVolumeClaim{}) != nil {
			f.addClaim(claim)
		}
		source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{VolumeSource: source})
	}
	f.must(f.kube.Create(f.t.Context(), pod))
	return pod
}

func (f *fixture) removeClaim(name string) {
	f.must(f.kube.Delete(f.t.Context(), &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}}))
}

func (f *fixture) volumes() []corev1.PersistentVolume {
	var list corev1.PersistentVolumeList
	f.must(f.kube.List(f.t.Context(), &list))
	return list.Items
}

func (f *fixture) volume(name string) *corev1.PersistentVolume {
	f.t.Helper()
	found := &corev1.PersistentVolume{}
	f.must(f.kube.Get(f.t.Context(), client.ObjectKey{Name: name}, found))
	return found
}

func (f *fixture) setOf(claim string) string { return volumeset.SetOf(f.volume("pvc-" + claim)) }

func (f *fixture) disks() int { return len(f.Rack.State().Disks) }

// settle runs the controllers for a minute, in turn with Kubernetes' binding of volumes.
func (f *fixture) settle() {
	f.t.Helper()
	for range 3 {
		f.must(f.Provisioner.Provision(f.t.Context()))
		for _, v := range f.volumes() {
			claim, phase := &corev1.PersistentVolumeClaim{}, corev1.VolumeReleased
			if f.kube.Get(f.t.Context(), client.ObjectKey{Namespace: "shop", Name: v.Spec.ClaimRef.Name}, claim) == nil {
				phase = corev1.VolumeBound
				edit(f, claim, func(c *corev1.PersistentVolumeClaim) { c.Spec.VolumeName = v.Name })
			}
			edit(f, &v, func(v *corev1.PersistentVolume) { v.UID, v.Status.Phase = types.UID("uid-"+v.Name), phase })
		}
		f.must(f.Reclaimer.Reclaim(f.t.Context()))
		f.Clock.Step(20 * time.Second)
	}
}

// adopt is the administrator's part, but with the reclaim policy Delete.
func (f *fixture) adopt(claim string, disk oxide.Disk, changes ...func(*corev1.PersistentVolume)) {
	v := volumeset.NewVolume(claim, "adopted", disk)
	v.Spec.ClaimRef, v.Spec.PersistentVolumeReclaimPolicy = &corev1.ObjectReference{Namespace: "shop", Name: claim}, corev1.PersistentVolumeReclaimDelete
	for _, change := range changes {
		change(v)
	}
	f.must(f.kube.Create(f.t.Context(), v))
	f.addClaim(claim)
}

func (f *fixture) createDisk(spec oxide.DiskCreate) oxide.Disk {
	f.t.Helper()
	spec.Size = 2 * oxide.GiB
	disk, err := f.Client.DiskCreate(f.t.Context(), spec)
	f.must(err)
	return disk
}
