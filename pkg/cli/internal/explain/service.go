package explain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// The causes of a Service, beside the reasons of its condition and its Events.
const (
	NotLoadBalancer Cause = "NotLoadBalancer"
	Companion       Cause = "Companion"
	OtherClass      Cause = "OtherLoadBalancerClass"
	InvalidService  Cause = "InvalidLoadBalancer"
	CCMNotRunning   Cause = "CCMNotRunning"
	AwaitsCCM       Cause = "AwaitsCCM"
	NoEndpoints     Cause = "NoEndpoints"
	PartlyServed    Cause = "PartlyServed"
	Serving         Cause = "Serving"
)

// placeholderLabel is on the idle pods with which the CCM asks Karpenter for a node.
const placeholderLabel = "k8s.oxide/placeholder-port"

// Services explains why Services get no traffic.
type Services struct {
	*Facts
	pods *Pods
}

// Explain explains a Service.
func (s Services) Explain(ctx context.Context, service *corev1.Service) Explanation {
	reason, unserved := s.Unserved(ctx, service)
	if !unserved {
		reason = s.served(ctx, service)
	}
	return Explanation{Kind: "Service", Name: cluster.Name(service), Reason: reason}
}

// Unserved says why a Service that asks for an address has none, or has one with no holder.
func (s Services) Unserved(ctx context.Context, service *corev1.Service) (Reason, bool) {
	ready, addressed := meta.FindStatusCondition(service.Status.Conditions, servicespec.ReadyCondition), len(service.Status.LoadBalancer.Ingress) > 0
	switch {
	case service.Spec.Type != corev1.ServiceTypeLoadBalancer || servicespec.IsCompanion(service):
		return Reason{}, false
	case !servicespec.IsOurs(service):
		return because(OtherClass, "has the loadBalancerClass %s, so the CCM leaves it to another controller, which has given it no address", *service.Spec.LoadBalancerClass).
			fix("Install that controller, or create the Service again without spec.loadBalancerClass, which cannot be edited. " +
				"`kubectl oxide convert` rewrites one for AWS, and keeps it internal if it was."), !addressed
	case service.DeletionTimestamp != nil:
		return s.beingRemoved(service), true
	case addressed && (ready == nil || ready.Status == metav1.ConditionTrue):
		return Reason{}, false
	}
	if reason, down := s.ccmDown(); down {
		return reason, true
	}
	if _, err := servicespec.Parse(service); err != nil {
		return because(InvalidService, "%v", err).fix("Correct the Service."), true
	}
	if ready != nil && ready.Status != metav1.ConditionTrue && ready.Message != "" {
		return s.notReady(ctx, service, ready), true
	}
	if warning, found := s.recentWarning(service.UID); found {
		return warning, true
	}
	return because(AwaitsCCM, "has no address yet").fix("If this lasts, see whether the CCM runs."), true
}

func (s Services) ccmDown() (Reason, bool) {
	if ccm := s.Installed.CCM; ccm != nil && ccm.Deployment.Status.ReadyReplicas == 0 {
		return because(CCMNotRunning, "the CCM is not running: Deployment %s has no ready pod", cluster.Name(ccm.Deployment)).
			fix("Run `kubectl oxide check`, and read the CCM's log."), true
	}
	return Reason{}, false
}

// conditionFixes are by the reason of the CCM's condition, whose message has the particulars.
var conditionFixes = map[Cause]string{
	InvalidService:          "Correct the Service.",
	"FloatingIPUnavailable": "Name a pool or an address that this project may use, or ask the rack's operator to add a range to the pool.",
	"NoNodeForFloatingIP":   "Use another port, or add a node to which none of that applies.",
	"FloatingIPMoveBlocked": "The CCM keeps trying. If the holder's sled is down, ask the rack's operator to restore or expunge it.",
	"FloatingIPNotAttached": "The CCM keeps trying. If this lasts, run `kubectl oxide check`.",
}

// notReady follows a Service with no holder to the pod that would bring one.
func (s Services) notReady(ctx context.Context, service *corev1.Service, ready *metav1.Condition) Reason {
	if proxy, faulty := s.proxyFault(ctx, service); faulty && ready.Reason == proxyConditionOf(service).Reason {
		return proxy
	}
	reason := Reason{Cause(ready.Reason), ready.Message, conditionFixes[Cause(ready.Reason)]}
	if strings.Contains(ready.Message, "--internal-ip-pools names no pool") {
		return reason.fix("Name one in the values of the CCM's chart, as flags: {internal-ip-pools: NAME}. If the silo has no private pool, ask the rack's operator.")
	}
	if conflicts := s.HostPortConflicts(service); len(conflicts) > 0 {
		reason.Message += "; " + strings.Join(conflicts, "; ")
		return reason.fix("Use another port, a routed address, or let the Service select that DaemonSet's pods.")
	}
	if reason.Cause != "NoNodeForFloatingIP" {
		return reason
	}
	// A proxy's address goes by the proxy's pods.
	if service.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal && proxyConditionOf(service) == nil {
		if none, found := s.noEndpoints(ctx, service); found {
			return none
		}
	}
	if pod := s.pendingPlaceholder(ctx, service); pod != nil {
		return s.pods.Explain(ctx, pod).after("%s; the CCM has asked for another node with pod %s: ", ready.Message, cluster.Name(pod))
	}
	// A cluster's first node comes for a pod.
	if none, found := s.noEndpoints(ctx, service); found && none.Cause != NoEndpoints && len(s.NodeClaims) == 0 {
		return none.after("%s; ", ready.Message)
	}
	return reason
}

func (s Services) pendingPlaceholder(ctx context.Context, service *corev1.Service) *corev1.Pod {
	var pods corev1.PodList
	_ = s.Kube.List(ctx, &pods, client.HasLabels{placeholderLabel}, client.MatchingFields{"spec.nodeName": ""}) // The condition is answer enough.
	for i := range pods.Items {
		if slices.ContainsFunc(service.Spec.Ports, func(port corev1.ServicePort) bool {
			return pods.Items[i].Labels[placeholderLabel] == strings.ToLower(fmt.Sprintf("%s-%d", cmp.Or(port.Protocol, corev1.ProtocolTCP), port.Port))
		}) {
			return &pods.Items[i]
		}
	}
	return nil
}

// noEndpoints says why a Service has no ready pod.
func (s Services) noEndpoints(ctx context.Context, service *corev1.Service) (Reason, bool) {
	var endpoints discoveryv1.EndpointSliceList
	if s.Kube.List(ctx, &endpoints, client.InNamespace(service.Namespace), client.MatchingLabels{discoveryv1.LabelServiceName: service.Name}) != nil {
		return Reason{}, false
	}
	for _, slice := range endpoints.Items {
		if slices.ContainsFunc(slice.Endpoints, func(e discoveryv1.Endpoint) bool { return ptr.Deref(e.Conditions.Ready, true) }) {
			return Reason{}, false
		}
	}
	var pods corev1.PodList
	if len(service.Spec.Selector) == 0 || s.Kube.List(ctx, &pods, client.InNamespace(service.Namespace), client.MatchingLabels(service.Spec.Selector)) != nil {
		return because(NoEndpoints, "it has no ready endpoint").fix("Give it a selector, or an EndpointSlice."), true
	}
	if len(pods.Items) == 0 {
		return because(NoEndpoints, "its selector matches no pod").fix("Correct the selector, or start the pods."), true
	}
	first := s.pods.Explain(ctx, &pods.Items[0])
	if first.Cause == Scheduled {
		first.Cause, first.Fix = NoEndpoints, cmp.Or(first.Fix, "See its readiness probe.")
	}
	return first.after("none of its pods is ready; pod %s: ", first.Name), true
}

// Shortfall says how a Service that has an address is not served as it asks.
func (s Services) Shortfall(service *corev1.Service) (Reason, bool) {
	// The Event outlasts the edit that answers it.
	if spec, _ := servicespec.Parse(service); spec.ForeignInternal != "" {
		if warning, found := s.recentWarning(service.UID, "AddressNotInternal"); found {
			return warning, true
		}
	}
	ready := meta.FindStatusCondition(service.Status.Conditions, servicespec.ReadyCondition)
	if ready == nil || ready.Status != metav1.ConditionTrue || servicespec.Shortfall(ready.Message) == "" {
		return Reason{}, false
	}
	return told(PartlyServed, ready.Message).after("is "), true
}

// served looks for what keeps traffic from a Service that lacks no address.
func (s Services) served(ctx context.Context, service *corev1.Service) Reason {
	switch {
	case servicespec.IsCompanion(service):
		return because(Companion, "the CCM keeps it for Service %s, to list what kube-proxy must catch", service.Labels[servicespec.CompanionOf])
	case service.Labels[servicespec.ProxyForLabel] != "":
		return because(ProxyBackends, "the CCM keeps it for Service %s, whose proxy finds the pods by its DNS records", service.Labels[servicespec.ProxyForLabel])
	case service.Spec.Type != corev1.ServiceTypeLoadBalancer:
		return because(NotLoadBalancer, "has the type %s, and so gets no address from the rack", service.Spec.Type).fix("To give it one, set spec.type to LoadBalancer.")
	case !servicespec.IsOurs(service):
		return because(OtherClass, "the controller of the loadBalancerClass %s serves it", *service.Spec.LoadBalancerClass)
	}
	if reason, down := s.ccmDown(); down {
		return reason.after("its address cannot fail over, and edits have no effect, as ")
	}
	if _, err := servicespec.Parse(service); err != nil {
		return because(InvalidService, "is served as it was before its last edit, because %v", err).fix("Correct the Service.")
	}
	if reason, faulty := s.proxyFault(ctx, service); faulty {
		return reason
	}
	if shortfall, found := s.Shortfall(service); found {
		return shortfall
	}
	if none, found := s.noEndpoints(ctx, service); found {
		return none
	}
	if reason, down := s.backendsDown(ctx, service); down {
		return reason
	}
	reason := because(Serving, "has the address %s", cmp.Or(service.Status.LoadBalancer.Ingress[0].IP, service.Status.LoadBalancer.Ingress[0].Hostname))
	if ready := meta.FindStatusCondition(service.Status.Conditions, servicespec.ReadyCondition); ready != nil {
		reason.Message += ", " + ready.Message
	}
	// An Event outlasts its cause, so this cannot say that the port is still closed.
	if warning, found := s.recentWarning(service.UID, "FirewallClosed", "FirewallNotUpdated"); found {
		warning.Fix = strings.TrimSpace(warning.Fix + " `kubectl oxide check` reads the firewall as it is now.")
		return warning.after("%s, but the CCM lately warned: ", reason.Message)
	}
	return reason
}
