package loadbalancer

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

func TestWhatAVanishedServiceLeftIsCollectedAfterTheGracePeriod(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		w.serve("web", 443)
		w.serve("kept", 80, annotated(servicespec.KeepFloatingIP, "true"))
		w.serve("live", 81)
		w.wantNoWrites(4*time.Minute, func() {
			w.dropService("web")
			w.dropService("kept")
		})
		w.wait(6 * time.Minute)
		w.must(want("collected", testutil.ToFloat64(w.metrics.collected), 2))
		w.must(w.served("live")())
		w.deleteService("live")
		w.must(want("left", len(w.rack.Leftovers()), 1))
		kept := w.floatingIP("kubernetes-default-kept")
		w.must(want("kept and detached", kept.ID != "" && kept.InstanceID == "", true))
	}, firewallMode(servicespec.FirewallFrontend))
}

func TestCollectionHaltsWhenManyServicesVanish(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		for i := range 4 {
			w.serve(fmt.Sprint("web", i), int32(80+i))
		}
		w.wantNoWrites(30*time.Minute, func() {
			for i := range 4 {
				w.dropService(fmt.Sprint("web", i))
			}
			w.wait(10 * time.Minute)
			w.restart()
		})
		w.must(want("halted", testutil.ToFloat64(w.metrics.collectionHalted), 1))
		w.must(want("orphans", testutil.ToFloat64(w.metrics.orphans), 4))
		w.wantEvent("kube-system Warning AddressCollectionHalted")
	})
}

func TestRestoringVanishedServicesKeepsTheirAddressesAndLiftsTheHalt(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		var vanished []*corev1.Service
		for i := range 4 {
			name := fmt.Sprint("web", i)
			w.serve(name, int32(80+i))
			vanished = append(vanished, w.service(name))
			w.dropService(name)
		}
		w.wait(10 * time.Minute)
		w.must(want("halted", testutil.ToFloat64(w.metrics.collectionHalted), 1))

		w.rack.ResetRequests()
		for _, old := range vanished {
			w.addService(old.Name, old.Spec.Ports[0].Port, showing(shown(old)...), func(s *corev1.Service) { s.Finalizers = nil })
			w.wait(0)
			// The service controller cleans up after the Service that it remembers before it takes on the new one.
			w.must(w.EnsureLoadBalancerDeleted(w.t.Context(), "", old))
			w.editService(old.Name, func(s *corev1.Service) { s.Finalizers = old.Finalizers })
		}
		w.wait(10 * time.Minute)
		w.must(want("addresses freed or detached", w.rack.Requests().Of("floating_ip_delete", "floating_ip_detach").Total(), 0))
		w.must(want("halted", testutil.ToFloat64(w.metrics.collectionHalted), 0))
		w.must(want("rules", len(w.ourRules()), len(vanished)))
		for _, old := range vanished {
			w.must(want("status", shown(w.service(old.Name)), shown(old)))
		}
	}, firewallMode(servicespec.FirewallFrontend))
}

func TestAPartialRestoreGivesTheOtherServicesAWholeGracePeriod(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		var last *corev1.Service
		for i := range 4 {
			name := fmt.Sprint("web", i)
			w.serve(name, int32(80+i))
			last = w.service(name)
			w.dropService(name)
		}
		w.wait(10 * time.Minute)

		w.addService(last.Name, last.Spec.Ports[0].Port, showing(shown(last)...))
		w.wait(w.GCGracePeriod)
		w.must(want("halted", testutil.ToFloat64(w.metrics.collectionHalted), 0))
		w.must(want("addresses within the grace period", len(w.rack.State().FloatingIPs), 4))
		w.wait(6 * time.Minute)
		w.must(want("addresses after it", len(w.rack.State().FloatingIPs), 1))
	})
}

func TestReportOnlyCollectsNothing(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		w.serve("web", 443)
		w.wantNoWrites(30*time.Minute, func() { w.dropService("web") })
		w.must(want("orphans", testutil.ToFloat64(w.metrics.orphans), 1))
	}, func(s *Settings, _ *rack.Config) { s.GCReportOnly = true })
}

func TestOrphanInUseOutsideTheClusterIsLeft(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		w.serve("web", 443)
		_, err := w.rack.AddInstance(rack.InstanceSpec{Name: "clone"})
		w.must(err)
		w.wantNoWrites(30*time.Minute, func() {
			w.dropService("web")
			w.must(w.rack.MoveFloatingIP("kubernetes-default-web", "clone"))
		})
	})
}

func TestABorrowedAddressIsDetachedThoughItsServiceWentUnseen(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		w.addFloatingIP(rack.Address{Name: "lent"})
		w.must(w.rack.MoveFloatingIP(w.addFloatingIP(rack.Address{Name: "lent-by-hand"}).ID, "a"))
		w.serve("web", 443, annotated(servicespec.FloatingIPName, "lent"))
		w.stop()
		w.dropService("web")
		w.wantNoWrites(4*time.Minute, w.start)
		w.wait(2 * time.Minute)
		node, err := w.kube.CoreV1().Nodes().Get(w.t.Context(), "a", metav1.GetOptions{})
		w.must(errors.Join(err, want("holder", w.floatingIP("lent").InstanceID, ""), want("addresses", len(w.allExternals()), 2),
			want("holder of the other", w.floatingIP("lent-by-hand").InstanceID, w.instance("a").ID), want("annotations", node.Annotations, nil)))
	}, borrowable("lent*"))
}

func TestNothingOfOursStaysOnAServiceThatIsNoLongerOurs(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		w.reach("web", 443, 1)
		w.editService("web", func(s *corev1.Service) {
			s.Finalizers, s.Spec.Type, s.Status.LoadBalancer.Ingress = nil, corev1.ServiceTypeClusterIP, nil
		})
		w.wait(10 * time.Minute)
		w.must(errors.Join(want("conditions", w.service("web").Status.Conditions, nil), want("companion", w.companion("web") == nil, true)))
		w.wantEmptyRack()
	}, companions)
}

func TestAServiceThatLosesAnAddressWhichTwoHadByNameIsTold(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		w.stop()
		ip := w.addFloatingIP(rack.Address{Name: "kubernetes-default-cut-short", Description: servicespec.LegacyDescription})
		w.addService("one", 80, showing(ip.IP.String()))
		w.addService("two", 443, showing(ip.IP.String()))
		w.start()
		w.settle("two", 1)
		w.wantEvent("two Warning AddressLost", ip.IP.String(), "default/one")
		w.wantNoEvent("one Warning AddressLost")
	})
}
