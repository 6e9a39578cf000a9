package loadbalancer

import (
	"errors"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

func (w *world) wantApart(name string, count int) {
	w.t.Helper()
	w.settle(name, count)
	holders := slices.Compact(slices.Sorted(slices.Values(w.holders(name))))
	named := slices.Sorted(slices.Values(servicespec.Holders(w.condition(name).Message)))
	w.must(errors.Join(want("holders", len(holders), count), want("holders in the condition", named, holders)))
}

func TestSeveralAddressesFailOverOneByOne(t *testing.T) {
	eachKind(t, func(w *world) {
		w.addNodes("a", "b", "c", "d", "e")
		w.addService("web", 443, counting(3))
		w.wantApart("web", 3)
		w.must(want("rules", len(w.ourRules()), 3))
		w.wantQuiet()
		ips, before := w.ips("web"), w.holders("web")

		w.must(w.rack.PowerOff(before[1]))
		w.within(10*time.Second, w.reached("web", 3))
		w.editNode(before[2], draining)
		w.wait(3 * time.Second)
		w.wantApart("web", 3)
		after := w.holders("web")
		w.must(errors.Join(want("addresses", w.ips("web"), ips), want("first holder", after[0], before[0]),
			want("left", slices.Contains(after, before[1]) || slices.Contains(after, before[2]), false),
			want("entries", len(caught(w.service("web")))+len(caught(w.companion("web"))), 3)))
		w.restart()
		w.wantQuiet()
		w.deleteService("web")
		w.wantEmptyRack()
	})
}

func TestLoweringTheCountFreesTheNewest(t *testing.T) {
	eachKind(t, func(w *world) {
		w.addNodes("a", "b", "c")
		w.reach("web", 443, 1)
		var steps [][]external
		for count := 2; count <= 3; count++ {
			steps = append(steps, w.externals("web"))
			w.editService("web", counting(count))
			w.wantApart("web", count)
		}
		w.wantNoEvent("FloatingIPMoved")

		w.wantUndisturbed("web", func() { w.editService("web", annotated(servicespec.AddressCount, "two")) })
		w.wantEvent("InvalidLoadBalancer", "not a number from 1 to 32")
		w.wantNoWrites(10*time.Minute, w.restart)

		for count := 2; count >= 1; count-- {
			w.editService("web", counting(count))
			w.wantApart("web", count)
			w.must(errors.Join(want("addresses", w.externals("web"), steps[count-1]),
				want("on the rack", len(w.allExternals()), count), want("rules", len(w.ourRules()), count)))
		}
		w.wantNoEvent("AddressLost")
	})
}

func TestAnAddressWithNoNodeOfItsOwnIsReported(t *testing.T) {
	eachKind(t, func(w *world) {
		w.addNodes("a")
		w.addService("web", 443, counting(2))
		w.within(5*time.Second, w.reached("web", 1))
		w.wantEvent("NoNodeForFloatingIP")
		w.wait(5 * time.Second)
		condition := w.condition("web")
		w.must(errors.Join(want("readiness", condition.Status, metav1.ConditionFalse), want("holders", servicespec.Holders(condition.Message), []string{"a"})))
		w.wantQuiet()
		w.addNodes("b")
		w.wantApart("web", 2)
	})
}

func TestSeveralAddressesCanBeSharedAndKept(t *testing.T) {
	eachKind(t, func(w *world) {
		keep := annotated(servicespec.KeepFloatingIP, "true")
		w.addNodes("a", "b")
		w.reach("one", 80, 2, counting(2), sharing("key"), keep)
		w.reach("two", 443, 2, sharing("key"), keep)
		ips := slices.Sorted(slices.Values(w.ips("one")))
		w.wantUndisturbed("two", func() { w.deleteService("one") })
		w.deleteService("two")
		w.wait(10 * time.Minute)
		w.reach("three", 53, 2, counting(2), sharing("key"), keep)
		w.must(errors.Join(want("addresses", slices.Sorted(slices.Values(w.ips("three"))), ips), want("on the rack", len(w.allExternals()), 2)))
	})
}

func TestOneVanishedServiceWithManyAddressesDoesNotHaltCollection(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a", "b", "c", "d", "e")
		w.reach("web", 443, 5, counting(5))
		w.dropService("web")
		w.wait(10 * time.Minute)
		w.wantEmptyRack()
	})
}
