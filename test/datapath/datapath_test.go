//go:build datapath && linux

package datapath

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

func TestDataPath(t *testing.T) {
	for _, mode := range []string{"iptables", "nftables"} {
		t.Run(mode, func(t *testing.T) {
			l := newLab(t, mode)
			t.Run("two Services on one port each reach only their own backend", l.testSharedPort)
			t.Run("Local keeps the client's address", l.testClientAddress)
			t.Run("source ranges block others", l.testSourceRanges)
			t.Run("a planned move", func(t *testing.T) {
				l.testPlannedMove(t, service{name: "moved", nodes: []string{"node-1"}})
			})
			t.Run("a planned move under Local", func(t *testing.T) {
				l.testPlannedMove(t, service{name: "moved-local", nodes: []string{"node-2", "node-3"}, policy: corev1.ServiceExternalTrafficPolicyLocal})
			})
			if left := l.Rack.Leftovers(); len(left) > 0 {
				t.Errorf("left on the rack: %v", left)
			}
		})
	}
}

func (l *lab) testSharedPort(t *testing.T) {
	// Both backends are on one node, so one Service at least is served across nodes.
	addresses := map[string]netip.Addr{}
	for _, name := range []string{"shop", "blog"} {
		addresses[name] = l.expose(t, service{name: name, nodes: []string{"node-1"}})
	}
	for name, address := range addresses {
		for range 50 {
			if got := l.stranger.connect(address); got.err != nil || got.backend != name {
				t.Fatalf("%s, the address of %s, was answered by %q: %v", address, name, got.backend, got.err)
			}
		}
	}
}

func (l *lab) testClientAddress(t *testing.T) {
	local := l.expose(t, service{name: "local", nodes: []string{"node-3"}, policy: corev1.ServiceExternalTrafficPolicyLocal})
	if got := l.client.connect(local); got.err != nil || got.source != clientAddress.String() {
		t.Errorf("under Local the backend saw %q, want %s: %v", got.source, clientAddress, got.err)
	}
	spread := l.expose(t, service{name: "spread", nodes: []string{"node-3"}})
	if got, want := l.client.connect(spread), l.nodes[l.holder(spread)].address; got.err != nil || got.source != want.String() {
		t.Errorf("under Cluster the backend saw %q, want the holder, %s: %v", got.source, want, got.err)
	}
}

func (l *lab) testSourceRanges(t *testing.T) {
	ranges := []string{netip.PrefixFrom(clientAddress, 24).Masked().String()}
	address := l.expose(t, service{name: "private", nodes: []string{"node-2"}, sourceRanges: ranges})
	before := l.network.denied(t)
	if got := l.stranger.connect(address); got.err == nil {
		t.Errorf("%s is outside %s, but reached %s", strangerAddress, ranges, got.backend)
	}
	// kube-proxy filters too, which must not be the only reason.
	if l.network.denied(t) == before {
		t.Error("the rack's firewall dropped nothing")
	}
	must(t, l.client.connect(address).err)
}

func (l *lab) testPlannedMove(t *testing.T, s service) {
	address := l.expose(t, s)
	from := l.holder(address)
	start, stop := time.Now(), l.client.keepConnecting(t, address)
	time.Sleep(time.Second)
	l.markForDisruption(t, from)
	eventually(t, "the move", func(context.Context) error {
		to, ingress := l.holder(address), l.ingress(t, s.name)
		if to == "" || to == from || !slices.Equal(ingress, []netip.Addr{address, l.nodes[to].address}) {
			return fmt.Errorf("the holder is %q and the status is %v", to, ingress)
		}
		return nil
	})
	// Long enough for kube-proxy to drop the old holder, and for any harm that does to show.
	time.Sleep(2 * time.Second)
	checkLoss(t, s.name, stop(), l.network.movesSince(start))
}

func checkLoss(t *testing.T, backend string, attempts []attempt, moves []span) {
	if len(moves) != 2 || !strings.HasSuffix(moves[0].operation, "detach") || !strings.HasSuffix(moves[1].operation, "attach") {
		t.Fatalf("want one detach and one attach, got %v", moves)
	}
	detach, attach := moves[0], moves[1]
	var lost []time.Time
	for _, a := range attempts {
		if a.err == nil && a.backend == backend {
			continue
		}
		lost = append(lost, a.start)
		if a.start.Before(detach.start) || a.start.After(attach.end) {
			t.Errorf("a connection failed %v after the detach began, while the rack was not moving the address: %q, %v", a.start.Sub(detach.start), a.backend, a.err)
		}
	}
	if len(lost) == 0 {
		t.Fatal("no connection failed while the address was detached, so this test cannot see a gap")
	}
	outage := slices.MaxFunc(lost, time.Time.Compare).Sub(slices.MinFunc(lost, time.Time.Compare)) + connectInterval
	rackTime := detach.end.Sub(detach.start) + attach.end.Sub(attach.start)
	t.Logf("lost %d of %d connections over %v; the rack took %v, and the controller %v between its two calls", len(lost), len(attempts),
		outage.Round(time.Millisecond), rackTime.Round(time.Millisecond), attach.start.Sub(detach.end).Round(time.Millisecond))
	if outage > rackTime {
		t.Errorf("service was lost for %v, longer than the rack's %v", outage, rackTime)
	}
}
