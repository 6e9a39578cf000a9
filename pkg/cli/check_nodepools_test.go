package cli

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	buffers "sigs.k8s.io/karpenter/pkg/apis/autoscaling/v1beta1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	overlays "sigs.k8s.io/karpenter/pkg/apis/v1alpha1"
	karpcloud "sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/providerstatus"
)

// publishForCheck stores a status in which each NodePool has one instance type, for amd64.
func (w *world) publishForCheck(gates options.FeatureGates, pools ...*karpv1.NodePool) {
	status := providerstatus.Status{Settings: providerstatus.Settings{FeatureGates: gates}, NodePools: map[string]providerstatus.NodePool{}}
	for _, pool := range pools {
		status.NodePools[pool.Name] = providerstatus.NodePool{UID: pool.UID, InstanceTypes: []*karpcloud.InstanceType{{
			Name: "2-8", Requirements: scheduling.NewLabelRequirements(map[string]string{corev1.LabelArchStable: "amd64"}), Offerings: karpcloud.Offerings{{}},
		}}}
	}
	configMap, err := status.ConfigMap()
	w.must(err)
	w.add(configMap)
}

func TestCheckFailsWhatCanNeverLaunchOrHasNoEffect(t *testing.T) {
	requiring := func(key, value string) *karpv1.NodePool {
		pool := nodePool("web")
		pool.Spec.Template.Spec.Requirements = []karpv1.NodeSelectorRequirementWithMinValues{{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}}}
		return pool
	}
	published := func(pool *karpv1.NodePool) func(*world) {
		return func(w *world) {
			w.add(nodeClass("default"), pool)
			w.publishForCheck(options.FeatureGates{}, pool)
		}
	}
	static, ec2 := nodePool("web"), &karpv1.NodePool{ObjectMeta: named("", "web")}
	static.Spec.Replicas = new(int64(2))
	ec2.Spec.Template.Spec.NodeClassRef = &karpv1.NodeClassReference{Group: "karpenter.k8s.aws", Kind: "EC2NodeClass", Name: "default"}
	on := options.FeatureGates{NodeOverlay: true, CapacityBuffer: true}

	runTroubles(t, map[string]trouble{
		"arm64": {
			want:    "fail node-pools: NodePool web can never launch a node: no instance type meets the requirement kubernetes.io/arch In [arm64] | would work: amd64",
			prepare: published(requiring(corev1.LabelArchStable, "arm64")),
		},
		"replicas": {want: "fail node-pools: the feature gate StaticCapacity is off | featureGates.StaticCapacity=true", prepare: published(static)},
		"an EC2NodeClass, before the provider runs": {want: "fail node-pools: EC2NodeClass default | kind OxideNodeClass", prepare: func(w *world) { w.add(ec2) }},
		"AWS's label, before the provider runs": {want: "fail node-pools: another cloud's label | " + v1alpha1.LabelInstanceCPU, prepare: func(w *world) {
			w.add(nodeClass("default"), requiring("karpenter.k8s.aws/instance-cpu", "16"))
		}},
		"nothing published": {want: "skip node-pools: once the provider has published", prepare: func(w *world) { w.add(nodeClass("default"), nodePool("web")) }},
		"a damaged status": {want: "skip node-pools: oxide-provider-status: status.json", prepare: func(w *world) {
			w.add(nodeClass("default"), nodePool("web"), configMap(providerstatus.Namespace, providerstatus.Name, map[string]string{"status.json": "{"}))
		}},
		"an overlay's gate": {want: "fail features: NodeOverlay dongles has no effect | featureGates.NodeOverlay=true", prepare: func(w *world) {
			w.add(&overlays.NodeOverlay{ObjectMeta: named("", "dongles")})
			w.publishForCheck(options.FeatureGates{})
		}},
		"an overlay for AWS's types": {want: "fail features: it requires karpenter.k8s.aws/instance-cpu | " + v1alpha1.LabelInstanceCPU, prepare: func(w *world) {
			w.add(&overlays.NodeOverlay{ObjectMeta: named("", "dongles"), Spec: overlays.NodeOverlaySpec{
				Requirements: []overlays.NodeSelectorRequirement{{Key: "karpenter.k8s.aws/instance-cpu", Operator: corev1.NodeSelectorOpExists}},
			}})
			w.publishForCheck(on)
		}},
		"a buffer's gate": {want: "fail features: CapacityBuffer shop/spare has no effect | featureGates.CapacityBuffer=true", prepare: func(w *world) {
			w.add(&buffers.CapacityBuffer{ObjectMeta: named("shop", "spare")})
			w.publishForCheck(options.FeatureGates{})
		}},
		"a buffer of nothing": {want: "fail features: web not found | scalableRef", prepare: func(w *world) {
			buffer := &buffers.CapacityBuffer{ObjectMeta: named("shop", "spare")}
			buffer.SetCondition(buffers.ReadyForProvisioningCondition, metav1.ConditionFalse, "ScalableRefNotFound", "web not found")
			w.add(buffer)
			w.publishForCheck(on)
		}},
		"IPv6 alone": {want: "warn node-classes: not even an image registry | {family: IPv6}", prepare: func(w *world) {
			class := nodeClass("default")
			class.Spec.Network.IPFamilies = []corev1.IPFamily{corev1.IPv6Protocol}
			w.add(class)
		}},
	})
}
