package loadbalancer

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

var histories = flag.Uint64("histories", 8, "How many random histories of all kinds of address to run.")

// wish is a Service, and how many addresses it ends up with.
type wish struct {
	name  string
	port  int32
	count int
	edits []serviceEdit
}

// While nodes and the rack are in trouble, one Service is edited at random: it joins and leaves the others' shared
// addresses, and changes its kind, its count and its ports, with mistakes. The others must never change address.
func TestRandomHistoriesOfAllKindsEndWell(t *testing.T) {
	nodes := []string{"a", "b", "c", "d", "e"}
	steady := []wish{
		{"floating", 443, 1, nil},
		{"routed", 443, 1, []serviceEdit{routed, local}},
		{"several", 443, 2, []serviceEdit{counting(2)}},
		{"first", 80, 1, []serviceEdit{sharing("floating"), annotated(servicespec.Type, "FloatingIP"), counting(1)}},
		{"second", 81, 1, []serviceEdit{sharing("floating")}},
		{"both", 80, 2, []serviceEdit{sharing("routed"), routed, counting(2)}},
	}
	for seed := range *histories {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			run(t, func(w *world) {
				random := rand.New(rand.NewPCG(seed, 1))
				w.addNodes(nodes[:3]...)
				w.addFixedNodes(nodes[3:]...)
				w.setEndpoints("routed", nodes...)
				first := map[string][]string{}
				for _, s := range steady {
					w.reach(s.name, s.port, s.count, s.edits...)
					first[s.name] = slices.Sorted(slices.Values(w.ips(s.name)))
				}
				w.reach("restless", 8080, 1)
				for range 40 {
					w.troubleAnyKind(random, nodes[random.IntN(len(nodes))])
					w.wait(time.Duration(random.Int64N(int64(1) << (27 + random.IntN(8)))))
				}

				w.rack.ClearFaults()
				w.locked(func() { w.refuseStatus, w.refuseCompanions = false, false })
				w.setEndpoints("routed", nodes...)
				for _, node := range nodes {
					w.must(w.heal(node))
				}
				w.editService("restless", ports(8080), func(s *corev1.Service) { s.Annotations = nil })
				// This outlasts the search for a clone, and the collector's grace period.
				w.wait(8 * time.Minute)
				w.wantQuiet()
				w.wantApart("restless", 1)
				w.must(errors.Join(want("addresses", len(w.allExternals()), 8), want("rules", len(w.ourRules()), 9)))
				for _, s := range steady {
					w.wantApart(s.name, s.count)
					w.must(want("addresses of "+s.name, slices.Sorted(slices.Values(w.ips(s.name))), first[s.name]))
				}
				for _, s := range append(steady, wish{name: "restless"}) {
					w.deleteService(s.name)
				}
				w.wantEmptyRack()
			}, firewallMode(servicespec.FirewallFrontend))
		})
	}
}

func (w *world) troubleAnyKind(random *rand.Rand, node string) {
	pick := func(texts ...string) string { return texts[random.IntN(len(texts))] }
	fault := rack.Fault{Times: 1 + random.IntN(4), Operation: pick("", "floating_ip_*", "external_subnet_*", "external_subnet_attach", "vpc_*")}
	all := w.allExternals()
	address := all[random.IntN(len(all))]
	edit := func(edits ...serviceEdit) {
		w.stopped(func() { w.editService("restless", edits...) }, random.IntN(4) == 0)
	}
	kinds := []func(){
		func() { _ = w.heal(node) },
		func() { _ = w.heal(node) },
		func() { w.editNode(node, disrupted) },
		func() { w.editNode(node, readiness(corev1.ConditionFalse)) },
		func() { w.setEndpoints("routed", node) },
		func() { _ = w.rack.PowerOff(node) },
		func() { _ = w.rack.FailInstance(node) },
		func() {
			move := w.rack.MoveFloatingIP
			if address.routed {
				move = w.rack.MoveExternalSubnet
			}
			_ = move(address.id, pick(node, ""))
		},
		func() {
			w.locked(func() { w.refuseStatus, w.refuseCompanions = random.IntN(4) == 0, random.IntN(4) == 0 })
		},
		func() { fault.Status = http.StatusServiceUnavailable; w.must(w.rack.Inject(fault)) },
		func() { fault.LoseReply = true; w.must(w.rack.Inject(fault)) },
		func() { fault.Late = 2 * time.Second; w.must(w.rack.Inject(fault)) },
		func() { w.settings.PrivateAddress = PrivateAddress(pick("Status", "Companion")); w.restart() },
		func() { edit(sharing(pick("", "floating", "routed", "own", "not a key"))) },
		func() {
			edit(sharing(pick("floating", "routed")), counting(1+random.IntN(2)), annotated(servicespec.Type, ""))
		},
		func() { edit(annotated(servicespec.Type, pick("", "Routed", "FloatingIP", "Other"))) },
		func() { edit(annotated(servicespec.AddressCount, pick("", "2", "3", "many"))) },
		func() { edit(ports(8080, []int32{80, 443, 22, 9090}[random.IntN(4)])) },
	}
	kinds[random.IntN(len(kinds))]()
}

// stopped makes a change while the process is down, if it should be.
func (w *world) stopped(change func(), down bool) {
	if down {
		w.stop()
		defer w.start()
	}
	change()
}
