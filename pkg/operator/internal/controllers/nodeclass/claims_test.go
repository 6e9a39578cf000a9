package nodeclass

import (
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/drift"
)

func TestNodeClassStaysWhileAClaimUsesIt(t *testing.T) {
	f := newFixture(t, "")
	f.reconcile()
	f.launch("of-another-class")
	f.class = f.add("doomed", "")
	f.reconcile()
	claim := f.launch("user")
	f.must(f.kube.Delete(t.Context(), f.class))
	if again := f.reconcile(); f.class.Name == "" || again == 0 {
		t.Fatalf("the NodeClass is %q and is looked at again after %s", f.class.Name, again)
	}
	f.recorder.Want(t, "WaitingForNodeClaims", ": user.")
	f.must(f.kube.Delete(t.Context(), claim))
	if f.reconcile(); f.class.Name != "" {
		t.Errorf("the NodeClass stays, with the finalizers %v", f.class.Finalizers)
	}
}

func TestUpgradeReplacesNoNodeButALaterEditDoes(t *testing.T) {
	f := newFixture(t, "")
	f.reconcile()
	claim := f.launch("old")
	for _, object := range []client.Object{claim, f.class} {
		object.GetAnnotations()[v1alpha1.AnnotationHashVersion] = "v0"
		object.GetAnnotations()[v1alpha1.AnnotationHash] = "older"
		f.must(f.kube.Update(t.Context(), object))
	}
	f.restart()
	f.reconcile()
	f.must(f.kube.Get(t.Context(), client.ObjectKeyFromObject(claim), claim))
	if reason := drift.Reason(f.class, claim); reason != "" {
		t.Errorf("the upgrade gives %s", reason)
	}
	f.edit(func(spec *v1alpha1.OxideNodeClassSpec) { spec.Network.JumboFrames = true })
	f.must(f.kube.Get(t.Context(), client.ObjectKeyFromObject(claim), claim))
	if reason := drift.Reason(f.class, claim); reason != drift.NodeClass {
		t.Errorf("the edit gives %q", reason)
	}
}
