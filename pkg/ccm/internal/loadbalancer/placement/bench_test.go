package placement

import (
	"fmt"
	"testing"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// BenchmarkPlace places 500 addresses on 5,000 nodes, each of which runs a pod on host port 80.
func BenchmarkPlace(b *testing.B) {
	nodes, everywhere := make([]Node, 5000), sets.New[string]()
	for i := range nodes {
		nodes[i] = node(fmt.Sprint("node-", i), func(n *Node) {
			n.Labels, n.Drifted, n.Sled = labels.Set{"pool": fmt.Sprint(i % 20)}, i%7 == 0, fmt.Sprint(i%32)
			n.HostPorts = []HostPort{{Port: servicespec.NewPort(80, ""), Labels: labels.Set{"app": "ingress"}}}
		})
		everywhere.Insert(nodes[i].Name)
	}
	name := func(i int) string { return nodes[i].Name }
	pool := func(i int) func(*Frontend) {
		return func(f *Frontend) { f.NodeSelector = labels.SelectorFromSet(labels.Set{"pool": fmt.Sprint(i)}) }
	}
	between := func(first, last int) func(*Frontend) {
		var names []string
		for i := first; i <= last; i++ {
			names = append(names, name(i))
		}
		return localTo(names...)
	}
	for _, tc := range []struct {
		name     string
		unserved int
		shape    func(i int) Frontend
	}{
		{"own ports", 0, func(i int) Frontend { return frontend(int32(1000 + i)) }},
		{"one port", 0, func(int) Frontend { return frontend(443) }},
		{"selectors", 0, func(i int) Frontend { return frontend(443, pool(i%20)) }},
		{"local", 0, func(i int) Frontend { return frontend(443, localTo(name(i), name(2*i), name(9*i))) }},
		{"all kinds", 0, func(i int) Frontend {
			return []Frontend{
				frontend(443), frontend(22, isRouted), frontend(443, isRouted, from(fmt.Sprintf("10.%d.0.0/16", i%100)), pool(1)),
				frontend(443, func(f *Frontend) { f.Routed, f.Siblings = true, fmt.Sprint(i/20) }),
				frontend(443, func(f *Frontend) { f.Local, f.Endpoints = true, everywhere }),
			}[i%5]
		}},
		{"no node", 500, func(i int) Frontend {
			return frontend(80, func(f *Frontend) { f.PodSelector = labels.Set{"app": fmt.Sprint(i)} })
		}},
		{"twice as many as nodes", 250, func(int) Frontend { return frontend(443, pool(1)) }},
		{"one chain of all", 0, func(i int) Frontend {
			if i == 0 {
				return frontend(443, between(1, 1))
			}
			return frontend(443, on(name(i)), between(i, i+1))
		}},
		// Every served Frontend could go to every other's node, and only a quarter of them to a free one.
		{"contested", 188, func(i int) Frontend {
			switch {
			case i >= 250:
				return frontend(443, between(0, 124))
			case i >= 188:
				return frontend(443, on(name(i)), between(0, 499))
			}
			return frontend(443, on(name(i)), between(0, 249))
		}},
	} {
		frontends := make([]Frontend, 500)
		for i := range frontends {
			frontends[i] = tc.shape(i)
		}
		b.Run(tc.name, func(b *testing.B) {
			unserved := 0
			for _, decision := range Place(nodes, frontends, reserved) {
				if decision.Unserved != "" {
					unserved++
				}
			}
			if unserved != tc.unserved {
				b.Fatalf("%d are unserved, want %d", unserved, tc.unserved)
			}
			for b.Loop() {
				Place(nodes, frontends, reserved)
			}
		})
	}
}
