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
			Name:     fmt.Sprint("n", i),
			Labels:   labels.Set{"edge": fmt.Sprint(rapid.Bool().Draw(t, "edge"))},
			Health:   rapid.SampledFrom([]Health{Healthy, Healthy, Healthy, Doubtful, Unhealthy}).Draw(t, "health"),
			Outlook:  rapid.SampledFrom([]Outlook{Lasting, Lasting, Lasting, Marked, Deleting}).Draw(t, "outlook"),
			Families: rapid.SampledFrom([]Families{IPv4 | IPv6, IPv4}).Draw(t, "families"),
			Room:     rapid.SampledFrom([]int{32, 32, 0, 1, 2}).Draw(t, "room"),
			Drifted:  rarely(t, "drifted"), ControlPlane: rarely(t, "control plane"), Excluded: rarely(t, "excluded"),
		}
		if rarely(t, "has host port") {
			nodes[i].HostPorts = []HostPort{{Port: rapid.SampledFrom(ports).Draw(t, "host port")}}
		}
	}
	return nodes
}

func drawDemands(t *rapid.T, nodes []Node) []Demand {
	name := rapid.Map(rapid.SampledFrom(nodes), func(n Node) string { return n.Name })
	demands := make([]Demand, rapid.IntRange(1, 7).Draw(t, "demands"))
	for i := range demands {
		d := Demand{Ports: rapid.SliceOfNDistinct(rapid.SampledFrom(ports), 1, 2, rapid.ID).Draw(t, "ports"), Families: IPv4, Addresses: 1}
		if rarely(t, "dual") {
			d.Families, d.Addresses = IPv4|IPv6, 2
		}
		if rarely(t, "selects") {
			d.NodeSelector = labels.SelectorFromSet(labels.Set{"edge": "true"})
		}
		if d.Local = rarely(t, "local"); d.Local {
			d.Endpoints = sets.New(rapid.SliceOfN(name, 0, 2).Draw(t, "endpoints")...)
		}
		if rapid.Bool().Draw(t, "held") {
			on(name.Draw(t, "holder"))(&d)
		}
		demands[i] = d
	}
	return demands
}

// outcome is a placement, with the rules stated again and simply.
type outcome struct {
	nodes     []Node
	demands   []Demand
	decisions []Decision
}

func drawOutcome(t *rapid.T) outcome {
	nodes := drawNodes(t)
	demands := drawDemands(t, nodes)
	return outcome{nodes, demands, Place(nodes, demands, reserved)}
}

func sharePort(a, b Demand) bool {
	return slices.ContainsFunc(a.Ports, func(port servicespec.Port) bool { return slices.Contains(b.Ports, port) })
}

func allowed(d Demand, n Node) bool {
	return (!n.Excluded || n.Outlook == Deleting) && (d.NodeSelector == nil || d.NodeSelector.Matches(n.Labels)) &&
		!slices.ContainsFunc(d.Ports, reserved.Contains) &&
		!slices.ContainsFunc(n.HostPorts, func(host HostPort) bool { return slices.Contains(d.Ports, host.Port) })
}

func works(d Demand, n Node) bool {
	return allowed(d, n) && n.Health != Unhealthy && d.Families&n.Families == d.Families && (!d.Local || d.Endpoints.Has(n.Name))
}

// uses reports whether demand d is served on a node, or will be.
func (o outcome) uses(d int, n Node) bool {
	decision := o.decisions[d]
	return (decision.Node == n.Name && decision.Unserved == "") || (decision.HolderServes && o.demands[d].Holder == n.Name)
}

func (o outcome) arrivals(n Node) (addresses int) {
	for d, demand := range o.demands {
		if o.decisions[d].Node == n.Name && demand.Holder != n.Name {
			addresses += demand.Addresses
		}
	}
	return addresses
}

func TestDecisionsBreakNoRule(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		o := drawOutcome(t)
		for _, n := range o.nodes {
			if o.arrivals(n) > n.Room {
				t.Fatalf("%s takes %d addresses and has room for %d", n.Name, o.arrivals(n), n.Room)
			}
			for d, demand := range o.demands {
				if o.decisions[d].Node == n.Name {
					o.checkPlace(t, d, demand, n)
				}
			}
		}
	})
}

func (o outcome) checkPlace(t *rapid.T, d int, demand Demand, n Node) {
	switch {
	case !allowed(demand, n), o.decisions[d].Unserved == "" && !works(demand, n):
		t.Fatalf("demand %d is on %s, which cannot serve it", d, n.Name)
	case demand.Holder != n.Name && (n.Health != Healthy || n.Outlook == Deleting):
		t.Fatalf("demand %d moves to %s, which is in doubt", d, n.Name)
	}
	for other := range o.demands {
		if other == d || !sharePort(demand, o.demands[other]) {
			continue
		}
		if o.decisions[other].Node == n.Name {
			t.Fatalf("demands %d and %d clash on %s", d, other, n.Name)
		}
		if o.demands[other].Holder == n.Name && demand.Holder != n.Name && !o.decisions[d].Blocked {
			t.Fatalf("demand %d may move to %s while %d is still there", d, n.Name, other)
		}
	}
}

func TestHealthyAddressNeverMoves(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		o := drawOutcome(t)
		for d, demand := range o.demands {
			for _, n := range o.nodes {
				contested := slices.ContainsFunc(o.demands[:d], func(other Demand) bool { return other.Holder == n.Name && sharePort(demand, other) })
				if demand.Holder == n.Name && works(demand, n) && n.Outlook == Lasting && !contested && o.decisions[d].Node != n.Name {
					t.Fatalf("demand %d leaves %s", d, n.Name)
				}
			}
		}
	})
}

func TestNoAddressIsLeftOffANodeThatCouldServeIt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		o := drawOutcome(t)
		for d, demand := range o.demands {
			if o.decisions[d].Node == "" && o.decisions[d].Unserved == "" {
				t.Fatalf("demand %d has no node and no reason", d)
			}
			for _, n := range o.nodes {
				free := n.Health == Healthy && n.Outlook != Deleting && o.arrivals(n)+demand.Addresses <= n.Room
				for other := range o.demands {
					free = free && (other == d || !o.uses(other, n) || !sharePort(demand, o.demands[other]))
				}
				if o.decisions[d].Unserved != "" && free && works(demand, n) {
					t.Fatalf("demand %d is unserved, though %s could serve it", d, n.Name)
				}
			}
		}
	})
}

func TestCarryingOutDecisionsComesToRest(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		o := drawOutcome(t)
		for round := 0; o.carryOut(); round++ {
			if round > 2*len(o.demands) {
				t.Fatal("addresses are still moving")
			}
			o.decisions = Place(o.nodes, o.demands, reserved)
		}
	})
}

// carryOut moves the demands as the reconciler would, and reports whether any moved.
func (o outcome) carryOut() (moved bool) {
	for d, decision := range o.decisions {
		demand, target := &o.demands[d], decision.Node
		if decision.Blocked {
			if target = ""; decision.HolderServes {
				continue
			}
		}
		for n := range o.nodes {
			if o.nodes[n].Name == demand.Holder {
				o.nodes[n].Room += demand.Addresses
			}
			if o.nodes[n].Name == target {
				o.nodes[n].Room -= demand.Addresses
			}
		}
		moved = moved || target != demand.Holder
		on(target)(demand)
	}
	return moved
}

func TestAddressesSpreadEvenly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		nodes, demands := make([]Node, rapid.IntRange(1, 8).Draw(t, "nodes")), make([]Demand, rapid.IntRange(0, 30).Draw(t, "demands"))
		for i := range nodes {
			nodes[i] = node(fmt.Sprint("n", i))
		}
		for i := range demands {
			demands[i] = demand(int32(1000 + i))
		}
		o := outcome{nodes, demands, Place(nodes, demands, nil)}
		for _, n := range nodes {
			if extra := o.arrivals(n) - len(demands)/len(nodes); extra < 0 || extra > 1 {
				t.Fatalf("%s has %d of %d addresses", n.Name, o.arrivals(n), len(demands))
			}
		}
	})
}
