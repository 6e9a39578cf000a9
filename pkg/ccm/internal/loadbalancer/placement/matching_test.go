package placement

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// merit is what a placement is judged by: first the Frontends that it serves again, then those that it serves at all,
// and then how few served ones it moves.
type merit [3]int

func (m merit) with(f Frontend, node string, served bool) merit {
	if f.Holder != "" {
		m[0]++
	}
	if m[1]++; served && node != f.Holder {
		m[2]--
	}
	return m
}

// drawMatching gives each Frontend one of two contested ports and a port of its own, and few nodes to choose from.
func drawMatching(t *rapid.T) outcome {
	var o outcome
	for i := range rapid.IntRange(3, 7).Draw(t, "nodes") {
		o.nodes = append(o.nodes, node(fmt.Sprint("n", i)))
		if rarely(t, "unfit") {
			o.nodes[i].Health = rapid.SampledFrom([]Health{HealthUnknown, Unhealthy}).Draw(t, "health")
		}
	}
	name := rapid.Map(rapid.SampledFrom(o.nodes), func(n Node) string { return n.Name })
	for i := range rapid.IntRange(3, 8).Draw(t, "frontends") {
		f, endpoints := frontend(443, andPort(int32(1000+i))), rapid.SliceOfN(name, 1, 3).Draw(t, "endpoints")
		if rarely(t, "other port") {
			f.Ports[0].Number = 80
		}
		holder := rapid.SampledFrom([]string{endpoints[0], endpoints[0], "", name.Draw(t, "elsewhere")}).Draw(t, "holder")
		if holder != "" && !slices.ContainsFunc(o.frontends, func(other Frontend) bool { return other.Holder == holder && sharePort(f, other) }) {
			on(holder)(&f)
		}
		if !rarely(t, "cluster") {
			localTo(endpoints...)(&f)
		}
		o.frontends = append(o.frontends, f)
	}
	return o
}

func (o outcome) isServed(f Frontend) bool {
	return slices.ContainsFunc(o.nodes, func(n Node) bool { return n.Name == f.Holder && works(f, n) })
}

// bruteForce tries every placement of the Frontends after those that have been given nodes, in which none that is served loses out.
func (o outcome) bruteForce(given []string, sum merit) merit {
	if len(given) == len(o.frontends) {
		return sum
	}
	f, best := o.frontends[len(given)], merit{-1}
	if !o.isServed(f) {
		best = o.bruteForce(append(given, ""), sum)
	}
	for _, n := range o.nodes {
		free := works(f, n) && (n.Health == Healthy || n.Name == f.Holder)
		for other, name := range given {
			free = free && (name != n.Name || !sharePort(f, o.frontends[other]))
		}
		if !free {
			continue
		}
		if found := o.bruteForce(append(given, n.Name), sum.with(f, n.Name, o.isServed(f))); slices.Compare(found[:], best[:]) > 0 {
			best = found
		}
	}
	return best
}

func TestWithOneContestedPortEachTheMostAreServedWithTheFewestMoves(t *testing.T) {
	chains := 0
	rapid.Check(t, func(t *rapid.T) {
		o := drawMatching(t)
		var got merit
		for i, decision := range Place(o.nodes, o.frontends, nil) {
			if f := o.frontends[i]; decision.Unserved == "" {
				got = got.with(f, decision.Node, o.isServed(f))
			}
		}
		if want := o.bruteForce(nil, merit{}); got != want {
			t.Fatalf("got %v, want %v", got, want)
		}
		if got[2] < -1 {
			chains++
		}
	})
	if chains < 10 {
		t.Errorf("only %d cases needed several moves", chains)
	}
}

func TestChainsAreCarriedOutWithNoMoveToSpare(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		o := drawMatching(t)
		want, before := o.bruteForce(nil, merit{}), slices.Clone(o.frontends)
		moves := o.run(t)
		var got merit
		for i, f := range o.frontends {
			if o.isServed(before[i]) {
				got[2] -= moves[i]
			}
			if o.isServed(f) {
				got[1]++
			}
		}
		if got[1] != want[1] || got[2] < want[2] {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}
