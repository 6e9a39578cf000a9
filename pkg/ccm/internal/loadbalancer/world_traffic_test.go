package loadbalancer

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/google/uuid"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	clienttesting "k8s.io/client-go/testing"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

var slicesResource = discoveryv1.SchemeGroupVersion.WithResource("endpointslices")

func routed(service *corev1.Service) { annotated(servicespec.Type, "Routed")(service) }

func sharing(key string) serviceEdit { return annotated(servicespec.SharedAddress, key) }

func counting(count int) serviceEdit { return annotated(servicespec.AddressCount, strconv.Itoa(count)) }

func companions(s *Settings, _ *rack.Config) { s.PrivateAddress = Companion }

// createService gives a companion what the API server would, and a moment later the endpoints that Kubernetes would.
func (w *world) createService(action clienttesting.Action) (bool, runtime.Object, error) {
	service := action.(clienttesting.CreateAction).GetObject().(*corev1.Service).DeepCopy()
	if !servicespec.IsCompanion(service) {
		return false, nil, nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.refuseCompanions {
		return true, nil, apierrors.NewForbidden(servicesResource.GroupResource(), service.Name, errors.New("exceeded quota"))
	}
	w.version++
	service.UID, service.ResourceVersion, service.CreationTimestamp = types.UID(uuid.NewString()), strconv.Itoa(w.version), metav1.Now()
	time.AfterFunc(300*time.Millisecond, func() { w.copyEndpoints(service) })
	return true, service, w.kube.Tracker().Create(servicesResource, service, service.Namespace)
}

func (w *world) copyEndpoints(companion *corev1.Service) {
	source, err := w.kube.Tracker().Get(slicesResource, companion.Namespace, companion.Spec.Selector["app"])
	if err != nil {
		return
	}
	slice := source.(*discoveryv1.EndpointSlice)
	slice.Name, slice.Labels = companion.Name, map[string]string{discoveryv1.LabelServiceName: companion.Name}
	if w.kube.Tracker().Update(slicesResource, slice, slice.Namespace) != nil {
		_ = w.kube.Tracker().Create(slicesResource, slice, slice.Namespace)
	}
}

// companion returns nil if the Service has none.
func (w *world) companion(name string) *corev1.Service {
	companion, err := w.kube.CoreV1().Services(metav1.NamespaceDefault).Get(w.t.Context(), servicespec.CompanionName(w.service(name)), metav1.GetOptions{})
	if err != nil {
		return nil
	}
	return companion
}

// external is an address of either kind, as the rack has it.
type external struct {
	id, ip, description, holder string
	routed                      bool
}

func (w *world) allExternals() (all []external) {
	state := w.rack.State()
	for _, ip := range state.FloatingIPs {
		all = append(all, external{ip.ID, ip.IP.String(), ip.Description, w.instance(ip.InstanceID).Name, false})
	}
	for _, subnet := range state.ExternalSubnets {
		all = append(all, external{subnet.ID, subnet.Subnet.Addr().String(), subnet.Description, w.instance(subnet.InstanceID).Name, true})
	}
	return all
}

// externals returns the rack's addresses that a Service's status shows.
func (w *world) externals(service string) (found []external) {
	all := w.allExternals()
	for _, ip := range shown(w.service(service)) {
		if i := slices.IndexFunc(all, func(e external) bool { return e.ip == ip }); i >= 0 {
			found = append(found, all[i])
		}
	}
	return found
}

func (w *world) ips(service string) (ips []string) {
	for _, e := range w.externals(service) {
		ips = append(ips, e.ip)
	}
	return ips
}

func (w *world) holders(service string) (holders []string) {
	for _, e := range w.externals(service) {
		holders = append(holders, e.holder)
	}
	return holders
}

// caught returns the IPs for which kube-proxy sends a Service's ports to it.
func caught(service *corev1.Service) (ips []string) {
	if service == nil {
		return nil
	}
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		if ingress.IPMode == nil || *ingress.IPMode == corev1.LoadBalancerIPModeVIP {
			ips = append(ips, ingress.IP)
		}
	}
	return ips
}

// catches reports whether kube-proxy sends what comes for an address and a port to the Service's pods.
func (w *world) catches(name string, e external, port int32) bool {
	destinations := []string{e.ip}
	if !e.routed {
		destinations = slices.DeleteFunc(w.privateIPs(e.holder), func(ip string) bool { return netip.MustParseAddr(ip).Is4() != netip.MustParseAddr(e.ip).Is4() })
	}
	return len(destinations) > 0 && slices.ContainsFunc([]*corev1.Service{w.service(name), w.companion(name)}, func(s *corev1.Service) bool {
		return slices.Contains(caught(s), destinations[0]) && slices.ContainsFunc(s.Spec.Ports, func(p corev1.ServicePort) bool { return p.Port == port })
	})
}

// reached checks that the Service shows so many addresses, and that a client of its first port gets through each.
func (w *world) reached(name string, count int) func() error {
	return func() error {
		service, externals := w.service(name), w.externals(name)
		errs := []error{want("addresses of "+name, len(externals), count)}
		for _, e := range externals {
			if e.holder == "" || w.instance(e.holder).State != rack.Running || !w.catches(name, e, service.Spec.Ports[0].Port) {
				errs = append(errs, fmt.Errorf("nothing gets through %+v to %s, whose status is %+v", e, name, service.Status))
			}
		}
		return errors.Join(errs...)
	}
}

// reach adds a Service, and waits until it is reached and ready.
func (w *world) reach(name string, port int32, count int, edits ...serviceEdit) {
	w.t.Helper()
	w.addService(name, port, edits...)
	w.settle(name, count)
}

func (w *world) settle(name string, count int) {
	w.t.Helper()
	check := func() error {
		return errors.Join(w.reached(name, count)(), want("readiness of "+name, w.condition(name).Status, metav1.ConditionTrue))
	}
	w.within(5*time.Second, check)
	w.wait(2 * time.Second)
	w.within(0, check)
}

// throughout requires check to pass all the while.
func (w *world) throughout(period time.Duration, check func() error) {
	w.t.Helper()
	for end := time.Now().Add(period); time.Now().Before(end); w.wait(50 * time.Millisecond) {
		w.within(0, check)
	}
}

// wantQuiet requires that neither the rack nor a Service is written to any more.
func (w *world) wantQuiet() {
	w.t.Helper()
	var before, after int
	w.locked(func() { before = w.version })
	w.wantNoWrites(time.Minute, func() {})
	w.locked(func() { after = w.version })
	w.must(want("writes of Services", after-before, 0))
}
