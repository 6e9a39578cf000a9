package scenario

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/report"
)

const (
	serviceReadyCondition = "k8s.oxide/Ready"
	keepAnnotation        = "k8s.oxide/keep-floating-ip"
	sharedAnnotation      = "k8s.oxide/shared-address"
	countAnnotation       = "k8s.oxide/address-count"
	maxAddressCount       = 32
)

type addressKey struct {
	service types.UID
	family  corev1.IPFamily
	number  int
}

// addressState is one address that a Service wants. Without a holder it is down.
type addressState struct {
	addressKey
	address                          externalAddress
	name, sharedKey, holder, problem string
	keep                             bool
}

func addressStates(v *view) []addressState {
	path := newDataPath(v)
	var all []addressState
	for i := range v.services.Items {
		service := &v.services.Items[i]
		if service.Spec.Type != corev1.ServiceTypeLoadBalancer || service.Spec.LoadBalancerClass != nil || service.DeletionTimestamp != nil {
			continue
		}
		for i, family := range service.Spec.IPFamilies {
			shown := path.shownBy(service, family)
			// A second family that is only preferred is not missed.
			if i > 0 && *service.Spec.IPFamilyPolicy == corev1.IPFamilyPolicyPreferDualStack && len(shown) == 0 {
				continue
			}
			for n := range addressCount(service) {
				all = append(all, stateOf(path, service, addressKey{service.UID, family, n + 1}, shown))
			}
		}
	}
	slices.SortFunc(all, func(a, b addressState) int {
		return cmp.Or(cmp.Compare(a.name, b.name), cmp.Compare(a.family, b.family), cmp.Compare(a.number, b.number))
	})
	return all
}

func addressCount(service *corev1.Service) int {
	count, _ := strconv.Atoi(strings.TrimSpace(service.Annotations[countAnnotation])) // The CCM reports a mistake.
	if count < 1 || count > maxAddressCount {
		return 1
	}
	return count
}

// stateOf takes the first address that is served, since a Service shows two while it changes from one to the other.
func stateOf(path dataPath, service *corev1.Service, key addressKey, shown []externalAddress) addressState {
	state := addressState{
		addressKey: key, name: service.Namespace + "/" + service.Name, sharedKey: strings.TrimSpace(service.Annotations[sharedAnnotation]), problem: noHolder,
	}
	state.keep, _ = strconv.ParseBool(service.Annotations[keepAnnotation])
	for _, address := range shown {
		if address.number != key.number && addressCount(service) > 1 {
			continue
		}
		state.address = address
		if state.holder, state.problem = path.follow(service, address); state.holder != "" {
			return state
		}
	}
	if ready := meta.FindStatusCondition(service.Status.Conditions, serviceReadyCondition); ready != nil && ready.Status != metav1.ConditionTrue {
		state.problem += ": " + ready.Message
	}
	return state
}

type addressTimeline struct {
	all   []report.Address
	index map[addressKey]int
	// kept holds the IPs that are meant to outlive their Service.
	kept map[netip.Addr]bool
}

// record reports whether any address changed hands since the last call, and whether any is down.
func (t *addressTimeline) record(at report.Seconds, now []addressState) (changed, down bool) {
	if t.index == nil {
		t.index, t.kept = map[addressKey]int{}, map[netip.Addr]bool{}
	}
	for i := range t.all {
		t.all[i].Problem = ""
	}
	for _, state := range now {
		t.kept[state.address.ip] = false
	}
	for _, state := range now {
		if _, known := t.index[state.addressKey]; !known {
			t.index[state.addressKey] = len(t.all)
			t.all = append(t.all, report.Address{Service: state.name, Family: string(state.family), Number: state.number})
		}
		changed = extend(&t.all[t.index[state.addressKey]], at, state) || changed
		t.kept[state.address.ip] = t.kept[state.address.ip] || state.keep
		down = down || state.holder == ""
	}
	return changed, down
}

// extend brings an address's spans up to a time. The wait for its first holder is not downtime.
func extend(address *report.Address, at report.Seconds, state addressState) (changed bool) {
	address.Problem, address.SharedKey = state.problem, state.sharedKey
	if state.holder != "" {
		address.IP, address.Type = state.address.ip.String(), state.address.kind
	}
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
	if previous := lastHolder(address.Spans); state.holder != "" && previous != "" && previous != state.holder {
		address.Moves++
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
