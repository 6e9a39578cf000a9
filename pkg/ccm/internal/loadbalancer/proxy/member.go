package proxy

import (
	"cmp"
	"maps"
	"net/netip"
	"path"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/proxy/haproxy"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// member is a Service behind a Proxy, with the settings in force for it.
//
// Each has a headless Service, through whose DNS records HAProxy finds the pods. That also carries a copy of the proxy's
// annotations as they last were without a mistake, so that a mistake changes nothing even across a restart. The copy
// goes through the same parser, as it is no more to be trusted than the original.
type member struct {
	service     *corev1.Service
	annotations map[string]string
	settings    servicespec.Proxy
	ports       []port
	// listed holds the versions of the EndpointSlices, if DNS cannot name the pods and the configuration has to.
	listed map[string]string
}

// port is one of a Service's, and where the proxy's pods listen for it.
//
// They cannot bind a port below 1024. And they listen for TLS in a range of its own: a pod may get its configuration a
// minute after kube-proxy has got the new port, and meanwhile it has to refuse, not serve without TLS.
type port struct {
	corev1.ServicePort
	listen int32
}

const (
	plainBase, tlsBase, rangeSize = 10000, 20000, 10000
	portNamePrefix                = "proxy-"
)

func (p port) isTLS() bool  { return p.listen >= tlsBase }
func (p port) name() string { return portNamePrefix + strconv.Itoa(int(p.listen)) }

func headlessName(service *corev1.Service) string {
	return objectName(service.Name, "pods", service.UID)
}

// listenPorts reads them back from a headless Service, which may be nil.
func listenPorts(headless *corev1.Service) map[int32]int32 {
	ports := map[int32]int32{}
	for _, p := range ptr.Deref(headless, corev1.Service{}).Spec.Ports {
		if listen, err := strconv.Atoi(strings.TrimPrefix(p.Name, portNamePrefix)); err == nil && listen >= plainBase && listen < tlsBase+rangeSize {
			ports[p.Port] = int32(listen)
		}
	}
	return ports
}

// newMember takes its settings from source, which is the Service itself or its headless one. Ports keep the numbers
// that they have in before, and the rest have none until assignPorts.
func newMember(service, source *corev1.Service, before map[int32]int32) (member, bool) {
	settings, err := servicespec.ParseProxy(source)
	if settings == nil || err != nil {
		return member{}, false
	}
	m := member{service: service, annotations: servicespec.ProxyAnnotations(source), settings: *settings}
	for _, declared := range service.Spec.Ports {
		p, isTLS := port{declared, before[declared.Port]}, slices.Contains(settings.TLSPorts, declared.Port)
		if cmp.Or(declared.Protocol, corev1.ProtocolTCP) != corev1.ProtocolTCP || (source != service && p.listen == 0) {
			continue
		}
		if p.isTLS() != isTLS {
			p.listen = 0
		}
		m.ports = append(m.ports, p)
	}
	m.settings.TLSPorts = slices.DeleteFunc(m.settings.TLSPorts, func(number int32) bool {
		return !slices.ContainsFunc(m.ports, func(p port) bool { return p.Port == number })
	})
	return m, len(m.ports) > 0
}

// assignPorts gives port 80 the number 10080, and port 443 with TLS 20443, or else the next that is free.
func assignPorts(members []member) {
	used := sets.New[int32]()
	for _, m := range members {
		for i, p := range m.ports {
			if used.Has(p.listen) {
				m.ports[i].listen = 0
			}
			used.Insert(p.listen)
		}
	}
	for _, m := range members {
		for i, p := range m.ports {
			base := int32(plainBase)
			if slices.Contains(m.settings.TLSPorts, p.Port) {
				base = tlsBase
			}
			for step := int32(0); m.ports[i].listen == 0 && step < rangeSize; step++ {
				if candidate := base + (p.Port+step)%rangeSize; !used.Has(candidate) {
					m.ports[i].listen = candidate
					used.Insert(candidate)
				}
			}
		}
	}
}

func (m member) isIPv6() bool {
	return len(m.service.Spec.IPFamilies) > 0 && m.service.Spec.IPFamilies[0] == corev1.IPv6Protocol
}

// headless changes only our fields of the present one, which may be nil. It has one IP family, or each pod would count twice.
func (m member) headless(p *Proxy, present *corev1.Service) *corev1.Service {
	user, headless := m.service.Spec, present.DeepCopy()
	if headless == nil {
		headless = &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Namespace: p.Namespace, Name: headlessName(m.service)},
			Spec: corev1.ServiceSpec{
				ClusterIP: corev1.ClusterIPNone, IPFamilies: user.IPFamilies[:min(len(user.IPFamilies), 1)], IPFamilyPolicy: new(corev1.IPFamilyPolicySingleStack),
			},
		}
	}
	headless.OwnerReferences, headless.Labels = ownedBy(m), p.labels()
	headless.Labels[servicespec.ProxyForLabel] = m.service.Name
	for key := range servicespec.ProxyAnnotations(headless) {
		delete(headless.Annotations, key)
	}
	for key, value := range m.recorded() {
		metav1.SetMetaDataAnnotation(&headless.ObjectMeta, key, value)
	}
	headless.Spec.Selector, headless.Spec.PublishNotReadyAddresses, headless.Spec.Ports = user.Selector, user.PublishNotReadyAddresses, nil
	for _, p := range m.ports {
		headless.Spec.Ports = append(headless.Spec.Ports, corev1.ServicePort{Name: p.name(), Protocol: corev1.ProtocolTCP, Port: p.Port, TargetPort: p.TargetPort})
	}
	return headless
}

// recorded are the annotations in a form that means the same on the headless Service, whose ports have other names.
func (m member) recorded() map[string]string {
	recorded := maps.Clone(m.annotations)
	var numbers []string
	for _, number := range m.settings.TLSPorts {
		numbers = append(numbers, strconv.Itoa(int(number)))
	}
	if recorded[string(servicespec.TLSPorts)] = strings.Join(numbers, ","); len(numbers) == 0 {
		delete(recorded, string(servicespec.TLSPorts))
		delete(recorded, string(servicespec.TLSSecret))
	}
	recorded[string(servicespec.BalancingPolicy)] = m.settings.Policy.String()
	return recorded
}

// ownedBy does not block the owners' deletion, which would take the right to change their finalizers.
func ownedBy(members ...member) (owners []metav1.OwnerReference) {
	for _, m := range members {
		owners = append(owners, metav1.OwnerReference{APIVersion: "v1", Kind: "Service", Name: m.service.Name, UID: m.service.UID, Controller: new(len(members) == 1)})
	}
	return owners
}

func (m member) srv(p port) haproxy.SRV {
	return haproxy.SRV{Port: p.name(), Service: headlessName(m.service), Namespace: m.service.Namespace, IPv6: m.isIPv6()}
}

// listeners takes the Service's EndpointSlices, which matter only if it is listed.
func (m member) listeners(endpointSlices []discoveryv1.EndpointSlice, ipv6 bool) (listeners []haproxy.Listener) {
	clusterIP, _ := netip.ParseAddr(m.service.Spec.ClusterIP)
	for _, p := range m.ports {
		l := haproxy.Listener{Proxy: m.settings, Service: m.service.Name, Port: p.Port, ListenPort: p.listen, TLS: p.isTLS(), IPv6: ipv6, ClusterIP: clusterIP}
		if m.listed == nil {
			l.Pods = m.srv(p)
		} else {
			l.Endpoints = readyEndpoints(endpointSlices, p.Name, m.isIPv6())
		}
		listeners = append(listeners, l)
	}
	return listeners
}

func readyEndpoints(endpointSlices []discoveryv1.EndpointSlice, portName string, ipv6 bool) (ready []netip.AddrPort) {
	for _, slice := range endpointSlices {
		i := slices.IndexFunc(slice.Ports, func(p discoveryv1.EndpointPort) bool { return ptr.Deref(p.Name, "") == portName && p.Port != nil })
		for _, endpoint := range slice.Endpoints {
			if i < 0 || len(endpoint.Addresses) == 0 || !ptr.Deref(endpoint.Conditions.Ready, true) {
				continue
			}
			if ip, err := netip.ParseAddr(endpoint.Addresses[0]); err == nil && ip.Zone() == "" && ip.Is6() == ipv6 {
				ready = append(ready, netip.AddrPortFrom(ip, uint16(*slice.Ports[i].Port)))
			}
		}
	}
	slices.SortFunc(ready, netip.AddrPort.Compare)
	return slices.Compact(ready)
}

// mount is a Secret in a pod. The configuration knows it by its Service and role alone, so that when an annotation
// names another Secret, the pods that have the old one go on with that.
type mount struct{ service, role, secret string }

const tlsRole, backendRole = "tls", "backend"

func (m mount) dir() string  { return path.Join(secretsDir, m.service, m.role) }
func (m mount) path() string { return path.Join(m.dir(), m.secret) }

func (m member) mounts() (mounts []mount) {
	if len(m.settings.TLSPorts) > 0 {
		mounts = append(mounts, mount{m.service.Name, tlsRole, m.settings.TLSSecret})
	}
	if m.settings.BackendTLSSecret != "" {
		mounts = append(mounts, mount{m.service.Name, backendRole, m.settings.BackendTLSSecret})
	}
	return mounts
}

// isFor reports whether a port cannot be served without the Secret.
func (m mount) isFor(p port) bool { return m.role == backendRole || p.isTLS() }
