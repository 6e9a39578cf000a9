package corepatch

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/operator/injection"
)

func (c *core) hiding() client.Client { return HidePendingPods(c.kube, c.cluster, c.provider, c.Clock) }

func (c *core) damage(node *corev1.Node, condition corev1.NodeConditionType, status corev1.ConditionStatus) {
	node.Status.Conditions = []corev1.NodeCondition{{Type: condition, Status: status, LastTransitionTime: metav1.NewTime(c.Clock.Now())}}
	must(c.t, c.kube.Status().Update(c.ctx, node))
}

func (c *core) annotate(node *corev1.Node, key string) {
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, key, "true")
	must(c.t, c.kube.Update(c.ctx, node))
}

func TestAPendingPodDoesNotBlockARollOnAFullRack(t *testing.T) {
	c := newCore(t, 4, true)
	c.addNode("4-16", "3", karpv1.ConditionTypeDrifted)
	c.addPod("larger", "", "3500m")
	wantPatchToMatter(t, c.removesFirst(c.kube), c.removesFirst(c.hiding()))
}

func TestAPendingPodDoesNotBlockARepairOnAFullRack(t *testing.T) {
	c := newCore(t, 4, true)
	_, node := c.addNode("4-16", "3")
	c.damage(node, "ReadonlyFilesystem", corev1.ConditionTrue)
	c.addPod("larger", "", "3500m")
	wantPatchToMatter(t, c.removesFirst(c.kube), c.removesFirst(c.hiding()))
}

func TestPendingPodsAreHiddenOnlyFromDisruptionWhileANodeAwaitsReplacement(t *testing.T) {
	drifted := func(c *core) { c.addNode("4-16", "3", karpv1.ConditionTypeDrifted) }
	for name, tc := range map[string]struct {
		quota            int
		reserved, hidden bool
		setUp            func(*core)
	}{
		"a drifted node on a full rack": {4, true, true, drifted},
		"there is room":                 {8, true, false, drifted},
		"the node is on-demand":         {4, false, false, drifted},
		"no node is drifted":            {4, true, false, func(c *core) { c.addNode("4-16", "3") }},
		"only another shape is full": {12, true, false, func(c *core) {
			c.addNode("8-32", "3")
			c.addNode("2-8", "1", karpv1.ConditionTypeDrifted)
		}},
		"the node is already being removed": {4, true, false, func(c *core) {
			claim, _ := c.addNode("4-16", "3", karpv1.ConditionTypeDrifted)
			c.later(0)
			c.cluster.MarkForDeletion(claim.Status.ProviderID)
		}},
		"the node is unready, but not yet due for repair": {4, true, false, func(c *core) {
			_, node := c.addNode("4-16", "3")
			c.damage(node, corev1.NodeReady, corev1.ConditionFalse)
		}},
		"the node is due only for a reboot": {4, true, false, func(c *core) {
			_, node := c.addNode("4-16", "3")
			c.damage(node, corev1.NodeReady, corev1.ConditionUnknown)
			c.later(11 * time.Minute)
		}},
		"the drifted node may not be disrupted": {4, true, false, func(c *core) {
			_, node := c.addNode("4-16", "3", karpv1.ConditionTypeDrifted)
			c.annotate(node, karpv1.DoNotDisruptAnnotationKey)
		}},
		"the damaged node may not be repaired": {4, true, false, func(c *core) {
			_, node := c.addNode("4-16", "3")
			c.damage(node, "ReadonlyFilesystem", corev1.ConditionTrue)
			c.annotate(node, karpv1.DoNotRepairAnnotationKey)
		}},
		"the NodePool is static": {4, true, false, func(c *core) {
			drifted(c)
			c.pool.Spec.Replicas = new(int64(1))
			must(c.t, c.kube.Update(c.ctx, c.pool))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCore(t, tc.quota, tc.reserved)
			tc.setUp(c)
			c.addPod("pending", "", "3500m")
			c.later(time.Minute)
			provisioner := c.provisioner(c.hiding())
			for controller, hidden := range map[string]bool{provisioner.Name(): false, disruptionController: tc.hidden} {
				pods, err := provisioner.GetPendingPods(injection.WithControllerName(c.ctx, controller))
				must(t, err)
				if (len(pods) == 0) != hidden {
					t.Errorf("the controller %s sees %d pending pods", controller, len(pods))
				}
			}
		})
	}
}
