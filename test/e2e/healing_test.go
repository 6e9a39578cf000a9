//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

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

func TestAFullRackRepairsANodeByRemovingItFirst(t *testing.T) {
	t.Parallel()
	s := startSim(t, cluster.Options{Rack: rackWith(func(c *rack.Config) { c.Quota.CPUs = 8 })})
	nodeClass := newNodeClass("default")
	nodeClass.Spec.ReservedCapacity = true
	s.create(nodeClass, newNodePool("default", "4-16"), newDeployment("web", 2, "3", "1Gi"))
	s.awaitPods("web", 2)
	s.awaitClaims(2)

	damaged := s.nodes()[0]
	s.must(s.Client.Status().Patch(s.ctx, &damaged, client.RawPatch(types.StrategicMergePatchType, fmt.Appendf(nil,
		`{"status":{"conditions":[{"type":"ReadonlyFilesystem","status":"True","reason":"FilesystemIsReadOnly","lastTransitionTime":%q}]}}`,
		time.Now().UTC().Format(time.RFC3339)))))
	s.eventually("the damaged node is gone", func() error {
		return want("it is there", slices.ContainsFunc(s.nodes(), func(node corev1.Node) bool { return node.Name == damaged.Name }), false)
	})
	s.awaitPods("web", 2)
	s.awaitClaims(2)
	starts := s.Rack.Requests().Of("instance_start")
	s.must(errors.Join(want("starts", starts.Total(), 3), want("starts refused for quota", starts.WithResult("quota").Total(), 0)))
}
