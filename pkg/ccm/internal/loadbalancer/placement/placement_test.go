package placement

import (
	"net/netip"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

func node(name string, edits ...func(*Node)) Node {
	n := Node{Name: name, Families: IPv4, FreeSlots: 32, FreeSubnetSlots: 32}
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
	return func(f *Frontend) {
		f.Holder, f.Attached, f.Occupied, f.Published = name, f.Addresses, []string{name}, true
	}
}

func localTo(nodes ...string) func(*Frontend) {
	return func(f *Frontend) { f.Local, f.Endpoints = true, sets.New(nodes...) }
}

func andPort(port int32) func(*Frontend) {
	return func(f *Frontend) { f.Ports = append(f.Ports, servicespec.NewPort(port, "")) }
}

func from(ranges ...string) func(*Frontend) {
	return func(f *Frontend) {
		f.Sources = map[servicespec.Port][]netip.Prefix{}
		for _, port := range f.Ports {
			for _, text := range ranges {
				f.Sources[port] = append(f.Sources[port], netip.MustParsePrefix(text))
			}
		}
	}
}

func onSled(sled string) func(*Node) { return func(n *Node) { n.Sled = sled } }

func isRouted(f *Frontend)  { f.Routed = true }
func isSibling(f *Frontend) { f.Routed, f.Siblings = true, "web" }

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
		"a served address makes room for one that has no other node": {
			[]Node{node("a"), node("b")}, []Frontend{frontend(1, on("a")), frontend(1, on("b"), localTo("a"))}, []string{"b", "a"},
		},
		"but not by going to a node that is about to go": {
			[]Node{node("a"), node("b", isDisrupted)}, []Frontend{frontend(1, on("a")), frontend(1, localTo("a"))}, []string{"a", ""},
		},
		"it also makes room for one whose holder is going": {
			[]Node{node("a", isDeleting), node("b"), node("c")},
			[]Frontend{frontend(1, on("a"), localTo("a", "b")), frontend(1, on("b"), localTo("b", "c"))}, []string{"b", "c"},
		},
		"two addresses make room for one that needs both their ports": {
			[]Node{node("a"), node("b")},
			[]Frontend{frontend(1, on("a")), frontend(2, on("a")), frontend(1, andPort(2), localTo("a"))}, []string{"b", "b", "a"},
		},
		"an address gives up its slot on a full node": {
			[]Node{node("a", func(n *Node) { n.FreeSlots = 0 }), node("b")}, []Frontend{frontend(1, on("a")), frontend(2, localTo("a"))}, []string{"b", "a"},
		},
		"a pending Service does not take the replacement of another's holder": {
			[]Node{node("a", isDeleting), node("b")}, []Frontend{frontend(1), frontend(1, on("a"))}, []string{"", "b"},
		},
		"routed addresses share a port with each other and with a floating IP": {
			[]Node{node("a")}, []Frontend{frontend(22, isRouted), frontend(1), frontend(1, isRouted), frontend(1, isRouted)}, []string{"a", "a", "a", "a"},
		},
		"each kind has its own slots": {
			[]Node{node("a", func(n *Node) { n.FreeSlots, n.FreeSubnetSlots = 1, 1 })},
			[]Frontend{frontend(1), frontend(2), frontend(3, isRouted), frontend(4, isRouted)}, []string{"a", "", "a", ""},
		},
		"a port is open to one set of source ranges on a node": {
			[]Node{node("a")}, []Frontend{
				frontend(1, isRouted, from("10.0.0.0/8", "192.0.2.0/24")), frontend(1, isRouted), frontend(1, from("10.0.0.0/8")),
				frontend(1, isRouted, from("192.0.2.0/24", "10.0.0.0/8")), frontend(2, isRouted), frontend(2, isRouted, from("0.0.0.0/0")),
			}, []string{"a", "", "", "a", "a", "a"},
		},
		"routed SSH avoids nodes that can be reached, and floating IPs then avoid it": {
			[]Node{node("a", func(n *Node) { n.Reachable = true }), node("b")},
			[]Frontend{frontend(22, isRouted), frontend(1), frontend(2), frontend(3)}, []string{"b", "a", "a", "a"},
		},
		"siblings take different sleds, and then different nodes": {
			[]Node{node("a", onSled("1")), node("b", onSled("1")), node("c", onSled("2"))},
			[]Frontend{frontend(1, isSibling), frontend(1, isSibling), frontend(1, isSibling), frontend(1, isSibling)}, []string{"a", "c", "b", ""},
		},
		"one of two siblings on a sled leaves it for a sled that is known": {
			[]Node{node("a", onSled("1")), node("b", onSled("1")), node("c"), node("d", onSled("2"))},
			[]Frontend{frontend(1, isSibling, on("a")), frontend(1, isSibling, on("b"))}, []string{"a", "d"},
		},
		"a serving holder is not left for a node that refused": {
			[]Node{node("a", isDisrupted), node("b")}, []Frontend{frontend(1, on("a"), refusedBy("b"))}, []string{"a"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			var got []string
			for _, decision := range Place(tc.nodes, tc.frontends, reserved) {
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
	want := "0/5 nodes can serve ports [443/TCP]: 1 excluded from load balancers, 1 with a port taken by another Service, 2 not healthy, 1 without the IP family. " +
		"Add a node, or give the Service a routed address (k8s.oxide/address-type: Routed)"
	if got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}
