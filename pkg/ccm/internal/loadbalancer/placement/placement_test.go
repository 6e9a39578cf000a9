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
	n := Node{Name: name, Families: IPv4, FreeSlots: 32}
	for _, edit := range edits {
		edit(&n)
	}
	return n
}

func frontend(port int32, edits ...func(*Frontend)) Frontend {
	f := Frontend{Ports: []servicespec.Port{servicespec.NewPort(port, "")}, Families: IPv4, Addresses: 1}
	for _, edit := range edits {
		edit(&f)
	}
	return f
}

func on(name string) func(*Frontend) {
	return func(f *Frontend) { f.Holder, f.Attached, f.Occupied = name, f.Addresses, []string{name} }
}

func localTo(nodes ...string) func(*Frontend) {
	return func(f *Frontend) { f.Local, f.Endpoints = true, sets.New(nodes...) }
}

func isDisrupted(n *Node)    { n.Lifecycle = Disrupted }
func isDeleting(n *Node)     { n.Lifecycle, n.Excluded = Deleting, true }
func isDrifted(n *Node)      { n.Drifted = true }
func isControlPlane(n *Node) { n.ControlPlane = true }
func isUnhealthy(n *Node)    { n.Health = Unhealthy }

func TestPlace(t *testing.T) {
	refusedBy := func(nodes ...string) func(*Frontend) {
		return func(f *Frontend) {
			f.Refused = map[string]time.Time{}
			for i, name := range nodes {
				f.Refused[name] = time.Unix(int64(i), 0)
			}
		}
	}
	movedToDrifted := func(f *Frontend) { f.MovedToDrifted = true }
	for name, tc := range map[string]struct {
		nodes     []Node
		frontends []Frontend
		want      []string
	}{
		"addresses spread": {
			[]Node{node("a"), node("b")}, []Frontend{frontend(1), frontend(2), frontend(3), frontend(4)}, []string{"a", "b", "a", "b"},
		},
		"lasting nodes come first, then drifted ones, control planes, and those about to go": {
			[]Node{node("a", isDeleting), node("b", isDisrupted), node("c", isControlPlane), node("d", isDrifted), node("e")},
			[]Frontend{frontend(1), frontend(1), frontend(1), frontend(1), frontend(1)}, []string{"e", "d", "c", "b", ""},
		},
		"a healthy address stays on a poor node": {
			[]Node{node("a"), node("b", isDrifted, isControlPlane)}, []Frontend{frontend(1, on("b")), frontend(2, on("b"))}, []string{"b", "b"},
		},
		"one disrupted node is not left for another": {
			[]Node{node("a", isDisrupted), node("b", isDisrupted)}, []Frontend{frontend(1, on("b"))}, []string{"b"},
		},
		"a deleting node is left for a disrupted one": {
			[]Node{node("a", isDisrupted), node("b", isDeleting)}, []Frontend{frontend(1, on("b"))}, []string{"a"},
		},
		"an address that has moved to a drifted node waits for a node that will last": {
			[]Node{node("a", isDrifted), node("b", isDisrupted)}, []Frontend{frontend(1, on("b"), movedToDrifted)}, []string{"b"},
		},
		"but not past its holder's deletion": {
			[]Node{node("a", isDrifted), node("b", isDeleting)}, []Frontend{frontend(1, on("b"), movedToDrifted)}, []string{"a"},
		},
		"a move keeps its announced target": {
			[]Node{node("a"), node("b", isDisrupted), node("c", isDrifted)},
			[]Frontend{frontend(1, on("b"), func(f *Frontend) { f.Occupied = []string{"b", "c"} })}, []string{"c"},
		},
		"the choosier Service picks first": {
			[]Node{node("a"), node("b")}, []Frontend{frontend(1), frontend(1, localTo("a"))}, []string{"b", "a"},
		},
		"an idle address makes way for one that can be served": {
			[]Node{node("a")}, []Frontend{frontend(1, on("a"), localTo()), frontend(1)}, []string{"", "a"},
		},
		"a blocked address does not take the last node": {
			[]Node{node("a", isUnhealthy), node("b")},
			[]Frontend{frontend(1, on("a"), func(f *Frontend) { f.Blocked = true }), frontend(1)}, []string{"a", "b"},
		},
		"of nodes that refused, the first is tried again": {
			[]Node{node("a"), node("b")}, []Frontend{frontend(1, refusedBy("b", "a"))}, []string{"b"},
		},
		"a serving holder is not left for a node that refused": {
			[]Node{node("a", isDisrupted), node("b")}, []Frontend{frontend(1, on("a"), refusedBy("b"))}, []string{"a"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			var got []string
			for _, decision := range Place(tc.nodes, tc.frontends, nil) {
				got = append(got, decision.Node)
			}
			if diff := cmp.Diff(tc.want, got); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestUnservedFrontendCountsEveryReason(t *testing.T) {
	nodes := []Node{
		node("a"), node("b", isUnhealthy), node("c", isUnhealthy), node("d", func(n *Node) { n.Families = IPv6 }),
		node("e", func(n *Node) { n.Excluded = true }),
	}
	got := Place(nodes, []Frontend{frontend(443), frontend(443)}, nil)[1].Unserved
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
	for name, shape := range map[string]func(i int) Frontend{
		"own ports": func(i int) Frontend { return frontend(int32(1000 + i)) },
		"one port":  func(int) Frontend { return frontend(443) },
		"selectors": func(i int) Frontend {
			return frontend(443, func(f *Frontend) { f.NodeSelector = labels.SelectorFromSet(labels.Set{"pool": fmt.Sprint(i % 10)}) })
		},
		"local": func(i int) Frontend {
			return frontend(443, localTo(nodes[i].Name, nodes[2*i].Name, nodes[9*i].Name))
		},
	} {
		frontends := make([]Frontend, 500)
		for i := range frontends {
			frontends[i] = shape(i)
		}
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				Place(nodes, frontends, nil)
			}
		})
	}
}
