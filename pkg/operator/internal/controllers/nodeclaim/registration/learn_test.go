package registration

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instancetype"
)

func TestUsualNodesWriteTheNodeClassOnce(t *testing.T) {
	f := newFixture(t, Settings{})
	f.join(f.launch(), usualMemory, 0)
	first := f.class().ResourceVersion
	f.join(f.launch(), usualMemory-1, 0)
	if record := f.record(); !record.Joined || record.KubeletVersion != "v1.34.3" || record.ExtraMemoryLoss != nil {
		t.Errorf("the record is %+v", record)
	}
	if f.class().ResourceVersion != first {
		t.Error("the second node wrote the NodeClass")
	}
}

func TestSurprisingNodeLowersThePredictionForGood(t *testing.T) {
	for name, test := range map[string]struct{ memory, keptBack int64 }{
		"crash kernel": {3650, 0},
		"reservation":  {usualMemory, 512},
	} {
		f := newFixture(t, Settings{})
		node := f.join(f.launch(), test.memory, test.keptBack)
		f.must(f.kube.Delete(t.Context(), node))
		f.join(f.launch(), (usualMemory+test.memory)/2, test.keptBack/2)
		allocatable := instancetype.New(f.class(), shape, nil).Allocatable()
		if margin := (node.Status.Allocatable.Memory().Value() - allocatable.Memory().Value()) >> 20; margin < 0 || margin > 30 {
			t.Errorf("%s: the prediction is %d MiB below what the node had", name, margin)
		}
	}
}

func TestStaticPodsAreLearnedAndReported(t *testing.T) {
	f := newFixture(t, Settings{})
	claim := f.launch()
	requests := corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("250m")}}
	for name, annotations := range map[string]map[string]string{"kube-proxy": {corev1.MirrorPodAnnotationKey: "hash"}, "workload": nil} {
		f.must(f.kube.Create(t.Context(), &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: name, Annotations: annotations},
			Spec:       corev1.PodSpec{NodeName: claim.Name, Containers: []corev1.Container{{Resources: requests}}},
		}))
	}
	f.join(claim, usualMemory, 0)
	f.recorder.Want(t, "ResourcesLearned", "planned with 250m more cpu reserved, 1 more pods reserved.")
}

func TestWhatIsDoneToOneNodeLaterIsNotPlannedForAll(t *testing.T) {
	f := newFixture(t, Settings{})
	claim := f.launch()
	node := f.join(claim, usualMemory, 0)
	f.step(teachingAge)
	node.Status.Capacity["hugepages-2Mi"], node.Status.Allocatable[corev1.ResourceMemory] = resource.MustParse("2Gi"), resource.MustParse("1Gi")
	f.must(f.kube.Status().Update(t.Context(), node))
	f.reconcile(claim)
	if record := f.record(); instancetype.Describe(&record) != "" {
		t.Errorf("it teaches %s", instancetype.Describe(&record))
	}
}

func TestOldNodeTeachesAgainAfterAnEditThatKeepsIt(t *testing.T) {
	f := newFixture(t, Settings{})
	claim := f.launch()
	f.join(claim, usualMemory, 512)
	f.step(teachingAge)
	class := f.class()
	class.Generation++
	f.must(f.kube.Update(t.Context(), class))
	f.reconcile(claim)
	if d := f.record().Differences; d == nil || d.Generation != 2 || d.Reserved.Memory().Value() != 512<<20 {
		t.Errorf("the differences are %+v", d)
	}
}

func TestNodeOfAnOlderSpecTeachesOnlyTheImagesMemory(t *testing.T) {
	f := newFixture(t, Settings{})
	claim := f.launch()
	claim.Annotations[v1alpha1.AnnotationHash] = "older"
	f.join(claim, 3650, 512)
	if record := f.record(); record.Differences != nil || record.ExtraMemoryLoss.Value()>>20 > 300 {
		t.Errorf("the record is %+v", record)
	}
}

func TestRecordOfTheImageInUseIsNeverDropped(t *testing.T) {
	status := &v1alpha1.OxideNodeClassStatus{Image: &v1alpha1.ResolvedImage{ID: "0"}}
	for i := range 3 * maxRecords {
		ensureRecord(status, fmt.Sprint(i))
	}
	if len(status.ImageRecords) != maxRecords || status.ImageRecord("0") == nil || status.ImageRecord("29") == nil {
		t.Errorf("the records are %+v", status.ImageRecords)
	}
}

func TestMemoryIsLearnedBeforeKarpenterRegistersTheNode(t *testing.T) {
	f := newFixture(t, Settings{})
	claim := f.launch()
	f.addNode(claim, 3650, 0)
	f.reconcile(claim)
	if claim.StatusConditions().IsTrue(karpv1.ConditionTypeRegistered) || f.record().ExtraMemoryLoss == nil {
		t.Errorf("the record is %+v", f.record())
	}
}
