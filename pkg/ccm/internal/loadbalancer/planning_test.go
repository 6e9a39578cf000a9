package loadbalancer

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/handover"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// heldBy checks that each Service, given as "name=node", is reached through that node.
func (w *world) heldBy(pairs ...string) func() error {
	return func() error {
		var errs []error
		for _, pair := range pairs {
			service, node, _ := strings.Cut(pair, "=")
			errs = append(errs, w.reached(service, 1)(), want("holders of "+service, w.holders(service), []string{node}))
		}
		return errors.Join(errs...)
	}
}

// keepsReaching requires that clients get through to the Services for a while.
func (w *world) keepsReaching(period time.Duration, services ...string) {
	w.t.Helper()
	w.throughout(period, func() (err error) {
		for _, service := range services {
			err = errors.Join(err, w.reached(service, 1)())
		}
		return err
	})
}

// keptFor returns the Services for which the provider would put off a node's removal.
func (w *world) keptFor(name string) handover.Services {
	node, err := w.kube.CoreV1().Nodes().Get(w.t.Context(), name, metav1.GetOptions{})
	w.must(err)
	return handover.Of(node)
}

func (w *world) attaches() int {
	return w.rack.Requests().Of("floating_ip_attach", "external_subnet_attach").Total()
}

func TestARollWaitsForAnotherServicesPodToMakeRoom(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a", "b")
		w.setEndpoints("one", "a", "b")
		w.setEndpoints("two", "a", "b")
		w.reach("one", 443, 1, local)
		w.reach("two", 443, 1, local)
		w.addNodes("c")
		w.editNode("a", draining)
		w.setEndpoints("two", "b")
		w.keepsReaching(30*time.Second, "one", "two")
		w.wantEvent("one Warning NoBetterNode", "needs a ready pod on a node where its ports are free")
		pod := func(app string) *corev1.Pod {
			return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Labels: map[string]string{"app": app}}}
		}
		w.must(want("pods kept", []bool{w.keptFor("a").Keep(pod("one"), nil), w.keptFor("a").Keep(pod("two"), nil)}, []bool{true, false}))

		w.rack.ResetRequests()
		w.setEndpoints("two", "b", "c")
		w.keepsReaching(5*time.Second, "one", "two")
		w.must(errors.Join(w.heldBy("one=b", "two=c")(), want("moves", w.attaches(), 2), want("what a is kept for", w.keptFor("a"), nil)))
		w.wantEvent("two Normal FloatingIPMoved", "needed for another Service")
		w.wantQuiet()
	})
}

func TestATerminatingPodServesUntilTheNextNodeIsCleared(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a", "b", "c")
		w.setEndpoints("web", "a")
		w.reach("web", 443, 1, local)
		w.reach("other", 443, 1)
		w.editNode("a", draining)
		slice := &discoveryv1.EndpointSlice{
			ObjectMeta: metav1.ObjectMeta{Name: "web", Labels: map[string]string{discoveryv1.LabelServiceName: "web"}},
			Endpoints:  []discoveryv1.Endpoint{{NodeName: new("a"), Conditions: discoveryv1.EndpointConditions{Ready: new(false), Serving: new(true)}}},
		}
		for _, more := range [][]discoveryv1.Endpoint{nil, {{NodeName: new("b")}}} {
			slice.Endpoints = append(slice.Endpoints, more...)
			_, err := w.kube.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault).Update(w.t.Context(), slice, metav1.UpdateOptions{})
			w.must(err)
			w.keepsReaching(5*time.Second, "web", "other")
		}
		w.must(w.heldBy("web=b", "other=c")())
		w.wantNoEvent("NoNodeForFloatingIP")
	})
}

func TestAServiceThatTurnsLocalSwapsWithTheOneOnItsPodsNode(t *testing.T) {
	for name, options := range map[string][]option{"status": nil, "companions": {companions}} {
		t.Run(name, func(t *testing.T) {
			run(t, func(w *world) {
				w.addNodes("a", "b")
				w.setEndpoints("two", "a")
				w.reach("one", 443, 1)
				w.reach("two", 443, 1)
				w.rack.ResetRequests()
				w.editService("two", local)
				w.keepsReaching(3*time.Second, "one")
				w.must(errors.Join(w.heldBy("one=b", "two=a")(), want("moves", w.attaches(), 2)))
				w.wantQuiet()
			}, options...)
		})
	}
}

func TestALongChainIsCarriedOutAcrossARestart(t *testing.T) {
	run(t, func(w *world) {
		nodes := []string{"a", "b", "c", "d", "e"}
		w.addNodes(nodes...)
		for i, node := range nodes[:4] {
			w.setEndpoints(node, nodes[i:i+2]...)
			w.reach(node, 443, 1, local)
		}
		w.rack.ResetRequests()
		w.setEndpoints("new", "a")
		w.addService("new", 443, local)
		w.keepsReaching(2*time.Second, nodes[:4]...)
		w.restart()
		w.keepsReaching(10*time.Second, nodes[:4]...)
		w.must(errors.Join(w.heldBy("new=a", "a=b", "b=c", "c=d", "d=e")(), want("moves", w.attaches(), 5)))
		w.wantQuiet()
	})
}

func TestServicesWhoseSelectorsAreExchangedSwapNodes(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a", "b")
		for _, node := range []string{"a", "b"} {
			w.editNode(node, labelled("name", node))
			w.reach(node, 443, 1, annotated(servicespec.NodeSelector, "name="+node))
		}
		w.wantUndisturbed("a", func() { w.editService("a", annotated(servicespec.NodeSelector, "name=b")) })
		w.editService("b", annotated(servicespec.NodeSelector, "name=a"))
		w.within(3*time.Second, w.heldBy("a=b", "b=a"))
		w.wait(time.Second)
		w.wantQuiet()
	})
}

func TestNoNodeIsBoughtForALocalServiceThatItWouldNotHelp(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		w.setEndpoints("one", "a")
		w.setEndpoints("two", "a")
		w.reach("one", 443, 1, local)
		w.addService("two", 443, local)
		w.wantEvent("two Warning NoNodeForFloatingIP", "pod anti-affinity on kubernetes.io/hostname to those of Service default/one", "Routed")
		w.throughout(time.Second, w.hasPlaceholders())

		// The first fix. Both nodes are then kept.
		w.addNodes("b")
		w.setEndpoints("two", "b")
		w.settle("two", 1)
		w.must(w.hasPlaceholders("oxide-port-placeholder-tcp-443=2")())
		// The second.
		w.setEndpoints("two", "a")
		w.editService("two", routed)
		w.within(5*time.Second, w.heldBy("one=a", "two=a"))
		w.within(time.Second, w.hasPlaceholders())
	})
}

func TestNodesAreKeptForMoreAddressesThanOneHolds(t *testing.T) {
	eachKind(t, func(w *world) {
		w.addNodes("a", "b")
		for i := range int32(40) {
			w.addService(fmt.Sprint("s", i), 1000+i)
			w.wait(100 * time.Millisecond)
		}
		allReached := func() (err error) {
			for i := range 40 {
				err = errors.Join(err, w.reached(fmt.Sprint("s", i), 1)())
			}
			return err
		}
		w.within(20*time.Second, allReached)
		w.must(w.hasPlaceholders("oxide-port-placeholder-any=2")())
		w.editNode("a", draining)
		w.wait(20 * time.Second)
		w.must(errors.Join(allReached(), want("Services that a is kept for", len(w.keptFor("a")), 8)))
		w.addNodes("c")
		w.wait(10 * time.Second)
		w.must(errors.Join(allReached(), want("Services that a is kept for", len(w.keptFor("a")), 0)))
	})
}

func TestANodeIsKeptForAServiceUntilThatGoes(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		w.reach("web", 443, 1)
		w.rack.SetProjectAccess(false)
		w.restart()
		w.wait(time.Minute)
		w.must(want("kept for", w.keptFor("a").String(), "default/web"))
		w.rack.SetProjectAccess(true)
		w.wait(time.Minute)
		w.deleteService("web")
		w.within(time.Second, func() error { return want("kept for", w.keptFor("a"), nil) })
	})
}

func TestNoNodeIsKeptForAServiceWithNoPods(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		w.setEndpoints("web", "a")
		w.reach("web", 443, 1)
		w.editNode("a", draining)
		w.wait(3 * time.Second)
		w.must(want("kept for", w.keptFor("a").String(), "default/web"))
		w.setEndpoints("web")
		w.within(time.Second, func() error { return want("kept for", w.keptFor("a"), nil) })
	})
}

func TestTheLastNodeThatASelectorMatchesHasAPlaceholder(t *testing.T) {
	tainted := func(node *corev1.Node) {
		node.Spec.Taints = []corev1.Taint{{Key: "dedicated", Effect: corev1.TaintEffectNoSchedule}}
	}
	for name, tc := range map[string]struct {
		edit         func(*corev1.Node)
		placeholders int
	}{
		"Karpenter's":         {func(*corev1.Node) {}, 1},
		"being removed":       {draining, 1},
		"not Karpenter's":     {func(node *corev1.Node) { delete(node.Labels, "karpenter.sh/nodepool") }, 0},
		"closed to such pods": {tainted, 0},
	} {
		t.Run(name, func(t *testing.T) {
			eachKind(t, func(w *world) {
				w.addNodes("a", "b")
				w.editNode("b", labelled("role", "edge"))
				w.reach("web", 443, 1, annotated(servicespec.NodeSelector, "role=edge"))
				w.addService("mistyped", 80, annotated(servicespec.NodeSelector, "role=egde"))
				w.editNode("b", tc.edit)
				w.wait(3 * time.Second)
				w.must(want("placeholders", len(w.placeholders()), tc.placeholders))
				w.destroyNode("b")
				w.wait(10 * time.Second)
				w.must(want("placeholders once it is gone", len(w.placeholders()), 1))
			})
		})
	}
}

func TestNodesAreJudgedAsKubernetesAndMetalLBDo(t *testing.T) {
	network := func(status corev1.ConditionStatus) func(*corev1.Node) {
		return func(node *corev1.Node) {
			node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{Type: corev1.NodeNetworkUnavailable, Status: status})
		}
	}
	for name, tc := range map[string]struct {
		edit func(*corev1.Node)
		fit  bool
	}{
		"no network":      {network(corev1.ConditionTrue), false},
		"a network":       {network(corev1.ConditionFalse), true},
		"unknown network": {network(corev1.ConditionUnknown), true},
		"excluded":        {labelled(corev1.LabelNodeExcludeBalancers, ""), false},
		"excluded: true":  {labelled(corev1.LabelNodeExcludeBalancers, "true"), false},
		"excluded: false": {labelled(corev1.LabelNodeExcludeBalancers, "false"), true},
		"cordoned":        {func(node *corev1.Node) { node.Spec.Unschedulable = true }, true},
		"deleted":         {func(node *corev1.Node) { node.DeletionTimestamp = new(metav1.Now()) }, false},
		"scaled down":     {func(node *corev1.Node) { node.Spec.Taints = []corev1.Taint{{Key: "ToBeDeletedByClusterAutoscaler"}} }, false},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(w *world) {
				w.addNodes("a")
				w.reach("old", 80, 1)
				w.addNodes("b")
				w.reach("other", 443, 1)
				w.editNode("a", tc.edit)
				w.wait(3 * time.Second)
				w.addService("new", 443)
				w.wait(3 * time.Second)
				w.must(errors.Join(want("a keeps its address", w.holder("old") == "a", tc.fit), want("a gets another", w.holder("new") == "a", tc.fit),
					want("ready", w.condition("new").Status == metav1.ConditionTrue, tc.fit)))
			})
		})
	}
}

func withPort(port int32) serviceEdit {
	return func(s *corev1.Service) { s.Spec.Ports = append(s.Spec.Ports, corev1.ServicePort{Port: port}) }
}

func onHostPort(port int32) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		pod.Spec.Containers = []corev1.Container{{Ports: []corev1.ContainerPort{{HostPort: port}}}}
	}
}

func (w *world) isOpen(service string, port int32) bool {
	return w.catches(service, w.externals(service)[0], port)
}

func TestABadEditTakesNothingDown(t *testing.T) {
	for name, tc := range map[string]struct {
		edit   serviceEdit
		closed int32
		event  string
	}{
		"a reserved port":        {withPort(22), 22, "port 22/TCP is reserved"},
		"another Service's port": {withPort(80), 80, "Service default/other has port 80/TCP on node a"},
		"a host port":            {withPort(8080), 8080, "has port 8080/TCP as a host port"},
		"a selector":             {annotated(servicespec.NodeSelector, "role=egde"), 0, "Correct the selector"},
		"a second family":        {dualStack(corev1.IPFamilyPolicyRequireDualStack), 0, "the IPv6 address is not in use"},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(w *world) {
				w.addNodes("a")
				w.addPod("agent", "a", onHostPort(8080))
				w.reach("web", 443, 1)
				w.reach("other", 80, 1)
				for _, change := range []func(){func() { w.editService("web", tc.edit) }, w.restart} {
					w.wantUndisturbed("web", change)
					w.must(errors.Join(want("open", w.isOpen("web", tc.closed), false), w.heldBy("other=a")(), want("ready", w.condition("web").Status, "True")))
				}
				w.wantEvent("web Warning", tc.event)
				w.wantQuiet()
			})
		})
	}
}

func TestAClosedPortOpensOnTheFirstNodeThatHasItFree(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		w.reach("web", 443, 1)
		w.reach("other", 80, 1)
		w.editService("web", withPort(80))
		w.within(3*time.Second, w.hasPlaceholders("oxide-port-placeholder-tcp-80=2"))
		w.wait(3 * time.Second)
		w.addNodes("b")
		w.keepsReaching(10*time.Second, "web", "other")
		w.must(errors.Join(w.heldBy("web=b", "other=a")(), want("open", w.isOpen("web", 80), true)))
	})
}

func TestPort22IsServedOnceItIsNotReserved(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		w.reach("git", 22, 1)
	}, func(s *Settings, _ *rack.Config) {
		s.ReservedPorts = slices.DeleteFunc(s.ReservedPorts, func(port string) bool { return port == "22" })
	})
}

func TestAnAddressIsNotGivenUpForAHostPortThatEveryNodeHas(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a", "b")
		w.reach("web", 443, 1)
		daemonSet := func() {
			w.addPod("agent", "b", onHostPort(443))
			w.addPod("agent", "a", onHostPort(443))
		}
		// After a restart nothing is known of its past, as when it is taken over from another controller.
		w.wantUndisturbed("web", daemonSet)
		w.wantUndisturbed("web", w.restart)
		w.wantEvent("web Warning NoBetterNode", "host ports [443/TCP]")
		w.editNode("a", readiness(corev1.ConditionFalse))
		w.within(time.Second, w.heldBy("web=b"))
		w.addNodes("c")
		w.keepsReaching(3*time.Second, "web")
		w.must(w.heldBy("web=c")())
	})
}

func TestAnAddressDoesNotRunFromADaemonSetToEachNewNode(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		w.reach("web", 443, 1)
		w.addPod("agent", "a", onHostPort(443))
		join := func(name string) {
			w.stopped(func() {
				w.addNodes(name)
				w.editNode(name, func(node *corev1.Node) { node.CreationTimestamp = metav1.Now() })
			}, true)
		}
		w.rack.ResetRequests()
		join("b")
		w.wait(time.Minute)
		w.addPod("agent", "b", onHostPort(443))
		join("c")
		w.wait(time.Minute)
		w.must(want("moves", w.attaches(), 0))
		w.wait(5 * time.Minute)
		w.must(errors.Join(w.heldBy("web=c")(), want("moves", w.attaches(), 1)))
	})
}

func TestNodeLocalDNSCacheIsNoClash(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		w.addPod("cache", "a", func(pod *corev1.Pod) {
			onHostPort(53)(pod)
			pod.Labels["k8s-app"] = "node-local-dns"
		})
		w.reach("dns", 53, 1)
		w.wantNoEvent("NoBetterNode")
	})
}

func dualStack(policy corev1.IPFamilyPolicy) serviceEdit {
	return func(s *corev1.Service) {
		s.Spec.IPFamilyPolicy, s.Spec.IPFamilies = &policy, []corev1.IPFamily{corev1.IPv4Protocol, corev1.IPv6Protocol}
	}
}

func TestAServiceThatPrefersTwoFamiliesIsServedOnOne(t *testing.T) {
	eachKind(t, func(w *world) {
		w.addNodes("a")
		w.reach("web", 443, 1, dualStack(corev1.IPFamilyPolicyPreferDualStack))
		w.reach("six-first", 80, 1, dualStack(corev1.IPFamilyPolicyPreferDualStack), func(s *corev1.Service) { slices.Reverse(s.Spec.IPFamilies) })
		w.wantEvent("web Warning NoBetterNode", "the IPv6 address is not in use")
		w.addService("strict", 8080, dualStack(corev1.IPFamilyPolicyRequireDualStack))
		w.wantEvent("strict Warning NoNodeForFloatingIP", "1 without the IP family")
		w.wantQuiet()

		w.addNode(rack.InstanceSpec{Name: "b", DualStack: true})
		w.settle("web", 2)
		w.editNode("b", readiness(corev1.ConditionFalse))
		w.within(2*time.Second, func() error { return want("holders", w.holders("web"), []string{"a", ""}) })
		w.must(want("open", w.isOpen("web", 443), true))
	})
}

func TestTheServiceWhoseSourceRangesChangeIsTheOneToMove(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		w.reach("older", 443, 1, routed)
		w.reach("younger", 443, 1, routed)
		w.addNodes("b")
		w.wantUndisturbed("younger", func() { w.editService("older", sources("10.0.0.0/8")) })
		w.must(errors.Join(w.heldBy("older=b")(), w.hasPlaceholders("oxide-port-placeholder-tcp-443=2")()))
		w.addService("third", 443, routed, sources("192.0.2.0/24"))
		w.wantEvent("third Warning NoNodeForFloatingIP", "2 with a port open to other source ranges")
	})
}

func TestRoutedSSHKeepsAwayFromNodesThatItWouldExpose(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a", "b")
		w.editNode("a", func(node *corev1.Node) {
			node.Status.Addresses = append(node.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeExternalIP, Address: "198.18.0.200"})
		})
		w.reach("git", 22, 1, routed)
		w.must(w.heldBy("git=b")())
		w.wantNoEvent("HolderExposed")
		w.editNode("b", draining)
		w.wantEvent("git Warning HolderExposed", "instance a's own ports [22/TCP]")
	}, firewallMode(servicespec.FirewallFrontend))
}

func TestSiblingsSpreadOverSledsAndKeepTheirNodes(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a", "b", "c")
		w.reach("web", 443, 2, routed, counting(2))
		w.must(w.hasPlaceholders("oxide-port-placeholder-any=2")())
		holders := w.holders("web")
		for _, node := range []string{"a", "b", "c"} {
			w.editNode(node, labelled("topology.k8s.oxide/sled", fmt.Sprint(slices.Contains(holders, node))))
		}
		w.throughout(5*time.Second, w.reached("web", 2))
		now := w.holders("web")
		w.must(want("on one sled", slices.Contains(holders, now[0]) == slices.Contains(holders, now[1]), false))
		w.wantQuiet()
	})
}
