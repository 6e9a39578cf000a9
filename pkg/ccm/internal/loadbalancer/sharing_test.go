package loadbalancer

import (
	"errors"
	"net/http"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// eachKind runs a test on floating IPs in both modes, and on routed addresses.
func eachKind(t *testing.T, test func(*world), options ...option) {
	for name, kind := range map[string]option{"status": func(*Settings, *rack.Config) {}, "companion": companions, "routed": routedByDefault} {
		t.Run(name, func(t *testing.T) {
			run(t, test, append(slices.Clip(options), kind, firewallMode(servicespec.FirewallFrontend))...)
		})
	}
}

func ports(numbers ...int32) serviceEdit {
	return func(service *corev1.Service) {
		service.Spec.Ports = nil
		for _, number := range numbers {
			service.Spec.Ports = append(service.Spec.Ports, corev1.ServicePort{Port: number})
		}
	}
}

// wantUndisturbed requires that a Service's addresses stay where they are, and serve, through a change and after.
func (w *world) wantUndisturbed(name string, change func()) {
	w.t.Helper()
	before, stopped := w.externals(name), make(chan struct{})
	stop := time.Now().Add(15 * time.Second)
	go func() {
		defer close(stopped)
		for ; time.Now().Before(stop); time.Sleep(50 * time.Millisecond) {
			now := w.externals(name)
			same := slices.EqualFunc(before, now, func(a, b external) bool { return a.id == b.id && a.holder == b.holder })
			if err := w.reached(name, len(before))(); err != nil || !same {
				w.t.Errorf("%s was at %v, and is at %v: %v", name, before, now, err)
				return
			}
		}
	}()
	defer func() { <-stopped }()
	change()
}

func TestSharersComeAndGoWithoutDisturbingTheOthers(t *testing.T) {
	eachKind(t, func(w *world) {
		w.addNodes("a")
		w.reach("one", 80, 1, sharing("key"))
		w.addNodes("b")
		w.wantUndisturbed("one", func() { w.reach("two", 443, 1, sharing("key"), sources("10.0.0.0/8")) })
		w.must(errors.Join(want("address", w.ips("two"), w.ips("one")), want("addresses", len(w.allExternals()), 1),
			want("rules", slices.Sorted(slices.Values(w.ourRules())), []string{"[a] [10.0.0.0/8] [443] tcp", "[a] [] [80] tcp"})))
		w.wantQuiet()

		w.must(w.rack.PowerOff("a"))
		w.within(10*time.Second, func() error { return errors.Join(w.reached("one", 1)(), w.reached("two", 1)()) })
		w.wantUndisturbed("two", func() { w.deleteService("one") })
		w.must(want("rules", w.ourRules(), []string{"[b] [10.0.0.0/8] [443] tcp"}))
		w.wantNoWrites(10*time.Minute, w.restart)
		w.deleteService("two")
		w.wantEmptyRack()
	})
}

func TestSharersThatGoTogetherFreeTheAddress(t *testing.T) {
	eachKind(t, func(w *world) {
		w.addNodes("a")
		w.reach("one", 80, 1, sharing("key"))
		w.reach("two", 443, 1, sharing("key"))
		w.editService("one", terminating)
		w.editService("two", func(s *corev1.Service) { s.Spec.Type, s.Status.LoadBalancer.Ingress = corev1.ServiceTypeClusterIP, nil })
		w.must(errors.Join(w.cleanUp("two"), w.cleanUp("one")))
		w.wantEmptyRack()
	})
}

func TestTheLastSharerFreesTheAddressWhenItsTypeChanges(t *testing.T) {
	eachKind(t, func(w *world) {
		w.addNodes("a")
		w.reach("one", 80, 1, sharing("key"))
		w.editService("one", func(s *corev1.Service) { s.Spec.Type, s.Status.LoadBalancer.Ingress = corev1.ServiceTypeClusterIP, nil })
		w.must(w.cleanUp("one"))
		w.wantEmptyRack()
	})
}

func TestAnAddressStaysWithServicesThatBeginOrStopSharing(t *testing.T) {
	eachKind(t, func(w *world) {
		w.addNodes("a", "b")
		w.reach("old", 80, 1)
		w.reach("young", 443, 1)
		address := w.ips("old")
		w.wantUndisturbed("old", func() {
			w.stop()
			w.editService("young", sharing("key"))
			w.editService("old", sharing("key"))
			w.start()
		})
		w.settle("young", 1)
		w.must(errors.Join(want("address", w.ips("young"), address), want("addresses", len(w.allExternals()), 1)))

		w.wantUndisturbed("young", func() { w.editService("old", sharing("")) })
		w.settle("old", 1)
		w.wantEvent("old Warning AddressLost", address[0])
		for _, key := range []string{"renamed", ""} {
			w.wantUndisturbed("young", func() { w.editService("young", sharing(key)) })
		}
		w.wantNoWrites(10*time.Minute, func() {})
		w.deleteService("old")
		w.deleteService("young")
		w.wantEmptyRack()
	})
}

func TestANewcomerThatBreaksARuleIsRefusedAndChangesNothing(t *testing.T) {
	for message, edit := range map[string]serviceEdit{
		"Service first has port 80/TCP too":               ports(443, 80),
		"Service first has another externalTrafficPolicy": local,
		"asks for another k8s.oxide/failover-after":       annotated(servicespec.FailoverAfter, "2m"),
		"give that Service the same ones first":           routed,
		"could change or move floating IP":                annotated(servicespec.FloatingIPPool, "private"),
		"which Service first is using":                    counting(2),
		"is not a key":                                    sharing("a b"),
	} {
		t.Run(message, func(t *testing.T) {
			run(t, func(w *world) {
				w.addNodes("a", "b")
				w.reach("older", 8080, 1)
				w.reach("first", 80, 1, sharing("key"), annotated(servicespec.FailoverAfter, "1m"))
				own := w.ips("older")
				w.wantNoWrites(time.Minute, func() {
					w.addService("new", 443, sharing("key"), edit)
					w.editService("older", sharing("key"), annotated(servicespec.FailoverAfter, "3m"))
				})
				w.wantEvent("new Warning InvalidLoadBalancer", message)
				w.wantNoEvent("first Warning InvalidLoadBalancer")
				w.must(errors.Join(w.served("first")(), w.served("older")(), want("own address", w.ips("older"), own),
					want("status", shown(w.service("new")), nil), want("reason", w.condition("new").Reason, "InvalidLoadBalancer")))
			})
		})
	}
}

func TestLocalSharersNeedTheSamePods(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a", "b")
		w.setEndpoints("dns", "b")
		w.setEndpoints("twin", "b")
		w.setEndpoints("stranger", "a")
		w.reach("dns", 53, 1, sharing("key"), local)
		w.reach("twin", 853, 1, sharing("key"), local, func(s *corev1.Service) { s.Spec.Selector["app"] = "dns" })
		w.addService("stranger", 80, sharing("key"), local)
		w.wantEvent("stranger", "the same selector as Service dns")
		w.must(want("holders", w.holders("twin"), []string{"b"}))
	})
}

func TestABadEditLeavesASharerOnItsAddress(t *testing.T) {
	eachKind(t, func(w *world) {
		w.addNodes("a")
		w.reach("one", 80, 1, sharing("key"))
		w.reach("two", 443, 1, sharing("key"))
		w.addNodes("b")
		w.wantUndisturbed("two", func() { w.editService("two", ports(443, 80)) })
		w.wantEvent("two Warning InvalidLoadBalancer", "has port 80/TCP too")
		address := w.externals("one")[0]
		w.must(errors.Join(want("one has 80", w.catches("one", address, 80), true), want("two has 80", w.catches("two", address, 80), false)))

		w.wantUndisturbed("two", func() { w.editService("two", ports(443), sharing("k e y")) })
		w.wantUndisturbed("two", func() { w.deleteService("one") })
		w.wantNoWrites(10*time.Minute, w.restart)
		w.must(w.rack.PowerOff("a"))
		w.within(10*time.Second, w.reached("two", 1))
		w.deleteService("two")
		w.wantEmptyRack()
	})
}

func TestAKeyDoesNotCrossNamespaces(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		w.reach("ours", 80, 1, sharing("key"))
		w.addService("theirs", 443, sharing("key"), func(s *corev1.Service) { s.Namespace = "other" })
		w.wait(5 * time.Second)
		theirs, err := w.kube.CoreV1().Services("other").Get(w.t.Context(), "theirs", metav1.GetOptions{})
		w.must(errors.Join(err, want("addresses", len(w.allExternals()), 2), want("shares", shown(theirs)[0] == w.ips("ours")[0], false)))
	})
}

func TestASharedAddressOutlastsTheSharerThatBorrowedIt(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		w.addFloatingIP(rack.Address{Name: "theirs"})
		w.reach("one", 80, 1, sharing("key"), annotated(servicespec.FloatingIPName, "theirs"))
		w.reach("two", 443, 1, sharing("key"))
		w.wantUndisturbed("two", func() { w.deleteService("one") })
		w.wantNoWrites(time.Minute, w.restart)
		w.deleteService("two")
		w.must(errors.Join(want("addresses", len(w.allExternals()), 1), want("holder", w.floatingIP("theirs").InstanceID, "")))
	}, borrowable("theirs"))
}

func TestASharedAddressIsCollectedOnlyAfterItsLastService(t *testing.T) {
	eachKind(t, func(w *world) {
		w.addNodes("a")
		w.reach("one", 80, 1, sharing("key"))
		w.reach("two", 443, 1, sharing("key"))
		w.dropService("one")
		w.wait(10 * time.Minute)
		w.must(errors.Join(w.reached("two", 1)(), want("rules", len(w.ourRules()), 1)))
		w.dropService("two")
		w.wait(10 * time.Minute)
		w.wantEmptyRack()
	})
}

func TestNoMistakeOfOneSharerChangesTheAddresses(t *testing.T) {
	pool := func(name string) serviceEdit { return annotated(servicespec.FloatingIPPool, name) }
	for name, tc := range map[string]struct{ second, edit serviceEdit }{
		"a contradiction": {pool("default,six"), pool("private")},
		"a typing error":  {pool(""), annotated(servicespec.KeepFloatingIP, "ture")},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(w *world) {
				w.addNode(rack.InstanceSpec{Name: "a", DualStack: true})
				w.reach("one", 80, 2, sharing("key"), pool("default,six"), annotated(servicespec.KeepFloatingIP, "true"))
				w.reach("two", 443, 2, sharing("key"), tc.second)
				w.reach("three", 53, 1)
				w.wantNoWrites(10*time.Minute, func() {
					w.editService("one", tc.edit)
					w.editService("three", sharing("key"))
				})
				w.must(errors.Join(w.reached("one", 2)(), w.reached("two", 2)(), w.reached("three", 1)()))
			})
		})
	}
}

func TestANewcomerCannotDropAFamilyByNamingTheOther(t *testing.T) {
	run(t, func(w *world) {
		w.addNode(rack.InstanceSpec{Name: "a", DualStack: true})
		w.reach("dual", 80, 2, sharing("key"), families(corev1.IPv4Protocol, corev1.IPv6Protocol))
		ips := w.ips("dual")
		w.wantNoWrites(time.Minute, func() {
			w.addService("pinned", 443, sharing("key"), func(s *corev1.Service) { s.Spec.LoadBalancerIP = ips[0] })
			w.reach("plain", 53, 1, sharing("key"))
			w.reach("both", 8080, 2, sharing("key"), annotated(servicespec.FloatingIP, ips[0]+","+ips[1]))
		})
		w.wantEvent("pinned Warning InvalidLoadBalancer")
	})
}

func TestASharedAddressIsKeptWhicheverSharerGoesLast(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		w.reach("one", 80, 1, sharing("key"), annotated(servicespec.KeepFloatingIP, "true"))
		w.reach("two", 443, 1, sharing("key"))
		w.deleteService("one")
		w.wait(time.Minute)
		w.deleteService("two")
		w.must(want("addresses", len(w.allExternals()), 1))
	})
}

func TestAnOlderBorrowerDoesNotTakeOverAKey(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		w.addFloatingIP(rack.Address{Name: "ip1"})
		w.addFloatingIP(rack.Address{Name: "ip2"})
		w.reach("older", 80, 1, annotated(servicespec.FloatingIPName, "ip1"))
		w.reach("sharer", 443, 1, annotated(servicespec.FloatingIPName, "ip2"), sharing("key"))
		w.wantNoWrites(time.Minute, func() { w.editService("older", sharing("key")) })
		w.wantEvent("older Warning InvalidLoadBalancer")
	}, borrowable("ip*"))
}

func TestASharerThatLeavesIsServedUntilItHasAnAddress(t *testing.T) {
	eachKind(t, func(w *world) {
		w.addNodes("a")
		w.reach("one", 80, 1, sharing("key"))
		w.reach("two", 443, 1, sharing("key"))
		w.must(w.rack.Inject(rack.Fault{Operation: "*_create", Status: http.StatusInsufficientStorage}))
		w.wantUndisturbed("two", func() { w.editService("two", sharing("")) })
		w.must(want("rules", len(w.ourRules()), 2))
	})
}

func TestASharerThatTurnsLocalAloneIsToldThatItIsDark(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		w.reach("one", 80, 1, sharing("key"))
		w.reach("two", 443, 1, sharing("key"))
		w.editService("two", local)
		w.within(time.Second, func() error { return want("readiness", w.condition("two").Status, metav1.ConditionFalse) })
		w.setEndpoints("two", "a")
		w.settle("two", 1)
	})
}
