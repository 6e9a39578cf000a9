package placement

import (
	"flag"
	"fmt"
	"reflect"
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
		nodes[i].FreeSubnetSlots = rapid.SampledFrom([]int{32, 0, 1, 2}).Draw(t, "room for subnets")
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
		f.Routed = rapid.IntRange(0, 2).Draw(t, "kind") == 2
		if rarely(t, "has sources") {
			from("10.0.0.0/8")(&f)
		}
		if rarely(t, "sibling") {
			f.Siblings = "web"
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

func clash(a, b Frontend) bool {
	return a.Siblings != "" && a.Siblings == b.Siblings || sharePort(a, b) && (!a.Routed && !b.Routed || (a.Sources == nil) != (b.Sources == nil))
}

func allowed(f Frontend, n Node) bool {
	hides := func(host HostPort) bool { return slices.Contains(f.Ports, host.Port) }
	return (!n.Excluded || n.Lifecycle == Deleting) && (f.NodeSelector == nil || f.NodeSelector.Matches(n.Labels)) && len(f.Ports) > 0 &&
		(f.Routed || !slices.ContainsFunc(f.Ports, reserved.Contains) && !slices.ContainsFunc(n.HostPorts, hides))
}

func carries(f Frontend, n Node) bool {
	return n.Health != Unhealthy && f.Families&n.Families == f.Families && (!f.Local || f.Endpoints.Has(n.Name))
}

func works(f Frontend, n Node) bool { return allowed(f, n) && carries(f, n) }

func (o outcome) node(name string) *Node {
	return &o.nodes[slices.IndexFunc(o.nodes, func(n Node) bool { return n.Name == name })]
}

// open returns a frontend without the ports that its decision closes.
func (o outcome) open(f int) Frontend {
	frontend := o.frontends[f]
	if o.decisions[f].Node == "" && !frontend.Routed {
		frontend.Ports = slices.DeleteFunc(slices.Clone(frontend.Ports), reserved.Contains)
	}
	frontend.Ports = slices.DeleteFunc(slices.Clone(frontend.Ports), func(port servicespec.Port) bool { return slices.Contains(o.decisions[f].Closed, port) })
	return frontend
}

func slotsFor(f Frontend, n *Node) *int {
	if f.Routed {
		return &n.FreeSubnetSlots
	}
	return &n.FreeSlots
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
		for f, decision := range o.decisions {
			if decision.Node != "" {
				o.checkPlace(t, f, *o.node(decision.Node))
				o.checkNeighbours(t, f)
			} else if decision.Unserved == "" {
				t.Fatalf("frontend %d has no node and no reason", f)
			}
		}
	})
}

func (o outcome) checkPlace(t *rapid.T, f int, n Node) {
	frontend, decision := o.open(f), o.decisions[f]
	if frontend.Holder != "" {
		// It has been served beside these.
		tolerated := o.node(frontend.Holder).HostPorts
		n.HostPorts = slices.DeleteFunc(slices.Clone(n.HostPorts), func(host HostPort) bool { return len(tolerated) > 0 && tolerated[0].Port == host.Port })
	}
	if frontend.Holder == n.Name {
		frontend.NodeSelector = nil
	}
	switch {
	case !allowed(frontend, n), decision.Unserved == "" && !carries(frontend, n):
		t.Fatalf("frontend %d is on %s, which cannot serve it", f, n.Name)
	case frontend.Holder != n.Name && (n.Health != Healthy || n.Lifecycle == Deleting):
		t.Fatalf("frontend %d moves to %s, which is in doubt", f, n.Name)
	case len(decision.Closed) > 0 && decision.ClosedReason == "":
		t.Fatalf("frontend %d has ports closed for no reason", f)
	}
}

func (o outcome) checkNeighbours(t *rapid.T, f int) {
	name := o.decisions[f].Node
	for other := range o.frontends {
		if other == f || !clash(o.open(f), o.open(other)) {
			continue
		}
		if o.decisions[other].Node == name {
			t.Fatalf("frontends %d and %d clash on %s", f, other, name)
		}
		if o.frontends[other].Holder == name && o.frontends[f].Holder != name && !o.decisions[f].PortBusy {
			t.Fatalf("frontend %d may move to %s while %d is still there", f, name, other)
		}
	}
}

func TestHealthyAddressMovesOnlyToMakeRoom(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		o := drawOutcome(t)
		for f, frontend := range o.frontends {
			contested := slices.ContainsFunc(slices.Concat(o.frontends[:f], o.frontends[f+1:]), func(other Frontend) bool { return other.Holder == frontend.Holder && clash(frontend, other) })
			if frontend.Holder == "" || contested || !works(frontend, *o.node(frontend.Holder)) {
				continue
			}
			decision := o.decisions[f]
			if decision.Unserved != "" || !decision.HolderServes {
				t.Fatalf("frontend %d is given up", f)
			}
			if decision.Node != frontend.Holder && o.node(frontend.Holder).Lifecycle == Lasting && !decision.Awaited {
				t.Fatalf("frontend %d leaves %s for nobody", f, frontend.Holder)
			}
		}
	})
}

func TestAtRestNoAddressIsOffANodeThatCouldServeIt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		o := drawOutcome(t)
		o.run(t)
		for f, frontend := range o.frontends {
			for _, n := range o.nodes {
				free := n.Health == Healthy && n.Lifecycle != Deleting && frontend.Addresses <= *slotsFor(frontend, &n)
				for other, decision := range o.decisions {
					free = free && (other == f || decision.Node != n.Name || decision.Unserved != "" || !clash(frontend, o.open(other)))
				}
				if o.decisions[f].Unserved != "" && free && works(frontend, n) {
					t.Fatalf("frontend %d is unserved, though %s could serve it", f, n.Name)
				}
			}
		}
	})
}

// run carries the decisions out until nothing is left to do, and returns how often each frontend got a holder.
// It takes one step of one frontend between plans, in any order.
func (o *outcome) run(t *rapid.T) []int {
	moves := make([]int, len(o.frontends))
	for range 10 * len(o.frontends) {
		o.decisions = Place(o.nodes, o.frontends, reserved)
		var due []int
		for f, decision := range o.decisions {
			if decision.HolderServes && decision.Node != o.frontends[f].Holder && decision.Unserved != "" {
				t.Fatalf("frontend %d is given up", f)
			}
			if next := o.step(f); !reflect.DeepEqual(next, o.frontends[f]) {
				due = append(due, f)
			}
		}
		if len(due) == 0 {
			if f := slices.IndexFunc(o.decisions, func(d Decision) bool { return d.PortBusy }); f >= 0 {
				t.Fatalf("frontend %d waits for ever", f)
			}
			return moves
		}
		f := rapid.SampledFrom(due).Draw(t, "next")
		before, after := o.frontends[f], o.step(f)
		if o.frontends[f] = after; before.Holder != "" {
			*slotsFor(before, o.node(before.Holder)) += before.Addresses
		}
		if after.Holder == "" {
			continue
		}
		slots := slotsFor(after, o.node(after.Holder))
		if *slots -= after.Addresses; *slots < 0 {
			t.Fatalf("%s has no room for frontend %d", after.Holder, f)
		}
		if after.Holder != before.Holder {
			moves[f]++
		}
	}
	t.Fatal("addresses are still moving")
	return nil
}

// step returns a frontend as the reconciler's next sync would leave it.
func (o outcome) step(f int) Frontend {
	frontend, decision := o.frontends[f], o.decisions[f]
	target := decision.Node
	if decision.PortBusy {
		if target = ""; decision.HolderServes {
			target = frontend.Holder
		}
	}
	switch {
	case target == "":
		frontend.Holder, frontend.Attached, frontend.Occupied = "", 0, nil
	case decision.HolderServes && !slices.Contains(frontend.Occupied, target):
		frontend.Occupied = []string{frontend.Holder, target}
	default:
		on(target)(&frontend)
		frontend.ServedPorts = o.open(f).Ports
	}
	return frontend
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
