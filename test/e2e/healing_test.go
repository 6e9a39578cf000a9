//go:build e2e

package e2e

import (
	"errors"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

func TestADeadNodeIsReplacedUnderAStatefulSetWithABlockingBudget(t *testing.T) {
	t.Parallel()
	s := startSim(t, cluster.Options{Provider: cluster.Extra{Args: []string{
		"--replace-dead-after=5s", "--gc-grace-period=5s", "--feature-gates=NodeRepair=false",
	}}})
	template := newDeployment("db", 1, "1", "1Gi")
	db := &appsv1.StatefulSet{
		ObjectMeta: template.ObjectMeta,
		Spec:       appsv1.StatefulSetSpec{Selector: template.Spec.Selector, Template: template.Spec.Template},
	}
	budget := &policyv1.PodDisruptionBudget{
		ObjectMeta: template.ObjectMeta,
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: template.Spec.Selector, MaxUnavailable: new(intstr.FromInt32(0))},
	}
	pool := newNodePool("default", "4-16")
	s.create(newNodeClass("default"), pool, db, budget)
	s.awaitPods("db", 1)
	dead := s.awaitClaims(1)[0]
	deadInstance := s.instanceOf(dead.Status.ProviderID)

	s.must(s.Rack.Stick(rack.Stuck{State: rack.Failed}))
	s.must(s.Rack.FailInstance(deadInstance.ID))
	s.awaitEvent("DeadNodeReplaced", deadInstance.ID)
	s.eventually("the pod has left the dead node", func() error {
		if pods := s.pods("db"); len(pods) != 1 || pods[0].Spec.NodeName == dead.Status.NodeName {
			return errors.New("it has not")
		}
		return nil
	})
	s.awaitPods("db", 1)
	s.awaitClaims(1)
	s.must(want("instances", len(s.Rack.State().Instances), 1))

	// The same cluster then loses a claim to a removed finalizer.
	s.remove(db, budget)
	s.awaitPods("db", 0)
	lost := s.claims()[0]
	s.Provider.Kill()
	node := s.nodes()[0]
	s.patch(&lost, `{"metadata":{"finalizers":null}}`)
	s.patch(&node, `{"metadata":{"finalizers":null}}`)
	s.must(s.Rack.PowerOff(s.instanceOf(lost.Status.ProviderID).ID))
	s.remove(&lost, &node, pool)
	s.must(s.Provider.Restart())
	s.awaitEvent("OrphanCollected", lost.Name)
	s.awaitEmptyRack()
}
