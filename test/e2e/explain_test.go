//go:build e2e

package e2e

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

// explains waits for explain to give a reason for the one pod of a Deployment.
func (s *sim) explains(app string, texts ...string) {
	s.t.Helper()
	s.eventually("explain says "+texts[0], func() error {
		pods := s.pods(app)
		if len(pods) != 1 {
			return want("pods", len(pods), 1)
		}
		return s.pluginSays("explain pod/"+pods[0].Name, 0, append([]string{}, texts...)...)
	})
}

// Each step does only what explain's fix says. So a reason is shown to be true by the next one, or by what the provider then does.
func TestDoingWhatExplainSaysGetsTheProviderToAct(t *testing.T) {
	t.Parallel()
	s := startSim(t, cluster.Options{Rack: rackWith(func(c *rack.Config) { c.Quota.CPUs = 16 })})
	nodeClass, pool := newNodeClass("default"), newNodePool("default", "2-8", "4-16", "32-128")
	pool.Spec.Limits = karpv1.Limits{corev1.ResourceCPU: resource.MustParse("2")}
	pool.Spec.Template.Spec.Taints = []corev1.Taint{{Key: "team", Effect: corev1.TaintEffectNoSchedule}}
	budget := &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "web"},
		Spec:       policyv1.PodDisruptionBudgetSpec{MinAvailable: new(intstr.FromInt32(1)), Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "web"}}},
	}
	s.create(nodeClass, pool, budget, newDeployment("web", 1, "3", "1Gi"), newDeployment("large", 1, "20", "1Gi"))

	s.explains("web", "TaintNotTolerated", "team:NoSchedule")
	s.patch(pool, `{"spec": {"template": {"spec": {"taints": null}}}}`)
	s.explains("web", "LimitReached", "a node of shape 4-16 would exceed its limit of 2 vCPUs")
	s.must(want("NodeClaims", len(s.claims()), 0))
	s.patch(pool, `{"spec": {"limits": null}}`)
	s.awaitPods("web", 1)
	old := s.awaitClaims(1)[0]
	s.must(want("shape", old.Labels[corev1.LabelInstanceTypeStable], "4-16"))
	s.explains("large", "QuotaExceeded", "shape 32-128 would do")

	s.patch(nodeClass, `{"spec": {"bootDisk": {"size": "50Gi"}}}`)
	s.eventually("explain and status name the budget", func() error {
		const reason = "PodDisruptionBudget default/web allows no eviction"
		return errors.Join(s.pluginSays("explain node/"+old.Status.NodeName, 0, "it has drifted", reason), s.pluginSays("status", 0, "0 of 1 node up to date", reason))
	})
	s.awaitEvent("DisruptionBlocked", "default/web")
	s.remove(budget)
	s.eventually("the node is being replaced", func() error {
		for _, claim := range s.claims() {
			if claim.Name != old.Name {
				return nil
			}
		}
		return errors.New("there is no other NodeClaim")
	})
}
