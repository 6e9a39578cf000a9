package placement

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// FilterReason is why a node cannot hold a Frontend's addresses.
type FilterReason int

// The reasons.
const (
	Fits FilterReason = iota
	Excluded
	NotSelected
	PortReserved
	PortServed
	PortTaken
	NotHealthy
	NoEndpoint
	WrongFamily
	Full
	BeingRemoved
	reasonCount
)

var reasonTexts = [reasonCount]string{
	Excluded:     "excluded from load balancers",
	NotSelected:  "not selected by the node selector",
	PortReserved: "serving a port itself",
	PortServed:   "with a port taken by a pod's host port",
	PortTaken:    "with a port taken by another Service",
	NotHealthy:   "not healthy",
	NoEndpoint:   "without a ready endpoint",
	WrongFamily:  "without the IP family",
	Full:         "at the limit of external addresses",
	BeingRemoved: "being removed",
}

func (r FilterReason) String() string { return reasonTexts[r] }

// IsClash reports whether the Frontend's port would capture traffic that is meant for something else.
func (r FilterReason) IsClash() bool { return r == PortReserved || r == PortServed || r == PortTaken }

// forbidden returns what makes it harmful, or against orders, for Frontend f to be on node n.
func (s *scheduler) forbidden(f, n int) FilterReason {
	frontend, node := &s.frontends[f], &s.nodes[n]
	switch {
	// Karpenter sets the label on a node that it drains, which is better than no node.
	case node.Excluded && node.Lifecycle != Deleting:
		return Excluded
	case s.selected[f] != nil && !s.selected[f][n]:
		return NotSelected
	case slices.ContainsFunc(frontend.Ports, s.reserved.Contains):
		return PortReserved
	case servesPort(node, frontend):
		return PortServed
	case s.clashes(f, s.assigned[n]):
		return PortTaken
	}
	return Fits
}

// filterHolder returns why holder n no longer serves Frontend f.
func (s *scheduler) filterHolder(f, n int) FilterReason {
	frontend := &s.frontends[f]
	if reason := s.forbidden(f, n); reason != Fits {
		return reason
	}
	if s.nodes[n].Health == Unhealthy || frontend.HolderSilent {
		return NotHealthy
	}
	return s.unsuited(frontend, n, frontend.Addresses-frontend.Attached)
}

// filter returns why node n cannot take Frontend f.
func (s *scheduler) filter(f, n int) FilterReason {
	if n == s.holder[f] {
		return s.filterHolder(f, n)
	}
	if s.nodes[n].Lifecycle == Deleting {
		return BeingRemoved
	}
	if s.nodes[n].Health != Healthy {
		return NotHealthy
	}
	if reason := s.forbidden(f, n); reason != Fits {
		return reason
	}
	return s.unsuited(&s.frontends[f], n, s.frontends[f].Addresses)
}

func (s *scheduler) unsuited(frontend *Frontend, n, addresses int) FilterReason {
	node := &s.nodes[n]
	switch {
	case frontend.Local && !frontend.Endpoints.Has(node.Name):
		return NoEndpoint
	case frontend.Families&^node.Families != 0:
		return WrongFamily
	case addresses > 0 && addresses > s.freeSlots[n]:
		return Full
	}
	return Fits
}

func servesPort(node *Node, frontend *Frontend) bool {
	return slices.ContainsFunc(node.HostPorts, func(host HostPort) bool {
		return slices.Contains(frontend.Ports, host.Port) && !isBackend(frontend, host)
	})
}

func isBackend(frontend *Frontend, host HostPort) bool {
	return host.Namespace == frontend.Namespace && len(frontend.PodSelector) > 0 &&
		labels.ValidatedSetSelector(frontend.PodSelector).Matches(host.Labels)
}

// clashes reports whether any other of the given Frontends has a port of Frontend f.
func (s *scheduler) clashes(f int, others []int) bool {
	hasPort := func(port servicespec.Port) bool { return slices.Contains(s.frontends[f].Ports, port) }
	return slices.ContainsFunc(others, func(other int) bool { return other != f && slices.ContainsFunc(s.frontends[other].Ports, hasPort) })
}

// explain says why no node can serve Frontend f, in the manner of the scheduler.
func (s *scheduler) explain(f int) string {
	if i := slices.IndexFunc(s.frontends[f].Ports, s.reserved.Contains); i >= 0 {
		return fmt.Sprintf("port %s is reserved for the nodes' own use", s.frontends[f].Ports[i])
	}
	if len(s.nodes) == 0 {
		return "the cluster has no Oxide node"
	}
	var counts [reasonCount]int
	for n := range s.nodes {
		counts[s.filter(f, n)]++
	}
	var parts []string
	for reason := Fits + 1; reason < reasonCount; reason++ {
		if counts[reason] > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", counts[reason], reason))
		}
	}
	return fmt.Sprintf("0/%d nodes can serve ports %v: %s", len(s.nodes), s.frontends[f].Ports, strings.Join(parts, ", "))
}
