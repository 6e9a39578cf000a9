// Package placeholder keeps enough nodes in the cluster for Services that share a port, and so cannot share a node.
// It runs one idle pod for each such Service, no two on a node: an autoscaler adds nodes for them, and cannot remove those.
package placeholder

import (
	"cmp"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// Group is the placeholders of the Services that have a contested port and one node selector.
type Group struct {
	Port         servicespec.Port
	NodeSelector string
	Replicas     int32
}

// Groups returns the placeholders that the Services need. A port that is contested by just the same Services
// as a lower one, as 443 often is with 80, needs none of its own.
func Groups(services []servicespec.Spec, reserved servicespec.PortRanges) []Group {
	users := map[servicespec.Port][]int{}
	for i, service := range services {
		if slices.ContainsFunc(service.Ports, reserved.Contains) {
			continue
		}
		for _, port := range service.Ports {
			users[port] = append(users[port], i)
		}
	}
	var groups []Group
	var covered [][]int
	for _, port := range slices.SortedFunc(maps.Keys(users), servicespec.Port.Compare) {
		if len(users[port]) < 2 || slices.ContainsFunc(covered, func(c []int) bool { return slices.Equal(c, users[port]) }) {
			continue
		}
		covered = append(covered, users[port])
		replicas := map[string]int32{}
		for _, i := range users[port] {
			replicas[selectorText(services[i].NodeSelector)]++
		}
		for selector, count := range replicas {
			groups = append(groups, Group{port, selector, count})
		}
	}
	slices.SortFunc(groups, func(a, b Group) int {
		return cmp.Or(a.Port.Compare(b.Port), cmp.Compare(a.NodeSelector, b.NodeSelector))
	})
	return groups
}

func selectorText(selector labels.Selector) string {
	if selector == nil {
		return ""
	}
	return selector.String()
}
