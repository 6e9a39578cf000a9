//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

func withFixedNodes(count int) *rack.Config {
	return rackWith(func(config *rack.Config) { config.FixedNodes = []rack.FixedNode{{Name: "node", Count: count}} })
}

// initialiseAsOxide does to a Node what Oxide's cloud controller manager would have.
func (s *sim) initialiseAsOxide(name string) rack.Instance {
	s.t.Helper()
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
	s.eventually(name+" has joined", func() error { return s.Client.Get(s.ctx, client.ObjectKeyFromObject(node), node) })
	instance, _ := s.Rack.Instance(name)
	s.patch(node, `{"metadata":{"labels":{"node.kubernetes.io/instance-type":"4-16"}},"spec":{"providerID":"oxide://%s","taints":null}}`, instance.ID)
	addresses := fmt.Appendf(nil, `{"status":{"addresses":[{"type":"Hostname","address":%q},{"type":"InternalIP","address":%q}]}}`, name, instance.NICs[0].IPv4)
	s.must(s.Client.Status().Patch(s.ctx, node, client.RawPatch(client.Merge.Type(), addresses)))
	return instance
}

// wantNarrowRolesNamed starts the CCM as an account with too few permissions, as after changing only the image.
func (s *sim) wantNarrowRolesNamed() {
	s.t.Helper()
	s.create(&corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "narrow"}})
	kubeconfig, err := s.KubeconfigFor(s.ctx, metav1.NamespaceDefault, "narrow")
	s.must(err)
	program, err := cluster.FindProgram("oxide-cloud-controller-manager")
	s.must(err)
	ctx, cancel := context.WithTimeout(s.ctx, patience)
	defer cancel()
	command := exec.CommandContext(ctx, program, "--cloud-provider=oxide", "--secure-port=0", "--kubeconfig="+kubeconfig)
	command.Env = s.Env()
	if output, err := command.CombinedOutput(); err == nil || !strings.Contains(string(output), "list endpointslices.discovery.k8s.io") {
		s.t.Fatalf("the CCM ended with %v and said:\n%s", err, output)
	}
}

func TestMovingFromOxidesControllerChangesNoAddress(t *testing.T) {
	t.Parallel()
	config := withFixedNodes(3)
	config.Pools = append(config.Pools, rack.Pool{Name: "private", CIDR: "10.99.0.0/24"})
	s := startSim(t, cluster.Options{Rack: config, Without: cluster.CRDs | cluster.CCM})
	holder := s.initialiseAsOxide("node-1")
	s.initialiseAsOxide("node-2")
	s.initialiseAsOxide("node-3")

	var services []*corev1.Service
	for i, existing := range []struct {
		name        string
		annotations map[string]string
		address     rack.Address
	}{
		{"web", nil, rack.Address{}},
		{"pooled", map[string]string{"oxide.computer/floating-ip-pool": "private"}, rack.Address{Pool: "private"}},
		{"pinned", map[string]string{"oxide.computer/floating-ip": "10.99.0.50"}, rack.Address{IP: "10.99.0.50"}},
		{strings.Repeat("long-", 11) + "name", map[string]string{"oxide.computer/floating-ip-version": "v4"}, rack.Address{}},
	} {
		name := "kubernetes-default-" + existing.name
		address := existing.address
		address.Name, address.Description, address.Instance = strings.TrimRight(name[:min(len(name), 63)], "-"), "Managed by oxide-cloud-controller-manager.", holder.ID
		ip, err := s.Rack.AddFloatingIP(address)
		s.must(err)
		service := newLoadBalancer(existing.name, int32(8000+i))
		service.Annotations, service.Finalizers = existing.annotations, []string{"service.kubernetes.io/load-balancer-cleanup"}
		s.create(service)
		service.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{
			{IP: ip.IP.String(), IPMode: new(corev1.LoadBalancerIPModeProxy)}, {IP: holder.NICs[0].IPv4.String()},
		}
		s.must(s.Client.Status().Update(s.ctx, service))
		services = append(services, service)
	}
	before := s.Rack.State().FloatingIPs

	s.wantNarrowRolesNamed()
	s.must(s.StartCCM(s.ctx, cluster.Extra{}))
	for _, service := range services {
		status := service.Status.LoadBalancer.DeepCopy()
		s.eventually(service.Name+" is adopted", func() error {
			s.refresh(service)
			return want("ready", len(service.Status.Conditions) == 1 && service.Status.Conditions[0].Status == metav1.ConditionTrue, true)
		})
		s.must(want("the change in its status", cmp.Diff(*status, service.Status.LoadBalancer), ""))
	}
	s.awaitEvent("EnsuredLoadBalancer")
	s.eventually("the Nodes are labelled", func() error { return want("project", s.nodes()[2].Labels["k8s.oxide/project"], "demo") })
	writes := s.Rack.Requests().Writes()
	s.must(want("writes other than marks", writes.Total()-writes.Of("floating_ip_update").Total(), 0))
	for i, ip := range s.Rack.State().FloatingIPs {
		ip.Description = before[i].Description
		s.must(want("address", ip, before[i]))
	}

	// This is what kubectl replace does.
	s.patch(services[0], `{"metadata":{"finalizers":null}}`)
	s.eventually("the finalizer is back", func() error {
		s.refresh(services[0])
		return want("finalizers", len(services[0].Finalizers), 1)
	})

	s.remove(services[0], services[1], services[2])
	s.patch(services[3], `{"spec":{"type":"ClusterIP"}}`)
	s.eventually("the addresses are freed", func() error {
		s.refresh(services[3])
		return errors.Join(want("addresses", len(s.Rack.State().FloatingIPs), 0), want("finalizers", len(services[3].Finalizers), 0))
	})
}

func TestServicesOnOnePortGrowTheClusterAndHoldIt(t *testing.T) {
	t.Parallel()
	s := startSim(t, cluster.Options{CCM: cluster.Extra{Args: []string{"--firewall-mode=Frontend"}}})
	pool := consolidating(newNodePool("default", "2-4"))
	services := []*corev1.Service{newLoadBalancer("one", 443), newLoadBalancer("two", 443), newLoadBalancer("three", 443)}
	s.create(newNodeClass("default"), pool, services[0], services[1], services[2])

	holders := func() map[string]bool {
		holders := map[string]bool{}
		for _, service := range services {
			_, holder := s.awaitHolder(service)
			holders[holder.Name] = true
		}
		return holders
	}
	s.must(want("holders", len(holders()), 3))
	s.awaitClaims(3)
	s.Rack.ResetRequests()
	// Karpenter looks for a consolidation every 10 s, and confirms it after 15 s.
	s.consistently("no node goes and no address moves", 35*time.Second, func() error {
		return want("stops and detaches", s.Rack.Requests().Of("instance_stop", "floating_ip_detach").Total(), 0)
	})

	s.remove(services[0])
	services = services[1:]
	s.eventually("a node has gone", func() error { return want("instances", len(s.Rack.State().Instances), 2) })
	s.must(want("holders", len(holders()), 2))
	s.remove(services[0], services[1], pool)
	s.awaitEmptyRack()
}

func TestAddressLeavesAConsolidatedNodeBeforeItStops(t *testing.T) {
	t.Parallel()
	s := startSim(t, cluster.Options{})
	first, service := newDeployment("first", 1, "1", "1Gi"), newLoadBalancer("web", 443)
	s.create(newNodeClass("default"), consolidating(newNodePool("default", "2-4")), first, service)
	address, holder := s.awaitHolder(service)
	s.awaitPods("first", 1)
	staying := newDeployment("web", 1, "1", "1Gi")
	staying.Spec.Template.Annotations = map[string]string{"karpenter.sh/do-not-disrupt": "true"}
	s.create(staying)
	s.awaitPods("web", 1)
	s.awaitClaims(2)

	var stoppedHolding atomic.Bool
	s.Rack.SetHook(func(call rack.Call) error {
		if instance, _ := s.Rack.Instance(holder.ID); call.Operation == "instance_stop" && !call.Done && len(instance.FloatingIPs) > 0 {
			stoppedHolding.Store(true)
		}
		return nil
	})
	s.remove(first)
	s.eventually("the holder has gone", func() error {
		_, found := s.Rack.Instance(holder.ID)
		return want("found", found, false)
	})
	moved, _ := s.awaitHolder(service)
	s.must(errors.Join(want("address", moved, address), want("stopped with the address on it", stoppedHolding.Load(), false)))
	s.awaitEvent("FloatingIPMoved", "being removed")

	// A controller that cannot move the address delays a deletion, but does not block it.
	s.must(s.Rack.Inject(rack.Fault{UserAgent: "oxide-cloud-controller-manager", Status: http.StatusServiceUnavailable}))
	last := s.awaitClaims(1)[0]
	s.remove(staying, &last)
	s.eventually("the last node has gone", func() error { return want("instances", len(s.Rack.State().Instances), 0) })
}
