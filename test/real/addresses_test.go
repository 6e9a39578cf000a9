//go:build real && linux

package real

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

const (
	plannedLimit = 3 * time.Second
	stoppedLimit = 10 * time.Second
)

// kinds has a Service of each kind, for the apps "shop" and "blog".
var kinds = []balancer{
	{name: "floating", app: "shop", port: 8001, dualStack: true},
	{name: "routed", app: "blog", port: 8001, dualStack: true, routed: true},
	{name: "shared-a", app: "shop", port: 8002, dualStack: true, sharedKey: "floating"},
	{name: "shared-b", app: "blog", port: 8003, dualStack: true, sharedKey: "floating"},
	{name: "shared-routed-a", app: "shop", port: 8002, dualStack: true, sharedKey: "routed", routed: true},
	{name: "shared-routed-b", app: "blog", port: 8003, dualStack: true, sharedKey: "routed", routed: true},
	{name: "several", app: "shop", port: 8004, dualStack: true, count: 2},
	{name: "several-routed", app: "blog", port: 8004, dualStack: true, count: 2, routed: true},
}

// TestAddresses has one cluster for each mode of kube-proxy. Each begins with another --private-address, and tries both.
func TestAddresses(t *testing.T) {
	for _, c := range []struct{ proxyMode, first, second string }{
		{"iptables", "Status", "Companion"},
		{"nftables", "Companion", "Status"},
	} {
		t.Run(c.proxyMode, func(t *testing.T) {
			l := startDualStack(t, c.proxyMode, c.first)
			t.Run("thirty routed Services on one port and one node", l.testThirty)
			t.Run("a routed address", l.testRouted)
			t.Run("source ranges", l.testSourceRangesOfBothKinds)
			t.Run("Local keeps the client's address", l.testLocalOfBothKinds)
			t.Run("sharers come and go", l.testSharers)
			t.Run("every kind", func(t *testing.T) {
				targets := l.serve(t, kinds...)
				l.checkLayout(t, targets)
				for _, mode := range []string{c.second, c.first} {
					t.Run("switching to "+mode, func(t *testing.T) { l.testSwitch(t, targets, mode) })
				}
				t.Run("a planned move", func(t *testing.T) { l.testLeaving(t, targets, plannedLimit, l.disrupt) })
				t.Run("the holder is killed", func(t *testing.T) { l.testLeaving(t, targets, stoppedLimit, l.powerOff) })
			})
			eventually(t, "the rack to be empty", func() error { return want("left on the rack", strings.Join(l.Rack.Leftovers(), ", "), "") })
		})
	}
}

func ccmWith(privateAddress string) cluster.Extra {
	return cluster.Extra{Args: []string{"--firewall-mode=Frontend", "--private-address=" + privateAddress}}
}

// dualStackRack has three nodes, and pools of both kinds for both families.
func dualStackRack() rack.Config {
	config := rack.DefaultConfig()
	config.FixedNodes = []rack.FixedNode{{Name: "node", Count: 3, DualStack: true}}
	config.Pools = append(config.Pools, rack.Pool{Name: "v6", IPVersion: "v6", Default: true})
	return config
}

// startDualStack has three nodes to hold addresses, and one for the apps "shop" and "blog". So losing a holder loses no pod.
func startDualStack(t *testing.T, proxyMode, privateAddress string) *lab {
	t.Helper()
	config := dualStackRack()
	config.FixedNodes = append(config.FixedNodes, rack.FixedNode{Name: "apps", DualStack: true, Labels: map[string]string{corev1.LabelNodeExcludeBalancers: ""}})
	l := startLab(t, cluster.Options{
		Rack: &config, RealGuests: &cluster.RealGuests{ProxyMode: proxyMode}, Without: cluster.Provider, CCM: ccmWith(privateAddress),
	})
	l.run(t, "kubectl wait --for=condition=Ready nodes --all --timeout=%s", patience)
	l.run(t, "kubectl rollout status daemonset/kube-proxy --namespace kube-system --timeout=%s", patience)
	l.deploy(t, app{Name: "shop", Replicas: 1, Nodes: []string{"apps"}, Bare: true}, app{Name: "blog", Replicas: 1, Nodes: []string{"apps"}, Bare: true})
	return l
}

func (l *lab) testThirty(t *testing.T) {
	l.run(t, "kubectl label nodes node-2 node-3 %s=", corev1.LabelNodeExcludeBalancers)
	defer l.run(t, "kubectl label nodes node-2 node-3 %s-", corev1.LabelNodeExcludeBalancers)
	var balancers []balancer
	for i := range 30 {
		balancers = append(balancers, balancer{name: fmt.Sprint("site-", i), app: []string{"shop", "blog"}[i%2], port: 443, routed: true})
	}
	began := time.Now()
	targets := l.serve(t, balancers...)
	t.Logf("RESULT: all were served after %v", time.Since(began).Round(100*time.Millisecond))
	addresses := map[netip.AddrPort]bool{}
	for _, to := range targets {
		addresses[to.at] = true
		must(t, errors.Join(to.answers(t), want("the holder", l.holderOf(to), "node-1"), want("addresses in the status", len(l.ingress(t, to.name)), 1)))
	}
	must(t, errors.Join(want("addresses", len(addresses), len(balancers)),
		want("placeholders", l.run(t, "kubectl get deployments --namespace kube-system --output name"), "")))
}

func (l *lab) testRouted(t *testing.T) {
	to := l.serve(t, balancer{name: "git", app: "shop", port: 22, routed: true})[0]
	holder, _ := l.Rack.Instance(l.holderOf(to))
	must(t, want("the holder's outbound address", l.outboundAddress(t, holder.Name), holder.SNAT))

	// The rack drops the reply, which goes from an external subnet to a private address.
	if inside := (host{Addr: netip.MustParseAddr("192.0.2.1")}); inside.getAt(to.at).err == nil {
		t.Errorf("%s is in the VPC and not a node, but reached %s", inside, to)
	}
	// Under a floating IP the outbound address does change, so the check above can fail.
	to = l.serve(t, balancer{name: "translated", app: "shop", port: 80})[0]
	must(t, want("the outbound address of a floating IP's holder", l.outboundAddress(t, l.holderOf(to)), to.at.Addr()))
}

// outboundAddress is where the customer sees a connection come from that a node makes.
func (l *lab) outboundAddress(t *testing.T, node string) netip.Addr {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: customer.AsSlice()})
	must(t, err)
	defer listener.Close()
	script := fmt.Sprintf(": >/dev/tcp/%s/%d", customer, listener.Addr().(*net.TCPAddr).Port)
	if output, err := l.Real.Exec(t.Context(), node, "bash", "-c", script); err != nil {
		t.Fatalf("%s: %v: %s", script, err, output)
	}
	conn, err := listener.Accept()
	must(t, err)
	defer conn.Close()
	return conn.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()
}

func (l *lab) testSourceRangesOfBothKinds(t *testing.T) {
	ranges := []string{netip.PrefixFrom(customer.Addr, 24).Masked().String(), netip.PrefixFrom(customer.v6, 64).Masked().String()}
	// The open Service has the same port, and must not open it for the others.
	targets := l.serve(t,
		balancer{name: "open", app: "blog", port: 443, dualStack: true, routed: true},
		balancer{name: "private", app: "shop", port: 443, dualStack: true, sourceRanges: ranges},
		balancer{name: "private-routed", app: "shop", port: 443, dualStack: true, sourceRanges: ranges, routed: true})
	for _, to := range targets {
		before, err := l.Real.Denied()
		must(t, err)
		got := stranger.openFlowTo(t, to.at).ask()
		after, err := l.Real.Denied()
		open := to.sourceRanges == nil
		// kube-proxy filters too, which must not be the only reason.
		must(t, errors.Join(err, want(fmt.Sprint("a stranger reached ", to), got.err == nil, open),
			want(fmt.Sprint("the rack's firewall let a stranger through to ", to), after == before, open)))
	}
}

func (l *lab) testLocalOfBothKinds(t *testing.T) {
	a := app{Name: "edge", Replicas: 1, Nodes: []string{"node-2"}, Bare: true}
	l.deploy(t, a)
	defer l.run(t, "kubectl delete deployment,poddisruptionbudget %s", a.Name)
	for _, to := range l.serve(t,
		balancer{name: "local", app: a.Name, port: 443, dualStack: true, local: true},
		balancer{name: "local-routed", app: a.Name, port: 443, dualStack: true, local: true, routed: true},
	) {
		must(t, want("the holder", l.holderOf(to), "node-2"))
	}
}

func (l *lab) testSharers(t *testing.T) {
	sharers := func(name, app string, port uint16) []balancer {
		return []balancer{
			{name: name, app: app, port: port, sharedKey: "floating"},
			{name: name + "-routed", app: app, port: port, sharedKey: "routed", routed: true},
		}
	}
	oldest := l.serve(t, sharers("oldest", "shop", 8001)...)
	var next []target
	undisturbed(t, oldest, func() {
		next = l.serve(t, sharers("next", "blog", 8002)...)
		l.serve(t, sharers("brief", "blog", 8003)...)
		l.run(t, "kubectl delete service brief brief-routed --timeout=%s", patience)
	})
	undisturbed(t, next, func() { l.run(t, "kubectl delete service oldest oldest-routed --timeout=%s", patience) })
	for i, to := range next {
		must(t, want("the shared address", to.at.Addr(), oldest[i].at.Addr()))
		if customer.getAt(oldest[i].at).err == nil {
			t.Errorf("%s was deleted, and its port still answers", oldest[i])
		}
	}
}

// checkLayout expects sharers to have the same addresses, and several addresses of a family to have different holders.
func (l *lab) checkLayout(t *testing.T, targets []target) {
	t.Helper()
	for i, a := range targets {
		for _, b := range targets[:i] {
			if a.at.Addr().Is4() != b.at.Addr().Is4() {
				continue
			}
			must(t, want(fmt.Sprintf("%s and %s are one address", a, b), a.at.Addr() == b.at.Addr(), a.sharedKey != "" && a.sharedKey == b.sharedKey))
			if a.name == b.name && l.holderOf(a) == l.holderOf(b) {
				t.Errorf("%s holds both %s and %s", l.holderOf(a), a, b)
			}
		}
	}
}

func (l *lab) testSwitch(t *testing.T, targets []target, privateAddress string) {
	undisturbed(t, targets, func() {
		l.CCM.Terminate()
		must(t, l.StartCCM(t.Context(), ccmWith(privateAddress)))
		eventually(t, "every status to follow", func() error {
			var errs []error
			var floating int
			for _, b := range kinds {
				listed := slices.ContainsFunc(l.ingress(t, b.name), netip.Addr.IsPrivate)
				errs = append(errs, want(b.name+" lists a private address", listed, !b.routed && privateAddress == "Status"))
				if !b.routed && privateAddress == "Companion" {
					floating++
				}
			}
			return errors.Join(append(errs, want("companions", l.companions(t), floating))...)
		})
	})
}

func (l *lab) companions(t *testing.T) int {
	var services corev1.ServiceList
	must(t, l.Client.List(t.Context(), &services, client.HasLabels{"k8s.oxide/companion-of"}))
	return len(services.Items)
}

// testLeaving does something to one holder after another, until every Service has had an address moved.
func (l *lab) testLeaving(t *testing.T, targets []target, limit time.Duration, cause func(t *testing.T, node string) (undo func())) {
	moved := map[string]bool{}
	for _, first := range targets {
		if moved[first.name] {
			continue
		}
		node := l.holderOf(first)
		held := slices.DeleteFunc(slices.Clone(targets), func(to target) bool { return l.holderOf(to) != node })
		var undo func()
		made := allUnderLoad(t, targets, func() {
			undo = cause(t, node)
			began := time.Now()
			eventually(t, "the addresses to leave "+node, func() error {
				return want("some are there or nowhere", slices.ContainsFunc(held, func(to target) bool {
					return slices.Contains([]string{node, ""}, l.holderOf(to))
				}), false)
			})
			took := time.Since(began).Round(100 * time.Millisecond)
			if t.Logf("RESULT: %d addresses and ports left %s in %v", len(held), node, took); took > limit {
				t.Errorf("that is longer than %v", limit)
			}
		})
		for i, to := range targets {
			if slices.ContainsFunc(held, func(other target) bool { return other.at == to.at }) {
				moved[to.name] = true
				checkSilence(t, to, made[i], limit)
			} else if failed := made[i].failed(); len(failed) > 0 {
				t.Errorf("%s was not on %s, but %v; the first with: %v", to, node, made[i], failed[0].err)
			}
		}
		l.checkLayout(t, targets)
		undo()
	}
}

// disrupt does what Karpenter does before it removes a node.
func (l *lab) disrupt(t *testing.T, node string) (undo func()) {
	l.run(t, "kubectl taint node %s karpenter.sh/disrupted:NoSchedule", node)
	return func() { l.run(t, "kubectl taint node %s karpenter.sh/disrupted-", node) }
}

func (l *lab) powerOff(t *testing.T, node string) (undo func()) {
	must(t, l.Rack.PowerOff(node))
	return func() {
		must(t, l.Rack.ForceState(node, rack.Running))
		eventually(t, "kube-proxy to run again on "+node, func() error {
			const script = `exec 3<>/dev/tcp/127.0.0.1/10256 && printf 'GET /healthz HTTP/1.0\r\n\r\n' >&3 && grep -q ' 200 ' <&3`
			_, err := l.Real.Exec(t.Context(), node, "bash", "-c", script)
			return err
		})
	}
}
