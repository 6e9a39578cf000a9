package loadbalancer

import (
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

func routedByDefault(s *Settings, _ *rack.Config) { s.DefaultAddressType = servicespec.RoutedType }

func TestARoutedAddressIsAloneInTheStatusAndFailsOver(t *testing.T) {
	for _, mode := range []PrivateAddress{Status, Companion} {
		run(t, func(w *world) {
			w.addNodes("a")
			w.reach("web", 443, 1, routed)
			w.addNodes("b", "c")
			ips := w.ips("web")
			w.must(errors.Join(want("status", shown(w.service("web")), ips), want("caught", caught(w.service("web")), ips),
				want("routed", w.externals("web")[0].routed, true), want("companion", w.companion("web") == nil, true)))
			w.wantQuiet()

			w.editNode("a", disrupted)
			w.within(3*time.Second, func() error { return want("holders", w.holders("web"), []string{"b"}) })
			w.must(w.rack.PowerOff("b"))
			w.within(10*time.Second, func() error { return want("holders", w.holders("web"), []string{"c"}) })
			w.settle("web", 1)
			w.must(errors.Join(want("status", shown(w.service("web")), ips), want("rules", w.ourRules(), []string{"[c] [] [443] tcp"})))
			w.wantEvent("FloatingIPMoved", "to node c, as node b was not healthy")
			w.deleteService("web")
			w.wantEmptyRack()
		}, firewallMode(servicespec.FirewallFrontend), func(s *Settings, _ *rack.Config) { s.PrivateAddress = mode })
	}
}

func TestOnlyItsOwnAnnotationChangesAServicesKindOfAddress(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		w.reach("old", 443, 1)
		w.wantNoWrites(time.Minute, func() {
			w.settings.DefaultAddressType = servicespec.RoutedType
			w.restart()
		})
		w.reach("new", 80, 1)
		w.reach("pool", 81, 1, annotated(servicespec.FloatingIPPool, "private"))
		isRouted := func(name string, routed bool) func() error {
			return func() error {
				if err := errors.Join(w.reached(name, 1)(), want("addresses", len(w.allExternals()), 3)); err != nil {
					return err
				}
				return want(name+" is routed", w.externals(name)[0].routed, routed)
			}
		}
		w.must(errors.Join(isRouted("old", false)(), isRouted("new", true)(), isRouted("pool", false)()))
		w.wantNoWrites(time.Minute, func() {
			w.settings.DefaultAddressType = servicespec.FloatingIPType
			w.restart()
		})

		w.editService("old", routed)
		w.within(3*time.Second, isRouted("old", true))
		w.must(want("status", shown(w.service("old")), w.ips("old")))
		w.wantNoWrites(time.Minute, func() { w.editService("old", annotated(servicespec.Type, "")) })
		w.editService("old", annotated(servicespec.Type, "floatingip"))
		w.within(3*time.Second, isRouted("old", false))
	})
}

func TestRoutedAddressesAreChosenKeptBorrowedAndCollectedAsFloatingIPsAre(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		w.reach("pinned", 80, 1, routed, annotated(servicespec.FloatingIP, "198.18.129.7"))
		w.reach("pool", 81, 1, annotated(servicespec.SubnetPool, "other"))
		w.must(errors.Join(want("pinned", w.ips("pinned"), []string{"198.18.129.7"}), want("pool", w.ips("pool"), []string{"10.97.0.0"})))
		w.dropService("pinned")
		w.deleteService("pool")

		keep := annotated(servicespec.KeepFloatingIP, "true")
		w.reach("kept", 82, 1, routed, keep)
		kept := w.ips("kept")
		w.deleteService("kept")
		w.reach("kept", 82, 1, keep)
		w.must(want("kept", w.ips("kept"), kept))

		for name, subnet := range map[string]string{"theirs": "198.18.130.9/32", "wide": "198.18.131.0/28"} {
			_, err := w.rack.AddExternalSubnet(rack.ExternalSubnetSpec{Name: name, Description: "by hand", Subnet: subnet})
			w.must(err)
		}
		w.reach("borrower", 83, 1, annotated(servicespec.FloatingIPName, "theirs"))
		w.addService("greedy", 84, annotated(servicespec.FloatingIPName, "wide"))
		w.wantEvent("greedy", "only a /32 or a /128")
		w.deleteService("borrower")

		w.wait(10 * time.Minute)
		var left []string
		for _, e := range w.allExternals() {
			left = append(left, e.ip+" "+e.holder)
		}
		w.must(want("left", left, []string{kept[0] + " a", "198.18.130.9 ", "198.18.131.0 "}))
	}, borrowable("theirs", "wide"), otherSubnetPool)
}

func otherSubnetPool(_ *Settings, cfg *rack.Config) {
	cfg.SubnetPools = append(cfg.SubnetPools, rack.SubnetPool{Name: "other", CIDR: "10.97.0.0/24"})
}

func TestASubnetPoolThatTheTokenCannotReadIsUsedAllTheSame(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		w.must(w.rack.Inject(rack.Fault{Operation: "subnet_pool_*", Status: http.StatusForbidden}))
		w.reach("web", 80, 1, annotated(servicespec.SubnetPool, "other"))
		w.must(want("address", w.ips("web"), []string{"10.97.0.0"}))
		w.wantNoWrites(time.Minute, w.restart)
	}, otherSubnetPool)
}

func TestARackWithNoSubnetPoolSaysSo(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		w.addService("web", 80)
		w.wantEvent("FloatingIPUnavailable", "allocating a routed address", "subnet pool")
		w.must(want("readiness", w.condition("web").Status, metav1.ConditionFalse))
	}, routedByDefault, func(_ *Settings, cfg *rack.Config) { cfg.SubnetPools = nil })
}

func TestALostReplyLeaksNoRoutedAddress(t *testing.T) {
	for _, operation := range []string{"create", "attach", "detach", "delete"} {
		t.Run(operation, func(t *testing.T) {
			run(t, func(w *world) {
				w.addNodes("a")
				w.must(w.rack.Inject(rack.Fault{Operation: "external_subnet_" + operation, LoseReply: true, Times: 1}))
				w.reach("web", 80, 1, routed)
				w.addNodes("b")
				w.editNode("a", draining)
				w.within(10*time.Second, func() error { return want("all", fmt.Sprint(len(w.allExternals()), w.holders("web")), "1 [b]") })
				w.editService("web", terminating)
				w.within(10*time.Second, func() error { return w.cleanUp("web") })
				w.wantEmptyRack()
			})
		})
	}
}

func TestAProjectWithNoSubnetIsNotPolledForThem(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		w.serve("web", 80)
		w.wantNoWrites(30*time.Minute, func() {})
		if lists := w.rack.Requests().Of("external_subnet_list").Total(); lists > 3 {
			t.Errorf("%d lists in 30 minutes", lists)
		}
	})
}
