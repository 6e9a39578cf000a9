package placement

import (
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

func node(name string, edits ...func(*Node)) Node {
	n := Node{Name: name, Families: IPv4, Room: 32}
	for _, edit := range edits {
		edit(&n)
	}
	return n
}

func demand(port int32, edits ...func(*Demand)) Demand {
	d := Demand{Ports: []servicespec.Port{servicespec.NewPort(port, "")}, Families: IPv4, Addresses: 1}
	for _, edit := range edits {
		edit(&d)
	}
	return d
}

func on(name string) func(*Demand) {
	return func(d *Demand) { d.Holder, d.Attached, d.Occupied = name, d.Addresses, []string{name} }
}

func localTo(nodes ...string) func(*Demand) {
	return func(d *Demand) { d.Local, d.Endpoints = true, sets.New(nodes...) }
}

func isMarked(n *Node)       { n.Outlook = Marked }
func isDeleting(n *Node)     { n.Outlook, n.Excluded = Deleting, true }
func isDrifted(n *Node)      { n.Drifted = true }
func isControlPlane(n *Node) { n.ControlPlane = true }
func isUnhealthy(n *Node)    { n.Health = Unhealthy }

func TestPlace(t *testing.T) {
	refusedBy := func(nodes ...string) func(*Demand) {
		return func(d *Demand) {
			d.Refused = map[string]time.Time{}
			for i, name := range nodes {
				d.Refused[name] = time.Unix(int64(i), 0)
			}
		}
	}
	patient := func(d *Demand) { d.Patient = true }
	for name, tc := range map[string]struct {
		nodes   []Node
		demands []Demand
		want    []string
	}{
		"addresses spread": {
			[]Node{node("a"), node("b")}, []Demand{demand(1), demand(2), demand(3), demand(4)}, []string{"a", "b", "a", "b"},
		},
		"lasting nodes come first, then drifted ones, control planes, and those about to go": {
			[]Node{node("a", isDeleting), node("b", isMarked), node("c", isControlPlane), node("d", isDrifted), node("e")},
			[]Demand{demand(1), demand(1), demand(1), demand(1), demand(1)}, []string{"e", "d", "c", "b", ""},
		},
		"a healthy address stays on a poor node": {
			[]Node{node("a"), node("b", isDrifted, isControlPlane)}, []Demand{demand(1, on("b")), demand(2, on("b"))}, []string{"b", "b"},
		},
		"one marked node is not left for another": {
			[]Node{node("a", isMarked), node("b", isMarked)}, []Demand{demand(1, on("b"))}, []string{"b"},
		},
		"a deleting node is left for a marked one": {
			[]Node{node("a", isMarked), node("b", isDeleting)}, []Demand{demand(1, on("b"))}, []string{"a"},
		},
		"a patient address waits for a node that will last": {
			[]Node{node("a", isDrifted), node("b", isMarked)}, []Demand{demand(1, on("b"), patient)}, []string{"b"},
		},
		"but not past its holder's deletion": {
			[]Node{node("a", isDrifted), node("b", isDeleting)}, []Demand{demand(1, on("b"), patient)}, []string{"a"},
		},
		"a move keeps its announced goal": {
			[]Node{node("a"), node("b", isMarked), node("c", isDrifted)},
			[]Demand{demand(1, on("b"), func(d *Demand) { d.Occupied = []string{"b", "c"} })}, []string{"c"},
		},
		"the choosier Service picks first": {
			[]Node{node("a"), node("b")}, []Demand{demand(1), demand(1, localTo("a"))}, []string{"b", "a"},
		},
		"an idle address makes way for one that can be served": {
			[]Node{node("a")}, []Demand{demand(1, on("a"), localTo()), demand(1)}, []string{"", "a"},
		},
		"a stuck address does not take the last node": {
			[]Node{node("a", isUnhealthy), node("b")},
			[]Demand{demand(1, on("a"), func(d *Demand) { d.Stuck = true }), demand(1)}, []string{"a", "b"},
		},
		"of nodes that refused, the first is tried again": {
			[]Node{node("a"), node("b")}, []Demand{demand(1, refusedBy("b", "a"))}, []string{"b"},
		},
		"a serving holder is not left for a node that refused": {
			[]Node{node("a", isMarked), node("b")}, []Demand{demand(1, on("a"), refusedBy("b"))}, []string{"a"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			var got []string
			for _, decision := range Place(tc.nodes, tc.demands, nil) {
				got = append(got, decision.Node)
			}
			if diff := cmp.Diff(tc.want, got); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestUnservedDemandCountsEveryObstacle(t *testing.T) {
	nodes := []Node{
		node("a"), node("b", isUnhealthy), node("c", isUnhealthy), node("d", func(n *Node) { n.Families = IPv6 }),
		node("e", func(n *Node) { n.Excluded = true }),
	}
	got := Place(nodes, []Demand{demand(443), demand(443)}, nil)[1].Unserved
	want := "0/5 nodes can serve ports [443/TCP]: 1 excluded from load balancers, 1 with a port taken by another Service, 2 not healthy, 1 without the IP family"
	if got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

// BenchmarkPlace places 500 addresses, none of which has a holder, on 5,000 nodes.
func BenchmarkPlace(b *testing.B) {
	nodes := make([]Node, 5000)
	for i := range nodes {
		nodes[i] = node(fmt.Sprint("node-", i), func(n *Node) {
			n.Labels, n.Drifted = labels.Set{"pool": fmt.Sprint(i % 10)}, i%7 == 0
		})
	}
	for name, shape := range map[string]func(i int) Demand{
		"own ports": func(i int) Demand { return demand(int32(1000 + i)) },
		"one port":  func(int) Demand { return demand(443) },
		"selectors": func(i int) Demand {
			return demand(443, func(d *Demand) { d.NodeSelector = labels.SelectorFromSet(labels.Set{"pool": fmt.Sprint(i % 10)}) })
		},
		"local": func(i int) Demand {
			return demand(443, localTo(nodes[i].Name, nodes[2*i].Name, nodes[9*i].Name))
		},
	} {
		demands := make([]Demand, 500)
		for i := range demands {
			demands[i] = shape(i)
		}
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				Place(nodes, demands, nil)
			}
		})
	}
}
