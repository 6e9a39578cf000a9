package v1alpha1

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// SubnetSelectorTerm matches subnets of the project.
//
// +kubebuilder:validation:XValidation:rule="has(self.id) ? !has(self.vpc) && !has(self.name) : has(self.vpc)",message="set either id, or vpc and optionally name"
type SubnetSelectorTerm struct {
	// The subnet's ID.
	ID objectID `json:"id,omitempty"`
	// The name or ID of the VPC.
	VPC nameOrID `json:"vpc,omitempty"`
	// The subnet's name, in which `*` and `?` are wildcards. When it is unset, all the VPC's subnets match.
	Name namePattern `json:"name,omitempty"`
}

// Network describes a node's one interface.
type Network struct {
	// The interface's IP families. When it is unset, IPv4 alone.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=2
	// +kubebuilder:validation:items:Enum=IPv4;IPv6
	// +listType=set
	IPFamilies []corev1.IPFamily `json:"ipFamilies,omitempty"`
	// External addresses that come and go with the node, one for each family at most.
	// +kubebuilder:validation:MaxItems=2
	// +listType=map
	// +listMapKey=family
	EphemeralIPs []EphemeralIP `json:"ephemeralIPs,omitempty"`
	// Raises the MTU to 8500. The rack's operator must have allowed it.
	JumboFrames bool `json:"jumboFrames,omitempty"`
}

// Has reports whether the interface has an address of the family.
func (n Network) Has(family corev1.IPFamily) bool {
	if len(n.IPFamilies) == 0 {
		return family == corev1.IPv4Protocol
	}
	return slices.Contains(n.IPFamilies, family)
}

// EphemeralIP asks for an external address.
type EphemeralIP struct {
	// The address's family.
	// +kubebuilder:validation:Enum=IPv4;IPv6
	// +kubebuilder:default=IPv4
	// +optional
	Family corev1.IPFamily `json:"family"`
	// The name or ID of the IP pool. When it is unset, the silo's default pool for the family.
	Pool nameOrID `json:"pool,omitempty"`
}
