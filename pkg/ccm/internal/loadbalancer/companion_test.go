package loadbalancer

import (
	"errors"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

func (w *world) wantOneAddress(name string) {
	w.t.Helper()
	w.must(errors.Join(w.reached(name, 1)(), want("status", shown(w.service(name)), w.ips(name)), want("caught", caught(w.service(name)), nil)))
}

func TestACompanionKeepsThePrivateIPOutOfTheStatus(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		w.setEndpoints("web", "a", "b")
		w.addService("web", 443, local, sources("10.0.0.0/8"), func(s *corev1.Service) {
			s.Labels = map[string]string{"app.kubernetes.io/instance": "shop"}
			s.Annotations = map[string]string{"external-dns.alpha.kubernetes.io/hostname": "web.example.com"}
			s.Spec.Ports[0].NodePort, s.Spec.HealthCheckNodePort, s.Spec.SessionAffinity = 30443, 30001, corev1.ServiceAffinityClientIP
		})
		w.throughout(3*time.Second, func() error { return want("caught", caught(w.service("web")), nil) })
		w.wantOneAddress("web")
		spec, companion := w.service("web").Spec, w.companion("web")
		spec.Ports[0].NodePort, spec.HealthCheckNodePort = 0, 0
		spec.LoadBalancerClass, spec.AllocateLoadBalancerNodePorts = new(servicespec.CompanionClass), new(false)
		w.must(errors.Join(want("spec", companion.Spec.String(), spec.String()), want("annotations", companion.Annotations, nil),
			want("instance label", companion.Labels["app.kubernetes.io/instance"], ""), want("owned", metav1.IsControlledBy(companion, w.service("web")), true)))
		w.wantQuiet()

		w.addNodes("b")
		w.editNode("a", disrupted)
		w.throughout(5*time.Second, w.reached("web", 1))
		w.wantOneAddress("web")
		w.must(want("companion's status", shown(w.companion("web")), w.privateIPs("b")))

		w.editService("web", ports(8443))
		w.settle("web", 1)
		w.must(w.kube.CoreV1().Services(metav1.NamespaceDefault).Delete(w.t.Context(), companion.Name, metav1.DeleteOptions{}))
		w.within(time.Second, w.reached("web", 1))
		w.deleteService("web")
		left, err := w.kube.CoreV1().Services("").List(w.t.Context(), metav1.ListOptions{})
		w.must(errors.Join(err, want("Services", len(left.Items), 0)))
	}, companions)
}

func TestSwitchingTheModeAlwaysLeavesTheHolderListed(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a", "b")
		w.setEndpoints("web", "a", "b")
		w.reach("web", 443, 2, local, counting(2))
		status := shown(w.service("web"))
		for _, mode := range []PrivateAddress{Companion, Status} {
			w.rack.ResetRequests()
			w.wantUndisturbed("web", func() {
				w.settings.PrivateAddress = mode
				w.restart()
				w.within(3*time.Second, func() error { return want("caught by the companion", len(caught(w.companion("web"))), 2) })
				_, err := w.kube.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault).Get(w.t.Context(), w.companion("web").Name, metav1.GetOptions{})
				w.must(err)
				w.within(3*time.Second, func() error { return want("caught by the Service", len(caught(w.service("web"))), 2) })
				w.throughout(3*time.Second, func() error { return want("in both", len(caught(w.service("web")))+len(caught(w.companion("web"))), 4) })
			})
			w.must(errors.Join(want("writes", w.rack.Requests().Writes().Total(), 0),
				want("has a companion", w.companion("web") != nil, mode == Companion), want("entries", len(shown(w.service("web"))) == 2, mode == Companion)))
		}
		w.must(want("status", slices.Sorted(slices.Values(shown(w.service("web")))), slices.Sorted(slices.Values(status))))
	})
}

func TestCompanionsStillKeepServicesOnOnePortApart(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a", "b")
		w.reach("one", 443, 1)
		w.reach("two", 443, 1)
		w.restart()
		w.addService("three", 443)
		w.wantEvent("three", "NoNodeForFloatingIP")
		w.must(want("apart", w.holders("one")[0] != w.holders("two")[0], true))
	}, companions)
}

func TestAServiceWhoseCompanionIsRefusedIsServedUnlessThatWouldHarmANode(t *testing.T) {
	for _, cilium := range []bool{false, true} {
		run(t, func(w *world) {
			w.addNodes("a")
			if cilium {
				w.editNode("a", func(node *corev1.Node) {
					node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{Type: corev1.NodeNetworkUnavailable, Status: corev1.ConditionFalse, Reason: "CiliumIsUp"})
				})
			}
			w.locked(func() { w.refuseCompanions = true })
			w.addService("web", 443)
			w.wantEvent("web Warning CompanionUnavailable", "ResourceQuota")
			w.wait(time.Second)
			w.must(errors.Join(want("served", w.reached("web", 1)() == nil, !cilium), want("ready", w.condition("web").Status == metav1.ConditionTrue, !cilium)))
			w.locked(func() { w.refuseCompanions = false })
			w.wait(time.Minute)
			w.wantOneAddress("web")
		}, companions)
	}
}

func TestTheCompanionOfAServiceWithNoSelectorFollowsItsEndpoints(t *testing.T) {
	run(t, func(w *world) {
		mirrored := func(nodes ...string) func() error {
			return func() error {
				list, err := w.kube.DiscoveryV1().EndpointSlices("").List(w.t.Context(), metav1.ListOptions{LabelSelector: discoveryv1.LabelManagedBy})
				var got []string
				for _, slice := range list.Items {
					for _, endpoint := range slice.Endpoints {
						got = append(got, *endpoint.NodeName)
					}
					err = errors.Join(err, want("Service", slice.Labels[discoveryv1.LabelServiceName], w.companion("web").Name))
				}
				return errors.Join(err, want("mirrored", got, nodes))
			}
		}
		w.addNodes("a", "b")
		w.setEndpoints("web", "a")
		w.reach("web", 443, 1, func(s *corev1.Service) { s.Spec.Selector = nil })
		w.within(0, mirrored("a"))
		w.setEndpoints("web", "a", "b")
		w.within(time.Second, mirrored("a", "b"))
		w.wantQuiet()
		w.editService("web", func(s *corev1.Service) { s.Spec.Selector = map[string]string{"app": "web"} })
		w.within(time.Second, mirrored())
	}, companions)
}

func TestACompanionThatLostItsOwnerIsAdoptedOrRemoved(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		w.reach("web", 443, 1)
		name := w.companion("web").Name
		disown := func(s *corev1.Service) { s.OwnerReferences = nil }
		w.wantUndisturbed("web", func() { w.editService(name, disown) })
		w.must(want("owned", metav1.IsControlledBy(w.companion("web"), w.service("web")), true))

		w.stop()
		w.editService(name, disown)
		w.must(w.kube.CoreV1().Services(metav1.NamespaceDefault).Delete(w.t.Context(), "web", metav1.DeleteOptions{}))
		w.start()
		w.wait(3 * time.Minute)
		left, err := w.kube.CoreV1().Services("").List(w.t.Context(), metav1.ListOptions{})
		w.must(errors.Join(err, want("Services", len(left.Items), 0)))
	}, companions)
}

func TestTrafficIsNotHandedToACompanionThatCannotGetItsEndpoints(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		slice := &discoveryv1.EndpointSlice{ObjectMeta: metav1.ObjectMeta{Name: "web", Labels: map[string]string{discoveryv1.LabelServiceName: "web"}}}
		_, err := w.kube.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault).Create(w.t.Context(), slice, metav1.CreateOptions{})
		w.must(err)
		w.reach("web", 443, 1, func(s *corev1.Service) { s.Spec.Selector = nil })
		w.stop()
		w.kube.PrependReactor("create", "endpointslices", func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, errors.New("denied") })
		w.settings.PrivateAddress = Companion
		w.start()
		w.wantEvent("CompanionUnavailable", "denied")
		w.throughout(time.Minute, func() error { return want("caught", caught(w.service("web")), w.privateIPs("a")) })
	})
}
