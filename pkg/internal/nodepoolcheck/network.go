package nodepoolcheck

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

// IPv6Confined returns the problem of a NodeClass whose nodes cannot leave the VPC over IPv6, or nil.
// The rack gives every instance source NAT for IPv4, and none for IPv6.
func IPv6Confined(nodeClass *v1alpha1.OxideNodeClass) *Problem {
	network := nodeClass.Spec.Network
	if !network.Has(corev1.IPv6Protocol) || slices.ContainsFunc(network.EphemeralIPs, func(ip v1alpha1.EphemeralIP) bool { return ip.Family == corev1.IPv6Protocol }) {
		return nil
	}
	reach := "nothing outside the VPC over IPv6"
	if !network.Has(corev1.IPv4Protocol) {
		reach = "nothing outside the VPC, not even an image registry"
	}
	return &Problem{"NoExternalIPv6", "its nodes reach " + reach + ", because the rack has no source NAT for IPv6",
		"Unless IPv6 is meant to stay inside the VPC, add {family: IPv6} to network.ephemeralIPs. That replaces any nodes that it has."}
}
