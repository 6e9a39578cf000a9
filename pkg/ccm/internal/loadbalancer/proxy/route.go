package proxy

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/plan"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// route is where one group's traffic goes now. Its rules:
//
//   - Traffic that goes straight to the pods goes on so until the proxy can take it all.
//   - Any other waits for the proxy, however long, since the pods may trust what only a proxy should be able to say.
//   - A port that asks for TLS is closed unless the proxy serves it with TLS.
type route struct {
	group group
	// proxy is nil if mistakes keep there from being one.
	proxy  *Proxy
	report report
	usable sets.Set[string]
	now    time.Time
	// hadProxy reports whether a Service has had settings without a mistake.
	hadProxy func(*plan.Member) bool
}

func (r route) apply() {
	on := r.takeOver()
	backend := plan.Backend{TargetPorts: map[servicespec.Port]int32{}}
	var closed []servicespec.Port
	conditions := map[*corev1.Service]*metav1.Condition{}
	for _, m := range r.group.members() {
		open := r.openPorts(m)
		// A mistake can leave a proxy none of its ports, as when 443 becomes 8443 and tls-ports still says 443.
		waits := on || (r.hadProxy(m) && !isServedDirectly(m))
		for _, port := range m.Spec.Ports {
			if listen, isOpen := open[port]; on && isOpen {
				backend.TargetPorts[port] = listen
			} else if waits || r.needsTLS(m, port) {
				closed = append(closed, port)
			}
		}
		conditions[m.Service] = r.condition(m, on, m.Among(closed))
	}
	for _, f := range r.group {
		if on {
			backend.Selector, backend.Endpoints = r.proxy.selector(), r.proxy.pods.endpoints(r.proxy.replicas(), r.now)
			f.SetBackend(backend)
		}
		f.ClosePorts(closed)
		for _, m := range f.Members {
			m.ProxyCondition = conditions[m.Service]
		}
	}
}

func (r route) member(m *plan.Member) (member, bool) {
	if r.proxy != nil {
		if i := slices.IndexFunc(r.proxy.members, func(candidate member) bool { return candidate.service == m.Service }); i >= 0 {
			return r.proxy.members[i], true
		}
	}
	return member{}, false
}

// takeOver reports whether the proxy has the traffic. If only the addresses' place stands in the way, it has them moved.
func (r route) takeOver() bool {
	members := r.group.members()
	if r.proxy == nil {
		return false
	}
	if slices.ContainsFunc(members, func(m *plan.Member) bool { return selectedProxy(m) == r.proxy.Name }) || !slices.ContainsFunc(members, isServedDirectly) {
		return true
	}
	for _, m := range members {
		if _, isMember := r.member(m); !isMember && isServedDirectly(m) {
			return false
		}
	}
	switch holders := r.group.holders(); {
	case len(r.usable) < max(len(holders), 1):
		return false
	case r.usable.IsSuperset(holders) && !slices.ContainsFunc(r.group, func(f *plan.Frontend) bool { return f.State.Move.Phase != plan.Idle }):
		return true
	// An address that has to move to a pod loses its connections, so one that is starting on its holder is worth the wait.
	case r.proxy.pods.areStarting(r.proxy.replicas(), r.now) && !r.usable.IsSuperset(holders):
		return false
	}
	return slices.ContainsFunc(r.group, func(f *plan.Frontend) bool { return !f.Approach(r.usable) })
}

// openPorts returns the ports that the proxy serves as a Service asks, each with its number in the pods.
func (r route) openPorts(m *plan.Member) map[servicespec.Port]int32 {
	open := map[servicespec.Port]int32{}
	member, _ := r.member(m)
	for _, p := range member.ports {
		lacksSecret := slices.ContainsFunc(member.mounts(), func(s mount) bool {
			// While pods that will encrypt to the Service's are on their way, the old ones go on as they were.
			return s.isFor(p) && r.proxy.pods.lack(s) && (s.role == tlsRole || r.report.secrets[s.secret] != "")
		})
		if !lacksSecret && (p.isTLS() || !asksForTLS(m, p.Port)) {
			open[servicespec.NewPort(p.Port, p.Protocol)] = p.listen
		}
	}
	return open
}

func asksForTLS(m *plan.Member, port int32) bool {
	return m.Spec.Proxy != nil && slices.Contains(m.Spec.Proxy.TLSPorts, port)
}

// needsTLS reports whether a port may not be served without the proxy, not even for the time being.
func (r route) needsTLS(m *plan.Member, port servicespec.Port) bool {
	return m.Spec.Proxy != nil && port.Protocol == corev1.ProtocolTCP && (asksForTLS(m, port.Number) || r.report.secrets[m.Spec.Proxy.BackendTLSSecret] != "")
}

// condition says what keeps the proxy from doing all that a Service asks, and what is served meanwhile.
func (r route) condition(m *plan.Member, on bool, closed []servicespec.Port) *metav1.Condition {
	reason, message := r.problem(m, on, closed)
	if reason == "" {
		message = fmt.Sprintf("served by Deployment %s, with %d of %d pods ready", r.proxy.Name, min(r.proxy.pods.count(pod.isReady), r.proxy.replicas()), r.proxy.replicas())
		return &metav1.Condition{Status: metav1.ConditionTrue, Reason: plan.ReasonServing, Message: message}
	}
	if len(closed) > 0 {
		message += fmt.Sprintf(". Ports %v are closed meanwhile", closed)
	}
	return &metav1.Condition{Status: metav1.ConditionFalse, Reason: reason, Message: message}
}

func (r route) problem(m *plan.Member, on bool, closed []servicespec.Port) (reason, message string) {
	if m.Invalid != nil {
		return plan.ReasonInvalid, m.Invalid.Error()
	}
	member, isMember := r.member(m)
	if i := slices.IndexFunc(r.group.members(), func(other *plan.Member) bool { return other.Invalid != nil }); i >= 0 {
		other := r.group.members()[i]
		if _, served := r.member(other); m.Spec.Proxy == nil || (!served && isServedDirectly(other)) {
			return servicespec.ReasonProxyUnavailable, fmt.Sprintf("the proxy stays as it is until Service %s, which shares the address, is put right: %v", other.Service.Name, other.Invalid)
		}
	}
	if !isMember {
		return servicespec.ReasonProxyUnavailable, "the Service has no TCP port"
	}
	if problems := r.secretProblems(member); problems != "" {
		return servicespec.ReasonSecretUnusable, problems
	}
	if problem := r.podProblem(); problem != "" {
		return servicespec.ReasonProxyUnavailable, problem
	}
	if !on || len(closed) > 0 || !r.hasRolledOut(member) {
		return servicespec.ReasonProxyStarting, "waiting for the pods of Deployment " + r.proxy.Name
	}
	if selectedProxy(m) != r.proxy.Name {
		return servicespec.ReasonProxyStarting, "waiting for a companion Service to send the traffic to Deployment " + r.proxy.Name
	}
	return "", ""
}

func (r route) hasRolledOut(m member) bool {
	isOutdated := func(p pod) bool {
		return p.isReady() && slices.ContainsFunc(m.mounts(), func(s mount) bool { return p.secrets[s.dir()] != s.secret })
	}
	return r.proxy.pods.count(pod.isReady) > 0 && r.proxy.pods.count(isOutdated) == 0
}

func (r route) secretProblems(m member) string {
	var problems []string
	for _, s := range m.mounts() {
		annotation, needs := servicespec.TLSSecret, "tls.crt and its tls.key"
		if s.role == backendRole {
			annotation, needs = servicespec.BackendTLSSecret, "ca.crt"
		}
		if problem := r.report.secrets[s.secret]; problem != "" {
			problems = append(problems, fmt.Sprintf("Secret %s %s: put %s in a Secret of that name in namespace %s, or name another in %s",
				s.secret, problem, needs, r.proxy.Namespace, annotation))
		}
	}
	return strings.Join(problems, "; ")
}

func (r route) podProblem() string {
	p := r.proxy
	waiting := slices.IndexFunc(p.pods, func(pod pod) bool { return pod.isLive() && pod.waiting != "" })
	switch {
	case r.report.failure != "":
		return r.report.failure
	case r.report.configuration, waiting >= 0 && !strings.Contains(p.pods[waiting].waiting, "Image"):
		return fmt.Sprintf("HAProxy does not run as configured: read kubectl logs -n %s -l %s=%s. The image in the chart's proxy.image needs bash and HAProxy 2.2 or later",
			p.Namespace, servicespec.ProxyLabel, p.Name)
	case waiting >= 0:
		return fmt.Sprintf("the pods of Deployment %s cannot pull their image: set proxy.image or proxy.imagePullSecrets in the cloud controller manager's chart", p.Name)
	}
	return ""
}
