package placement

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
)

// Obstacle is why a node cannot hold a Service's addresses.
type Obstacle int

// The obstacles.
const (
	NoObstacle Obstacle = iota
	Excluded
	NotSelected
	PortReserved
	PortServed
	PortTaken
	NotHealthy
	NoEndpoint
	WrongFamily
	Full
	Leaving
	obstacleCount
)

var obstacleTexts = [obstacleCount]string{
	Excluded:     "excluded from load balancers",
	NotSelected:  "not selected by the node selector",
	PortReserved: "serving a port itself",
	PortServed:   "with a port taken by a pod's host port",
	PortTaken:    "with a port taken by another Service",
	NotHealthy:   "not healthy",
	NoEndpoint:   "without a ready endpoint",
	WrongFamily:  "without the IP family",
	Full:         "at the limit of external addresses",
	Leaving:      "being removed",
}

func (o Obstacle) String() string { return obstacleTexts[o] }

// IsClash reports whether the Service's port would capture traffic that is meant for something else.
func (o Obstacle) IsClash() bool { return o == PortReserved || o == PortServed || o == PortTaken }

// forbidden returns what makes it harmful, or against orders, for demand d to be on node n.
func (b *board) forbidden(d, n int) Obstacle {
	demand, node := &b.demands[d], &b.nodes[n]
	switch {
	// Karpenter sets the label on a node that it drains, which is better than no node.
	case node.Excluded && node.Outlook != Deleting:
		return Excluded
	case demand.NodeSelector != nil && !b.selected(d)[n]:
		return NotSelected
	case slices.ContainsFunc(demand.Ports, b.reserved.Contains):
		return PortReserved
	case servesPort(node, demand):
		return PortServed
	case b.clashes(d, b.assigned[n]):
		return PortTaken
	}
	return NoObstacle
}

// toKeep returns why holder n no longer serves demand d.
func (b *board) toKeep(d, n int) Obstacle {
	demand := &b.demands[d]
	if obstacle := b.forbidden(d, n); obstacle != NoObstacle {
		return obstacle
	}
	if b.nodes[n].Health == Unhealthy || demand.HolderSilent {
		return NotHealthy
	}
	return b.unsuited(demand, n, demand.Addresses-demand.Attached)
}

// toTake returns why node n cannot take demand d.
func (b *board) toTake(d, n int) Obstacle {
	if n == b.holder[d] {
		return b.toKeep(d, n)
	}
	if b.nodes[n].Outlook == Deleting {
		return Leaving
	}
	if b.nodes[n].Health != Healthy {
		return NotHealthy
	}
	if obstacle := b.forbidden(d, n); obstacle != NoObstacle {
		return obstacle
	}
	return b.unsuited(&b.demands[d], n, b.demands[d].Addresses)
}

func (b *board) unsuited(demand *Demand, n, addresses int) Obstacle {
	node := &b.nodes[n]
	switch {
	case demand.Local && !demand.Endpoints.Has(node.Name):
		return NoEndpoint
	case demand.Families&^node.Families != 0:
		return WrongFamily
	case addresses > 0 && addresses > b.room[n]:
		return Full
	}
	return NoObstacle
}

func servesPort(node *Node, demand *Demand) bool {
	return slices.ContainsFunc(node.HostPorts, func(host HostPort) bool {
		return slices.Contains(demand.Ports, host.Port) && !isBackend(demand, host)
	})
}

func isBackend(demand *Demand, host HostPort) bool {
	return host.Namespace == demand.Namespace && len(demand.PodSelector) > 0 &&
		labels.ValidatedSetSelector(demand.PodSelector).Matches(host.Labels)
}

// clashes reports whether any other of the given demands has a port of demand d.
func (b *board) clashes(d int, others []int) bool {
	for _, other := range others {
		if other == d {
			continue
		}
		for _, port := range b.demands[other].Ports {
			if slices.Contains(b.demands[d].Ports, port) {
				return true
			}
		}
	}
	return false
}

// explain says why no node can serve demand d, in the manner of the scheduler.
func (b *board) explain(d int) string {
	if i := slices.IndexFunc(b.demands[d].Ports, b.reserved.Contains); i >= 0 {
		return fmt.Sprintf("port %s is reserved for the nodes' own use", b.demands[d].Ports[i])
	}
	if len(b.nodes) == 0 {
		return "the cluster has no Oxide node"
	}
	var counts [obstacleCount]int
	for n := range b.nodes {
		counts[b.toTake(d, n)]++
	}
	var parts []string
	for obstacle := NoObstacle + 1; obstacle < obstacleCount; obstacle++ {
		if counts[obstacle] > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", counts[obstacle], obstacle))
		}
	}
	return fmt.Sprintf("0/%d nodes can serve ports %v: %s", len(b.nodes), b.demands[d].Ports, strings.Join(parts, ", "))
}
