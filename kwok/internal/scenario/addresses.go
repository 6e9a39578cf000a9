package scenario

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/report"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

const (
	serviceReadyCondition = "k8s.oxide/Ready"
	keepAnnotation        = "k8s.oxide/keep-floating-ip"
)

type addressKey struct {
	service types.UID
	family  corev1.IPFamily
}

// holding is the state of one address that a Service wants. Without a holder it is down.
type holding struct {
	addressKey
	name, ip, holder, problem string
	keep                      bool
}

func (v *view) holders() []holding {
	live := v.liveInstances()
	holderOf := map[netip.Addr]rack.Instance{}
	for _, address := range v.rack.FloatingIPs {
		if instance, ok := live[address.InstanceID]; ok && !instance.NATLost {
			holderOf[address.IP] = instance
		}
	}
	var all []holding
	for _, service := range v.services.Items {
		if service.Spec.Type != corev1.ServiceTypeLoadBalancer || service.Spec.LoadBalancerClass != nil || service.DeletionTimestamp != nil {
			continue
		}
		for i, family := range service.Spec.IPFamilies {
			h := holdingOf(service, family, holderOf)
			// A second family that is only preferred is not missed.
			optional := i > 0 && *service.Spec.IPFamilyPolicy == corev1.IPFamilyPolicyPreferDualStack
			if !optional || len(statusIPs(service, family)) > 0 {
				all = append(all, h)
			}
		}
	}
	slices.SortFunc(all, func(a, b holding) int { return cmp.Or(cmp.Compare(a.name, b.name), cmp.Compare(a.family, b.family)) })
	return all
}

// holdingOf follows the data path: the rack must give the address to a live instance, and the Service's
// status must list that instance's private address, or kube-proxy ignores the traffic.
func holdingOf(service corev1.Service, family corev1.IPFamily, holderOf map[netip.Addr]rack.Instance) holding {
	h := holding{addressKey: addressKey{service.UID, family}, name: service.Namespace + "/" + service.Name}
	h.keep, _ = strconv.ParseBool(service.Annotations[keepAnnotation])
	listed := statusIPs(service, family)
	for _, ip := range listed {
		if holder, ok := holderOf[ip]; ok && (slices.Contains(listed, holder.NICs[0].IPv4) || slices.Contains(listed, holder.NICs[0].IPv6)) {
			h.ip, h.holder = ip.String(), holder.Hostname
			return h
		}
	}
	h.problem = "no live node holds it"
	if ready := meta.FindStatusCondition(service.Status.Conditions, serviceReadyCondition); ready != nil {
		h.problem += ": " + ready.Message
	}
	return h
}

func statusIPs(service corev1.Service, family corev1.IPFamily) []netip.Addr {
	var ips []netip.Addr
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		if ip, err := netip.ParseAddr(ingress.IP); err == nil && ip.Is4() == (family == corev1.IPv4Protocol) {
			ips = append(ips, ip)
		}
	}
	return ips
}

type addressHistory struct {
	all   []report.Address
	index map[addressKey]int
	// kept holds the IPs that are meant to outlive their Service.
	kept map[string]bool
}

// record reports whether any address changed hands since the last call, and whether any is down.
func (h *addressHistory) record(at report.Seconds, now []holding) (changed, down bool) {
	if h.index == nil {
		h.index, h.kept = map[addressKey]int{}, map[string]bool{}
	}
	for i := range h.all {
		h.all[i].Problem = ""
	}
	for _, state := range now {
		if _, known := h.index[state.addressKey]; !known {
			h.index[state.addressKey] = len(h.all)
			h.all = append(h.all, report.Address{Service: state.name, Family: string(state.family)})
		}
		changed = extend(&h.all[h.index[state.addressKey]], at, state) || changed
		h.kept[state.ip] = state.keep
		down = down || state.holder == ""
	}
	return changed, down
}

// extend brings an address's history up to a time. The wait for its first holder is not downtime.
func extend(address *report.Address, at report.Seconds, state holding) (changed bool) {
	address.Problem = state.problem
	if n := len(address.Spans); n > 0 {
		last := &address.Spans[n-1]
		last.To = at
		if last.Holder == "" && n > 1 {
			address.LongestDown = max(address.LongestDown, last.Length())
		}
		if last.Holder == state.holder {
			return false
		}
	}
	if state.holder != "" {
		if previous := lastHolder(address.Spans); previous != "" && previous != state.holder {
			address.Moves++
		}
		address.IP = state.ip
	}
	address.Spans = append(address.Spans, report.Span{From: at, To: at, Holder: state.holder})
	return true
}

func lastHolder(spans []report.Span) string {
	for _, span := range slices.Backward(spans) {
		if span.Holder != "" {
			return span.Holder
		}
	}
	return ""
}
