package loadbalancer

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/plan"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

func TestLocalAddressFollowsThePod(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a", "b", "c")
		w.setEndpoints("web", "c")
		w.must(want("holder", w.serve("web", 443, local), "c"))
		ip := w.address("web").IP
		for i, node := range []string{"a", "b", "c", "a", "b"} {
			if i == 2 {
				w.setEndpoints("web")
				w.wantEvent("NoNodeForFloatingIP", "3 without a ready endpoint")
			}
			w.setEndpoints("web", node)
			w.within(time.Second, w.served("web", node))
			w.must(want("address", w.address("web").IP, ip))
		}
	})
}

func TestLocalMoveIsPlannedWhileTheOldPodStillServes(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a", "b")
		w.setEndpoints("web", "a")
		w.serve("web", 443, local)
		slices := w.kube.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault)
		slice, err := slices.Get(w.t.Context(), "web", metav1.GetOptions{})
		w.must(err)
		slice.Endpoints = []discoveryv1.Endpoint{
			{NodeName: new("a"), Conditions: discoveryv1.EndpointConditions{Ready: new(false), Serving: new(true)}},
			{NodeName: new("b")},
		}
		_, err = slices.Update(w.t.Context(), slice, metav1.UpdateOptions{})
		w.must(err)
		w.wait(time.Second)
		w.must(errors.Join(want("holder", w.holder("web"), "a"), want("entries in the status", len(shown(w.service("web"))), 3)))
		w.within(time.Second, w.served("web", "b"))
	})
}

func TestLocalServicesOnOnePortCanSwapNodes(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a", "b")
		w.setEndpoints("one", "a")
		w.setEndpoints("two", "b")
		w.serve("one", 443, local)
		w.serve("two", 443, local)
		w.setEndpoints("one", "b")
		w.setEndpoints("two", "a")
		w.within(time.Second, func() error { return errors.Join(w.served("one", "b")(), w.served("two", "a")()) })
	})
}

func TestServicesOnOnePortNeedANodeEach(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a", "b")
		w.serve("one", 443)
		w.serve("two", 443)
		w.serve("quic", 443, func(s *corev1.Service) { s.Spec.Ports[0].Protocol = corev1.ProtocolUDP })
		w.addService("three", 443)
		w.wantEvent("three Warning NoNodeForFloatingIP", "2 with a port taken by another Service")
		w.must(want("reason", w.condition("three").Reason, plan.ReasonNoNode))
		if err := w.ensure(w.t.Context(), w.service("three")); err == nil || !strings.Contains(err.Error(), "0/2 nodes") {
			t.Errorf("Ensure: %v", err)
		}
		w.within(time.Second, w.hasPlaceholders("oxide-port-placeholder-tcp-443=3"))

		w.addNodes("c")
		w.must(w.served("three", "c")())
		w.must(w.ensure(w.t.Context(), w.service("three")))
		w.deleteService("one")
		w.within(time.Second, w.hasPlaceholders("oxide-port-placeholder-tcp-443=2"))
		w.deleteService("two")
		w.within(time.Second, w.hasPlaceholders())
	})
}

func (w *world) placeholders() []appsv1.Deployment {
	list, err := w.kube.AppsV1().Deployments("").List(w.t.Context(), metav1.ListOptions{})
	w.must(err)
	return list.Items
}

func (w *world) hasPlaceholders(wanted ...string) func() error {
	return func() error {
		var got []string
		for _, deployment := range w.placeholders() {
			got = append(got, fmt.Sprintf("%s=%d", deployment.Name, *deployment.Spec.Replicas))
		}
		return want("placeholders", got, wanted)
	}
}

func TestPlaceholdersCanBeTurnedOff(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a", "b")
		w.serve("one", 443)
		w.serve("two", 443)
		w.must(w.hasPlaceholders()())
	}, func(s *Settings, _ *rack.Config) { s.Placeholders.Enabled = false })
}

func TestPlaceholdersOutlastARestartDuringAnOutage(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a", "b")
		w.serve("one", 443)
		w.serve("two", 443)
		w.rack.SetProjectAccess(false)
		w.restart()
		w.wait(5 * time.Minute)
		w.must(w.hasPlaceholders("oxide-port-placeholder-tcp-443=2")())
	})
}

func TestEditedServiceGivesWayOnAClash(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		w.serve("older", 80)
		w.serve("younger", 443)
		w.addNodes("b")
		w.editService("older", func(s *corev1.Service) { s.Spec.Ports = append(s.Spec.Ports, corev1.ServicePort{Port: 443}) })
		w.within(3*time.Second, w.served("older", "b"))
		w.must(w.served("younger", "a")())
	})
}

func TestNodesOwnPortsAreNeverCaptured(t *testing.T) {
	for _, port := range []int32{22, 6443, 10250, 10256, 31000} {
		t.Run(fmt.Sprint(port), func(t *testing.T) {
			run(t, func(w *world) {
				w.addNodes("a")
				w.serve("web", 443)
				w.editService("web", func(s *corev1.Service) { s.Spec.Ports[0].Port = port })
				w.wantEvent("NoNodeForFloatingIP", fmt.Sprintf("port %d/TCP is reserved", port))
				w.must(want("status", shown(w.service("web")), []string{w.address("web").IP.String()}))
				w.must(want("holder", w.holder("web"), ""))
			})
		})
	}
}

func TestHostPortsClashUnlessThePodIsTheServicesOwn(t *testing.T) {
	run(t, func(w *world) {
		hostPort := func(pod *corev1.Pod) {
			pod.Spec.Containers = []corev1.Container{{Ports: []corev1.ContainerPort{{HostPort: 443}}}}
		}
		w.addNodes("a", "b", "c")
		w.addPod("other", "a", hostPort)
		w.addPod("web", "b", hostPort)
		w.must(want("holder", w.serve("web", 443), "b"))
		w.addPod("other", "b", hostPort)
		w.within(3*time.Second, w.served("web", "c"))
	})
}

func TestAnnotationSelectsNodes(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a", "b")
		w.editNode("b", labelled("role", "edge"))
		w.must(want("holder", w.serve("web", 443, annotated(servicespec.NodeSelector, "role=edge")), "b"))
	})
}

func TestFullInstanceTakesNoMore(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		for i := range 31 {
			w.addFloatingIP(rack.Address{Name: fmt.Sprint("theirs", i), Instance: "a"})
		}
		w.restart()
		w.serve("fits", 80)
		w.addService("web", 443)
		w.wantEvent("web Warning NoNodeForFloatingIP", "1 at the limit")
		w.wantNoEvent("FloatingIPNotAttached")
	})
}

func TestRollMovesAnAddressTwiceAtMost(t *testing.T) {
	for _, together := range []int{1, 2, 3} {
		t.Run(fmt.Sprint(together, " at a time"), func(t *testing.T) {
			run(t, func(w *world) {
				old := []string{"a", "b", "c", "d", "e", "f"}
				w.addNodes(old...)
				w.serve("web", 443)
				for _, node := range old {
					w.drift(node)
				}
				w.rack.ResetRequests()
				for i := 0; i < len(old); i += together {
					for _, node := range old[i : i+together] {
						w.editNode(node, disrupted)
						w.wait(5 * time.Second)
					}
					for _, node := range old[i : i+together] {
						w.addNodes("new-" + node)
						w.editNode(node, draining)
						w.wait(3 * time.Second)
						w.must(want("addresses on a node about to stop", len(w.instance(node).FloatingIPs), 0))
						w.destroyNode(node)
					}
				}
				w.must(w.served("web")())
				if moves := w.rack.Requests().Of("floating_ip_attach").Total(); moves > 2 {
					t.Errorf("%d moves", moves)
				}
			})
		})
	}
}

func TestAnotherClassIsLeftAloneAndKeepsItsPorts(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a", "b")
		w.wantNoWrites(time.Minute, func() {
			w.addService("theirs", 443, showing(w.privateIPs("a")...), func(s *corev1.Service) { s.Spec.LoadBalancerClass = new("other") })
		})
		before := w.service("theirs")
		w.must(want("holder", w.serve("web", 443), "b"))
		w.must(w.cleanUp("theirs"))
		w.must(want("version", w.service("theirs").ResourceVersion, before.ResourceVersion))
	})
}

func TestNothingIsWatchedOrAllocatedBeforeItIsNeeded(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		for _, action := range w.kube.Actions() {
			if resource := action.GetResource().Resource; action.GetVerb() == "watch" && resource != "nodes" && resource != "services" {
				t.Errorf("watches %s", resource)
			}
		}
		w.wantNoWrites(time.Minute, func() { w.addService("web", 443, func(s *corev1.Service) { s.Finalizers = nil }) })
		ctx, cancel := context.WithTimeout(w.t.Context(), time.Second)
		defer cancel()
		w.must(want("Ensure", w.ensure(ctx, w.service("web")), errPending))
	})
}
