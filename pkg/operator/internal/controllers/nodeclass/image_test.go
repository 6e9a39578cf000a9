package nodeclass

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/drift"
)

func (f *fixture) backedOff(id string) v1alpha1.ImageRecord {
	return v1alpha1.ImageRecord{ID: id, Failures: &v1alpha1.JoinFailures{
		Generation: f.class.Generation, NodeClaims: []string{"failed"}, LastLaunch: metav1.NewTime(f.Clock.Now()),
		BackOffs: 1, BackOffUntil: new(metav1.NewTime(f.Clock.Now().Add(5 * time.Minute))),
	}}
}

func TestRestedImageGivesWayToOneThatIsKnownToWork(t *testing.T) {
	f := newFixture(t, "")
	f.reconcile()
	claim, good := f.launch("working"), v1alpha1.ImageRecord{ID: f.class.Status.Image.ID, Joined: true}
	f.addImage("ubuntu-k8s-untried")
	bad := f.addImage("ubuntu-k8s-bad")
	f.later(time.Minute)
	wantDrift := func(want bool) {
		t.Helper()
		if got := drift.Reason(f.class, claim); (got != "") != want {
			t.Errorf("with the image %s, drift is %q", f.class.Status.Image.Name, got)
		}
	}
	wantDrift(true)

	f.setRecords(good, f.backedOff(bad.ID))
	f.wantReady()
	f.wantImage("ubuntu-k8s")
	f.wantCondition(v1alpha1.ConditionNodesJoining, metav1.ConditionFalse, "new nodes boot from ubuntu-k8s.")
	wantDrift(false)

	f.later(5 * time.Minute)
	f.wantImage("ubuntu-k8s-bad")
	f.wantCondition(v1alpha1.ConditionNodesJoining, metav1.ConditionFalse, "tries it again")
	wantDrift(false)

	f.addImage("ubuntu-k8s-mended")
	f.later(time.Minute)
	f.wantCondition(v1alpha1.ConditionNodesJoining, metav1.ConditionTrue, "")
	wantDrift(true)
}

func TestOnlyImageRestsUntilTheSpecIsEdited(t *testing.T) {
	f := newFixture(t, "")
	f.reconcile()
	f.setRecords(f.backedOff(f.class.Status.Image.ID))
	f.wantCondition(v1alpha1.ConditionImageReady, metav1.ConditionFalse, "ImageBackOff")
	f.edit(func(spec *v1alpha1.OxideNodeClassSpec) { spec.UserData = "#!/bin/sh\n" })
	f.wantReady()
	f.wantCondition(v1alpha1.ConditionNodesJoining, metav1.ConditionTrue, "")
}

func TestKubeletSkewOnlyWarns(t *testing.T) {
	f := newFixture(t, "")
	f.reconcile()
	for version, want := range map[string]metav1.ConditionStatus{
		"v1.35.0": "False", "v1.34.9+rke2r1": "True", "v1.31.0+k3s1": "True", "v1.30.14": "False",
	} {
		f.setRecords(v1alpha1.ImageRecord{ID: f.class.Status.Image.ID, KubeletVersion: version})
		f.wantCondition(v1alpha1.ConditionKubeletSupported, want, "")
		f.wantReady()
	}
}
