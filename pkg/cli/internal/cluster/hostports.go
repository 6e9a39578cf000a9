package cluster

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/output"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// HostPortConflicts describes each DaemonSet that has one of an unserved Service's ports on its nodes.
//
// The CCM gives no floating IP to a node where another pod has the Service's port, as the Service would take that pod's
// traffic. A DaemonSet, such as RKE2's ingress, thereby rules out every node, including those yet to be launched.
func (c Cluster) HostPortConflicts(service *corev1.Service) []string {
	spec, _ := servicespec.Parse(service) // A mistake is reported elsewhere.
	if spec.Type == servicespec.RoutedType || service.DeletionTimestamp != nil || meta.IsStatusConditionTrue(service.Status.Conditions, servicespec.ReadyCondition) {
		return nil
	}
	var conflicts []string
	for i := range c.DaemonSets {
		daemonSet := &c.DaemonSets[i]
		template, nodes := &daemonSet.Spec.Template, int(daemonSet.Status.DesiredNumberScheduled)
		isBackend := daemonSet.Namespace == service.Namespace && len(service.Spec.Selector) > 0 &&
			labels.SelectorFromSet(service.Spec.Selector).Matches(labels.Set(template.Labels))
		if isBackend || nodes == 0 {
			continue
		}
		taken := servicespec.HostPorts(template.Labels, &template.Spec)
		for _, port := range service.Spec.Ports {
			if wanted := servicespec.NewPort(port.Port, port.Protocol); slices.Contains(taken, wanted) {
				conflicts = append(conflicts, fmt.Sprintf("DaemonSet %s has the host port %s on %s", Name(daemonSet), wanted, output.Count(nodes, "node")))
			}
		}
	}
	return conflicts
}
