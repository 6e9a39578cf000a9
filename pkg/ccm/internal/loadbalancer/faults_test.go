package loadbalancer

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// Once trouble stops, every Service is served from its first address, and nothing is left after they go.
// All along, the world checks that no two Services capture one port.
func TestRandomHistoriesEndWell(t *testing.T) {
	nodes, services := []string{"a", "b", "c", "d"}, []string{"one", "two", "near", "other"}
	for seed := range uint64(40) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			run(t, func(w *world) {
				random := rand.New(rand.NewPCG(seed, 0))
				w.addNodes(nodes[:2]...)
				w.addFixedNodes(nodes[2:]...)
				w.setEndpoints("near", nodes...)
				w.serve("one", 443)
				w.serve("two", 443)
				w.serve("near", 443, local)
				w.serve("other", 80)
				first := map[string]rack.FloatingIP{}
				for _, service := range services {
					first[service] = w.address(service)
				}
				updateEnds := time.Now()
				for step := range uint64(30) {
					if seed%2 == 1 && step == seed/2 {
						length, err := w.rack.UpdateSleds(rack.Update{
							Away: time.Duration(5+random.IntN(80)) * time.Second, Between: time.Duration(random.IntN(20)) * time.Second, Silent: random.IntN(2) == 0,
						})
						w.must(err)
						updateEnds = time.Now().Add(length)
					}
					w.trouble(random, nodes[random.IntN(len(nodes))], first[services[random.IntN(len(services))]])
					w.wait(time.Duration(random.Int64N(int64(1) << (27 + random.IntN(8)))))
				}

				w.wait(time.Until(updateEnds) + time.Second)
				w.rack.ClearFaults()
				w.locked(func() { w.refuseStatus = false })
				w.setEndpoints("near", nodes...)
				for _, node := range nodes {
					w.must(w.heal(node))
				}
				w.wait(100 * time.Second)
				w.wantNoWrites(time.Minute, func() {})
				w.must(want("rules", len(w.ourRules()), len(services)))
				for _, service := range services {
					w.must(errors.Join(w.served(service)(), want("address", w.address(service).ID, first[service].ID)))
					w.deleteService(service)
				}
				w.wantEmptyRack()
			}, firewallMode(servicespec.FirewallFrontend), sleds(4, 4))
		})
	}
}

// trouble ignores the errors of mishaps that an instance's state rules out.
func (w *world) trouble(random *rand.Rand, node string, ip rack.FloatingIP) {
	fault := rack.Fault{Times: 1 + random.IntN(4), Operation: []string{"", "floating_ip_attach", "floating_ip_detach", "vpc_*"}[random.IntN(4)]}
	kinds := []func(){
		func() { _ = w.heal(node) },
		func() { _ = w.heal(node) },
		func() { w.editNode(node, disrupted) },
		func() { w.editNode(node, readiness(corev1.ConditionFalse)) },
		func() { w.editNode(node, labelled(corev1.LabelNodeExcludeBalancers, "")) },
		func() { w.setEndpoints("near", node) },
		func() { _ = w.rack.PowerOff(node) },
		func() { _ = w.rack.FailInstance(node) },
		func() { w.setMute(true, node) },
		func() { w.must(w.rack.MoveFloatingIP(ip.ID, node)) },
		func() { w.must(w.rack.MoveFloatingIP(ip.ID, "")) },
		func() { w.locked(func() { w.refuseStatus = random.IntN(3) == 0 }) },
		func() { fault.Status = http.StatusServiceUnavailable; w.must(w.rack.Inject(fault)) },
		func() { fault.LoseReply = true; w.must(w.rack.Inject(fault)) },
		func() { fault.Late = 2 * time.Second; w.must(w.rack.Inject(fault)) },
		w.restart,
	}
	kinds[random.IntN(len(kinds))]()
}

func (w *world) heal(node string) error {
	w.setMute(false, node)
	w.editNode(node, func(n *corev1.Node) {
		n.Spec.Taints = nil
		delete(n.Labels, corev1.LabelNodeExcludeBalancers)
		readiness(corev1.ConditionTrue)(n)
	})
	return w.rack.ForceState(node, rack.Running)
}
