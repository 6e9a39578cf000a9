package instancetype

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpv1alpha1 "sigs.k8s.io/karpenter/pkg/apis/v1alpha1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/utils/resources"
	"sigs.k8s.io/yaml"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

var taught = Shape{4, 16}

func amounts(t *testing.T, text string) (list corev1.ResourceList) {
	t.Helper()
	if err := yaml.Unmarshal([]byte(text), &list); err != nil {
		t.Fatal(err)
	}
	return list
}

// realNode is as predicted but for some capacities, and what its kubelet reserves beyond the spec.
func realNode(t *testing.T, nodeClass *v1alpha1.OxideNodeClass, capacity, reserved string) Observation {
	kubelet := Kubelet(nodeClass, taught)
	actual := &cloudprovider.InstanceType{Capacity: over(predictedCapacity(nodeClassWith(t, ""), taught, kubelet), amounts(t, capacity))}
	actual.Overhead = overheadOf(kubelet, actual.Capacity)
	status := corev1.NodeStatus{Capacity: actual.Capacity, Allocatable: resources.Subtract(actual.Allocatable(), amounts(t, reserved))}
	return Observation{Claim: &karpv1.NodeClaim{}, Node: &corev1.Node{Status: status}}
}

func learn(nodeClass *v1alpha1.OxideNodeClass, seen Observation) *v1alpha1.ImageRecord {
	if recordOf(nodeClass) == nil {
		nodeClass.Status.ImageRecords = []v1alpha1.ImageRecord{{ID: nodeClass.Status.Image.ID}}
	}
	LearnDifferences(recordOf(nodeClass), nodeClass, taught, seen)
	return recordOf(nodeClass)
}

func wantPlan(t *testing.T, name string, planned *cloudprovider.InstanceType, seen Observation) {
	t.Helper()
	if got, want := planned.Allocatable(), seen.Node.Status.Allocatable; !equality.Semantic.DeepEqual(got, want) {
		t.Errorf("%s: planned %s, and the node has %s", name, resources.String(got), resources.String(want))
	}
}

func TestOneNodeTeachesEachResourceExactly(t *testing.T) {
	for name, test := range map[string]struct{ spec, capacity, reserved string }{
		"storage reserved":         {reserved: "ephemeral-storage: 4Gi"},
		"a root that never grows":  {capacity: "ephemeral-storage: 10Gi"},
		"cpu and memory reserved":  {reserved: "{cpu: 500m, memory: 1Gi}"},
		"no second threads":        {capacity: "cpu: 2"},
		"fewer pods":               {capacity: "pods: 30"},
		"huge pages":               {capacity: "{hugepages-2Mi: 1Gi, hugepages-1Gi: 2Gi}"},
		"huge pages and reserved":  {capacity: "hugepages-2Mi: 1Gi", reserved: "memory: 300Mi"},
		"beyond what the spec has": {spec: "kubelet: {systemReserved: {cpu: 1, memory: 1Gi}, evictionHard: {memory.available: 5%}}", reserved: "memory: 1Gi"},
	} {
		nodeClass := nodeClassWith(t, test.spec)
		seen, plainKey := realNode(t, nodeClass, test.capacity, test.reserved), PredictionKey(nodeClass)
		// A second node teaches nothing more.
		for range 2 {
			learn(nodeClass, seen)
			wantPlan(t, name, New(nodeClass, taught, nil), seen)
		}
		if PredictionKey(nodeClass) == plainKey {
			t.Errorf("%s: the lesson does not change the key", name)
		}
	}
}

func TestOfflineVCPUsAreAShareOfEveryShape(t *testing.T) {
	nodeClass := nodeClassWith(t, "")
	learn(nodeClass, realNode(t, nodeClass, "cpu: 2", ""))
	for shape, want := range map[Shape]int64{{1, 4}: 1, {2, 4}: 1, {64, 256}: 32} {
		if got := New(nodeClass, shape, nil).Capacity.Cpu().Value(); got != want || !Usable(nodeClass, shape) {
			t.Errorf("%s is planned with %d CPUs, want %d", shape.Name(), got, want)
		}
	}
}

func TestCorrectingAnOverlayKeepsTheLimitsOnVolumes(t *testing.T) {
	nodeClass := nodeClassWith(t, "")
	nodeClass.Status.ImageRecords = []v1alpha1.ImageRecord{{ID: "current", Differences: &v1alpha1.NodeDifferences{
		Generation: nodeClass.Generation,
		Overlays:   []v1alpha1.OverlayDifference{{Resource: "example.com/fuse", Promised: resource.MustParse("4"), Found: resource.MustParse("2")}},
	}}}
	overlaid := New(nodeClass, taught, nil)
	overlaid.VolumeAttachmentLimits = map[string]int{"csi.example.com": 7}
	overlaid.ApplyCapacityOverlay(amounts(t, "example.com/fuse: 4"))
	if corrected := Correct(nodeClass, overlaid); corrected == overlaid || corrected.VolumeAttachmentLimits["csi.example.com"] != 7 {
		t.Errorf("the limits are %v", corrected.VolumeAttachmentLimits)
	}
}

func TestUsualNodesTeachNothing(t *testing.T) {
	for _, capacity := range []string{"", "ephemeral-storage: 39Gi", "hugepages-2Mi: 0", "example.com/fuse: 10"} {
		nodeClass := nodeClassWith(t, "bootstrap: {family: Talos}")
		if record := learn(nodeClass, realNode(t, nodeClass, capacity, "")); record.Differences != nil {
			t.Errorf("%q teaches %s", capacity, Describe(record))
		}
	}
}

func TestReservationIsNotCountedAgainOnceTheSpecDeclaresIt(t *testing.T) {
	nodeClass := nodeClassWith(t, "")
	seen := realNode(t, nodeClass, "", "ephemeral-storage: 4Gi")
	learn(nodeClass, seen)
	nodeClass.Spec.Kubelet.SystemReserved = amounts(t, "ephemeral-storage: 4Gi")
	nodeClass.Generation++
	wantPlan(t, "after the edit", New(nodeClass, taught, nil), seen)
	if record := learn(nodeClass, realNode(t, nodeClass, "", "")); record.Differences != nil {
		t.Errorf("the next node leaves %s", Describe(record))
	}
}

func TestOverlaysAndRealNodesAgree(t *testing.T) {
	for _, test := range []struct{ overlay, capacity string }{
		{"hugepages-2Mi: 1Gi", "hugepages-2Mi: 1Gi"},
		{"hugepages-2Mi: 1Gi", "hugepages-2Mi: 2Gi"},
		{"hugepages-2Mi: 2Gi", "hugepages-2Mi: 1Gi"},
		{"example.com/fuse: 4", "example.com/fuse: 2"},
		{"example.com/fuse: 2", "{example.com/fuse: 2, hugepages-2Mi: 1Gi}"},
	} {
		nodeClass := nodeClassWith(t, "")
		plan := func(overlay string) *cloudprovider.InstanceType {
			overlaid := New(nodeClass, taught, nil)
			overlaid.ApplyCapacityOverlay(amounts(t, overlay))
			return Correct(nodeClass, overlaid)
		}
		seen := realNode(t, nodeClass, test.capacity, "")
		seen.Claim.Annotations = map[string]string{karpv1alpha1.CapacityOverlayAppliedAnnotationKey: "true"}
		seen.Claim.Status.Capacity = plan(test.overlay).Capacity
		learn(nodeClass, seen)
		wantPlan(t, test.overlay, plan(test.overlay), seen)
		wantPlan(t, test.overlay+", once mended", plan(test.capacity), seen)
	}
}

func TestHugePagesThatWereStoredAsALossAreNotCountedTwice(t *testing.T) {
	nodeClass := nodeClassWith(t, "")
	seen := realNode(t, nodeClass, "hugepages-2Mi: 1Gi", "")
	nodeClass.Status.ImageRecords = []v1alpha1.ImageRecord{{ID: "current", ExtraMemoryLoss: new(resource.MustParse("1Gi"))}}
	if planned := New(nodeClass, taught, nil).Allocatable(); !planned.Memory().Equal(*seen.Node.Status.Allocatable.Memory()) {
		t.Errorf("the stored loss gives %s", planned.Memory())
	}
	learn(nodeClass, seen)
	wantPlan(t, "after a node", New(nodeClass, taught, nil), seen)
}
