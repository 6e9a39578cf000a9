package corepatch

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpcloud "sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeclaim/disruption"
)

const awsCPU = "karpenter.k8s.aws/instance-cpu"

func (c *core) require(requirements []karpv1.NodeSelectorRequirementWithMinValues) {
	c.pool.Spec.Template.Spec.Requirements = requirements
	must(c.t, c.kube.Update(c.ctx, c.pool))
}

func TestAPodThatAvoidsAnotherCloudsNodesGetsOneWithoutTheLabel(t *testing.T) {
	const computeType, nodeGroup = "eks.amazonaws.com/compute-type", "eks.amazonaws.com/nodegroup"
	c := newCore(t, 64, false)
	c.pool.Spec.Template.Labels = map[string]string{nodeGroup: "web"}
	c.require(requirement("example.com/team", "shop"))
	c.addPod("pending", "", "1")
	pod := &corev1.Pod{}
	must(t, c.kube.Get(c.ctx, client.ObjectKey{Namespace: metav1.NamespaceDefault, Name: "pending"}, pod))
	pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{
			{Key: computeType, Operator: corev1.NodeSelectorOpNotIn, Values: []string{"fargate"}},
			{Key: nodeGroup, Operator: corev1.NodeSelectorOpNotIn, Values: []string{"batch"}},
		}}},
	}}}
	must(t, c.kube.Update(c.ctx, pod))

	plain, claim := c.provision(c.kube)[0], c.provision(DropInventedLabels(c.kube))[0]
	wantPatchToMatter(t, plain.Labels[computeType] == "", claim.Labels[computeType] == "")
	if claim.Labels["example.com/team"] != "shop" || claim.Labels[nodeGroup] != "web" {
		t.Errorf("the user's own labels are gone from %v", claim.Labels)
	}
	claim.UID = "claim"
	_, err := c.provider.Create(c.ctx, &claim)
	must(t, err)
}

func TestANodePoolThatRequiresAnotherCloudsLabelLaunchesNothing(t *testing.T) {
	c := newCore(t, 64, true)
	c.require(requirement(awsCPU, "16"))
	c.addPod("pending", "", "100m")
	if claims := c.provision(c.kube); len(claims) != 0 {
		t.Errorf("Karpenter plans a node labelled %v", claims[0].Labels)
	}
	static, byHand := c.claim(requirement(awsCPU, "16")), c.claim(requirement(awsCPU, "16"))
	delete(byHand.Labels, karpv1.NodePoolLabelKey)
	for _, claim := range []*karpv1.NodeClaim{static, byHand} {
		if _, err := c.provider.Create(c.ctx, claim); !karpcloud.IsInsufficientCapacityError(err) {
			t.Errorf("Create = %v, want a refusal", err)
		}
	}
}

func TestANodeThatWasGivenAnotherCloudsLabelStays(t *testing.T) {
	for _, reserved := range []bool{false, true} {
		c := newCore(t, 64, reserved)
		claim, node := c.addNode("8-32", "100m", karpv1.ConditionTypeConsolidatable)
		claim.Labels[awsCPU], node.Labels[awsCPU] = "16", "16"
		must(t, c.kube.Update(c.ctx, claim))
		must(t, c.kube.Update(c.ctx, node))
		c.require(requirement(awsCPU, "16"))

		// Karpenter looks for a node's instance type only once the node is an hour old.
		c.later(2 * time.Hour)
		_, err := disruption.NewController(c.Clock, c.kube, c.provider).Reconcile(c.ctx, claim)
		must(t, err)
		if commands := c.decide(c.kube); len(commands) != 0 || claim.StatusConditions().IsTrue(karpv1.ConditionTypeDrifted) {
			t.Errorf("Karpenter would do %v to a claim with %v", commands, claim.Status.Conditions)
		}
	}
}
