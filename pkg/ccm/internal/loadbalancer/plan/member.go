package plan

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	servicehelpers "k8s.io/cloud-provider/service/helpers"
	"k8s.io/utils/ptr"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/nodes"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// Member is one of the Services behind a Frontend.
type Member struct {
	// Companion is nil while the Service has none. See listing.
	Service, Companion            *corev1.Service
	Endpoints, CompanionEndpoints nodes.Endpoints

	// Set by Group.

	Spec servicespec.Spec
	// Invalid is what is wrong with the Service. Spec then holds as much as could be read.
	Invalid error
	// Active Services are ours to serve. The rest only hold on to ports and addresses: they are another
	// controller's, are being removed, or lack the finalizer without which an address could leak.
	Active bool
	// sharing is the key of the shared address that the status shows, or empty.
	sharing string
	// closed are the ports that kube-proxy and the firewall must not open. Close adds to them.
	closed []servicespec.Port

	// companionInUse is set by Close if this Frontend or a sibling wants the companion.
	companionInUse bool

	// ProxyCondition is set by the proxy's Router, for a Service that asks for a proxy or has one.
	ProxyCondition *metav1.Condition

	// CompanionFailed is set by a sync that could not make the companion, or bring it up to date.
	CompanionFailed bool
}

// MayHaveAddresses reports whether a Service is ours, or was and is not yet cleaned up.
func MayHaveAddresses(service *corev1.Service) bool {
	return servicespec.IsOurs(service) || (servicehelpers.HasLBFinalizer(service) && service.Spec.LoadBalancerClass == nil)
}

// Shown returns the addresses in the status of a Service, which may be nil.
func Shown(service *corev1.Service) (ips []netip.Addr) {
	for _, entry := range entriesOf(service) {
		ips = append(ips, entry.ip)
	}
	return ips
}

// entry is a line of a Service's status. kube-proxy catches the traffic for those that are caught (ipMode VIP).
type entry struct {
	ip     netip.Addr
	caught bool
}

func entriesOf(service *corev1.Service) (entries []entry) {
	if service == nil {
		return nil
	}
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		if ip, err := netip.ParseAddr(ingress.IP); err == nil {
			entries = append(entries, entry{ip, ptr.Deref(ingress.IPMode, corev1.LoadBalancerIPModeVIP) == corev1.LoadBalancerIPModeVIP})
		}
	}
	return entries
}

func (m *Member) parse(cluster Cluster) {
	m.Spec, m.Invalid = servicespec.Parse(m.Service)
	if namespace := m.Service.Namespace; m.Invalid == nil && m.Spec.Proxy != nil && !slices.Contains(cluster.ProxyNamespaces, namespace) {
		m.Invalid = fmt.Errorf("its annotations ask for a proxy, and namespace %s may not have one: add it to proxy.namespaces in the cloud controller manager's chart", namespace)
	}
	m.Active = servicespec.IsOurs(m.Service) && m.Service.DeletionTimestamp == nil && servicehelpers.HasLBFinalizer(m.Service)
}

// shown returns the addresses in the status of the Service and of its companion.
func (m *Member) shown() []netip.Addr { return append(Shown(m.Service), Shown(m.Companion)...) }

// takesPorts reports whether kube-proxy catches the Service's ports, or may soon.
func (m *Member) takesPorts() bool { return m.Active || len(m.shown()) > 0 }

// isHeeded reports whether what the Service asks for may change anything.
func (m *Member) isHeeded() bool { return m.Active && m.Invalid == nil }

// ProxyProblem is what keeps the proxy from doing all that the Service asks, or nil.
func (m *Member) ProxyProblem() error {
	if m.ProxyCondition == nil || m.ProxyCondition.Status == metav1.ConditionTrue {
		return nil
	}
	return errors.New(m.ProxyCondition.Message)
}

// OpenPorts returns the ports that are to be served.
func (m *Member) OpenPorts() []servicespec.Port { return without(m.Spec.Ports, m.closed) }

// Among returns those of some ports that the Service has.
func (m *Member) Among(ports []servicespec.Port) []servicespec.Port {
	return without(m.Spec.Ports, without(m.Spec.Ports, ports))
}

// HasSpareCompanion reports whether there is a companion that lists nothing, and that no Frontend wants.
func (m *Member) HasSpareCompanion() bool {
	return m.Companion != nil && !m.companionInUse && len(Shown(m.Companion)) == 0
}

// isShut reports whether the Service has ports, and none may be served.
func (m *Member) isShut() bool { return len(m.closed) > 0 && len(m.OpenPorts()) == 0 }

func (m *Member) close(ports []servicespec.Port) {
	// The Member's copies share the array.
	m.closed = slices.Clip(m.closed)
	for _, port := range ports {
		if slices.Contains(m.Spec.Ports, port) && !slices.Contains(m.closed, port) {
			m.closed = append(m.closed, port)
		}
	}
}

func without(ports, others []servicespec.Port) []servicespec.Port {
	drop := sets.New(others...)
	return slices.DeleteFunc(slices.Clone(ports), drop.Has)
}
