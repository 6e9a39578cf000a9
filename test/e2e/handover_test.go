//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

const stageLabel = "kwok.x-k8s.io/stage"

// readyAfter makes an app's pods ready once they have run for a while, and returns the nodes of those that are.
func (s *sim) readyAfter(app string, delay time.Duration) (nodes []string) {
	for _, pod := range s.pods(app) {
		if pod.Labels[stageLabel] != "" && pod.Status.StartTime != nil && time.Since(pod.Status.StartTime.Time) >= delay {
			patch := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"metadata":{"labels":{%q:null}}}`, stageLabel))
			s.must(client.IgnoreNotFound(s.Client.Patch(s.ctx, &pod, patch)))
		}
		if pod.DeletionTimestamp == nil && podIsReady(pod) {
			nodes = append(nodes, pod.Spec.NodeName)
		}
	}
	return nodes
}

// rollImage adds a newer image, and returns a check that the given number of instances is left, all on it.
func (s *sim) rollImage(count int) func() error {
	_, err := s.Rack.AddImage(rack.Image{Name: "ubuntu-k8s-next"})
	s.must(err)
	return func() error {
		instances := s.Rack.State().Instances
		old := slices.ContainsFunc(instances, func(instance rack.Instance) bool { return instance.Image.Name != "ubuntu-k8s-next" })
		return errors.Join(want("an old instance is left", old, false), want("enough instances", len(instances) >= count, true))
	}
}

func TestARollKeepsTwoLocalServicesOnOnePortServed(t *testing.T) {
	t.Parallel()
	const podStart = 8 * time.Second
	s := startSim(t, cluster.Options{})
	pool, apps := newNodePool("default", "2-4"), []string{"one", "two"}
	pool.Spec.Disruption.Budgets = []karpv1.Budget{{Nodes: "1"}}
	s.create(newNodeClass("default"), pool)
	services := map[string]*corev1.Service{}
	for _, app := range apps {
		deployment := onePerNode(newDeployment(app, 2, "500m", "256Mi"))
		deployment.Spec.Template.Labels = map[string]string{"app": app, stageLabel: "unhealthy"}
		services[app] = newLoadBalancer(app, 443)
		services[app].Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
		s.create(deployment, services[app], &policyv1.PodDisruptionBudget{
			ObjectMeta: services[app].ObjectMeta,
			Spec:       policyv1.PodDisruptionBudgetSpec{Selector: deployment.Spec.Selector, MinAvailable: new(intstr.FromInt32(1))},
		})
	}
	addresses := map[string]string{}
	for _, app := range apps {
		s.eventually(app+" is ready", func() error { return want("ready pods", len(s.readyAfter(app, 0)), 2) })
	}
	for _, app := range apps {
		addresses[app], _ = s.awaitHolder(services[app])
	}

	rolled := s.rollImage(2)
	s.eventually("both nodes are replaced", func() error {
		for _, app := range apps {
			// The address is read on both sides of the pods, so that a move in between is not taken for a gap.
			before := s.holderOf(addresses[app])
			if ready := s.readyAfter(app, podStart); before != "" && !slices.Contains(ready, before) && before == s.holderOf(addresses[app]) {
				t.Fatalf("%s is held by %s, and has ready pods on %v", app, before, ready)
			}
		}
		return rolled()
	})
	for _, app := range apps {
		s.awaitHolder(services[app])
	}
	var events corev1.EventList
	s.must(s.Client.List(s.ctx, &events))
	// Any other move is a failover, or of an address that had no holder.
	for _, event := range events.Items {
		if event.Reason == "FloatingIPMoved" && !strings.HasSuffix(event.Message, "being removed") && !strings.HasSuffix(event.Message, "needed for another Service") {
			t.Errorf("%s: %s", event.InvolvedObject.Name, event.Message)
		}
	}
	s.awaitEvent("FloatingIPMoved", "needed for another Service")
}

// holderOf returns the name of a floating IP's instance, or nothing.
func (s *sim) holderOf(address string) string {
	for _, ip := range s.Rack.State().FloatingIPs {
		if instance, found := s.Rack.Instance(ip.InstanceID); found && ip.IP.String() == address {
			return instance.Name
		}
	}
	return ""
}

func TestMoreAddressesThanANodeHoldsOutlastConsolidationAndDrift(t *testing.T) {
	t.Parallel()
	const count = 40
	s := startSim(t, cluster.Options{})
	web := onePerNode(newDeployment("web", 2, "500m", "256Mi"))
	s.create(newNodeClass("default"), consolidating(newNodePool("default", "2-4")), web)
	s.awaitPods("web", 2)
	for i := range int32(count) {
		// With a selector that matches no pod, it would not be worth keeping a node for.
		service := newLoadBalancer(fmt.Sprint("service-", i), 8000+i)
		service.Spec.Selector = nil
		s.create(service)
	}
	attached := func() error {
		free := func(ip rack.FloatingIP) bool { return ip.InstanceID == "" }
		return want("attached addresses", len(slices.DeleteFunc(s.Rack.State().FloatingIPs, free)), count)
	}
	s.eventually("all are attached", attached)
	s.remove(web)
	s.Rack.ResetRequests()
	// Karpenter looks for a consolidation every 10 s, and confirms it after 15 s.
	s.consistently("both nodes stay", 30*time.Second, func() error {
		return want("stops and detaches", s.Rack.Requests().Of("instance_stop", "floating_ip_detach").Total(), 0)
	})

	var stranded atomic.Int32
	s.Rack.SetHook(func(call rack.Call) error {
		for _, instance := range s.Rack.State().Instances {
			if call.Operation == "instance_stop" && call.Done && instance.State != rack.Running {
				stranded.Add(int32(len(instance.FloatingIPs)))
			}
		}
		return nil
	})
	s.eventually("both nodes are replaced", s.rollImage(2))
	s.eventually("all are attached", attached)
	s.must(want("addresses on instances that were stopped", stranded.Load(), 0))
}
