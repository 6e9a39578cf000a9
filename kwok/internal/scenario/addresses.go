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

// addressState is one address that a Service wants. Without a holder it is down.
type addressState struct {
	addressKey
	name, ip, holder, problem string
	keep                      bool
}

func addressStates(v *view) []addressState {
	live := v.liveInstances()
	holderOf := map[netip.Addr]rack.Instance{}
	for _, address := range v.rack.FloatingIPs {
		if instance, ok := live[address.InstanceID]; ok && !instance.NATLost {
			holderOf[address.IP] = instance
		}
	}
	var all []addressState
	for _, service := range v.services.Items {
		if service.Spec.Type != corev1.ServiceTypeLoadBalancer || service.Spec.LoadBalancerClass != nil || service.DeletionTimestamp != nil {
			continue
		}
		for i, family := range service.Spec.IPFamilies {
			state := stateOf(service, family, holderOf)
			// A second family that is only preferred is not missed.
			optional := i > 0 && *service.Spec.IPFamilyPolicy == corev1.IPFamilyPolicyPreferDualStack
			if !optional || len(statusIPs(service, family)) > 0 {
				all = append(all, state)
			}
		}
	}
	slices.SortFunc(all, func(a, b addressState) int {
		return cmp.Or(cmp.Compare(a.name, b.name), cmp.Compare(a.family, b.family))
	})
	return all
}

// stateOf follows the data path: the rack must give the address to a live instance, and the Service's
// status must list that instance's private address, or kube-proxy ignores the traffic.
func stateOf(service corev1.Service, family corev1.IPFamily, holderOf map[netip.Addr]rack.Instance) addressState {
	state := addressState{addressKey: addressKey{service.UID, family}, name: service.Namespace + "/" + service.Name}
	state.keep, _ = strconv.ParseBool(service.Annotations[keepAnnotation])
	listed := statusIPs(service, family)
	for _, ip := range listed {
		if holder, ok := holderOf[ip]; ok && (slices.Contains(listed, holder.NICs[0].IPv4) || slices.Contains(listed, holder.NICs[0].IPv6)) {
			state.ip, state.holder = ip.String(), holder.Hostname
			return state
		}
	}
	state.problem = "no live node holds it"
	if ready := meta.FindStatusCondition(service.Status.Conditions, serviceReadyCondition); ready != nil {
		state.problem += ": " + ready.Message
	}
	return state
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

type addressTimeline struct {
	all   []report.Address
	index map[addressKey]int
	// kept holds the IPs that are meant to outlive their Service.
	kept map[string]bool
}

// record reports whether any address changed hands since the last call, and whether any is down.
func (t *addressTimeline) record(at report.Seconds, now []addressState) (changed, down bool) {
	if t.index == nil {
		t.index, t.kept = map[addressKey]int{}, map[string]bool{}
	}
	for i := range t.all {
		t.all[i].Problem = ""
	}
	for _, state := range now {
		if _, known := t.index[state.addressKey]; !known {
			t.index[state.addressKey] = len(t.all)
			t.all = append(t.all, report.Address{Service: state.name, Family: string(state.family)})
		}
		changed = extend(&t.all[t.index[state.addressKey]], at, state) || changed
		t.kept[state.ip] = state.keep
		down = down || state.holder == ""
	}
	return changed, down
}

// extend brings an address's spans up to a time. The wait for its first holder is not downtime.
func extend(address *report.Address, at report.Seconds, state addressState) (changed bool) {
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
