package faulttest_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/awslabs/operatorpkg/status"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/conditions"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide/oxidetest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/volumeset"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instancetype"
)

// These histories add pods with volumes to the others' faults. They require that a claim keeps the one disk that it
// was given, that only a reclaim policy deletes it, that a pod's node has it and no other does, that only a pod with the
// claim moves it, and that every pod runs in the end.

func TestRandomHistoriesKeepEveryVolume(t *testing.T) {
	catalogue := loadCatalogue(t)
	killedAt := map[boundary]bool{}
	var total volumeJudge
	count := max(*histories/10, 1)
	for seed := *firstSeed; seed < *firstSeed+count; seed++ {
		w := newVolumeWorld(t, seed, catalogue)
		odds := pick(w, 8, 40, 200)
		w.dies = func(at boundary) bool {
			dies := w.random.IntN(odds) == 0
			killedAt[at] = killedAt[at] || dies
			return dies
		}
		for range 2 * stepsPerHistory {
			w.volumeStep()
			w.checkVolumes()
		}
		w.endVolumes()
		w.endClean()
		total.starts, total.handovers = total.starts+w.volumes.starts, total.handovers+w.volumes.handovers
	}
	t.Logf("%d histories, %d pods started, %d nodes removed for their disks", count, total.starts, total.handovers)
	if *histories < 2000 {
		return
	}
	if total.starts < 2*count || total.handovers < count/5 {
		t.Error("too little happens: the histories prove little")
	}
	for _, operation := range []string{"disk_create", "instance_disk_attach", "disk_delete", "instance_start"} {
		if !killedAt[boundary{operation, false}] || !killedAt[boundary{operation, true}] {
			t.Errorf("no process died on each side of %s", operation)
		}
	}
}

func TestAKillAtEachBoundaryOfAVolumesLifeCostsNothing(t *testing.T) {
	catalogue := loadCatalogue(t)
	for fatal := 1; ; fatal++ {
		w, reached := newVolumeWorld(t, 1, catalogue), 0
		w.cluster.storage.class.ReclaimPolicy = new(corev1.PersistentVolumeReclaimDelete)
		w.dies = func(boundary) bool { reached++; return reached == fatal }
		w.addPod(2)
		w.settle(9, 15*time.Second)
		w.roll(&w.cluster.claims[0])
		w.settle(14, 15*time.Second)
		if w.volumes.starts != 2 || w.launches != 2 {
			w.fail("killed at boundary %d: %d starts of the pod, and %d launches", fatal, w.volumes.starts, w.launches)
		}
		w.removePod(0)
		w.deleteAll()
		w.settle(8, 30*time.Second)
		w.endClean()
		if reached < fatal {
			return
		}
	}
}

type volumeJudge struct {
	// diskOf holds the ID of each claim's disk, by the claim's name, from when it is first seen on the rack.
	diskOf            map[string]string
	made              int
	starts, handovers uint64
}

func newVolumeWorld(t *testing.T, seed uint64, catalogue *instancetype.Catalogue) *world {
	w := newWorld(t, seed, catalogue)
	w.volumes.diskOf = map[string]string{}
	w.cluster.nodeClass.Spec.DataDisks, w.cluster.nodeClass.Status.DataDisks = nil, nil
	spec := &w.cluster.pools[0].Spec
	spec.Disruption.Budgets = []karpv1.Budget{{Nodes: pick(w, "1", "100%")}}
	spec.Template.Spec.NodeClassRef = &karpv1.NodeClassReference{Name: "default"}
	spec.Template.Spec.Requirements = []karpv1.NodeSelectorRequirementWithMinValues{{Key: volumeset.Label, Operator: corev1.NodeSelectorOpExists}}
	w.cluster.storage = &storage{
		class: storagev1.StorageClass{
			ObjectMeta: metav1.ObjectMeta{Name: "disk"}, Provisioner: volumeset.Provisioner,
			ReclaimPolicy: new(pick(w, corev1.PersistentVolumeReclaimDelete, corev1.PersistentVolumeReclaimDelete, corev1.PersistentVolumeReclaimRetain)),
		},
		beforeWrite: func() {
			if w.process.ctx.Err() == nil && w.dies(boundary{operation: "a write to the cluster"}) {
				w.note("killed before a write to the cluster")
				w.process.kill()
			}
		},
	}
	return w
}

func (w *world) volumeStep() {
	s, claims := w.cluster.storage, w.cluster.claims
	switch roll := w.random.IntN(100); {
	case roll < 8 && len(s.pods) < 3:
		w.addPod(pick(w, 1, 2))
	case roll < 10 && len(s.pods) > 0:
		w.removePod(w.random.IntN(len(s.pods)))
	case roll < 17 && len(claims) > 0:
		w.roll(&claims[w.random.IntN(len(claims))])
	case roll < 21 && len(s.volumes) > 0:
		w.note("a pod selects a set's label")
		w.addClaimFor(volumeset.SetOf(&s.volumes[w.random.IntN(len(s.volumes))]))
	case roll < 23 && len(s.volumes) > 0:
		volume := &s.volumes[w.random.IntN(len(s.volumes))]
		w.note("%s is deleted", volume.Name)
		oxidetest.Must(w.t, w.cluster.Delete(w.t.Context(), volume))
	case roll < 26:
		fault := pick(w, rack.Fault{Status: 503}, rack.Fault{LoseReply: true}, rack.Fault{Late: time.Second})
		fault.Operation, fault.Times = pick(w, "disk_create", "instance_disk_attach", "disk_view", "disk_delete"), pick(w, 1, 3)
		w.note("fault %+v", fault)
		oxidetest.Must(w.t, w.rack.Inject(fault))
	case roll < 65:
		w.settle(1, pick(w, 2*time.Second, 20*time.Second))
	default:
		w.step()
	}
}

func (w *world) addPod(claims int) {
	s := w.cluster.storage
	w.volumes.made++
	pod := corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("db-", w.volumes.made)}}
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Reason: corev1.PodReasonUnschedulable}}
	for i := range claims {
		name := fmt.Sprintf("data%d-%s", i, pod.Name)
		s.claims = append(s.claims, corev1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID("uid-" + name), Annotations: map[string]string{storagehelpers.AnnStorageProvisioner: volumeset.Provisioner}},
			Spec: corev1.PersistentVolumeClaimSpec{
				StorageClassName: &s.class.Name,
				Resources:        corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
			},
		})
		source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{VolumeSource: source})
	}
	w.note("%s has %d claims", pod.Name, claims)
	s.pods = append(s.pods, pod)
}

// removePod deletes its claims too.
func (w *world) removePod(at int) {
	s := w.cluster.storage
	w.note("%s and its claims are deleted", s.pods[at].Name)
	for _, mount := range s.pods[at].Spec.Volumes {
		find(s.claims, mount.PersistentVolumeClaim.ClaimName).DeletionTimestamp = new(metav1.NewTime(w.clock.Now()))
	}
	s.pods = slices.Delete(s.pods, at, at+1)
}

func (w *world) addClaimFor(set string) {
	w.addClaim()
	claim := &w.cluster.claims[len(w.cluster.claims)-1]
	claim.Labels[volumeset.Label], claim.Spec.Requirements[0].Values = set, []string{"2-8"}
}

// roll is Karpenter choosing a node and launching its replacement, for which it then waits.
func (w *world) roll(claim *karpv1.NodeClaim) {
	if set := claim.Labels[volumeset.Label]; set != "" && w.takesPods(claim) {
		w.note("%s is rolled", claim.Name)
		claim.StatusConditions(status.WithClock(w.clock)).SetTrueWithReason(karpv1.ConditionTypeDisruptionReason, string(karpv1.DisruptionReasonDrifted), "")
		w.addClaimFor(set)
	}
}

func (w *world) takesPods(claim *karpv1.NodeClaim) bool {
	return claim.DeletionTimestamp.IsZero() && !conditions.IsTrue(claim, karpv1.ConditionTypeDisruptionReason) && w.serves(claim)
}

// isComing reports whether a set has a NodeClaim that has not joined yet.
func (w *world) isComing(set string) bool {
	return slices.ContainsFunc(w.cluster.claims, func(c karpv1.NodeClaim) bool {
		return c.Labels[volumeset.Label] == set && c.DeletionTimestamp.IsZero() && c.Status.NodeName == ""
	})
}

func (w *world) reconcileVolumes() {
	s := w.cluster.storage
	_ = w.process.volumes.Provisioner.Provision(w.process.ctx)
	w.survived()
	w.checkVolumes()
	s.bind()
	for i := range w.cluster.claims {
		// Karpenter calls off a command whose replacement has gone.
		if claim := &w.cluster.claims[i]; !w.isComing(claim.Labels[volumeset.Label]) {
			_ = claim.StatusConditions().Clear(karpv1.ConditionTypeDisruptionReason)
		}
	}
	for i := range w.cluster.claims {
		w.attach(&w.cluster.claims[i])
	}
	for i := range s.pods {
		w.schedule(&s.pods[i])
	}
	_ = w.process.volumes.Reclaimer.Reclaim(w.process.ctx)
	w.survived()
	w.checkVolumes()
}

func (w *world) attach(claim *karpv1.NodeClaim) {
	if !volumeset.AwaitsDisks(claim) {
		return
	}
	s, set := w.cluster.storage, claim.Labels[volumeset.Label]
	before, _ := w.instanceOf(claim)
	staying := slices.DeleteFunc(slices.Clone(w.cluster.claims), func(c karpv1.NodeClaim) bool { return c.Name == claim.Name || !c.DeletionTimestamp.IsZero() })
	_, _ = w.process.volumes.Attacher.Reconcile(w.process.ctx, claim.DeepCopy())
	w.survived()
	w.checkDeletions()
	for i := range staying {
		old := &staying[i]
		if find(w.cluster.claims, old.Name).DeletionTimestamp.IsZero() {
			continue
		}
		w.note("%s is removed for %s", old.Name, claim.Name)
		w.volumes.handovers++
		if !conditions.IsTrue(old, karpv1.ConditionTypeDisruptionReason) && slices.ContainsFunc(s.pods, func(pod corev1.Pod) bool { return pod.Spec.NodeName == old.Name }) {
			w.fail("%s was drained for a label, though its pod runs", old.Name)
		}
	}
	wanted := slices.ContainsFunc(s.pods, func(pod corev1.Pod) bool {
		volumes := s.volumesOf(&pod)
		return len(volumes) > 0 && volumeset.SetOf(volumes[0]) == set
	})
	if after, _ := w.instanceOf(claim); len(after.Disks) > len(before.Disks) && !wanted {
		w.fail("%s was given a disk that no pod uses", claim.Name)
	}
}

// schedule plays the drain, the scheduler and Karpenter's planning for one pod.
func (w *world) schedule(pod *corev1.Pod) {
	if claim := find(w.cluster.claims, pod.Spec.NodeName); claim == nil || !claim.DeletionTimestamp.IsZero() || w.isReleased(claim) {
		pod.Spec.NodeName = ""
	}
	volumes := w.cluster.storage.volumesOf(pod)
	if pod.Spec.NodeName != "" || len(volumes) == 0 {
		return
	}
	set := volumeset.SetOf(volumes[0])
	for i := range w.cluster.claims {
		if claim := &w.cluster.claims[i]; claim.Labels[volumeset.Label] == set && w.takesPods(claim) && !w.isReleased(claim) {
			w.bindPod(pod, claim)
			return
		}
	}
	servable, err := volumeset.Servable(w.t.Context(), w.cluster, []corev1.Pod{*pod})
	oxidetest.Must(w.t, err)
	if len(servable) > 0 && !w.isComing(set) {
		w.addClaimFor(set)
	}
}

func (w *world) isReleased(claim *karpv1.NodeClaim) bool {
	node := find(w.cluster.nodes, claim.Name)
	return node != nil && slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeOutOfService })
}

func (w *world) bindPod(pod *corev1.Pod, claim *karpv1.NodeClaim) {
	w.note("%s runs on %s", pod.Name, claim.Name)
	instance, _ := w.instanceOf(claim)
	for _, mount := range pod.Spec.Volumes {
		name := mount.PersistentVolumeClaim.ClaimName
		if !slices.ContainsFunc(instance.Disks, func(disk rack.Disk) bool { return disk.ID == w.volumes.diskOf[name] }) {
			w.fail("%s lacks the disk of %s", claim.Name, name)
		}
	}
	pod.Spec.NodeName = claim.Name
	w.volumes.starts++
}

func (w *world) retains() bool {
	return *w.cluster.storage.class.ReclaimPolicy == corev1.PersistentVolumeReclaimRetain
}

func (w *world) checkVolumes() {
	state, exists, holders := w.rack.State(), map[string]bool{}, map[string]int{}
	for _, disk := range state.Disks {
		if mark, ours := ownership.Ours(disk.Description, clusterID, ownership.PersistentVolumeClaim); ours {
			name := strings.TrimPrefix(string(mark.UID), "uid-")
			if first, seen := w.volumes.diskOf[name]; seen && first != disk.ID {
				w.fail("%s has a second disk", name)
			}
			w.volumes.diskOf[name], exists[name] = disk.ID, true
		}
	}
	for name := range w.volumes.diskOf {
		if !exists[name] && (w.retains() || find(w.cluster.storage.claims, name) != nil) {
			w.fail("the disk of %s was deleted", name)
		}
	}
	for _, instance := range state.Instances {
		for _, disk := range instance.Disks {
			if holders[disk.ID]++; holders[disk.ID] > 1 {
				w.fail("two instances have disk %s", disk.Name)
			}
		}
	}
}

// endVolumes stops all faults, sees every pod run, and then removes them. What is left of them is then a leak.
func (w *world) endVolumes() {
	s, dies := w.cluster.storage, w.dies
	w.dies = func(boundary) bool { return false }
	for w.clock.Now().Before(w.updateEnds) {
		w.settle(1, max(w.updateEnds.Sub(w.clock.Now())/2, 3*time.Minute))
	}
	w.stopFaults()
	w.pause.Until = time.Time{}
	// A person makes room, and gives up the instances that were switched off.
	for i := range w.cluster.claims {
		claim := &w.cluster.claims[i]
		if instance, _ := w.instanceOf(claim); claim.Labels[volumeset.Label] == "" || instance.State == rack.Stopped && claim.Status.NodeName != "" {
			w.deleteByHand(claim)
		}
	}
	isWaiting := func(pod corev1.Pod) bool {
		claim := find(w.cluster.claims, pod.Spec.NodeName)
		return claim == nil || !w.takesPods(claim)
	}
	for rounds := 0; slices.ContainsFunc(s.pods, isWaiting); rounds++ {
		if w.settle(1, time.Minute); rounds > 60 {
			w.fail("a pod still has no node")
		}
	}
	for len(s.pods) > 0 {
		w.removePod(0)
	}
	w.deleteAll()
	w.settle(8, 2*time.Minute)
	w.checkVolumes()
	if len(s.claims) > 0 || len(s.volumes) > 0 && !w.retains() {
		w.fail("%d claims and %d volumes are left", len(s.claims), len(s.volumes))
	}
	if w.retains() {
		for _, id := range w.volumes.diskOf {
			oxidetest.Must(w.t, oxidetest.Client(w.t, w.rack).DiskDelete(w.t.Context(), id))
		}
		s.volumes, w.volumes.diskOf = nil, map[string]string{}
	}
	w.dies = dies
}
