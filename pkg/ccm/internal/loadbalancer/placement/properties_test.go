package placement

import (
	"flag"
	"fmt"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"pgregory.net/rapid"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

func init() {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "3000", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
}

var (
	ports    = []servicespec.Port{servicespec.NewPort(80, ""), servicespec.NewPort(443, ""), servicespec.NewPort(443, "UDP"), servicespec.NewPort(8080, ""), servicespec.NewPort(22, "")}
	reserved = servicespec.PortRanges{{First: 22, Last: 22, Protocol: "TCP"}}
)

func rarely(t *rapid.T, label string) bool { return rapid.IntRange(0, 5).Draw(t, label) == 3 }

func drawNodes(t *rapid.T) []Node {
	nodes := make([]Node, rapid.IntRange(1, 6).Draw(t, "nodes"))
	for i := range nodes {
		nodes[i] = Node{
			Name:      fmt.Sprint("n", i),
			Labels:    labels.Set{"edge": fmt.Sprint(rapid.Bool().Draw(t, "edge"))},
			Health:    rapid.SampledFrom([]Health{Healthy, Healthy, Healthy, HealthUnknown, Unhealthy}).Draw(t, "health"),
			Lifecycle: rapid.SampledFrom([]Lifecycle{Lasting, Lasting, Lasting, Disrupted, Deleting}).Draw(t, "lifecycle"),
			Families:  rapid.SampledFrom([]Families{IPv4 | IPv6, IPv4}).Draw(t, "families"),
			FreeSlots: rapid.SampledFrom([]int{32, 32, 0, 1, 2}).Draw(t, "room"),
			Drifted:   rarely(t, "drifted"), ControlPlane: rarely(t, "control plane"), Excluded: rarely(t, "excluded"),
		}
		if rarely(t, "has host port") {
			nodes[i].HostPorts = []HostPort{{Port: rapid.SampledFrom(ports).Draw(t, "host port")}}
		}
	}
	return nodes
}

func drawFrontends(t *rapid.T, nodes []Node) []Frontend {
	name := rapid.Map(rapid.SampledFrom(nodes), func(n Node) string { return n.Name })
	frontends := make([]Frontend, rapid.IntRange(1, 7).Draw(t, "frontends"))
	for i := range frontends {
		f := Frontend{Ports: rapid.SliceOfNDistinct(rapid.SampledFrom(ports), 1, 2, rapid.ID).Draw(t, "ports"), Families: IPv4, Addresses: 1}
		if rarely(t, "dual") {
			f.Families, f.Addresses = IPv4|IPv6, 2
		}
		if rarely(t, "selects") {
			f.NodeSelector = labels.SelectorFromSet(labels.Set{"edge": "true"})
		}
		if f.Local = rarely(t, "local"); f.Local {
			f.Endpoints = sets.New(rapid.SliceOfN(name, 0, 2).Draw(t, "endpoints")...)
		}
		if rapid.Bool().Draw(t, "held") {
			on(name.Draw(t, "holder"))(&f)
		}
		frontends[i] = f
	}
	return frontends
}

// outcome is a placement, with the rules stated again and simply.
type outcome struct {
	nodes     []Node
	frontends []Frontend
	decisions []Decision
}

func drawOutcome(t *rapid.T) outcome {
	nodes := drawNodes(t)
	frontends := drawFrontends(t, nodes)
	return outcome{nodes, frontends, Place(nodes, frontends, reserved)}
}

func sharePort(a, b Frontend) bool {
	return slices.ContainsFunc(a.Ports, func(port servicespec.Port) bool { return slices.Contains(b.Ports, port) })
}

func allowed(f Frontend, n Node) bool {
	return (!n.Excluded || n.Lifecycle == Deleting) && (f.NodeSelector == nil || f.NodeSelector.Matches(n.Labels)) &&
		!slices.ContainsFunc(f.Ports, reserved.Contains) &&
		!slices.ContainsFunc(n.HostPorts, func(host HostPort) bool { return slices.Contains(f.Ports, host.Port) })
}

func works(f Frontend, n Node) bool {
	return allowed(f, n) && n.Health != Unhealthy && f.Families&n.Families == f.Families && (!f.Local || f.Endpoints.Has(n.Name))
}

// uses reports whether frontend f is served on a node, or will be.
func (o outcome) uses(f int, n Node) bool {
	decision := o.decisions[f]
	return (decision.Node == n.Name && decision.Unserved == "") || (decision.HolderServes && o.frontends[f].Holder == n.Name)
}

func (o outcome) arrivals(n Node) (addresses int) {
	for f, frontend := range o.frontends {
		if o.decisions[f].Node == n.Name && frontend.Holder != n.Name {
			addresses += frontend.Addresses
		}
	}
	return addresses
}

func TestDecisionsBreakNoRule(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		o := drawOutcome(t)
		for _, n := range o.nodes {
			if o.arrivals(n) > n.FreeSlots {
				t.Fatalf("%s takes %d addresses and has room for %d", n.Name, o.arrivals(n), n.FreeSlots)
			}
			for f, frontend := range o.frontends {
				if o.decisions[f].Node == n.Name {
					o.checkPlace(t, f, frontend, n)
				}
			}
		}
	})
}

func (o outcome) checkPlace(t *rapid.T, f int, frontend Frontend, n Node) {
	switch {
	case !allowed(frontend, n), o.decisions[f].Unserved == "" && !works(frontend, n):
		t.Fatalf("frontend %d is on %s, which cannot serve it", f, n.Name)
	case frontend.Holder != n.Name && (n.Health != Healthy || n.Lifecycle == Deleting):
		t.Fatalf("frontend %d moves to %s, which is in doubt", f, n.Name)
	}
	for other := range o.frontends {
		if other == f || !sharePort(frontend, o.frontends[other]) {
			continue
		}
		if o.decisions[other].Node == n.Name {
			t.Fatalf("frontends %d and %d clash on %s", f, other, n.Name)
		}
		if o.frontends[other].Holder == n.Name && frontend.Holder != n.Name && !o.decisions[f].PortBusy {
			t.Fatalf("frontend %d may move to %s while %d is still there", f, n.Name, other)
		}
	}
}

func TestHealthyAddressNeverMoves(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		o := drawOutcome(t)
		for f, frontend := range o.frontends {
			for _, n := range o.nodes {
				contested := slices.ContainsFunc(o.frontends[:f], func(other Frontend) bool { return other.Holder == n.Name && sharePort(frontend, other) })
				if frontend.Holder == n.Name && works(frontend, n) && n.Lifecycle == Lasting && !contested && o.decisions[f].Node != n.Name {
					t.Fatalf("frontend %d leaves %s", f, n.Name)
				}
			}
		}
	})
}

func TestNoAddressIsLeftOffANodeThatCouldServeIt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		o := drawOutcome(t)
		for f, frontend := range o.frontends {
			if o.decisions[f].Node == "" && o.decisions[f].Unserved == "" {
				t.Fatalf("frontend %d has no node and no reason", f)
			}
			for _, n := range o.nodes {
				free := n.Health == Healthy && n.Lifecycle != Deleting && o.arrivals(n)+frontend.Addresses <= n.FreeSlots
				for other := range o.frontends {
					free = free && (other == f || !o.uses(other, n) || !sharePort(frontend, o.frontends[other]))
				}
				if o.decisions[f].Unserved != "" && free && works(frontend, n) {
					t.Fatalf("frontend %d is unserved, though %s could serve it", f, n.Name)
				}
			}
		}
	})
}

func TestCarryingOutDecisionsComesToRest(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		o := drawOutcome(t)
		for round := 0; o.carryOut(); round++ {
			if round > 2*len(o.frontends) {
				t.Fatal("addresses are still moving")
			}
			o.decisions = Place(o.nodes, o.frontends, reserved)
		}
	})
}

// carryOut moves the frontends as the reconciler would, and reports whether any moved.
func (o outcome) carryOut() (moved bool) {
	for f, decision := range o.decisions {
		frontend, target := &o.frontends[f], decision.Node
		if decision.PortBusy {
			if target = ""; decision.HolderServes {
				continue
			}
		}
		for n := range o.nodes {
			if o.nodes[n].Name == frontend.Holder {
				o.nodes[n].FreeSlots += frontend.Addresses
			}
			if o.nodes[n].Name == target {
				o.nodes[n].FreeSlots -= frontend.Addresses
			}
		}
		moved = moved || target != frontend.Holder
		on(target)(frontend)
	}
	return moved
}

func TestAddressesSpreadEvenly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		nodes, frontends := make([]Node, rapid.IntRange(1, 8).Draw(t, "nodes")), make([]Frontend, rapid.IntRange(0, 30).Draw(t, "frontends"))
		for i := range nodes {
			nodes[i] = node(fmt.Sprint("n", i))
		}
		for i := range frontends {
			frontends[i] = frontend(int32(1000 + i))
		}
		o := outcome{nodes, frontends, Place(nodes, frontends, nil)}
		for _, n := range nodes {
			if extra := o.arrivals(n) - len(frontends)/len(nodes); extra < 0 || extra > 1 {
				t.Fatalf("%s has %d of %d addresses", n.Name, o.arrivals(n), len(frontends))
			}
		}
	})
}
