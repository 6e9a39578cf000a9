//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

func TestImageThatLosesMemoryCostsOneLaunch(t *testing.T) {
	t.Parallel()
	s := startSim(t, cluster.Options{Rack: rackWith(func(c *rack.Config) { c.Images[0].MemoryLoss = 300 << 20 })})
	nodeClass := newNodeClass("default")
	// A 2-4 is predicted to have 3399 MiB for pods, and a 2-8 7295.
	s.create(nodeClass, consolidating(newNodePool("default", "2-4", "2-6", "2-8", "2-12")), newDeployment("small", 1, "1500m", "3300Mi"))
	s.awaitPods("small", 1)
	s.must(want("launches", s.Rack.Requests().Of("instance_create").Total(), 2))
	s.must(want("type", s.awaitClaims(1)[0].Labels[corev1.LabelInstanceTypeStable], "2-6"))

	s.must(s.Provider.Restart())
	s.create(newDeployment("large", 1, "1500m", "7200Mi"))
	s.awaitPods("large", 1)
	s.must(want("launches", s.Rack.Requests().Of("instance_create").Total(), 3))
	for _, claim := range s.awaitClaims(2) {
		node := &corev1.Node{}
		node.Name = claim.Status.NodeName
		s.refresh(node)
		for name, predicted := range claim.Status.Allocatable {
			got, margin := node.Status.Allocatable[name], 1.02
			if name == corev1.ResourceEphemeralStorage {
				margin = 1.05 // Images differ in partitions and file systems.
			}
			if ratio := got.AsApproximateFloat64() / predicted.AsApproximateFloat64(); ratio < 1 || ratio > margin {
				t.Errorf("%s has %s of %s, and %s was predicted", node.Name, &got, name, &predicted)
			}
		}
	}
}

func TestBadImageLeavesWorkingNodes(t *testing.T) {
	t.Parallel()
	s := startSim(t, cluster.Options{})
	nodeClass, web := newNodeClass("default"), onePerNode(newDeployment("web", 3, "1", "1Gi"))
	s.create(nodeClass, newNodePool("default", "2-4"), web)
	s.awaitPods("web", 3)
	working := s.awaitClaims(3)
	stay := func() error {
		var errs []error
		for _, claim := range working {
			s.refresh(&claim)
			errs = append(errs, want("deletion of "+claim.Name, claim.DeletionTimestamp, nil))
		}
		return errors.Join(errs...)
	}
	// The timeout is short only while no node is meant to join.
	restartWith := func(args ...string) {
		s.Provider.Kill()
		s.must(s.StartProvider(s.ctx, cluster.Extra{Args: args}))
	}
	restartWith("--join-timeout=3s")

	_, err := s.Rack.AddImage(rack.Image{Name: "ubuntu-k8s-bad", NeverJoins: true})
	s.must(err)
	s.eventually("the NodeClass falls back to the older image", func() error {
		s.must(stay())
		s.refresh(nodeClass)
		if joining := nodeClass.StatusConditions().Get(v1alpha1.ConditionNodesJoining); !joining.IsFalse() || !strings.Contains(joining.Message, "ubuntu-k8s-bad") {
			return fmt.Errorf("NodesJoining is %+v", joining)
		}
		return want("image", nodeClass.Status.Image.Name, "ubuntu-k8s")
	})
	s.awaitEvent("JoinFailed", "The end of its serial console")
	s.eventually("no instance of the bad image is left", func() error {
		isBad := func(instance rack.Instance) bool { return instance.Image.Name == "ubuntu-k8s-bad" }
		return want("one is left", slices.ContainsFunc(s.Rack.State().Instances, isBad), false)
	})

	// Karpenter may have launched a spare for each node that it meant to replace. Seven pods need a new node even so.
	restartWith()
	s.scale(web, 7)
	s.awaitPods("web", 7)
	for _, claim := range s.awaitClaims(7) {
		s.must(want("drift of "+claim.Name, claim.StatusConditions().IsTrue(karpv1.ConditionTypeDrifted), false))
	}
	s.consistently("the working nodes stay", 2*time.Second, stay)
}
