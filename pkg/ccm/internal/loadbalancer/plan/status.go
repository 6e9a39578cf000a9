package plan

import (
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/ipam"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/nodes"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// The reasons of a Service's condition, and of Events.
const (
	ReasonServing     = "Serving"
	ReasonMoved       = "FloatingIPMoved"
	ReasonInvalid     = "InvalidLoadBalancer"
	ReasonNoAddress   = "FloatingIPUnavailable"
	ReasonNoNode      = "NoNodeForFloatingIP"
	ReasonMoveBlocked = "FloatingIPMoveBlocked"
	ReasonNotAttached = "FloatingIPNotAttached"
	ReasonStopped     = "FailedHolderStopped"
	ReasonFirewall    = "FirewallNotUpdated"
)

// WithStatus returns a copy of one of the Frontend's Services, with the status that it should have.
func (f *Frontend) WithStatus(service *corev1.Service, condition metav1.Condition, now time.Time) *corev1.Service {
	service = service.DeepCopy()
	// A mistake changes nothing, not even a status that we cannot account for.
	if len(f.Assignment.All()) > 0 || f.Invalid == nil {
		service.Status.LoadBalancer.Ingress = f.ingress()
	}
	condition.Type, condition.ObservedGeneration, condition.LastTransitionTime = servicespec.ReadyCondition, service.Generation, metav1.NewTime(now)
	meta.SetStatusCondition(&service.Status.Conditions, condition)
	return service
}

// ingress lists the floating IPs and then their holders' private IPs. The latter are the data path:
// the rack translates to them, and kube-proxy catches only what is listed. An address appears once it
// has been attached, and stays while it has no holder.
func (f *Frontend) ingress() []corev1.LoadBalancerIngress {
	var floating, private []corev1.LoadBalancerIngress
	list := func(node *nodes.Node, floatingIP netip.Addr) {
		primary := slices.DeleteFunc(slices.Clone(node.Host.IPs), func(ip netip.Addr) bool { return ip.Is4() != floatingIP.Is4() })
		for _, ip := range slices.Concat(node.InternalIPs, primary) {
			if !slices.ContainsFunc(private, func(entry corev1.LoadBalancerIngress) bool { return entry.IP == ip.String() }) {
				private = append(private, corev1.LoadBalancerIngress{IP: ip.String(), IPMode: new(corev1.LoadBalancerIPModeVIP)})
			}
		}
	}
	for _, address := range f.Assignment.All() {
		if node := f.Nodes.ByInstance[address.InstanceID]; node != nil && f.MayList(node) {
			list(node, address.IP)
		} else if !slices.Contains(f.Shown, address.IP) {
			continue
		}
		floating = append(floating, corev1.LoadBalancerIngress{IP: address.IP.String(), IPMode: new(corev1.LoadBalancerIPModeProxy)})
	}
	if f.State.Move.announced != "" {
		for _, address := range f.Assignment.Serving {
			list(f.Target, address.IP)
		}
	}
	return append(floating, private...)
}

// Condition names the node that carries the traffic, or says why none does.
// The errors are those that the sync met in getting addresses and in moving them.
func (f *Frontend) Condition(addressErr, moveErr error) metav1.Condition {
	notReady := func(reason string, err error) metav1.Condition {
		return metav1.Condition{Status: metav1.ConditionFalse, Reason: reason, Message: err.Error()}
	}
	serving, blocked, carrier := f.Assignment.Serving, f.State.Move.Phase == Blocked, f.Target
	if f.Graceful && slices.ContainsFunc(serving, func(address ipam.Address) bool { return address.InstanceID == f.Holder.InstanceID }) {
		carrier = f.Holder
	}
	switch unserved := f.Unserved(); {
	case len(serving) == 0 && f.Invalid != nil:
		return notReady(ReasonInvalid, f.Invalid)
	case len(serving) == 0 && addressErr != nil:
		return notReady(ReasonNoAddress, addressErr)
	case unserved != nil:
		return notReady(ReasonNoNode, unserved)
	case moveErr != nil && blocked && !f.Graceful:
		return notReady(ReasonMoveBlocked, moveErr)
	case moveErr != nil && !blocked:
		return notReady(ReasonNotAttached, moveErr)
	case carrier == nil:
		return metav1.Condition{Status: metav1.ConditionUnknown, Reason: ReasonNoNode}
	}
	message := "served by node " + carrier.Name
	if addressErr != nil {
		message += ", but " + addressErr.Error()
	}
	return metav1.Condition{Status: metav1.ConditionTrue, Reason: ReasonServing, Message: message}
}
