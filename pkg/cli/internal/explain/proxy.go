package explain

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/proxies"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// The causes that come with a proxy, beside the reasons of its condition.
const (
	ProxyBackends Cause = "ProxyBackends"
	BackendsDown  Cause = "BackendsDown"
)

func proxyConditionOf(service *corev1.Service) *metav1.Condition {
	return meta.FindStatusCondition(service.Status.Conditions, servicespec.ProxyCondition)
}

// proxyFault says why a proxy does not do all that a Service asks, and follows one that is starting to a pod with no node.
func (s Services) proxyFault(ctx context.Context, service *corev1.Service) (Reason, bool) {
	condition := proxyConditionOf(service)
	if condition == nil || condition.Status == metav1.ConditionTrue {
		return Reason{}, false
	}
	reason := because(Cause(condition.Reason), "%s", condition.Message)
	if condition.Reason != servicespec.ReasonProxyStarting {
		return reason.fix("Do as the message says. The proxy takes up the change by itself."), true
	}
	// The condition is answer enough if these cannot be read.
	var headless corev1.ServiceList
	var pending corev1.PodList
	in := client.InNamespace(service.Namespace)
	if s.Kube.List(ctx, &headless, in, client.MatchingLabels{servicespec.ProxyForLabel: service.Name}) == nil && len(headless.Items) > 0 {
		ours := client.MatchingLabels{servicespec.ProxyLabel: headless.Items[0].Labels[servicespec.ProxyLabel]}
		_ = s.Kube.List(ctx, &pending, in, ours, client.MatchingFields{"spec.nodeName": ""})
	}
	if len(pending.Items) > 0 {
		return s.pods.Explain(ctx, &pending.Items[0]).after("%s; pod %s: ", condition.Message, cluster.Name(&pending.Items[0])), true
	}
	if warning, found := s.recentWarning(service.UID, "CompanionUnavailable"); found {
		return warning.after("%s: ", condition.Message), true
	}
	return reason.fix("If this lasts, read the Events of the proxy's pods."), true
}

// backendsDown finds a port on which every pod fails the proxy's check, though Kubernetes calls some Ready.
func (s Services) backendsDown(ctx context.Context, service *corev1.Service) (Reason, bool) {
	// What cannot be read is no fault of the Service's, and status says so.
	all, _ := proxies.Read(ctx, s.Kube, s.ProxyStats, service.Namespace, []corev1.Service{*service})
	for _, p := range all {
		if i := slices.IndexFunc(p.Ports, proxies.Port.IsDown); i >= 0 {
			return because(BackendsDown, "on port %s every pod fails the proxy's health check: %s", p.Ports[i].Port, p.Ports[i].Backends[0].Check).fix(proxies.BackendsFix), true
		}
	}
	return Reason{}, false
}
