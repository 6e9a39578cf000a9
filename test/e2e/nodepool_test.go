//go:build e2e

package e2e

import (
	"context"
	"errors"
	"os"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

func (s *sim) applyExamples(names ...string) {
	s.t.Helper()
	for _, name := range names {
		text, err := os.ReadFile("../../kwok/examples/manifests/" + name + ".yaml")
		s.must(err)
		s.apply(string(text))
	}
}

func (s *sim) claimsOfPool(name string) []karpv1.NodeClaim {
	s.t.Helper()
	return slices.DeleteFunc(s.claims(), func(claim karpv1.NodeClaim) bool { return claim.Labels[karpv1.NodePoolLabelKey] != name })
}

// awaitPool waits until a NodePool has exactly count claims, each with the condition.
func (s *sim) awaitPool(name string, count int, condition string) (claims []karpv1.NodeClaim) {
	s.t.Helper()
	s.eventually("the claims of "+name+" are "+condition, func() error {
		claims = s.claimsOfPool(name)
		lacking := slices.ContainsFunc(claims, func(claim karpv1.NodeClaim) bool { return !claim.StatusConditions().IsTrue(condition) })
		return errors.Join(want("claims", len(claims), count), want("one lacks it", lacking, false))
	})
	return claims
}

func TestStaticNodePoolsOverlaysAndBuffersWork(t *testing.T) {
	t.Parallel()
	s := startSim(t, cluster.Options{Provider: cluster.Extra{Args: []string{"--feature-gates=StaticCapacity=true,NodeOverlay=true,CapacityBuffer=true"}}})
	s.applyExamples("nodeclass", "static", "overlay", "buffer")

	t.Run("a static NodePool keeps its replicas", func(t *testing.T) {
		s := s.in(t)
		s.remove(&s.awaitPool("monitoring", 2, karpv1.ConditionTypeInitialized)[0])
		for _, replicas := range []int{3, 1} {
			s.patch(&karpv1.NodePool{ObjectMeta: metav1.ObjectMeta{Name: "monitoring"}}, `{"spec":{"replicas":%d}}`, replicas)
			claims := s.awaitPool("monitoring", replicas, karpv1.ConditionTypeInitialized)
			s.must(want("type", claims[0].Labels[corev1.LabelInstanceTypeStable], "4-16"))
		}
	})

	t.Run("a buffer has nodes ready before its pods come, and is filled again", func(t *testing.T) {
		s := s.in(t)
		// Five pods fit a node.
		spare := s.awaitPool("web", 3, karpv1.ConditionTypeInitialized)
		// No launch gets anywhere until the pods run.
		launches, resume := context.WithCancel(t.Context())
		defer resume()
		s.Rack.SetHook(func(call rack.Call) error {
			if call.Operation == "instance_create" {
				<-launches.Done()
			}
			return nil
		})
		s.applyExamples("web")
		s.awaitPods("web", 12)
		resume()
		for _, pod := range s.pods("web") {
			s.must(want(pod.Name+" is on a node of the buffer", slices.ContainsFunc(spare, func(claim karpv1.NodeClaim) bool { return claim.Status.NodeName == pod.Spec.NodeName }), true))
		}
		s.eventually("there is room for twelve more", func() error { return want("five claims or more", len(s.claimsOfPool("web")) >= 5, true) })
	})

	t.Run("an overlay's price chooses the node, and its resource is waited for", func(t *testing.T) {
		s := s.in(t)
		solver := newDeployment("solver", 2, "100m", "100Mi")
		solver.Spec.Template.Spec.Tolerations = []corev1.Toleration{{Key: "example.com/licensed", Operator: corev1.TolerationOpExists}}
		solver.Spec.Template.Spec.Containers[0].Resources.Limits = corev1.ResourceList{"example.com/licence": resource.MustParse("1")}
		s.create(solver)
		claim := s.awaitPool("licensed", 1, karpv1.ConditionTypeRegistered)[0]
		s.must(want("type", claim.Labels[corev1.LabelInstanceTypeStable], "4-16"))
		// Karpenter plans for a pending pod every 10 s.
		s.consistently("no second node is launched", 15*time.Second, func() error { return want("claims", len(s.claimsOfPool("licensed")), 1) })

		const devicePlugin = `{"status": {"capacity": {"example.com/licence": "2"}, "allocatable": {"example.com/licence": "2"}}}`
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: claim.Status.NodeName}}
		s.must(s.Client.Status().Patch(s.ctx, node, client.RawPatch(types.MergePatchType, []byte(devicePlugin))))
		s.awaitPods("solver", 2)
		s.awaitPool("licensed", 1, karpv1.ConditionTypeInitialized)
	})

	s.eventually("check passes", func() error {
		return s.pluginSays("check", 0, "the requirements of 3 NodePools", "2 NodeOverlays and 1 CapacityBuffer, with their gates on")
	})
}

func TestWhatCanNeverLaunchSaysWhy(t *testing.T) {
	t.Parallel()
	s := startSim(t, cluster.Options{})
	s.applyExamples("nodeclass", "static", "overlay", "buffer")
	s.remove(&karpv1.NodePool{ObjectMeta: metav1.ObjectMeta{Name: "web"}})
	pool := func(name string, required karpv1.NodeSelectorRequirementWithMinValues) *karpv1.NodePool {
		pool := newNodePool(name)
		pool.Spec.Template.Spec.NodeClassRef.Name = "default"
		pool.Spec.Template.Spec.Requirements = append(pool.Spec.Template.Spec.Requirements, required)
		return pool
	}
	aws := pool("aws", karpv1.NodeSelectorRequirementWithMinValues{Key: "karpenter.k8s.aws/instance-cpu", Operator: corev1.NodeSelectorOpIn, Values: []string{"16"}})
	aws.Spec.Weight = new(int32(10))
	ec2 := newNodePool("ec2")
	ec2.Spec.Template.Spec.NodeClassRef = &karpv1.NodeClassReference{Group: "karpenter.k8s.aws", Kind: "EC2NodeClass", Name: "default"}
	s.create(aws, ec2,
		pool("mebibytes", karpv1.NodeSelectorRequirementWithMinValues{Key: v1alpha1.LabelInstanceMemory, Operator: corev1.NodeSelectorOpGt, Values: []string{"8191"}}),
		pool("flexible", karpv1.NodeSelectorRequirementWithMinValues{Key: v1alpha1.LabelInstanceCPU, Operator: corev1.NodeSelectorOpExists, MinValues: new(9)}))

	for name, text := range map[string]string{
		"aws": "another cloud's label", "ec2": "EC2NodeClass", "mebibytes": "The unit is GiB", "monitoring": "StaticCapacity=true", "web": "CapacityBuffer=true",
	} {
		s.must(want("the object of the Event", s.awaitEvent(text).InvolvedObject.Name, name))
	}
	s.awaitEvent("FeatureGateOff", "NodeOverlay=true")
	s.eventually("check names each", func() error {
		return s.pluginSays("check", 3, "NodePool aws can never", "NodePool ec2 can never", "NodePool mebibytes can never", "NodePool monitoring can never",
			"NodeOverlay licences has no effect", "CapacityBuffer default/web has no effect")
	})

	s.create(newDeployment("small", 1, "100m", "100Mi"))
	s.awaitPods("small", 1)
	s.must(want("the NodePool that launched", s.awaitClaims(1)[0].Labels[karpv1.NodePoolLabelKey], "flexible"))
}
