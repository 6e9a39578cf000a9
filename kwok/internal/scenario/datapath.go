package scenario

import (
	"cmp"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

const (
	companionClass = "k8s.oxide/companion"

	floatingIPType = "FloatingIP"
	routedType     = "Routed"
)

// externalAddress is a floating IP, or an external subnet of one address.
type externalAddress struct {
	ip         netip.Addr
	kind       string
	instanceID string
	// number says which of a Service's several addresses it is, from 1.
	number int
}

// numberInMark finds the number that the CCM's mark gives to all but a Service's first address.
var numberInMark = regexp.MustCompile(` uid=\S+#(\d+)`)

func newExternalAddress(ip netip.Addr, kind, instanceID, description string) externalAddress {
	address := externalAddress{ip, kind, instanceID, 1}
	if match := numberInMark.FindStringSubmatch(description); match != nil {
		address.number, _ = strconv.Atoi(match[1])
	}
	return address
}

// dataPath follows a packet from outside to a pod, by one view.
//
// No packet is sent, and the Service's own condition is not believed. The rack must give the address to an instance whose
// guest is up, and have room for it in the switch. kube-proxy there must know the packet's destination from some Service's
// status: the holder's private IP for a floating IP, and the address itself if it is routed. That Service may be the
// user's or its companion. The firewall must let its ports in, and if it is Local, one of its pods must run there.
type dataPath struct {
	rack       rack.State
	live       map[string]rack.Instance
	addresses  map[netip.Addr]externalAddress
	companions map[types.UID][]*corev1.Service
	// pods holds the running pods, by the ID of their instance.
	pods map[string][]*corev1.Pod
}

func newDataPath(v *view) dataPath {
	d := dataPath{v.rack, v.liveInstances(), map[netip.Addr]externalAddress{}, map[types.UID][]*corev1.Service{}, map[string][]*corev1.Pod{}}
	for _, ip := range v.rack.FloatingIPs {
		d.addresses[ip.IP] = newExternalAddress(ip.IP, floatingIPType, ip.InstanceID, ip.Description)
	}
	for _, subnet := range v.rack.ExternalSubnets {
		if ip := subnet.Subnet.Addr(); subnet.Subnet.IsSingleIP() {
			d.addresses[ip] = newExternalAddress(ip, routedType, subnet.InstanceID, subnet.Description)
		}
	}
	for i := range v.services.Items {
		service := &v.services.Items[i]
		if owner := ownerOf(service); isCompanion(service) && owner != "" {
			d.companions[owner] = append(d.companions[owner], service)
		}
	}
	nodes := v.liveNodes()
	for i := range v.pods.Items {
		if pod := &v.pods.Items[i]; nodes[pod.Spec.NodeName] != nil && pod.Status.Phase == corev1.PodRunning {
			id := instanceID(nodes[pod.Spec.NodeName])
			d.pods[id] = append(d.pods[id], pod)
		}
	}
	return d
}

func isCompanion(service *corev1.Service) bool {
	return ptr.Deref(service.Spec.LoadBalancerClass, "") == companionClass
}

func ownerOf(companion *corev1.Service) types.UID {
	if i := slices.IndexFunc(companion.OwnerReferences, func(ref metav1.OwnerReference) bool { return ref.Kind == "Service" }); i >= 0 {
		return companion.OwnerReferences[i].UID
	}
	return ""
}

// shownBy returns the external addresses of one family in a Service's status.
func (d dataPath) shownBy(service *corev1.Service, family corev1.IPFamily) []externalAddress {
	var shown []externalAddress
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		ip, _ := netip.ParseAddr(ingress.IP) // A host name is no address of the rack's.
		if address, known := d.addresses[ip]; known && ip.Is4() == (family == corev1.IPv4Protocol) {
			shown = append(shown, address)
		}
	}
	return shown
}

const noHolder = "no live node holds it"

// follow returns the node that serves a Service on an address, or else where its traffic stops.
func (d dataPath) follow(service *corev1.Service, address externalAddress) (node, problem string) {
	holder, live := d.live[address.instanceID]
	if !live || holder.NATLost {
		return "", noHolder
	}
	if d.rack.Switch.Drops(address.ip, holder.ID) {
		return "", "the rack's switch has no room for it"
	}
	destination := address.ip
	if address.kind == floatingIPType {
		if destination = holder.NICs[0].IPv4; address.ip.Is6() {
			destination = holder.NICs[0].IPv6
		}
	}
	for _, listing := range append([]*corev1.Service{service}, d.companions[service.UID]...) {
		if !catches(listing, destination) {
			continue
		}
		if problem = d.dropReason(listing, inbound{holder, address.ip.Is4(), clientsOf(service)}); problem == "" {
			return holder.Hostname, ""
		}
	}
	return "", cmp.Or(problem, "kube-proxy has not been told of its holder")
}

func (d dataPath) dropReason(listing *corev1.Service, traffic inbound) string {
	if closed := traffic.closedPorts(d.rack.Firewall, listing.Spec.Ports); len(closed) > 0 {
		return "the firewall lets nothing in to " + strings.Join(closed, ", ") + " (list it in the rack's openPorts, or let the CCM write its rules)"
	}
	if listing.Spec.ExternalTrafficPolicy != corev1.ServiceExternalTrafficPolicyLocal || len(listing.Spec.Selector) == 0 {
		return ""
	}
	selector := labels.SelectorFromValidatedSet(listing.Spec.Selector)
	if slices.ContainsFunc(d.pods[traffic.holder.ID], func(pod *corev1.Pod) bool {
		return pod.Namespace == listing.Namespace && selector.Matches(labels.Set(pod.Labels))
	}) {
		return ""
	}
	return "its holder runs none of its pods"
}

// catches reports whether a Service's status makes kube-proxy take the packets for an IP.
func catches(service *corev1.Service, ip netip.Addr) bool {
	return slices.ContainsFunc(service.Status.LoadBalancer.Ingress, func(in corev1.LoadBalancerIngress) bool {
		return in.IP == ip.String() && ptr.Deref(in.IPMode, corev1.LoadBalancerIPModeVIP) == corev1.LoadBalancerIPModeVIP
	})
}
