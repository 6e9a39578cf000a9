package cli

import (
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/explain"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// proxy gives a Service one, with a condition of some reason and message.
func (p *planning) proxy(s *corev1.Service, reason, message string) {
	condition := metav1.Condition{Type: servicespec.ProxyCondition, Status: metav1.ConditionFalse, Reason: reason, Message: message}
	if reason == "Serving" {
		condition.Status = metav1.ConditionTrue
	}
	s.Annotations[string(servicespec.BackendProtocol)], s.Status.Conditions = "HTTP", append(s.Status.Conditions, condition)
	headless, deployment := &corev1.Service{ObjectMeta: named(s.Namespace, "web-pods")}, &appsv1.Deployment{ObjectMeta: named(s.Namespace, "proxy")}
	headless.Labels = map[string]string{servicespec.ProxyLabel: "proxy", servicespec.ProxyForLabel: s.Name}
	deployment.Labels[servicespec.ProxyLabel], deployment.OwnerReferences = "proxy", []metav1.OwnerReference{{UID: s.UID}}
	p.with(headless, deployment, endpointsOf(s))
}

// checkedAs has a proxy's pod give a status to the Service's one backend.
func (p *planning) checkedAs(s *corev1.Service, status string) {
	serve(s)
	p.proxy(s, "Serving", "served by Deployment proxy")
	pod := p.running("proxy-1", "a", "0")
	pod.Labels[servicespec.ProxyLabel], pod.Status.Conditions = "proxy", []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	p.proxyStats = "# pxname,svname,status,check_code,check_desc,addr\nweb:443,pod1," + status + ",503,Layer7 wrong status,10.244.0.2:8080\n"
}

func TestExplainLooksAtAServicesProxy(t *testing.T) {
	for _, test := range []because[*corev1.Service]{
		{servicespec.ReasonSecretUnusable, "Secret web does not exist. Do as the message says", func(p *planning, s *corev1.Service) {
			serve(s)
			p.proxy(s, servicespec.ReasonSecretUnusable, "Secret web does not exist")
		}},
		{explain.InvalidService, "add it to proxy.namespaces", func(p *planning, s *corev1.Service) {
			serve(s)
			p.proxy(s, "InvalidLoadBalancer", "add it to proxy.namespaces")
		}},
		{"QuotaExceeded", "waiting for pods; pod shop/proxy-1: ", func(p *planning, s *corev1.Service) {
			setReady(s, metav1.ConditionFalse, servicespec.ReasonProxyStarting, "waiting for pods")
			p.proxy(s, servicespec.ReasonProxyStarting, "waiting for pods")
			p.shortFrom, p.pending("proxy-1", "0").Labels[servicespec.ProxyLabel] = 2, "proxy"
		}},
		{"CompanionUnavailable", "waiting for a companion: exceeded quota", func(p *planning, s *corev1.Service) {
			serve(s)
			p.proxy(s, servicespec.ReasonProxyStarting, "waiting for a companion")
			p.with(p.event(s, "oxide", "CompanionUnavailable", "exceeded quota", time.Minute))
		}},
		{"FloatingIPUnavailable", "the pool is empty", func(p *planning, s *corev1.Service) {
			setReady(s, metav1.ConditionFalse, "FloatingIPUnavailable", "the pool is empty")
			p.proxy(s, servicespec.ReasonProxyStarting, "waiting for a companion")
		}},
		{explain.BackendsDown, "on port 443 every pod fails the proxy's health check: Layer7 wrong status 503", func(p *planning, s *corev1.Service) { p.checkedAs(s, "DOWN") }},
		{explain.Serving, "served by node a", func(p *planning, s *corev1.Service) { p.checkedAs(s, "UP 1/3") }},
		{explain.ProxyBackends, "for Service shop", func(_ *planning, s *corev1.Service) {
			s.Spec.Type, s.Labels[servicespec.ProxyForLabel] = corev1.ServiceTypeClusterIP, "shop"
		}},
	} {
		t.Run(string(test.cause), func(t *testing.T) {
			p, s := newWorld(t).planning(), service("web")
			test.given(p.with(s), s)
			test.check(p.store(), "svc/web")
		})
	}
}
