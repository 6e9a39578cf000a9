// Package placeholder keeps enough nodes in the cluster for Frontends that share a port, and so cannot share a node.
//
// Karpenter adds and keeps nodes only for pods (sigs.k8s.io/karpenter/pkg/controllers/provisioning), and knows nothing
// of addresses. So we run one idle pod for each such Frontend, no two on a node: an autoscaler adds nodes for
// them, and cannot remove those.
package placeholder

import (
	"cmp"
	"maps"
	"slices"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// Group is the placeholders of the Frontends that have a contested port and one node selector.
type Group struct {
	Port         servicespec.Port
	NodeSelector string
	Replicas     int32
}

// Groups returns the placeholders that Frontends need. A port that is contested by just the same Frontends
// as a lower one, as 443 often is with 80, needs none of its own.
func Groups(specs []servicespec.Spec, reserved servicespec.PortRanges) []Group {
	users, selectors := map[servicespec.Port][]int{}, make([]string, len(specs))
	for i, spec := range specs {
		if slices.ContainsFunc(spec.Ports, reserved.Contains) {
			continue
		}
		if spec.NodeSelector != nil {
			selectors[i] = spec.NodeSelector.String()
		}
		for _, port := range spec.Ports {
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
			replicas[selectors[i]]++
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
