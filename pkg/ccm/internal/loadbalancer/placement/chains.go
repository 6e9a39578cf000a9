package placement

import (
	"math"
	"slices"
)

const (
	unreached = math.MaxInt
	// mostEvicted is how many Frontends may leave one node for one that needs the ports of them all.
	mostEvicted = 3
)

// chains makes room for Frontends that fit on no node as things stand.
//
// In a chain, a Frontend takes the node of a second, which takes that of a third, and so on until one finds a node with
// room. Where each Frontend has one contested port, that is an augmenting path in the bipartite graph of Frontends and
// nodes. A path costs the served addresses that it moves, less those that it brings back to their holders. Always taking
// a cheapest path (the method of successive shortest paths) serves as many Frontends as can be, with the fewest moves.
//
// With several ports, or siblings, the problem is graph colouring, and no quick method is exact. The same search then
// finds the chains in which each Frontend displaces one other, and evict tries one step that displaces several.
type chains struct {
	*cluster
	// anyLifecycle lets a displaced Frontend go to a node that will not last as long as its own.
	anyLifecycle bool
	// limit is the cost of the chains that this round takes, and nextLimit the least cost that it has seen above that.
	limit, nextLimit int
	// reached holds, by Frontend, the least cost at which a search of this round displaced it and found no chain.
	reached []int
	// stuck holds, by Frontend, that no other node has room for it.
	stuck []bool
}

// link is a Frontend that needs a node, because the one before it in the chain takes its own.
type link struct {
	*request
	before *link
	cost   int
}

// makeRoom returns the requests for which it could not.
func makeRoom(cluster *cluster, waiting []*request, frontends int, anyLifecycle bool) []*request {
	if len(waiting) == 0 {
		return nil
	}
	c := &chains{cluster: cluster, anyLifecycle: anyLifecycle, reached: make([]int, frontends), stuck: make([]bool, frontends)}
	for len(waiting) > 0 && c.nextLimit != unreached {
		c.limit, c.nextLimit = c.nextLimit, unreached
		for i := range c.reached {
			c.reached[i] = unreached
		}
		waiting = slices.DeleteFunc(waiting, func(r *request) bool { return r.isMoving() || c.search(r) })
	}
	return slices.DeleteFunc(waiting, c.evict)
}

// search carries out a chain within the limit that starts with a request, if there is one.
// What a search without success has reached is of no use to the next either, so a round looks at little twice.
func (c *chains) search(r *request) bool {
	queue := []*link{{request: r}}
	for i := 0; i < len(queue); i++ {
		if queue[i].before != nil && queue[i].cost > c.reached[queue[i].index] {
			continue
		}
		for next := range c.displaced(queue[i]) {
			queue, c.reached[next.index] = append(queue, next), next.cost
			if h := c.lastHost(next); h != nil && carryOut(next, h) {
				for _, l := range queue {
					c.reached[l.index] = unreached
				}
				return true
			}
		}
	}
	return false
}

// displaced yields the Frontends whose place the last of a chain could take, for less than any chain so far.
func (c *chains) displaced(last *link) func(func(*link) bool) {
	return func(yield func(*link) bool) {
		hosts := c.candidatesOf(last.request)
		// A holder that is in doubt takes nobody new, but its own Frontend may stay after all.
		if last.HolderServes && last.isMoving() && last.demand == &last.reduced {
			hosts = append([]*host{last.holder}, hosts...)
		}
		for _, h := range hosts {
			cost := last.cost + last.costOf(h)
			for _, other := range h.assigned {
				if cost < c.reached[other.index] && c.mayGo(last, h) && last.couldReplace(other, h) && !last.involves(other, h) &&
					!yield(&link{other, last, cost}) {
					return
				}
			}
		}
	}
}

// lastHost returns a node with room that ends a chain within the limit, or nil.
func (c *chains) lastHost(last *link) *host {
	if c.stuck[last.index] {
		return nil
	}
	c.stuck[last.index] = true
	h := last.best(c.candidatesOf(last.request), func(h *host) bool {
		if !c.mayGo(last, h) {
			return false
		}
		c.stuck[last.index] = false
		return !last.involves(nil, h)
	})
	if h == nil {
		return nil
	}
	if cost := last.cost + last.costOf(h); cost > c.limit {
		c.nextLimit = min(c.nextLimit, cost)
		return nil
	}
	return h
}

func (c *chains) mayGo(l *link, h *host) bool {
	if l.wasRefusedBy(h) || l.unsuited(h) != Fits {
		return false
	}
	if l.before == nil {
		return l.improves(h)
	}
	return h != l.host && (c.anyLifecycle || h.Lifecycle <= l.host.Lifecycle)
}

// costOf is the change in the number of served addresses that move.
func (l *link) costOf(h *host) (cost int) {
	if l.HolderServes && h != l.holder {
		cost++
	}
	if l.HolderServes && l.host != l.holder {
		cost--
	}
	return cost
}

// couldReplace reports whether another Frontend is all that keeps this one off a node.
func (l *link) couldReplace(other *request, h *host) bool {
	shortage := l.shortage(h)
	if other.Pinned || shortage > 0 && (other.kind != l.kind || other.slots < shortage) {
		return false
	}
	if shortage <= 0 && l.conflict(l.ports, other) == Fits {
		return false
	}
	return !slices.ContainsFunc(h.assigned, func(third *request) bool { return third != other && l.conflict(l.ports, third) != Fits })
}

// involves reports whether the chain already moves a Frontend, or brings one to a node. Two arrivals might clash.
func (l *link) involves(r *request, h *host) bool {
	for ; l != nil; l = l.before {
		if l.request == r || l.before != nil && l.host == h {
			return true
		}
	}
	return false
}

// carryOut assigns the last of a chain to a node, and each of the others to the node of the next.
func carryOut(last *link, h *host) bool {
	var t transaction
	for l := last; l != nil; l = l.before {
		h = t.assign(l.request, h)
	}
	return t.commit()
}

// evict puts a request on a node from which several Frontends have to go, if each of them has room elsewhere.
func (c *chains) evict(r *request) bool {
	if r.isMoving() {
		return true
	}
	first := &link{request: r}
	for _, h := range c.candidatesOf(r) {
		if len(h.assigned) < 2 || !c.mayGo(first, h) {
			continue
		}
		evicted := slices.DeleteFunc(slices.Clone(h.assigned), func(other *request) bool { return r.conflict(r.ports, other) == Fits })
		if len(evicted) < 2 || len(evicted) > mostEvicted || slices.ContainsFunc(evicted, func(other *request) bool { return other.Pinned || c.stuck[other.index] }) {
			continue
		}
		var t transaction
		for _, other := range evicted {
			to := c.lastHost(&link{other, first, math.MinInt32})
			if to == nil {
				break
			}
			t.assign(other, to)
		}
		if r.filter(h) != Fits {
			t.rollBack()
		} else if t.assign(r, h); t.commit() {
			return true
		}
	}
	return false
}

// transaction holds where Frontends were before some assignments that stand or fall together.
type transaction []assignment

type assignment struct {
	request *request
	host    *host
}

// assign returns the request's former host.
func (t *transaction) assign(r *request, h *host) *host {
	former := r.host
	*t = append(*t, assignment{r, former})
	r.assign(h)
	return former
}

func (t *transaction) rollBack() {
	for _, a := range slices.Backward(*t) {
		a.request.assign(a.host)
	}
}

// commit rolls back instead if Frontends would wait for each other: one that is served does not let go before it can move.
func (t *transaction) commit() bool {
	// A Frontend is false here while we follow what it waits for, and true once that is known to end.
	free := map[*request]bool{}
	var canMove func(r *request) bool
	canMove = func(r *request) bool {
		if known, seen := free[r]; seen || !r.HolderServes {
			return known || !r.HolderServes
		}
		free[r] = false
		free[r] = !slices.ContainsFunc(r.awaits(), func(other *request) bool { return !canMove(other) })
		return free[r]
	}
	for _, a := range *t {
		if !canMove(a.request) {
			t.rollBack()
			return false
		}
	}
	return true
}
