package registration

import (
	"fmt"
	"testing"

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
		"huge pages":   {usualMemory, 512},
	} {
		f := newFixture(t, Settings{})
		node := f.join(f.launch(), test.memory, test.keptBack)
		f.must(f.kube.Delete(t.Context(), node))
		f.join(f.launch(), usualMemory-100, 0)
		allocatable := instancetype.New(f.class(), shape, nil).Allocatable()
		if margin := (node.Status.Allocatable.Memory().Value() - allocatable.Memory().Value()) >> 20; margin < 0 || margin > 30 {
			t.Errorf("%s: the prediction is %d MiB below what the node had", name, margin)
		}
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
