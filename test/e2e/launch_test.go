//go:build e2e

package e2e

import (
	"errors"
	"sync/atomic"
	"testing"

	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

func TestAHungCreateDoesNotHoldUpAnotherWorkload(t *testing.T) {
	t.Parallel()
	s := startSim(t, cluster.Options{Provider: cluster.Extra{Args: []string{"--max-concurrent-launches=1"}}})
	// The rack accepts the first create, and then neither answers nor finishes it.
	s.must(s.Rack.Stick(rack.Stuck{State: rack.Creating, Times: 1}))
	var hung atomic.Bool
	s.Rack.SetHook(func(call rack.Call) error {
		if call.Operation == "instance_create" && call.Done && hung.CompareAndSwap(false, true) {
			<-t.Context().Done()
		}
		return nil
	})
	other, second := newNodePool("other", "2-8"), newDeployment("second", 1, "1", "1Gi")
	other.Spec.Template.Spec.NodeClassRef.Name = "default"
	second.Spec.Template.Spec.NodeSelector = map[string]string{karpv1.NodePoolLabelKey: other.Name}
	s.create(newNodeClass("default"), newNodePool("default", "4-16"), other, newDeployment("first", 1, "3", "1Gi"))
	s.eventually("the create hangs", func() error { return want("hung", hung.Load(), true) })

	s.create(second)
	s.awaitPods("second", 1)
	s.must(want("NodeClaims, with the first still waiting", len(s.claims()), 2))

	// Another process finishes the queued start.
	s.Provider.Kill()
	s.Rack.ClearFaults()
	s.must(s.Provider.Restart())
	s.awaitPods("first", 1)
	s.awaitClaims(2)
	s.must(errors.Join(want("instances", len(s.Rack.State().Instances), 2), want("starts", s.Rack.Requests().Of("instance_start").Total(), 2)))
}

func TestASledThatIsOffDoesNotStopANodePool(t *testing.T) {
	t.Parallel()
	s := startSim(t, cluster.Options{Rack: rackWith(func(c *rack.Config) { c.Sleds = []rack.SledGroup{{Count: 3}} })})
	web := onePerNode(newDeployment("web", 2, "1", "1Gi"))
	s.create(newNodeClass("default"), newNodePool("default", "2-8"), web)
	s.awaitPods("web", 2)
	instances := s.Rack.State().Instances
	dead := 0 + 1 + 2 - instances[0].Sled - instances[1].Sled
	s.must(s.Rack.LoseSled(dead))

	s.scale(web, 3)
	s.awaitPods("web", 3)
	s.awaitEvent("StartFailed", "restore or expunge the sled")
	s.awaitEvent("NotSpread")
	s.must(want("at most two starts failed", s.Rack.Requests().Of("instance_create").Total() <= 5, true))

	s.must(s.Rack.ExpungeSled(dead))
	s.awaitClaims(3)
	state := s.Rack.State()
	s.must(errors.Join(want("instances", len(state.Instances), 3), want("disks", len(state.Disks), 3), want("groups", len(state.Groups), 1)))
}
