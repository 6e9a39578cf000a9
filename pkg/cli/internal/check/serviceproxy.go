package check

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/cluster"
)

// serviceProxy judges what has to catch a floating IP's traffic, which arrives for the holder's private IP.
func (c addressCheck) serviceProxy() []Finding {
	const (
		check  = "service-proxy"
		verify = "Connect to a LoadBalancer Service from outside: the proxy must serve the holder's private IP, which the Service's status or its companion's lists."
	)
	switch proxy := c.Proxy(); {
	case proxy.Name == "":
		return one(check, Warning, verify, "found no kube-proxy, the only service proxy that has been tried with floating IPs")
	case proxy.Name == cluster.KubeRouter:
		return one(check, Failure, "Run kube-router with --run-service-proxy=false, and kube-proxy in nftables or iptables mode, before you create a LoadBalancer Service.",
			"kube-router's service proxy uses IPVS, which would bind a holder's private IP on every node")
	case proxy.Name == cluster.Cilium && !c.installed.UsesCompanions() && (c.installed.CCM != nil || c.showsPrivateAddress()):
		return one(check, Failure, "Set privateAddress: Companion in the CCM's values, which is --private-address=Companion. The change drops no connection.",
			"Cilium replaces kube-proxy, and cuts a node off the network once a Service's status lists its private IP, as it does for a floating IP's holder")
	case proxy.Name == cluster.Cilium && c.installed.CCM == nil:
		return one(check, Warning, "Install the CCM with privateAddress: Companion, as `kubectl oxide values` does. "+verify,
			"Cilium replaces kube-proxy, and has not been tried with floating IPs; without companions it cuts their holders off the network")
	case proxy.Name != cluster.KubeProxy:
		return one(check, Warning, verify, "%s replaces kube-proxy, and has not been tried with floating IPs", proxy.Name)
	case proxy.Mode == "ipvs":
		return one(check, Failure, "Set kube-proxy's mode to nftables or iptables before you create a LoadBalancer Service.",
			"kube-proxy runs in IPVS mode, which would bind a holder's private IP on every node")
	default:
		return one(check, OK, "", "kube-proxy in %s mode", proxy.Mode)
	}
}

// showsPrivateAddress tells the mode of a CCM that runs outside the cluster.
func (c addressCheck) showsPrivateAddress() bool {
	private := map[string]bool{}
	for i := range c.Nodes {
		for _, ip := range nodeIPs(&c.Nodes[i], corev1.NodeInternalIP) {
			private[ip.String()] = true
		}
	}
	return slices.ContainsFunc(c.Services, func(service corev1.Service) bool {
		return slices.ContainsFunc(service.Status.LoadBalancer.Ingress, func(in corev1.LoadBalancerIngress) bool { return private[in.IP] })
	})
}
