package observe

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/placement"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// notableIndex holds, under a key of the same name, the few pods that matter to a node's addresses.
const notableIndex = "notable"

type podDigest struct {
	metav1.ObjectMeta
	node      string
	hostPorts []placement.HostPort
	protected bool
}

func digestPod(pod *corev1.Pod) *podDigest {
	digest := &podDigest{ObjectMeta: identity(pod), node: pod.Spec.NodeName}
	if pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
		return digest
	}
	// On a pod the annotation may also be a duration. Erring towards protection only leaves a failed instance alone.
	value := pod.Annotations[doNotDisrupt]
	digest.protected = value != "" && value != "false"
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for _, port := range container.Ports {
			if bound, _ := netip.ParseAddr(port.HostIP); port.HostPort != 0 && !bound.IsLoopback() {
				digest.hostPorts = append(digest.hostPorts, placement.HostPort{
					Port: servicespec.NewPort(port.HostPort, port.Protocol), Namespace: pod.Namespace, Labels: pod.Labels,
				})
			}
		}
	}
	return digest
}

func indexNotablePod(item any) ([]string, error) {
	if pod := item.(*podDigest); pod.node != "" && (pod.protected || len(pod.hostPorts) > 0) {
		return []string{notableIndex}, nil
	}
	return nil, nil
}

// Tenants is what a node's pods mean for addresses.
type Tenants struct {
	HostPorts []placement.HostPort
	// Protected means that a pod asks Karpenter to leave the node alone.
	Protected bool
}

// Tenants returns the tenants of nodes, by name.
func (w *Watches) Tenants() map[string]Tenants {
	byNode := map[string]Tenants{}
	for _, pod := range byIndex[*podDigest](w.pods, notableIndex, notableIndex) {
		tenants := byNode[pod.node]
		byNode[pod.node] = Tenants{append(tenants.HostPorts, pod.hostPorts...), tenants.Protected || pod.protected}
	}
	return byNode
}
