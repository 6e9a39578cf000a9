package instancetype

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/yaml"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

func nodeClassWith(t *testing.T, spec string) *v1alpha1.OxideNodeClass {
	t.Helper()
	nodeClass := &v1alpha1.OxideNodeClass{}
	nodeClass.Spec.BootDisk.Size = resource.MustParse("40Gi")
	nodeClass.Status.Image = &v1alpha1.ResolvedImage{ID: "current"}
	if err := yaml.UnmarshalStrict([]byte(spec), &nodeClass.Spec); err != nil {
		t.Fatal(err)
	}
	return nodeClass
}

// surveyed is the MemTotal, in MiB, of Ubuntu 24.04 guests on a rack, as Oxide published it with its own provider.
var surveyed = map[Shape]int64{
	{1, 1}: 956, {10, 5}: 4909, {2, 8}: 7936, {16, 8}: 7931, {2, 32}: 32092, {56, 32}: 32071, {2, 64}: 64300,
}

func TestMemoryIsJustBelowWhatGuestsOnARackReport(t *testing.T) {
	for shape, reported := range surveyed {
		predicted := New(nodeClassWith(t, ""), shape, nil).Capacity.Memory().Value() / mib
		if predicted > reported || reported-predicted > max(reported/100, 30) {
			t.Errorf("%s: predicted %d MiB, and a guest reports %d", shape.Name(), predicted, reported)
		}
		if extra := ExtraMemoryLoss(shape, reported*mib); extra != 0 {
			t.Errorf("%s: a usual guest teaches a loss of %d bytes", shape.Name(), extra)
		}
	}
}

func TestLossLearnedOnOneShapeHoldsForAll(t *testing.T) {
	const crashKernel = 260
	for teacher, taught := range surveyed {
		nodeClass := nodeClassWith(t, "")
		plainKey := PredictionKey(nodeClass)
		loss := bytesQuantity(ExtraMemoryLoss(teacher, (taught-crashKernel)*mib))
		nodeClass.Status.ImageRecords = []v1alpha1.ImageRecord{
			{ID: "older", ExtraMemoryLoss: new(resource.MustParse("1Gi"))}, {ID: "current", ExtraMemoryLoss: &loss},
		}
		if PredictionKey(nodeClass) == plainKey {
			t.Error("the lesson does not change the key")
		}
		for shape, usual := range surveyed {
			predicted := New(nodeClass, shape, nil).Capacity.Memory().Value() / mib
			if margin := usual - crashKernel - predicted; margin < 0 || margin > 70 {
				t.Errorf("taught by %s, %s is predicted %d MiB below what it reports", teacher.Name(), shape.Name(), margin)
			}
		}
	}
}

func TestAllocatableFollowsTheNodeClass(t *testing.T) {
	type allocatable struct{ MilliCPU, MemoryMiB, StorageMiB, Pods int64 }
	// A 4-16 guest has 15954 MiB, and a 40 GiB boot disk 37222 MiB.
	for spec, want := range map[string]allocatable{
		"":                            {3920, 15086, 32475, 110},
		"kubelet: {maxPods: 20}":      {3920, 15378, 32475, 20},
		"kubelet: {podsPerCore: 5}":   {3920, 15378, 32475, 20},
		"kubelet: {podsPerCore: 100}": {3920, 15086, 32475, 110},
		"kubelet: {kubeReserved: {memory: 1Gi}, systemReserved: {cpu: 1, memory: 500Mi, pid: 1000}}": {2920, 14330, 32475, 110},
		"kubelet: {evictionHard: {memory.available: 50%, nodefs.available: 1Gi}}":                    {3920, 7209, 35174, 110},
		"kubelet: {evictionHard: {memory.available: 0%, nodefs.available: 100%}}":                    {3920, 15186, 36198, 110},
		"kubelet: {evictionSoft: {memory.available: 2Gi}}":                                           {3920, 15086, 32475, 110},
		"bootstrap: {family: Talos}":                                                                 {3870, 14702, 32219, 110},
		"{bootstrap: {family: Talos}, kubelet: {systemReserved: {memory: 0}}}":                       {3870, 15086, 32219, 110},
		"dataDisks: [{name: a, size: 1Ti}, {name: b, size: 100Gi, kubeletStorage: true}]":            {3920, 15086, 85606, 110},
	} {
		a := New(nodeClassWith(t, spec), Shape{4, 16}, nil).Allocatable()
		got := allocatable{a.Cpu().MilliValue(), a.Memory().Value() / mib, a.StorageEphemeral().Value() / mib, a.Pods().Value()}
		if diff := cmp.Diff(want, got); diff != "" || len(a) != 4 {
			t.Errorf("%s: %v: %s", spec, a, diff)
		}
	}
}

func TestShapeWithNoRoomIsUnusable(t *testing.T) {
	nodeClass := nodeClassWith(t, "kubelet: {systemReserved: {memory: 2Gi}}")
	if Usable(nodeClass, Shape{2, 2}) || !Usable(nodeClass, Shape{2, 4}) {
		t.Error("with 2 GiB reserved, 2-4 should be the first usable shape")
	}
	for _, entry := range load(t, Settings{}).Entries() {
		if !Usable(nodeClassWith(t, ""), entry.Shape) {
			t.Errorf("the defaults leave no room on %s", entry.Name())
		}
	}
}

func TestRequirementsLeaveOptionalLabelsToTheOfferings(t *testing.T) {
	offering := func(labels map[string]string) *cloudprovider.Offering {
		return &cloudprovider.Offering{Requirements: scheduling.NewLabelRequirements(labels)}
	}
	requirements := New(nodeClassWith(t, ""), Shape{4, 14}, cloudprovider.Offerings{
		offering(map[string]string{corev1.LabelTopologyZone: "z"}),
		offering(map[string]string{corev1.LabelTopologyZone: "z", v1alpha1.LabelCPUPlatform: "amd_milan"}),
	}).Requirements
	got := map[string][]string{}
	for key, requirement := range requirements {
		got[key] = requirement.Values()
		if !karpv1.WellKnownLabels.Has(key) {
			t.Errorf("Karpenter does not know %s", key)
		}
	}
	want := map[string][]string{
		corev1.LabelInstanceTypeStable: {"4-14"}, corev1.LabelArchStable: {"amd64"}, corev1.LabelOSStable: {"linux"}, corev1.LabelTopologyZone: {"z"},
		corev1.LabelWindowsBuild:  {},
		v1alpha1.LabelInstanceCPU: {"4"}, v1alpha1.LabelInstanceMemory: {"14"}, v1alpha1.LabelInstanceMemoryPerCPU: {"3"},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
