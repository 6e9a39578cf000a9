package volume_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/hold"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide/oxidetest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/volumeset"
)

// launch leaves a NodeClaim for a set as Create does.
func (f *fixture) launch(name, set string) *karpv1.NodeClaim {
	f.Clock.Step(time.Second)
	instance, err := f.Inventory.CreateInstance(f.t.Context(), oxidetest.Spec(ownership.Mark{Cluster: clusterID, Kind: ownership.NodeClaim, Name: name, UID: types.UID(name)}))
	f.must(err)
	claim := &karpv1.NodeClaim{
		ObjectMeta: metav1.ObjectMeta{
			Name: name, UID: types.UID(name), CreationTimestamp: metav1.NewTime(f.Clock.Now()), Finalizers: []string{karpv1.TerminationFinalizer},
			Labels: map[string]string{volumeset.Label: set, karpv1.NodePoolLabelKey: f.pool.Name}, Annotations: map[string]string{volumeset.AnnotationAwaitsDisks: "true"},
		},
		Spec:   karpv1.NodeClaimSpec{NodeClassRef: f.pool.Spec.Template.Spec.NodeClassRef},
		Status: karpv1.NodeClaimStatus{ProviderID: ownership.ProviderID(instance.ID)},
	}
	f.must(f.kube.Create(f.t.Context(), claim))
	return claim
}

func (f *fixture) reconcile(claim *karpv1.NodeClaim) {
	f.t.Helper()
	f.refresh(claim)
	_, err := f.Attacher.Reconcile(f.t.Context(), claim)
	f.must(err)
	f.refresh(claim)
}

func (f *fixture) refresh(claim *karpv1.NodeClaim) *karpv1.NodeClaim {
	f.must(f.kube.Get(f.t.Context(), client.ObjectKeyFromObject(claim), claim))
	return claim
}

func (f *fixture) isDeleted(claim *karpv1.NodeClaim) bool {
	return f.refresh(claim).DeletionTimestamp != nil
}

func (f *fixture) join(claim *karpv1.NodeClaim) {
	edit(f, claim, func(c *karpv1.NodeClaim) {
		c.Status.NodeName = c.Name
		c.StatusConditions().SetTrue(karpv1.ConditionTypeInitialized)
	})
}

// run gives a new pod, with a claim of the same name, its first node.
func (f *fixture) run(name string) (*corev1.Pod, *karpv1.NodeClaim) {
	pod := f.addPod(name, name)
	f.settle()
	claim := f.launch(name+"-old", f.setOf(name))
	f.reconcile(claim)
	f.join(claim)
	f.bind(pod, claim.Name)
	return pod, claim
}

func (f *fixture) bind(pod *corev1.Pod, node string) {
	edit(f, pod, func(p *corev1.Pod) { p.Spec.NodeName = node })
}

func (f *fixture) disrupt(claim *karpv1.NodeClaim, reason karpv1.DisruptionReason) {
	edit(f, claim, func(c *karpv1.NodeClaim) {
		c.StatusConditions().SetTrueWithReason(karpv1.ConditionTypeDisruptionReason, string(reason), "")
	})
}

func (f *fixture) terminate(claim *karpv1.NodeClaim) {
	id, err := ownership.InstanceID(claim.Status.ProviderID)
	f.must(err)
	f.must(f.Inventory.DeleteInstance(f.t.Context(), id))
}

func TestANodeIsRemovedForItsDisksOnlyIfKarpenterChoseItOrItsPodNeedsAnother(t *testing.T) {
	type arrange func(f *fixture, pod *corev1.Pod, old *karpv1.NodeClaim)
	evicted := func(then func(*fixture, *karpv1.NodeClaim)) arrange {
		return func(f *fixture, pod *corev1.Pod, old *karpv1.NodeClaim) { f.bind(pod, ""); then(f, old) }
	}
	for name, test := range map[string]struct {
		arrange arrange
		refusal string
	}{
		"drifted":         {func(f *fixture, _ *corev1.Pod, old *karpv1.NodeClaim) { f.disrupt(old, karpv1.DisruptionReasonDrifted) }, ""},
		"its pod pends":   {evicted(func(*fixture, *karpv1.NodeClaim) {}), ""},
		"its pod runs":    {func(*fixture, *corev1.Pod, *karpv1.NodeClaim) {}, "pod db uses them there"},
		"it has no pod":   {func(f *fixture, pod *corev1.Pod, _ *karpv1.NodeClaim) { f.must(f.kube.Delete(t.Context(), pod)) }, "no pod that could run"},
		"a pause":         {evicted(func(f *fixture, _ *karpv1.NodeClaim) { f.paused = true }), "is held"},
		"another is next": {evicted(func(f *fixture, _ *karpv1.NodeClaim) { f.launch("earlier", f.setOf("db")) }), "earlier is already waiting"},
		"held by a breaker": {evicted(func(f *fixture, old *karpv1.NodeClaim) {
			edit(f, old, func(c *karpv1.NodeClaim) { c.Annotations[hold.Annotation] = `{"reason":"Halted"}` })
		}), "held (Halted)"},
		"do-not-disrupt": {evicted(func(f *fixture, old *karpv1.NodeClaim) {
			f.must(f.kube.Create(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: old.Name, Annotations: map[string]string{karpv1.DoNotDisruptAnnotationKey: "true"}}}))
		}), "do-not-disrupt"},
		"still booting": {evicted(func(f *fixture, old *karpv1.NodeClaim) {
			edit(f, old, func(c *karpv1.NodeClaim) { c.Status.Conditions = nil })
		}), "still booting"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			pod, old := f.run("db")
			test.arrange(f, pod, old)
			next := f.launch("next", f.setOf("db"))
			f.reconcile(next)
			want(f, "which of the old and the new is deleted", [2]bool{f.isDeleted(old), f.isDeleted(next)}, [2]bool{test.refusal == "", test.refusal != ""})
			if test.refusal != "" {
				f.events.Want(t, "VolumesUnavailable", test.refusal)
				return
			}
			f.reconcile(next)
			f.events.Want(t, "AwaitsDisks", "still attached")
			f.terminate(old)
			f.reconcile(next)
			want(f, "it still waits", volumeset.AwaitsDisks(next), false)
			want(f, "its disk", volumeset.AttachmentOf(next).Disks[0], volumeset.DiskOf(f.volume("pvc-db")))
		})
	}
}

func TestAMoveUsesTheDisruptionBudgetUntilTheNewNodeIsReady(t *testing.T) {
	f := newFixture(t)
	_, first := f.run("a")
	_, second := f.run("b")
	f.disrupt(first, karpv1.DisruptionReasonDrifted)
	booting := f.launch("a-new", f.setOf("a"))
	f.reconcile(booting)
	f.terminate(first)
	f.reconcile(booting)

	f.disrupt(second, karpv1.DisruptionReasonDrifted)
	waiting := f.launch("b-new", f.setOf("b"))
	f.reconcile(waiting)
	want(f, "the second is deleted while the first boots", f.isDeleted(second), false)
	f.join(booting)
	f.reconcile(waiting)
	want(f, "the second is deleted", f.isDeleted(second), true)
}

func TestABadImageTakesNoSecondNodeBetweenTwoTries(t *testing.T) {
	f := newFixture(t)
	f.addPod("homeless", "homeless")
	_, old := f.run("db")
	f.disrupt(old, karpv1.DisruptionReasonDrifted)
	waiting := f.launch("next", f.setOf("db"))
	for _, failures := range []*v1alpha1.JoinFailures{{}, nil} {
		edit(f, f.nodeClass, func(c *v1alpha1.OxideNodeClass) {
			c.Status.Image, c.Status.ImageRecords = &v1alpha1.ResolvedImage{ID: "new"}, []v1alpha1.ImageRecord{{ID: "new", Failures: failures}}
		})
		f.reconcile(waiting)
		want(f, "the node is deleted", f.isDeleted(old), failures == nil)
	}
}

func TestAPodThatOutgrowsItsNodeHeedsTheBudgetAndItsNeighbours(t *testing.T) {
	for text, arrange := range map[string]func(*fixture){
		"budget allows 0": func(f *fixture) {
			edit(f, f.pool, func(p *karpv1.NodePool) { p.Spec.Disruption.Budgets[0].Nodes = "0" })
		},
		"shop/job on node db-old has the annotation": func(f *fixture) {
			edit(f, f.addPod("job"), func(p *corev1.Pod) {
				p.Spec.NodeName, p.Annotations = "db-old", map[string]string{karpv1.DoNotDisruptAnnotationKey: "true"}
			})
		},
	} {
		f := newFixture(t)
		pod, old := f.run("db")
		f.bind(pod, "")
		arrange(f)
		f.reconcile(f.launch("next", f.setOf("db")))
		f.events.Want(t, "AwaitsDisks", text)
		want(f, "the node is deleted", f.isDeleted(old), false)
	}
}

func TestAPodThatIsDownDoesNotWaitForADrainThatWaitsForIt(t *testing.T) {
	f := newFixture(t)
	_, draining := f.run("a")
	pod, old := f.run("b")
	f.must(f.kube.Delete(t.Context(), draining))
	f.bind(pod, "")
	f.reconcile(f.launch("next", f.setOf("b")))
	want(f, "its node is deleted", f.isDeleted(old), true)
}

func TestANodeGoesOnceItsOnlyPodWaitsForADiskThatItLacks(t *testing.T) {
	f := newFixture(t)
	first, node := f.run("db")
	edit(f, f.addPod("later", "db", "wal"), func(p *corev1.Pod) { p.Spec.NodeName, p.Status.Phase = node.Name, corev1.PodPending })
	f.settle()
	want(f, "deleted while another pod uses the set", f.isDeleted(node), false)
	f.must(f.kube.Delete(t.Context(), first))
	f.settle()
	want(f, "deleted", f.isDeleted(node), true)
}

func TestARepairsDrainHasADeadlineAndALongWaitMakesWayForANewClaim(t *testing.T) {
	f := newFixture(t)
	_, old := f.run("db")
	f.disrupt(old, karpv1.DisruptionReasonUnhealthy)
	next := f.launch("next", f.setOf("db"))
	f.reconcile(next)
	want(f, "the deadline", f.refresh(old).Annotations[karpv1.NodeClaimTerminationTimestampAnnotationKey], f.Clock.Now().Add(5*time.Minute).UTC().Format(time.RFC3339))
	f.Clock.Step(7 * time.Minute)
	f.reconcile(next)
	want(f, "the waiting claim is deleted", f.isDeleted(next), true)
}

func TestANodeDriftsWhenItLacksADiskOrNeedsNoneOfItsOwn(t *testing.T) {
	f := newFixture(t)
	_, node := f.run("db")
	drifted := func() bool {
		f.settle()
		return volumeset.IsDrifted(node, f.volumes())
	}
	want(f, "drifted with its disk", drifted(), false)
	f.addPod("later", "db", "wal")
	want(f, "drifted with one missing", drifted(), true)
	f.removeClaim("wal")
	want(f, "drifted once that is deleted", drifted(), false)
	f.removeClaim("db")
	want(f, "drifted with no claim", drifted(), true)
	f.events.Want(t, "AwaitsDetach", "once its node has gone")
}
