//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

func (s *sim) capacityReadyPods(name string) (ready int) {
	for _, pod := range s.pods(name) {
		if pod.DeletionTimestamp == nil && podIsReady(pod) {
			ready++
		}
	}
	return ready
}

func (s *sim) capacityAwaitQuotaInUse(percent int) {
	s.t.Helper()
	s.eventually(fmt.Sprintf("%d%% of the vCPU quota is in use", percent), func() error {
		if state := s.Rack.State(); state.Used.CPUs*100 < state.Quota.CPUs*percent {
			return fmt.Errorf("%d of %d are", state.Used.CPUs, state.Quota.CPUs)
		}
		return nil
	})
}

func TestABurstOfThreeTimesTheQuotaFillsItAndResumes(t *testing.T) {
	t.Parallel()
	s := startSim(t, cluster.Options{Rack: rackWith(func(c *rack.Config) { c.Quota.CPUs, c.OtherUsage.CPUs = 150, 50 })})
	s.create(newNodeClass("default"), newNodePool("default"), newDeployment("burst", 160, "1900m", "4Gi"))
	s.capacityAwaitQuotaInUse(97)
	s.awaitEvent("QuotaExceeded", "vCPUs are needed")

	s.Rack.SetOtherUsage(rack.Resources{})
	s.capacityAwaitQuotaInUse(97)
	s.eventually("the nodes carry pods", func() error { return want("at least 65 are ready", s.capacityReadyPods("burst") >= 65, true) })
	s.must(want("requests refused for quota", s.Rack.Requests().WithResult("quota").Total(), 0))
}

func TestSmallerNodesLaunchWhenNoSledTakesLargeOnes(t *testing.T) {
	t.Parallel()
	s := startSim(t, cluster.Options{Rack: rackWith(func(c *rack.Config) {
		c.Quota.CPUs, c.Sleds = 64, []rack.SledGroup{{Count: 4, CPUs: 16}}
	})})
	s.create(newNodeClass("default"), newNodePool("default", "16-64", "32-128", "64-256"), newDeployment("web", 8, "7", "8Gi"))
	s.awaitEvent("NoSledFits", "--max-instance-size")
	s.awaitPods("web", 8)
	s.awaitClaims(4)
	state := s.Rack.State()
	s.must(errors.Join(want("instances", len(state.Instances), 4), want("disks", len(state.Disks), 4)))
}

func TestAFullRackRollsWithinItsBudgetsWhilePodsPend(t *testing.T) {
	t.Parallel()
	const nodes = 3
	s := startSim(t, cluster.Options{Rack: rackWith(func(c *rack.Config) { c.Quota.CPUs = 4 * nodes })})
	nodeClass, pool, web := newNodeClass("default"), newNodePool("default", "2-8", "4-16"), newDeployment("web", nodes, "3", "1Gi")
	pool.Spec.Disruption.Budgets = []karpv1.Budget{{Nodes: "1"}}
	urgent := &schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: "urgent"}, Value: 1}
	web.Spec.Template.Spec.PriorityClassName = urgent.Name
	s.create(nodeClass, pool, urgent, web, &policyv1.PodDisruptionBudget{
		ObjectMeta: web.ObjectMeta,
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: web.Spec.Selector, MinAvailable: new(intstr.FromInt32(nodes - 1))},
	})
	s.awaitPods("web", nodes)
	s.awaitClaims(nodes)

	// More of the same pods pend, and so do larger ones, which Karpenter plans for first, of this NodePool and another.
	other, batch := newNodePool("other", "4-16"), newDeployment("batch", 2, "3500m", "1Gi")
	other.Spec.Template.Spec.NodeClassRef.Name = nodeClass.Name
	batch.Spec.Template.Spec.NodeSelector = map[string]string{karpv1.NodePoolLabelKey: other.Name}
	s.create(other, batch, newDeployment("large", 2, "3500m", "1Gi"))
	s.scale(web, 4*nodes)
	image, err := s.Rack.AddImage(rack.Image{Name: "ubuntu-k8s-2"})
	s.must(err)
	s.awaitEvent("RollBlocked", "reservedCapacity: true")

	s.patch(nodeClass, `{"spec":{"reservedCapacity":true}}`)
	for rolled := 1; rolled <= nodes; rolled++ {
		s.eventually(fmt.Sprintf("%d nodes have the new image", rolled), func() error {
			s.must(want("the PDB holds", s.capacityReadyPods("web") >= nodes-1, true))
			fresh := 0
			for _, instance := range s.Rack.State().Instances {
				if instance.Image.ID == image.ID {
					fresh++
				}
			}
			return want("enough have it", fresh >= rolled, true)
		})
	}
	s.awaitClaims(nodes)
	s.eventually("the pods are back", func() error { return want("ready", s.capacityReadyPods("web"), nodes) })
	s.must(want("starts", s.Rack.Requests().Of("instance_start").Total(), 2*nodes))
}

func TestAStaticNodePoolOnAFullRackWaitsFillsUpAndRolls(t *testing.T) {
	t.Parallel()
	const fit, replicas = 2, 3
	s := startSim(t, cluster.Options{
		Rack:     rackWith(func(c *rack.Config) { c.Quota.CPUs, c.OtherUsage.CPUs = 4*replicas, 4*(replicas-fit) }),
		Provider: cluster.Extra{Args: []string{"--feature-gates=StaticCapacity=true"}},
	})
	nodeClass, pool := newNodeClass("default"), newNodePool("default", "4-16")
	nodeClass.Spec.ReservedCapacity = true
	pool.Spec.Replicas, pool.Spec.Disruption.Budgets = new(int64(replicas)), []karpv1.Budget{{Nodes: "1"}}
	s.create(nodeClass, pool)
	s.awaitEvent("QuotaExceeded", "vCPUs are needed")

	// Each refused claim has an Event of its own. Left to itself, Karpenter makes several a second.
	refused := func() int {
		var events corev1.EventList
		s.must(s.Client.List(s.ctx, &events, client.MatchingFields{"reason": "QuotaExceeded"}))
		return len(events.Items)
	}
	before := refused()
	s.consistently("the missing replica is tried once in 10 s at most", 25*time.Second, func() error {
		return want("few enough", refused()-before <= 3, true)
	})
	s.must(want("creates", s.Rack.Requests().Of("instance_create").Total(), fit))

	s.Rack.SetOtherUsage(rack.Resources{})
	s.awaitClaims(replicas)

	image, err := s.Rack.AddImage(rack.Image{Name: "ubuntu-k8s-2"})
	s.must(err)
	s.awaitEvent("RollBlocked", "require the capacity type reserved")
	s.refresh(pool)
	pool.Spec.Template.Spec.Requirements = append(pool.Spec.Template.Spec.Requirements, karpv1.NodeSelectorRequirementWithMinValues{
		Key: karpv1.CapacityTypeLabelKey, Operator: corev1.NodeSelectorOpIn, Values: []string{karpv1.CapacityTypeReserved},
	})
	requirements, err := json.Marshal(pool.Spec.Template.Spec.Requirements)
	s.must(err)
	s.patch(pool, `{"spec":{"template":{"spec":{"requirements":%s}}}}`, requirements)
	s.eventually("all nodes have the new image", func() error {
		instances, fresh := s.Rack.State().Instances, 0
		s.must(want("the budget holds", len(instances) >= replicas-1, true))
		for _, instance := range instances {
			if instance.Image.ID == image.ID {
				fresh++
			}
		}
		return want("nodes that have it", fresh, replicas)
	})
	s.awaitClaims(replicas)
	s.must(want("starts", s.Rack.Requests().Of("instance_start").Total(), 2*replicas))
	s.must(want("requests refused for quota", s.Rack.Requests().WithResult("quota").Total(), 0))
}

func TestConsolidationReplacesANodeOnceAndThenLeavesItAlone(t *testing.T) {
	t.Parallel()
	s := startSim(t, cluster.Options{})
	web := newDeployment("web", 4, "1500m", "1Gi")
	s.create(newNodeClass("default"), consolidating(newNodePool("default")), web)
	s.awaitPods("web", 4)
	s.scale(web, 1)
	s.eventually("one small node is left", func() error { return want("vCPUs", s.Rack.State().Used.CPUs, 2) })
	s.awaitClaims(1)
	// Karpenter looks every 10 s, and acts 15 s later.
	s.consistently("it is not swapped for its twin", 30*time.Second, func() error {
		return want("launches", s.Rack.Requests().Of("instance_create").Total(), 2)
	})
}
