//go:build real && linux

package real

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// balancer is a LoadBalancer Service of any kind, for the pods of an [app]. It has one port number, for TCP and for UDP.
type balancer struct {
	name, app string
	port      uint16

	routed    bool
	sharedKey string
	count     int

	local, dualStack bool
	sourceRanges     []string
}

func (b balancer) service() *corev1.Service {
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: b.name, Annotations: map[string]string{}},
		Spec: corev1.ServiceSpec{
			Type: corev1.ServiceTypeLoadBalancer, Selector: map[string]string{"app": b.app}, LoadBalancerSourceRanges: b.sourceRanges,
			Ports: []corev1.ServicePort{
				{Name: "http", Port: int32(b.port), TargetPort: intstr.FromInt(httpPort)},
				{Name: "echo", Port: int32(b.port), TargetPort: intstr.FromInt(udpPort), Protocol: corev1.ProtocolUDP},
			},
		},
	}
	if b.routed {
		service.Annotations["k8s.oxide/address-type"] = "Routed"
	}
	if b.sharedKey != "" {
		service.Annotations["k8s.oxide/shared-address"] = b.sharedKey
	}
	if b.count > 0 {
		service.Annotations["k8s.oxide/address-count"] = fmt.Sprint(b.count)
	}
	if b.local {
		service.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
	}
	if b.dualStack {
		service.Spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyRequireDualStack)
	}
	return service
}

// addresses is how many the Service should have.
func (b balancer) addresses() int {
	if b.dualStack {
		return 2 * max(b.count, 1)
	}
	return max(b.count, 1)
}

// target is one of a Service's addresses.
type target struct {
	balancer
	at netip.AddrPort
}

func (to target) String() string { return fmt.Sprintf("%s at %s", to.name, to.at) }

// checked fails a reply that is from another Service's pod, or that has lost the client's address under Local.
func (to target) checked(a attempt) attempt {
	if a.err == nil {
		a.err = want("the pod "+a.pod+" is of "+to.app, strings.HasPrefix(a.pod, to.app+"-"), true)
	}
	if a.err == nil && to.local {
		a.err = want("the source that the pod saw", a.source, customer.towards(to.at.Addr()).String())
	}
	return a
}

func (to target) get() attempt { return to.checked(customer.getAt(to.at)) }

// answers asks once by TCP and once by UDP.
func (to target) answers(t *testing.T) error {
	if err := to.checked(customer.probe(to.at)).err; err != nil {
		return fmt.Errorf("%s, by TCP: %w", to, err)
	}
	if err := to.checked(customer.openFlowTo(t, to.at).ask()).err; err != nil {
		return fmt.Errorf("%s, by UDP: %w", to, err)
	}
	return nil
}

// serve creates Services that last as long as the test, and returns their addresses once each of those answers.
func (l *lab) serve(t *testing.T, balancers ...balancer) (targets []target) {
	t.Helper()
	var names []string
	for _, b := range balancers {
		must(t, l.Client.Create(t.Context(), b.service()))
		names = append(names, b.name)
	}
	t.Cleanup(func() {
		l.cleanUp(t, "kubectl delete service --ignore-not-found %s --timeout=%s", strings.Join(names, " "), patience)
	})
	for _, b := range balancers {
		var found []target
		eventually(t, b.name+" to be served", func() error {
			found = l.targets(t, b)
			errs := []error{want("addresses", len(found), b.addresses())}
			for _, to := range found {
				errs = append(errs, to.answers(t))
			}
			return errors.Join(errs...)
		})
		targets = append(targets, found...)
	}
	return targets
}

// targets returns the external addresses in a Service's status.
func (l *lab) targets(t *testing.T, b balancer) (targets []target) {
	t.Helper()
	for _, address := range slices.DeleteFunc(l.ingress(t, b.name), netip.Addr.IsPrivate) {
		targets = append(targets, target{b, netip.AddrPortFrom(address, b.port)})
	}
	return targets
}

func (l *lab) holderOf(to target) string {
	name, _ := l.holder(to.at.Addr())
	return name
}

// allUnderLoad does something while each target gets a steady stream of new connections. It returns their fate, in the targets' order.
func allUnderLoad(t *testing.T, targets []target, do func()) (made []attempts) {
	t.Helper()
	var stops []func() attempts
	for _, to := range targets {
		stops = append(stops, repeat(t, to.get))
	}
	do()
	for _, to := range targets {
		eventually(t, "an answer", func() error { return to.answers(t) })
	}
	// Long enough for kube-proxy to act on the last change, and for any harm that does to show.
	time.Sleep(2 * time.Second)
	for _, stop := range stops {
		made = append(made, stop())
	}
	return made
}

// undisturbed does something that must cost the targets no new connection, no open connection and no datagram.
func undisturbed(t *testing.T, targets []target, do func()) {
	t.Helper()
	var sessions, flows []func() attempts
	for _, to := range targets {
		sessions = append(sessions, repeat(t, inTurn(customer.openSession(t, to.at).ask)))
		flows = append(flows, repeat(t, inTurn(customer.openFlowTo(t, to.at).ask)))
	}
	var total, lost int
	for i, made := range allUnderLoad(t, targets, do) {
		for how, made := range map[string]attempts{"new connections": made, "one connection": sessions[i](), "one UDP flow": flows[i]()} {
			failed := made.failed()
			if total, lost = total+len(made), lost+len(failed); len(failed) > 0 {
				t.Errorf("%s, on %s: %v; the first at %s with: %v", targets[i], how, made, failed[0].start.Format(time.StampMilli), failed[0].err)
			}
		}
	}
	t.Logf("RESULT: %d of %d requests to %d addresses failed", lost, total, len(targets))
}

// checkSilence logs how a target fared, and fails if it was silent for longer than a limit.
func checkSilence(t *testing.T, to target, made attempts, limit time.Duration) {
	t.Helper()
	t.Logf("RESULT: %s: %v", to, made)
	if made.longestSilence() > limit {
		failed := made.failed()
		t.Errorf("%s was silent for more than %v; requests failed between %s and %s", to, limit,
			failed[0].start.Format(time.StampMilli), failed[len(failed)-1].start.Format(time.StampMilli))
	}
}
