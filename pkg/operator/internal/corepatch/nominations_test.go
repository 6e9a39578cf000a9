package corepatch

import (
	"context"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeclaim/lifecycle"
	"sigs.k8s.io/karpenter/pkg/operator/injection"
	"sigs.k8s.io/karpenter/pkg/state/nodepoolhealth"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/kubetest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/nominated"
)

type alwaysNominating struct{}

func (alwaysNominating) Matters(context.Context) bool { return true }

func (alwaysNominating) TaintFor(_ context.Context, node *corev1.Node) *corev1.Taint {
	return new(nominated.Taint(node.OwnerReferences[0].UID))
}

// addStarting launches a claim that has no Node yet.
func (c *core) addStarting(instanceType string) *karpv1.NodeClaim {
	claim := c.claim(requirement(corev1.LabelInstanceTypeStable, instanceType))
	created, err := c.provider.Create(c.ctx, claim)
	must(c.t, err)
	lifecycle.PopulateNodeClaimDetails(claim, created).StatusConditions().SetTrue(karpv1.ConditionTypeLaunched)
	must(c.t, c.kube.Create(c.ctx, claim))
	c.cluster.UpdateNodeClaim(claim)
	return claim
}

// replan runs a round of the provisioner after one that nominated pods for claims. It returns how many more it wants.
func (c *core) replan(kube client.Client, nominations map[string]*karpv1.NodeClaim) int {
	for name, claim := range nominations {
		pod := &corev1.Pod{}
		must(c.t, c.kube.Get(c.ctx, client.ObjectKey{Namespace: "default", Name: name}, pod))
		c.cluster.UpdatePodToNodeClaimMapping(map[string][]*corev1.Pod{claim.Name: {pod}})
	}
	results, err := c.provisioner(kube).Schedule(injection.WithControllerName(c.ctx, provisioningController))
	must(c.t, err)
	if len(results.PodErrors) > 0 {
		c.t.Errorf("pods cannot be scheduled: %v", results.PodErrors)
	}
	return len(results.NewNodeClaims)
}

func TestALaterRoundKeepsPodsOnTheNodesThatWereSizedForThem(t *testing.T) {
	c := newCore(t, 64, false)
	forSmall, forLarge := c.addStarting("6-8"), c.addStarting("4-8")
	c.addPod("small-1", "", "2800m")
	c.addPod("small-2", "", "2800m")
	c.addPod("large", "", "3500m")
	plan := map[string]*karpv1.NodeClaim{"small-1": forSmall, "small-2": forSmall, "large": forLarge}
	wantPatchToMatter(t, c.replan(c.kube, plan) == 0, c.replan(KeepNominations(c.kube, c.cluster, alwaysNominating{}), plan) == 0)
}

func TestThePlanHoldsWhenNodesRegisterDuringARound(t *testing.T) {
	c := newCore(t, 64, false)
	forSmall, forLarge := c.addStarting("6-8"), c.addStarting("4-8")
	c.addPod("small-1", "", "2800m")
	c.addPod("small-2", "", "2800m")
	c.addPod("large", "", "3500m")
	registering := interceptor.NewClient(c.kube, interceptor.Funcs{
		List: func(ctx context.Context, kube client.WithWatch, list client.ObjectList, opts ...client.ListOption) error {
			if slices.ContainsFunc(opts, selectsUnbound) {
				for _, claim := range []*karpv1.NodeClaim{forSmall, forLarge} {
					node := nodeOf(claim)
					node.Name, node.Labels[karpv1.NodeRegisteredLabelKey] = "host-of-"+claim.Name, "true"
					must(t, c.cluster.UpdateNode(ctx, node))
				}
			}
			return kube.List(ctx, list, opts...)
		},
	})
	plan := map[string]*karpv1.NodeClaim{"small-1": forSmall, "small-2": forSmall, "large": forLarge}
	if more := c.replan(KeepNominations(registering, c.cluster, alwaysNominating{}), plan); more != 0 {
		t.Errorf("%d more nodes", more)
	}
}

func TestAPodWhoseNodeHasNoRoomLeftGetsAnother(t *testing.T) {
	c := newCore(t, 64, false)
	claim := c.addStarting("4-8")
	c.addPod("nominated", "", "2")
	c.addPod("larger", "", "3")
	if more := c.replan(KeepNominations(c.kube, c.cluster, alwaysNominating{}), map[string]*karpv1.NodeClaim{"nominated": claim, "larger": claim}); more != 1 {
		t.Errorf("%d more nodes, want 1", more)
	}
}

func TestAPodLosesNoAlternativeToItsNomination(t *testing.T) {
	c := newCore(t, 64, false)
	claim, pod := c.addStarting("4-8"), &corev1.Pod{}
	c.addPod("nominated", "", "2")
	c.addPod("larger", "", "3")
	must(t, c.kube.Get(c.ctx, client.ObjectKey{Namespace: "default", Name: "nominated"}, pod))
	either := &corev1.NodeSelector{}
	for _, arch := range []string{karpv1.ArchitectureAmd64, karpv1.ArchitectureArm64} {
		either.NodeSelectorTerms = append(either.NodeSelectorTerms, corev1.NodeSelectorTerm{
			MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelArchStable, Operator: corev1.NodeSelectorOpIn, Values: []string{arch}}},
		})
	}
	pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: either}}
	must(t, c.kube.Update(c.ctx, pod))
	if more := c.replan(KeepNominations(c.kube, c.cluster, alwaysNominating{}), map[string]*karpv1.NodeClaim{"nominated": claim, "larger": claim}); more != 1 {
		t.Errorf("%d more nodes, want 1", more)
	}
}

func TestANodeRegistersWithTheTaintAndIsStillPlannedWith(t *testing.T) {
	c := newCore(t, 64, false)
	register := func(kube client.Client) (*karpv1.NodeClaim, *corev1.Node) {
		claim := c.addStarting("4-8")
		node := nodeOf(claim)
		node.Spec.Taints = []corev1.Taint{karpv1.UnregisteredNoExecuteTaint}
		must(t, c.kube.Create(c.ctx, node))
		_, err := lifecycle.NewController(c.Clock, kube, c.provider, &kubetest.Recorder{}, c.cluster, nodepoolhealth.NewState(), nil).Reconcile(c.ctx, claim)
		must(t, err)
		must(t, c.kube.Get(c.ctx, client.ObjectKeyFromObject(node), node))
		return claim, node
	}
	claim, tainted := register(KeepNominations(c.kube, c.cluster, alwaysNominating{}))
	if tainted.Labels[karpv1.NodeRegisteredLabelKey] != "true" || tainted.Labels[karpv1.NodeInitializedLabelKey] != "" {
		t.Errorf("the Node's labels are %v, want it registered and not initialised", tainted.Labels)
	}
	must(t, c.cluster.UpdateNode(c.ctx, tainted))
	c.addPod("pending", "", "3")
	if more := c.replan(c.kube, nil); more != 0 {
		t.Errorf("%d more nodes for a pod that fits the tainted one", more)
	}
	_, open := register(c.kube)
	wantPatchToMatter(t, len(open.Spec.Taints) > 0, slices.Equal(tainted.Spec.Taints, []corev1.Taint{nominated.Taint(claim.UID)}))
}

func TestALaterPodWithVolumesMayUseAnyStartingNode(t *testing.T) {
	c := newCore(t, 64, false)
	claim := c.addStarting("4-8")
	for name, cpus := range map[string]string{"a-nominated": "2", "b-stateless": "3", "c-stateful": "3"} {
		c.addPod(name, "", cpus)
	}
	var pods corev1.PodList
	must(t, c.kube.List(c.ctx, &pods))
	c.cluster.UpdatePodToNodeClaimMapping(map[string][]*corev1.Pod{claim.Name: {&pods.Items[0]}})
	pods.Items[2].Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{}}}}
	if keepPlan(pods.Items, c.cluster); pods.Items[1].Spec.Affinity == nil || pods.Items[2].Spec.Affinity != nil {
		t.Errorf("the stateless pod prefers %v, and the stateful one %v", pods.Items[1].Spec.Affinity, pods.Items[2].Spec.Affinity)
	}
}

func TestKarpenterSeesReplicasAlikeWhicheverNodeTheyWereLetOnto(t *testing.T) {
	own := corev1.Toleration{Key: "own", Operator: corev1.TolerationOpExists}
	pod := &corev1.Pod{Spec: corev1.PodSpec{NodeName: "node", Tolerations: []corev1.Toleration{
		{Key: nominated.TaintKey, Operator: corev1.TolerationOpEqual, Value: "uid"}, own,
	}}}
	pod.Name = "replica"
	shown, err := nodeutils.GetPods(injection.WithControllerName(t.Context(), disruptionController), KeepNominations(newClient(pod), nil, alwaysNominating{}), "node")
	if must(t, err); !slices.Equal(shown[0].Spec.Tolerations, []corev1.Toleration{own}) {
		t.Errorf("it tolerates %v", shown[0].Spec.Tolerations)
	}
}

func TestALaterPodDisplacesNoneAndStillUsesSpareRoom(t *testing.T) {
	c := newCore(t, 64, false)
	claim := c.addStarting("4-8")
	c.addPod("nominated", "", "2")
	c.addPod("later-large", "", "3")
	c.addPod("later-small", "", "500m")
	onTheClaim := func(kube client.Client) bool {
		c.replan(kube, map[string]*karpv1.NodeClaim{"nominated": claim})
		var names []string
		for _, pod := range c.cluster.PodsMappedToNodeClaim(claim.Name) {
			names = append(names, pod.Name)
		}
		return slices.Equal(slices.Sorted(slices.Values(names)), []string{"later-small", "nominated"})
	}
	// Karpenter remembers its last answer, so the patch goes first.
	with := onTheClaim(KeepNominations(c.kube, c.cluster, alwaysNominating{}))
	wantPatchToMatter(t, onTheClaim(c.kube), with)
}
