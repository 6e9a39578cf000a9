//go:build real && linux

package real

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

// moveLatency is how long the rack takes over a detach, and again over an attach. Each takes effect at its end.
const moveLatency = 500 * time.Millisecond

func TestDataPath(t *testing.T) {
	for _, mode := range []string{"iptables", "nftables"} {
		t.Run(mode, func(t *testing.T) {
			config := dualStackRack()
			l := startLab(t, cluster.Options{
				Rack: &config, RealGuests: &cluster.RealGuests{ProxyMode: mode}, Without: cluster.Provider,
				CCM: cluster.Extra{Args: []string{"--firewall-mode=Frontend", "--port-placeholders=false"}},
			})
			l.run(t, "kubectl wait --for=condition=Ready nodes --all --timeout=%s", patience)
			t.Run("two Services on one port each reach only their own pods", l.testSharedPort)
			t.Run("Local keeps the client's address", l.testClientAddress)
			t.Run("source ranges block others", l.testSourceRanges)
			t.Run("every kind of address", l.testEveryKind)
			t.Run("pods find each other by DNS", l.testDNS)
			t.Run("a planned move", func(t *testing.T) {
				l.testPlannedMove(t, app{Name: "moved", Replicas: 1, Nodes: []string{"node-1"}})
			})
			t.Run("a planned move under Local", func(t *testing.T) {
				l.testPlannedMove(t, app{Name: "moved-local", Replicas: 2, Apart: true, Local: true})
			})
			must(t, want("left on the rack", strings.Join(l.Rack.Leftovers(), ", "), ""))
		})
	}
}

func (l *lab) testSharedPort(t *testing.T) {
	// Both pods are on one node, so one Service at least is served across nodes.
	addresses := map[string]netip.Addr{}
	for _, name := range []string{"shop", "blog"} {
		a := app{Name: name, Replicas: 1, Nodes: []string{"node-1"}}
		addresses[name] = l.expose(t, a)
		defer l.withdraw(t, a)
	}
	for name, address := range addresses {
		datagrams := stranger.openFlow(t, address)
		for range 50 {
			for _, got := range []attempt{stranger.get(address), datagrams.ask()} {
				if got.err != nil || !strings.HasPrefix(got.pod, name) {
					t.Fatalf("%s, the address of %s, was answered by %q: %v", address, name, got.pod, got.err)
				}
			}
		}
	}
}

func (l *lab) testClientAddress(t *testing.T) {
	for _, a := range []app{{Name: "local", Local: true}, {Name: "spread"}} {
		a.Replicas, a.Nodes = 1, []string{"node-3"}
		address := l.expose(t, a)
		defer l.withdraw(t, a)
		// The first Service has the port on the pods' node, so the second is served from another.
		_, source := l.holder(address)
		if a.Local {
			source = customer.Addr
		}
		for _, got := range []attempt{customer.get(address), customer.openFlow(t, address).ask()} {
			must(t, errors.Join(got.err, want("the source that "+a.Name+" saw", got.source, source.String())))
		}
	}
}

func (l *lab) testSourceRanges(t *testing.T) {
	a := app{Name: "private", Replicas: 1, SourceRanges: []string{netip.PrefixFrom(customer.Addr, 24).Masked().String()}}
	address := l.expose(t, a)
	defer l.withdraw(t, a)
	before, err := l.Real.Denied()
	must(t, err)
	for _, got := range []attempt{stranger.get(address), stranger.openFlow(t, address).ask()} {
		if got.err == nil {
			t.Errorf("%s is outside %s, but reached %s", stranger, a.SourceRanges, got.pod)
		}
	}
	// kube-proxy filters too, which must not be the only reason.
	if after, err := l.Real.Denied(); err != nil || after < before+2 {
		t.Errorf("the rack's firewall dropped %d packets: %v", after-before, err)
	}
	must(t, errors.Join(customer.get(address).err, customer.openFlow(t, address).ask().err))
}

func (l *lab) testEveryKind(t *testing.T) {
	l.deploy(t, app{Name: "shop", Replicas: 1, Bare: true}, app{Name: "blog", Replicas: 1, Bare: true})
	defer l.run(t, "kubectl delete deployment,poddisruptionbudget shop blog")
	l.checkLayout(t, l.serve(t, kinds...))
}

// testDNS asks from HAProxy's image, which also shows that it runs as the official one does.
func (l *lab) testDNS(t *testing.T) {
	l.run(t, `kubectl run asker --image haproxy:3.2 --labels app=asker --command -- sleep infinity`)
	defer l.run(t, "kubectl delete pod,service asker --now --wait=false")
	l.run(t, `kubectl create service clusterip asker --clusterip None`)
	l.run(t, "kubectl wait --for=condition=Ready pod/asker --timeout=%s", patience)
	must(t, want("the user", l.run(t, "kubectl exec asker -- id -u"), "99"))
	// HAProxy refuses a server whose name it cannot resolve.
	const check = `kubectl exec asker -- sh -c 'printf "listen l\n bind :8080\n server s %s:80\n" >/tmp/cfg && haproxy -q -c -f /tmp/cfg'`
	eventually(t, "a headless Service's name to resolve", func() error {
		_, err := l.shell.Run(t.Context(), fmt.Sprintf(check, "asker.default.svc.cluster.local"))
		return err
	})
	if _, err := l.shell.Run(t.Context(), fmt.Sprintf(check, "nobody.default.svc.cluster.local")); err == nil {
		t.Error("any name passes, so this test shows nothing")
	}
}

func (l *lab) testPlannedMove(t *testing.T, a app) {
	address := l.expose(t, a)
	defer l.withdraw(t, a)
	datagrams := customer.openFlow(t, address)
	must(t, datagrams.ask().err)
	from, _ := l.holder(address)
	calls := l.slowMoves(t)
	made := l.underLoad(t, address, func() {
		time.Sleep(time.Second)
		// This is what Karpenter does before it removes a node.
		l.run(t, "kubectl taint node %s karpenter.sh/disrupted:NoSchedule", from)
		eventually(t, "the move", func() error {
			to, _ := l.holder(address)
			holder, found := l.Rack.Instance(to)
			if ingress := l.ingress(t, a.Name); !found || to == from || !slices.Equal(ingress, []netip.Addr{address, holder.NICs[0].IPv4, holder.NICs[0].IPv6}) {
				return fmt.Errorf("the holder is %q and the status is %v", to, ingress)
			}
			return nil
		})
	})
	checkLoss(t, made, calls())
	must(t, datagrams.ask().err)
	l.run(t, "kubectl taint node %s karpenter.sh/disrupted-", from)
}

// span is the time that the rack spent on one detach or attach.
type span struct {
	operation  string
	start, end time.Time
}

// slowMoves has the rack take [moveLatency] over each detach and attach, until their spans are asked for.
func (l *lab) slowMoves(t *testing.T) func() []span {
	var (
		mu    sync.Mutex
		spans []span
	)
	l.Rack.SetHook(func(call rack.Call) error {
		if call.Method == http.MethodGet || !strings.HasSuffix(call.Operation, "tach") {
			return nil
		}
		mu.Lock()
		defer mu.Unlock()
		if !call.Done {
			spans = append(spans, span{operation: call.Operation, start: time.Now()})
			time.Sleep(moveLatency)
		} else if err := l.Real.Sync(); err != nil {
			t.Error(err)
		}
		spans[len(spans)-1].end = time.Now()
		return nil
	})
	return func() []span {
		l.Rack.SetHook(nil)
		mu.Lock()
		defer mu.Unlock()
		return spans
	}
}

// checkLoss holds the controller to losing nothing but what the rack's own two calls cost.
func checkLoss(t *testing.T, made attempts, calls []span) {
	t.Helper()
	if len(calls) != 2 || !strings.HasSuffix(calls[0].operation, "detach") || !strings.HasSuffix(calls[1].operation, "attach") {
		t.Fatalf("want one detach and one attach, got %v", calls)
	}
	detach, attach := calls[0], calls[1]
	lost := made.failed()
	if len(lost) == 0 {
		t.Fatal("no request failed while the address was detached, so this test cannot see a gap")
	}
	for _, a := range lost {
		if a.start.Before(detach.start) || a.start.After(attach.end) {
			t.Errorf("a request failed %v after the detach began, while the rack was not moving the address: %v", a.start.Sub(detach.start), a.err)
		}
	}
	outage, rackTime := lost[len(lost)-1].start.Sub(lost[0].start)+requestInterval, detach.end.Sub(detach.start)+attach.end.Sub(attach.start)
	t.Logf("the rack took %v, and the controller %v between its two calls",
		rackTime.Round(time.Millisecond), attach.start.Sub(detach.end).Round(time.Millisecond))
	if outage > rackTime {
		t.Errorf("service was lost for %v, longer than the rack's %v", outage, rackTime)
	}
}
