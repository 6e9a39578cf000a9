package loadbalancer

import (
	"fmt"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/loadbalancer/spec"
)

func TestWhatAVanishedServiceLeftIsCollectedAfterTheGracePeriod(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		w.serve("web", 443)
		w.serve("kept", 80, annotated(spec.KeepFloatingIP, "true"))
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
	}, firewallMode(spec.FirewallFrontend))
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
		})
		w.must(want("halted", testutil.ToFloat64(w.metrics.collectionHalted), 1))
		w.must(want("orphans", testutil.ToFloat64(w.metrics.orphans), 4))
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
