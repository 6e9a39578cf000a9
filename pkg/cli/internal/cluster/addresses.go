package cluster

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/project"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// HasAddress reports whether a Service's status shows an address.
func HasAddress(service *corev1.Service, address project.Address) bool {
	return slices.ContainsFunc(service.Status.LoadBalancer.Ingress, func(in corev1.LoadBalancerIngress) bool {
		return in.IP == address.IP.String()
	})
}

// UsesAddress is HasAddress, or else whether the address was made for the Service, alone or with others.
func UsesAddress(service *corev1.Service, address project.Address, clusterID string) bool {
	mark, ours := ownership.Ours(address.Description, clusterID, ownership.Service)
	return HasAddress(service, address) || (ours && servicespec.IsOwner(service, mark))
}

// oxideCCMClusterName is the default --cluster-name, with which Oxide's own CCM begins the name of an address.
const oxideCCMClusterName = "kubernetes"

// IsBorrowed reports whether a Service uses an address that was not made for it. One that has the description
// or the name that Oxide's own CCM gives goes with its Service, marked or not.
func IsBorrowed(service *corev1.Service, address project.Address) bool {
	mark, marked := ownership.ParseMark(address.Description)
	namespace, name, sharedKey := servicespec.SplitName(mark)
	byName := service.Annotations[string(servicespec.FloatingIPName)] != ""
	// A Service that has just changed its key still shows the address of the old one.
	own := namespace == service.Namespace && (name == service.Name || servicespec.IsOwner(service, mark) || (sharedKey != "" && !byName))
	inherited := address.Description == servicespec.LegacyDescription ||
		(!marked && address.Name == servicespec.LegacyName(oxideCCMClusterName, service.Namespace, service.Name))
	return HasAddress(service, address) && !own && (byName || address.Routed || !inherited)
}

// OwnerName says whom a mark names, as in "Service shop/web".
func OwnerName(mark ownership.Mark) string {
	if mark.Kind == ownership.Snapshot {
		mark.Kind = ownership.PersistentVolumeClaim
	}
	if mark.Kind != ownership.Service {
		return string(mark.Kind) + " " + mark.Name
	}
	namespace, _, sharedKey := servicespec.SplitName(mark)
	if sharedKey != "" {
		return "the Services in " + namespace + " that share " + sharedKey
	}
	first, _ := servicespec.SplitIndex(mark)
	return "Service " + first.Name
}

// The CCM's values of --private-address.
const (
	PrivateAddressInStatus    = "Status"
	PrivateAddressInCompanion = "Companion"
)

// UsesCompanions reports whether the CCM keeps holders' private IPs out of users' Services.
func (i Installation) UsesCompanions() bool {
	return i.CCM != nil && strings.EqualFold(containerFlag(i.CCM.Deployment.Spec.Template, "private-address"), PrivateAddressInCompanion)
}

// DefaultAddressType is the kind of address that a new Service gets unless it asks for one.
func (i Installation) DefaultAddressType() servicespec.AddressType {
	kind := servicespec.FloatingIPType
	if i.CCM != nil {
		_ = kind.Set(containerFlag(i.CCM.Deployment.Spec.Template, "default-address-type")) // The CCM does not start with a wrong one.
	}
	return kind
}
