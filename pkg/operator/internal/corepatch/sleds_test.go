package corepatch

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/state/informer"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

func (c *core) addLabelledNode(key, value string) *corev1.Node {
	_, node := c.addNode("4-16", "100m")
	node.Labels[key] = value
	must(c.t, c.kube.Update(c.ctx, node))
	return node
}

func (c *core) addReplica(name, node string, constrain func(*corev1.PodSpec)) {
	c.addPod(name, node, "100m")
	pod, key := &corev1.Pod{}, client.ObjectKey{Namespace: metav1.NamespaceDefault, Name: name}
	must(c.t, c.kube.Get(c.ctx, key, pod))
	pod.Labels = replicas.MatchLabels
	constrain(&pod.Spec)
	must(c.t, c.kube.Update(c.ctx, pod))
}

var replicas = &metav1.LabelSelector{MatchLabels: map[string]string{"app": "db"}}

func apart(spec *corev1.PodSpec) {
	spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: v1alpha1.LabelSled, LabelSelector: replicas}},
	}}
}

func spread(spec *corev1.PodSpec) {
	spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
		TopologyKey: v1alpha1.LabelSled, MaxSkew: 1, MinDomains: new(int32(3)), WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: replicas,
	}}
}

func TestPodsThatMustBeOnOtherSledsGetANodeEach(t *testing.T) {
	for name, test := range map[string]struct {
		running, pending func(*corev1.PodSpec)
		nodes            int
	}{
		"anti-affinity":           {apart, apart, 2},
		"spread":                  {spread, spread, 2},
		"repelled by another pod": {apart, func(*corev1.PodSpec) {}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			works := func(patch func(*core) client.Client) bool {
				c := newCore(t, 64, false)
				kube := patch(c)
				// The second node has room, and is of no use.
				c.addReplica("running", c.addLabelledNode(v1alpha1.LabelSled, "a").Name, test.running)
				c.addLabelledNode(v1alpha1.LabelSled, "a")
				c.addReplica("second", "", test.pending)
				c.addReplica("third", "", test.pending)
				c.later(0)
				_, err := informer.NewPodController(kube, c.cluster).Reconcile(c.ctx, reconcile.Request{NamespacedName: client.ObjectKey{Namespace: metav1.NamespaceDefault, Name: "running"}})
				must(t, err)
				claims := c.provision(kube)
				return len(claims) == test.nodes && !slices.ContainsFunc(claims, func(claim karpv1.NodeClaim) bool { return claim.Labels[v1alpha1.LabelSled] != "" })
			}
			wantPatchToMatter(t, works(func(c *core) client.Client { return c.kube }), works(func(c *core) client.Client { return PlanSleds(c.kube, c.Clock) }))
		})
	}
}

func TestConsolidationDoesNotPutReplicasOnOneSled(t *testing.T) {
	c := newCore(t, 64, false)
	c.addReplica("first", c.addLabelledNode(v1alpha1.LabelSled, "a").Name, apart)
	c.addLabelledNode(v1alpha1.LabelSled, "a")
	claim, node := c.addNode("4-16", "100m", karpv1.ConditionTypeConsolidatable)
	node.Labels[v1alpha1.LabelSled] = "b"
	must(t, c.kube.Update(c.ctx, node))
	c.addReplica("second", node.Name, apart)
	if commands := c.decide(PlanSleds(c.kube, c.Clock)); len(commands) != 1 || len(commands[0].Replacements) != 1 {
		t.Errorf("%s should get a smaller replacement, and not be deleted: %v", claim.Name, commands)
	}
}
