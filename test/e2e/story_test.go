//go:build e2e

package e2e

import (
	"errors"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

func TestDemoTellsTheWholeStory(t *testing.T) {
	t.Parallel()
	demo := exec.CommandContext(t.Context(), simulatorProgram(t), "demo", "--dir", t.TempDir())
	// Outside the checkout it has nothing to rely on but the programs beside it.
	demo.Dir = t.TempDir()
	output, err := demo.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	rest := string(output)
	for _, step := range []string{
		"Pods are pending", "Instances are running", "Nodes have joined", "The CCM has initialised them", "Pods are running",
		"It has a floating IP: 198.18.", "Consolidation has removed nodes", "still served", "as empty as it began",
	} {
		var found bool
		if _, rest, found = strings.Cut(rest, step); !found {
			t.Fatalf("%q is missing or out of order:\n%s", step, output)
		}
	}
}

func TestPodsInInstancesAndAnAddressOut(t *testing.T) {
	t.Parallel()
	s := startSim(t, cluster.Options{})
	nodeClass, pool := newNodeClass("default"), consolidating(newNodePool("default", "4-16"))
	web, service := newDeployment("web", 6, "1500m", "1Gi"), newLoadBalancer("web", 80)

	s.create(web, service, nodeClass, pool)
	s.awaitPods("web", 6)
	for _, claim := range s.awaitClaims(3) {
		s.wantNodeAsClaimed(claim)
	}
	s.awaitReadyEndpoints("web", 6)
	address, _ := s.awaitHolder(service)

	s.scale(web, 1)
	s.awaitClaims(1)
	s.awaitPods("web", 1)
	kept, _ := s.awaitHolder(service)
	s.must(errors.Join(want("address", kept, address), want("instances", len(s.Rack.State().Instances), 1)))

	s.remove(service, web, pool, nodeClass)
	s.awaitEmptyRack()
	s.eventually("no Node is left", func() error { return want("Nodes", len(s.nodes()), 0) })
}

// wantNodeAsClaimed compares what the provider predicted with what the guest and the CCM then reported.
func (s *sim) wantNodeAsClaimed(claim karpv1.NodeClaim) {
	s.t.Helper()
	node := &corev1.Node{}
	node.Name = claim.Status.NodeName
	s.refresh(node)
	instance := s.instanceOf(node.Spec.ProviderID)
	s.must(errors.Join(
		want("taints", len(node.Spec.Taints), 0),
		want("address", node.Status.Addresses[indexOfInternalIP(node)].Address, instance.NICs[0].IPv4.String()),
		want("SSH keys", len(instance.SSHKeys), 0),
		want("zone", node.Labels[corev1.LabelTopologyZone], "sim"),
	))
	for key, value := range claim.Labels {
		s.must(want("label "+key, node.Labels[key], value))
	}
	for name, predicted := range claim.Status.Allocatable {
		if actual := node.Status.Allocatable[name]; actual.Cmp(predicted) < 0 || float64(actual.MilliValue()) > 1.1*float64(predicted.MilliValue()) {
			s.t.Errorf("allocatable %s is %s, but %s was predicted", name, &actual, &predicted)
		}
	}
}

func indexOfInternalIP(node *corev1.Node) int {
	return max(0, slices.IndexFunc(node.Status.Addresses, func(a corev1.NodeAddress) bool { return a.Type == corev1.NodeInternalIP }))
}

func (s *sim) awaitReadyEndpoints(service string, count int) {
	s.t.Helper()
	s.eventually(service+" has its endpoints", func() error {
		var list discoveryv1.EndpointSliceList
		s.must(s.Client.List(s.ctx, &list, client.MatchingLabels{discoveryv1.LabelServiceName: service}))
		addresses := map[string]bool{}
		for _, slice := range list.Items {
			for _, endpoint := range slice.Endpoints {
				if *endpoint.Conditions.Ready {
					addresses[endpoint.Addresses[0]] = true
				}
			}
		}
		return want("ready addresses", len(addresses), count)
	})
}

func TestNewImageReplacesEachNodeOnce(t *testing.T) {
	t.Parallel()
	const nodes = 3
	s := startSim(t, cluster.Options{})
	s.create(newNodeClass("default"), newNodePool("default", "2-8"), onePerNode(newDeployment("web", nodes, "1", "1Gi")))
	s.awaitPods("web", nodes)
	s.awaitClaims(nodes)

	s.Rack.ResetRequests()
	image, err := s.Rack.AddImage(rack.Image{Name: "ubuntu-k8s-next"})
	s.must(err)
	replacedOnce := func() error {
		instances, requests := s.Rack.State().Instances, s.Rack.Requests()
		err := errors.Join(
			want("instances", len(instances), nodes),
			want("creates", requests.Of("instance_create").Total(), nodes),
			want("deletes", requests.Of("instance_delete").Total(), nodes),
		)
		for _, instance := range instances {
			err = errors.Join(err, want("image of "+instance.Name, instance.Image.ID, image.ID))
		}
		return err
	}
	s.eventually("every node has the new image", replacedOnce)
	s.awaitPods("web", nodes)
	// Karpenter looks for drifted nodes every 10 s.
	s.consistently("no node is replaced again", 15*time.Second, replacedOnce)
	for _, claim := range s.awaitClaims(nodes) {
		s.must(want(claim.Name+" is drifted", claim.StatusConditions().IsTrue(karpv1.ConditionTypeDrifted), false))
	}
}

func TestLaunchIsTwoWritesAndRemovalThree(t *testing.T) {
	t.Parallel()
	s := startSim(t, cluster.Options{})
	// The pool's first node also makes its anti-affinity group.
	web := onePerNode(newDeployment("web", 1, "1", "1Gi"))
	s.create(newNodeClass("default"), newNodePool("default", "2-8"), web)
	first := s.awaitClaims(1)[0]

	s.Rack.ResetRequests()
	s.scale(web, 2)
	claims := s.awaitClaims(2)
	s.wantWrites(map[string]int{"instance_create": 1, "instance_start": 1})
	s.must(want("field managers of a NodeClaim", len(first.ManagedFields), 0))

	s.scale(web, 0)
	s.awaitPods("web", 0)
	s.Rack.ResetRequests()
	s.remove(&claims[slices.IndexFunc(claims, func(claim karpv1.NodeClaim) bool { return claim.Name != first.Name })])
	s.awaitClaims(1)
	s.wantWrites(map[string]int{"instance_stop": 1, "instance_delete": 1, "disk_delete": 1})
	s.must(want("disks", len(s.Rack.State().Disks), 1))
}

func (s *sim) wantWrites(wanted map[string]int) {
	s.t.Helper()
	writes, got, total := s.Rack.Requests().Writes(), map[string]int{}, 0
	for operation, count := range wanted {
		got[operation] = writes.Of(operation).Total()
		total += count
	}
	if diff := cmp.Diff(wanted, got); diff != "" || writes.Total() != total {
		s.t.Errorf("writes (-want +got):\n%s\nall of them: %v", diff, writes)
	}
}
