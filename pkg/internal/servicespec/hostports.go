package servicespec

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// HostPorts returns the ports that a pod may serve on its node's private IP, where a floating IP would take them.
func HostPorts(podLabels map[string]string, pod *corev1.PodSpec) (ports []Port) {
	for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
		for _, port := range container.Ports {
			// The API server fills this in for a pod, but not for its template.
			if pod.HostNetwork {
				port.HostPort = port.ContainerPort
			}
			// NodeLocal DNSCache is on the host's network, but answers on addresses of its own.
			isDNSCache := podLabels["k8s-app"] == "node-local-dns" && port.HostPort == 53
			if bound, _ := netip.ParseAddr(port.HostIP); port.HostPort != 0 && !isDNSCache && !bound.IsLoopback() && !bound.IsLinkLocalUnicast() {
				ports = append(ports, NewPort(port.HostPort, port.Protocol))
			}
		}
	}
	return ports
}
