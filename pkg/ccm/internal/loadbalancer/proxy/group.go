package proxy

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/placement"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/plan"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// group is an active Frontend and its siblings. They have the same Services, and so one Proxy.
type group []*plan.Frontend

func groupsOf(frontends []*plan.Frontend) (groups []group) {
	for _, f := range frontends {
		switch {
		case !f.Active:
		case f.Index == 0:
			groups = append(groups, group{f})
		default:
			groups[len(groups)-1] = append(groups[len(groups)-1], f)
		}
	}
	return groups
}

func (g group) members() []*plan.Member { return g[0].ActiveMembers() }
func (g group) namespace() string       { return g.members()[0].Service.Namespace }
func (g group) stem() string            { return cmp.Or(g[0].Spec.SharedKey, g.members()[0].Service.Name) }

// rank puts shared addresses first.
func (g group) rank() int {
	if g[0].Spec.SharedKey != "" {
		return 0
	}
	return 1
}

func (g group) nodeSelector() string {
	if g[0].Spec.NodeSelector == nil {
		return ""
	}
	return g[0].Spec.NodeSelector.String()
}

func (g group) holders() sets.Set[string] {
	holders := sets.New[string]()
	for _, f := range g {
		if f.Holder != nil {
			holders.Insert(f.Holder.Name)
		}
	}
	return holders
}

// clashes returns the nodes on which another floating IP has one of the group's ports.
func (g group) clashes(all []*plan.Frontend) sets.Set[string] {
	clashes, isOurs := sets.New[string](), func(port servicespec.Port) bool { return slices.Contains(g[0].Spec.Ports, port) }
	for _, other := range all {
		if other.Holder != nil && !other.Routed && !g[0].Routed && !slices.Contains(g, other) && slices.ContainsFunc(other.Spec.Ports, isOurs) {
			clashes.Insert(other.Holder.Name)
		}
	}
	return clashes.Difference(g.holders())
}

// candidates are the nodes that could hold an address for long.
func (g group) candidates() sets.Set[string] {
	candidates, selector := sets.New[string](), g[0].Spec.NodeSelector
	for _, node := range g[0].Nodes.Nodes {
		if node.Health == placement.Healthy && node.Lifecycle == placement.Lasting && !node.Excluded && !node.ControlPlane &&
			(selector == nil || selector.Matches(node.Labels)) {
			candidates.Insert(node.Name)
		}
	}
	return candidates
}

// isLeaving is false for a Service that is inactive only for lack of its finalizer. kubectl replace takes that off for
// a while, and the traffic goes on.
func isLeaving(m *plan.Member) bool {
	return !servicespec.IsOurs(m.Service) || m.Service.DeletionTimestamp != nil
}

// selectedProxy names the Proxy whose pods a Service's companion selects, if any.
func selectedProxy(m *plan.Member) string {
	if m.Companion == nil {
		return ""
	}
	return m.Companion.Spec.Selector[servicespec.ProxyLabel]
}

// isServedDirectly reports whether kube-proxy sends the traffic for a Service's address to its own pods.
func isServedDirectly(m *plan.Member) bool {
	isCaught := func(ingress corev1.LoadBalancerIngress) bool {
		return ingress.IPMode == nil || *ingress.IPMode == corev1.LoadBalancerIPModeVIP
	}
	return selectedProxy(m) == "" && (len(plan.Shown(m.Companion)) > 0 || slices.ContainsFunc(m.Service.Status.LoadBalancer.Ingress, isCaught))
}
