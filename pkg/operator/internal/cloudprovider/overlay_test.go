package cloudprovider_test

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	overlays "sigs.k8s.io/karpenter/pkg/apis/v1alpha1"
	karpcloud "sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeoverlay"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/yaml"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/cloudprovider"
)

const dongle corev1.ResourceName = "example.com/dongle"

// overlay turns the gate on, and has Karpenter's own controller evaluate the specs.
func (f *fixture) overlay(specs ...string) {
	store := nodeoverlay.NewInstanceTypeStore()
	f.config.Overlays = store
	f.restart()
	objects := fake.NewClientBuilder().WithStatusSubresource(&overlays.NodeOverlay{}).WithObjects(f.pool)
	for i, spec := range specs {
		overlay := &overlays.NodeOverlay{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("overlay-", i)}}
		f.must(yaml.UnmarshalStrict([]byte(spec), &overlay.Spec))
		objects.WithObjects(overlay)
	}
	kube := objects.Build()
	_, err := nodeoverlay.NewController(f.Clock, kube, f.provider, store, state.NewCluster(f.Clock, kube, f.provider)).Reconcile(f.ctx, reconcile.Request{})
	f.must(err)
}

// wantAsPlanned requires that a launched claim offers just what Karpenter planned with.
func (f *fixture) wantAsPlanned(claim *karpv1.NodeClaim) {
	f.t.Helper()
	types, err := cloudprovider.WithOverlays(f.provider, f.provider).GetInstanceTypes(f.ctx, f.pool)
	f.must(err)
	for _, planned := range types {
		if planned.Name == claim.Labels[corev1.LabelInstanceTypeStable] {
			want(f.t, "capacity", claim.Status.Capacity, planned.Capacity)
			want(f.t, "allocatable", claim.Status.Allocatable, planned.Allocatable())
			return
		}
	}
	f.t.Fatalf("%v is not planned with", claim.Labels)
}

func TestABootingNodeHasItsOverlaysResources(t *testing.T) {
	f := newFixture(t)
	f.overlay("{requirements: [], capacity: {example.com/dongle: 2, hugepages-2Mi: 1Gi}}")
	claim := f.claim("2-2", "2-8")
	claim.Spec.Resources.Requests = corev1.ResourceList{dongle: resource.MustParse("2"), corev1.ResourceMemory: resource.MustParse("600Mi")}
	f.launch(claim)
	want(t, "the type with memory beside the huge pages", claim.Labels[corev1.LabelInstanceTypeStable], "2-8")
	want(t, "dongles", claim.Status.Allocatable[dongle], resource.MustParse("2"))
	f.wantAsPlanned(claim)
}

func TestRealNodesOutweighAnOverlayInPlanningAndLaunching(t *testing.T) {
	f := newFixture(t)
	f.editClass(func(class *v1alpha1.OxideNodeClass) {
		class.Status.ImageRecords = []v1alpha1.ImageRecord{{ID: class.Status.Image.ID, Differences: &v1alpha1.NodeDifferences{
			Generation: class.Generation,
			Overlays:   []v1alpha1.OverlayDifference{{Resource: dongle, Promised: resource.MustParse("4"), Found: resource.MustParse("1")}},
		}}}
	})
	f.overlay("{requirements: [], capacity: {example.com/dongle: 4}}")
	claim := f.launch(f.claim("2-8"))
	want(t, "dongles", claim.Status.Allocatable[dongle], resource.MustParse("1"))
	f.wantAsPlanned(claim)
}

func TestALaunchTakesWhatAnOverlayMakesCheapest(t *testing.T) {
	const byType, byPlatform = "{key: node.kubernetes.io/instance-type, operator: In, values: [%s]}", "{key: " + v1alpha1.LabelCPUPlatform + ", operator: DoesNotExist}"
	for spec, wanted := range map[string]string{
		"{requirements: [], priceAdjustment: +10%}":                                     "2-8 ",
		"{requirements: [" + fmt.Sprintf(byType, "4-16") + "], price: '0.001'}":         "4-16 ",
		"{requirements: [" + fmt.Sprintf(byType, "2-8") + "], priceAdjustment: '+100'}": "4-16 ",
		"{requirements: [" + byPlatform + "], priceAdjustment: +10%}":                   "2-8 amd_milan",
	} {
		f := newFixture(t)
		f.overlay(spec)
		claim := f.launch(f.claim("2-8", "4-16"))
		want(t, spec, claim.Labels[corev1.LabelInstanceTypeStable]+" "+claim.Labels[v1alpha1.LabelCPUPlatform], wanted)
	}
}

func TestALaunchWaitsUntilOverlaysAreEvaluated(t *testing.T) {
	f := newFixture(t)
	f.config.Overlays = nodeoverlay.NewInstanceTypeStore()
	f.restart()
	f.wantRetry(f.claim("2-8"))
	if _, err := cloudprovider.WithOverlays(f.provider, f.provider).GetInstanceTypes(f.ctx, f.pool); !karpcloud.IsUnevaluatedNodePoolError(err) {
		t.Errorf("GetInstanceTypes = %v, want the error for which Karpenter skips a NodePool", err)
	}
	byHand := f.claim("2-8")
	delete(byHand.Labels, karpv1.NodePoolLabelKey)
	f.launch(byHand)
}
