package placement

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// manyEndpoints is about where listing a Frontend's endpoints costs more than asking for those of the best nodes.
const manyEndpoints = 1000

// candidates are the nodes that could meet a demand if no other Frontend were there.
type candidates struct {
	hosts []*host
	// haveEndpoints means that nodes without an endpoint have been left out.
	haveEndpoints bool
	// unfit counts the other nodes.
	unfit [reasonCount]int
}

// cluster is the nodes. It filters them once for all Frontends that ask the same, and only for those that move.
type cluster struct {
	hosts  []host
	byName map[string]*host
	shared map[demandKey]*candidates
	// hostPorts and hostPortLabels are those of all pods that have host ports. They are nil until they are needed.
	hostPorts      sets.Set[servicespec.Port]
	hostPortLabels sets.Set[podLabel]
}

type podLabel struct{ namespace, key, value string }

// demandKey is all that request.unfit looks at.
type demandKey struct {
	selector, hostPorts string
	families            Families
	hasPorts            bool
}

func newCluster(nodes []Node) *cluster {
	c := &cluster{hosts: make([]host, len(nodes)), byName: make(map[string]*host, len(nodes)), shared: map[demandKey]*candidates{}}
	for i := range nodes {
		node := &nodes[i]
		c.hosts[i] = host{Node: node, index: i, score: scoreOf(node), room: [kinds]int{node.FreeSlots, node.FreeSubnetSlots}}
		c.byName[node.Name] = &c.hosts[i]
	}
	return c
}

// candidatesOf returns those of a request's present demand, in the order of the nodes.
func (c *cluster) candidatesOf(r *request) []*host {
	switch {
	case r.candidates != nil:
	case r.Local && len(r.Endpoints) < manyEndpoints:
		r.candidates = c.withEndpoints(r)
	default:
		key := c.keyOf(r)
		if c.shared[key] == nil {
			c.shared[key] = &candidates{}
			for i := range c.hosts {
				c.shared[key].add(r, &c.hosts[i])
			}
		}
		r.candidates = c.shared[key]
	}
	return r.candidates.hosts
}

func (c *cluster) withEndpoints(r *request) *candidates {
	indexes := make([]int, 0, len(r.Endpoints))
	for name := range r.Endpoints {
		if h := c.byName[name]; h != nil {
			indexes = append(indexes, h.index)
		}
	}
	slices.Sort(indexes)
	found := &candidates{haveEndpoints: true, hosts: make([]*host, 0, len(indexes))}
	found.unfit[NoEndpoint] = len(c.hosts) - len(indexes)
	for _, i := range indexes {
		found.add(r, &c.hosts[i])
	}
	return found
}

func (c *candidates) add(r *request, h *host) {
	if reason := r.unfit(h); reason == Fits {
		c.hosts = append(c.hosts, h)
	} else {
		c.unfit[reason]++
	}
}

func (c *cluster) keyOf(r *request) demandKey {
	key := demandKey{families: r.families, hasPorts: len(r.ports) > 0 || len(r.Ports) == 0}
	if r.NodeSelector != nil {
		key.selector = r.NodeSelector.String()
	}
	if c.hostPorts == nil {
		c.readHostPorts()
	}
	clashing := portsWhere(r.ports, func(port servicespec.Port) bool { return c.hostPorts.Has(port) && !slices.Contains(r.tolerated, port) })
	if r.Routed || len(clashing) == 0 {
		return key
	}
	key.hostPorts = fmt.Sprint(clashing)
	for name, value := range r.PodSelector {
		if !c.hostPortLabels.Has(podLabel{r.Namespace, name, value}) {
			return key
		}
	}
	// Some of those pods may be its own.
	key.hostPorts += r.Namespace + "/" + r.PodSelector.String()
	return key
}

func (c *cluster) readHostPorts() {
	c.hostPorts, c.hostPortLabels = sets.New[servicespec.Port](), sets.New[podLabel]()
	for i := range c.hosts {
		for _, pod := range c.hosts[i].HostPorts {
			c.hostPorts.Insert(pod.Port)
			for name, value := range pod.Labels {
				c.hostPortLabels.Insert(podLabel{pod.Namespace, name, value})
			}
		}
	}
}
