package servicespec

import corev1 "k8s.io/api/core/v1"

// Annotation is the key of a Service annotation. An empty value counts as unset.
type Annotation string

// The first six choose the address. A Service may use one of them, or spec.loadBalancerIP.
const (
	// FloatingIP is the address to allocate, or two separated by a comma, one of each IP family.
	FloatingIP Annotation = "oxide.computer/floating-ip"
	// FloatingIPPool is the name or ID of the pool to allocate from, or two separated by a comma, one of each IP family.
	FloatingIPPool Annotation = "oxide.computer/floating-ip-pool"
	// FloatingIPVersion is `v4` or `v6`: one address from the silo's default pool of that family, whatever `ipFamilies` says.
	FloatingIPVersion Annotation = "oxide.computer/floating-ip-version"
	// FloatingIPName borrows an existing floating IP or one-address external subnet, or two separated by a comma, one of each IP family.
	// `--borrowable-floating-ips` must allow it. A borrowed address is never changed or deleted.
	FloatingIPName Annotation = "k8s.oxide/floating-ip-name"
	// Internal is `true` for an address from the pools in `--internal-ip-pools`, or `false` to give such an address up.
	Internal Annotation = "k8s.oxide/internal"
	// SubnetPool is the name or ID of the subnet pool to allocate a routed address from, or two separated by a comma, one of each IP family.
	SubnetPool Annotation = "k8s.oxide/subnet-pool"

	// Type is `FloatingIP` or `Routed`. Without it a Service keeps the kind of address that it has, and a new one follows `--default-address-type`.
	Type Annotation = "k8s.oxide/address-type"
	// SharedAddress is a key, such as `dns`. The Services of one namespace that have the same key share an address.
	SharedAddress Annotation = "k8s.oxide/shared-address"
	// AddressCount is how many addresses of each IP family the Service gets, each on a holder of its own: 1 to 32.
	AddressCount Annotation = "k8s.oxide/address-count"
	// KeepFloatingIP is `true` to leave the address allocated when the Service goes or changes address.
	// A later Service with the same namespace, name and annotation gets it back.
	KeepFloatingIP Annotation = "k8s.oxide/keep-floating-ip"
	// NodeSelector is a label selector, such as `role=ingress,tier!=batch`, for the nodes that may hold the address.
	NodeSelector Annotation = "k8s.oxide/node-selector"
	// FailoverAfter is how long the holder's kubelet may be silent before the address moves, such as `15s` or `2m`.
	// The default is 55% of the Node's Lease, and the least is 30%: 22 s and 12 s with a stock kubelet.
	FailoverAfter Annotation = "k8s.oxide/failover-after"
	// Firewall is `None`, `Frontend` or `All`. It can only lower `--firewall-mode`.
	Firewall Annotation = "k8s.oxide/firewall-mode"
)

// annotationPrefix is all ours, so an unknown key under it is a typing mistake.
const annotationPrefix = "k8s.oxide/"

var annotations = []Annotation{
	FloatingIP, FloatingIPPool, FloatingIPVersion, FloatingIPName, Internal, SubnetPool,
	Type, SharedAddress, AddressCount,
	KeepFloatingIP, NodeSelector, FailoverAfter, Firewall,
}

// ReadyCondition is the condition in a Service's status that names the holder, or says why there is none.
const ReadyCondition = "k8s.oxide/Ready"

// IsOurs reports whether a Service asks this controller for a load balancer.
func IsOurs(service *corev1.Service) bool {
	return service.Spec.Type == corev1.ServiceTypeLoadBalancer && service.Spec.LoadBalancerClass == nil
}
