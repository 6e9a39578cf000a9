package loadbalancer

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/address"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// writeStatus makes the status say where the addresses are. The write fails if the Service has changed since the pass.
func (j *job) writeStatus(ctx context.Context, addressErr, moveErr error) error {
	updated := j.service.DeepCopy()
	// A mistake changes nothing, not even a status that we cannot account for.
	if len(j.holding.All()) > 0 || j.invalid == nil {
		updated.Status.LoadBalancer.Ingress = j.ingress()
	}
	condition := j.condition(addressErr, moveErr)
	condition.Type, condition.ObservedGeneration, condition.LastTransitionTime = servicespec.ReadyCondition, updated.Generation, metav1.NewTime(j.Clock.Now())
	meta.SetStatusCondition(&updated.Status.Conditions, condition)
	if equality.Semantic.DeepEqual(updated.Status, j.service.Status) {
		return nil
	}
	written, err := j.Kube.CoreV1().Services(updated.Namespace).UpdateStatus(ctx, updated, metav1.UpdateOptions{})
	if err != nil {
		return fmt.Errorf("writing the status: %w", err)
	}
	written.ManagedFields = nil
	j.service, j.written = written, written
	return nil
}

// ingress lists the floating IPs and then their holders' private IPs. The latter are the data path:
// the rack translates to them, and kube-proxy catches only what is listed. An address appears once it
// has been attached, and stays while it has no holder.
func (j *job) ingress() []corev1.LoadBalancerIngress {
	var floating, private []corev1.LoadBalancerIngress
	list := func(m *member, floatingIP netip.Addr) {
		primary := slices.DeleteFunc(slices.Clone(m.host.IPs), func(ip netip.Addr) bool { return ip.Is4() != floatingIP.Is4() })
		for _, ip := range slices.Concat(m.internalIPs, primary) {
			if !slices.ContainsFunc(private, func(entry corev1.LoadBalancerIngress) bool { return entry.IP == ip.String() }) {
				private = append(private, corev1.LoadBalancerIngress{IP: ip.String(), IPMode: new(corev1.LoadBalancerIPModeVIP)})
			}
		}
	}
	for _, held := range j.holding.All() {
		m := j.fleet.byInstance[held.InstanceID]
		if m != nil && j.mayList(m) {
			list(m, held.IP)
		} else if !slices.Contains(j.claimant.Shown, held.IP) {
			continue
		}
		floating = append(floating, corev1.LoadBalancerIngress{IP: held.IP.String(), IPMode: new(corev1.LoadBalancerIPModeProxy)})
	}
	if j.announced != "" {
		for _, held := range j.holding.Serving {
			list(j.target, held.IP)
		}
	}
	return append(floating, private...)
}

// mayList keeps a port on a node from being listed by two Services, wherever somebody has put an address.
func (j *job) mayList(m *member) bool {
	if slices.Contains(j.listed, m) {
		return m == j.target || !j.decision.Cause.IsClash()
	}
	return m == j.target && !j.decision.Blocked
}

func (j *job) condition(addressErr, moveErr error) metav1.Condition {
	notReady := func(reason string, err error) metav1.Condition {
		return metav1.Condition{Status: metav1.ConditionFalse, Reason: reason, Message: err.Error()}
	}
	carrier := j.target
	if j.graceful && slices.ContainsFunc(j.holding.Serving, func(held address.Address) bool { return held.InstanceID == j.holder.instanceID }) {
		carrier = j.holder
	}
	switch unserved := j.unservedError(); {
	case len(j.holding.Serving) == 0 && j.invalid != nil:
		return notReady(reasonInvalid, j.invalid)
	case len(j.holding.Serving) == 0 && addressErr != nil:
		return notReady(reasonNoAddress, addressErr)
	case unserved != nil:
		j.warn(reasonNoNode, unserved.Error())
		return notReady(reasonNoNode, unserved)
	case moveErr != nil && j.stuck && !j.graceful:
		return notReady(reasonMoveBlocked, moveErr)
	case moveErr != nil && !j.stuck:
		return notReady(reasonNotAttached, moveErr)
	case carrier == nil:
		return metav1.Condition{Status: metav1.ConditionUnknown, Reason: reasonNoNode}
	}
	message := "served by node " + carrier.Name
	if addressErr != nil {
		message += ", but " + addressErr.Error()
	}
	return metav1.Condition{Status: metav1.ConditionTrue, Reason: reasonServing, Message: message}
}
