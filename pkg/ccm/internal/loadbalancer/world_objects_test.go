package loadbalancer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/google/uuid"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	servicehelpers "k8s.io/cloud-provider/service/helpers"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/nodes"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// addNodes adds Ready nodes of this cluster's Karpenter, with IPv4 alone.
func (w *world) addNodes(names ...string) {
	w.t.Helper()
	for _, name := range names {
		mark := ownership.Mark{Cluster: clusterID, Kind: ownership.NodeClaim, Name: name, UID: types.UID(name)}
		w.addNode(rack.InstanceSpec{Name: name, Description: mark.String()})
	}
}

func (w *world) addNode(instanceSpec rack.InstanceSpec) {
	w.t.Helper()
	instanceSpec.AutoRestart = cmp.Or(instanceSpec.AutoRestart, "never")
	instance, err := w.rack.AddInstance(instanceSpec)
	w.must(err)
	w.join(instance)
}

func (w *world) join(instance rack.Instance) {
	w.t.Helper()
	// InstanceMetadata does this for every Node that joins.
	w.within(time.Second, func() error {
		_, err := w.Inventory.Instances.Read(w.t.Context(), instance.ID)
		return err
	})
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: instance.Name, ResourceVersion: "1"}, Spec: corev1.NodeSpec{ProviderID: ownership.ProviderID(instance.ID)}}
	if instance.Description != "" {
		node.Labels = map[string]string{"karpenter.sh/nodepool": "default"}
	}
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	for _, ip := range w.privateIPs(node.Name) {
		node.Status.Addresses = append(node.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: ip})
	}
	_, err := w.kube.CoreV1().Nodes().Create(w.t.Context(), node, metav1.CreateOptions{})
	w.must(err)
	go w.heartbeat(node.Name)
	// This keeps heartbeats out of step, as real ones are.
	w.wait(1300 * time.Millisecond)
}

func (w *world) heartbeat(node string) {
	leases := w.kube.CoordinationV1().Leases(corev1.NamespaceNodeLease)
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: node}, Spec: coordinationv1.LeaseSpec{LeaseDurationSeconds: new(int32(40))}}
	_, err := leases.Create(w.t.Context(), lease, metav1.CreateOptions{})
	for err == nil {
		instance, _ := w.rack.Instance(node)
		var mute bool
		var skew time.Duration
		w.locked(func() { mute, skew = w.mute[node], w.skew[node] })
		if instance.State == rack.Running && !instance.Silent && !mute {
			lease.Spec.RenewTime = &metav1.MicroTime{Time: time.Now().Add(skew)}
			_, err = leases.Update(w.t.Context(), lease, metav1.UpdateOptions{})
		}
		select {
		case <-w.t.Context().Done():
			return
		case <-time.After(10 * time.Second):
		}
	}
	w.t.Error(err)
}

func (w *world) setMute(mute bool, nodes ...string) {
	w.locked(func() {
		for _, node := range nodes {
			w.mute[node] = mute
		}
	})
}

func (w *world) editNode(name string, edit func(*corev1.Node)) {
	w.t.Helper()
	node, err := w.kube.CoreV1().Nodes().Get(w.t.Context(), name, metav1.GetOptions{})
	w.must(err)
	edit(node)
	_, err = w.kube.CoreV1().Nodes().Update(w.t.Context(), node, metav1.UpdateOptions{})
	w.must(err)
}

func disrupted(node *corev1.Node) {
	node.Spec.Taints = []corev1.Taint{{Key: nodes.DisruptedTaint, Effect: corev1.TaintEffectNoSchedule}}
}

func draining(node *corev1.Node) {
	disrupted(node)
	labelled(corev1.LabelNodeExcludeBalancers, "karpenter")(node)
	node.DeletionTimestamp = new(metav1.Now())
}

func labelled(key, value string) func(*corev1.Node) {
	return func(node *corev1.Node) { metav1.SetMetaDataLabel(&node.ObjectMeta, key, value) }
}

func readiness(status corev1.ConditionStatus) func(*corev1.Node) {
	return func(node *corev1.Node) { node.Status.Conditions[0].Status = status }
}

func (w *world) destroyNode(name string) {
	w.t.Helper()
	w.must(w.rack.RemoveInstance(name))
	w.must(w.kube.CoreV1().Nodes().Delete(w.t.Context(), name, metav1.DeleteOptions{}))
}

func (w *world) drift(node string) {
	w.t.Helper()
	claim := &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": map[string]any{"name": node},
		"status": map[string]any{
			"providerID": ownership.ProviderID(w.instance(node).ID),
			"conditions": []any{map[string]any{"type": "Drifted", "status": "True"}},
		},
	}}
	_, err := w.dynamic.Resource(nodes.NodeClaims).Create(w.t.Context(), claim, metav1.CreateOptions{})
	w.must(err)
}

func (w *world) instance(nameOrID string) rack.Instance {
	instance, _ := w.rack.Instance(nameOrID)
	return instance
}

func (w *world) privateIPs(node string) (ips []string) {
	for _, nic := range w.instance(node).NICs {
		if ips = append(ips, nic.IPv4.String()); nic.IPv6.IsValid() {
			ips = append(ips, nic.IPv6.String())
		}
	}
	return ips
}

type serviceEdit func(*corev1.Service)

func annotated(key servicespec.Annotation, value string) serviceEdit {
	return func(service *corev1.Service) { metav1.SetMetaDataAnnotation(&service.ObjectMeta, string(key), value) }
}

func local(service *corev1.Service) {
	service.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
}

func showing(ips ...string) serviceEdit {
	return func(service *corev1.Service) {
		for i, ip := range ips {
			mode := corev1.LoadBalancerIPModeVIP
			if i == 0 {
				mode = corev1.LoadBalancerIPModeProxy
			}
			service.Status.LoadBalancer.Ingress = append(service.Status.LoadBalancer.Ingress, corev1.LoadBalancerIngress{IP: ip, IPMode: &mode})
		}
	}
}

// addService adds a Service with the finalizer that the service controller would give it.
func (w *world) addService(name string, port int32, edits ...serviceEdit) {
	w.t.Helper()
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: metav1.NamespaceDefault, Name: name, UID: types.UID(uuid.NewString()), CreationTimestamp: metav1.Now(),
			Finalizers: []string{servicehelpers.LoadBalancerCleanupFinalizer},
		},
		Spec: corev1.ServiceSpec{
			Type: corev1.ServiceTypeLoadBalancer, Selector: map[string]string{"app": name},
			Ports: []corev1.ServicePort{{Port: port}}, IPFamilies: []corev1.IPFamily{corev1.IPv4Protocol},
		},
	}
	for _, edit := range edits {
		edit(service)
	}
	w.locked(func() {
		w.version++
		service.ResourceVersion = strconv.Itoa(w.version)
	})
	_, err := w.kube.CoreV1().Services(service.Namespace).Create(w.t.Context(), service, metav1.CreateOptions{})
	w.must(err)
}

// serve adds a Service, and returns its holder once it has settled.
func (w *world) serve(name string, port int32, edits ...serviceEdit) string {
	w.t.Helper()
	w.addService(name, port, edits...)
	w.within(2*time.Second, w.served(name))
	w.wait(time.Second)
	return w.holder(name)
}

func (w *world) service(name string) *corev1.Service {
	w.t.Helper()
	service, err := w.kube.CoreV1().Services(metav1.NamespaceDefault).Get(w.t.Context(), name, metav1.GetOptions{})
	w.must(err)
	return service
}

func (w *world) editService(name string, edits ...serviceEdit) {
	w.t.Helper()
	w.wait(0)
	service := w.service(name)
	for _, edit := range edits {
		edit(service)
	}
	_, err := w.kube.CoreV1().Services(service.Namespace).Update(w.t.Context(), service, metav1.UpdateOptions{})
	w.must(err)
}

func (w *world) ensure(ctx context.Context, service *corev1.Service) error {
	_, err := w.EnsureLoadBalancer(ctx, "", service, nil)
	return err
}

func (w *world) exists(service *corev1.Service) (bool, error) {
	_, exists, err := w.GetLoadBalancer(w.t.Context(), "", service)
	return exists, err
}

// cleanUp does what the service controller does before it removes its finalizer.
func (w *world) cleanUp(name string) error {
	w.wait(0)
	_, err := w.exists(w.service(name))
	if err == nil {
		err = w.EnsureLoadBalancerDeleted(w.t.Context(), "", w.service(name))
	}
	return err
}

func terminating(service *corev1.Service) { service.DeletionTimestamp = new(metav1.Now()) }

func (w *world) deleteService(name string) {
	w.t.Helper()
	w.editService(name, terminating)
	w.must(w.cleanUp(name))
	exists, err := w.exists(w.service(name))
	w.must(errors.Join(err, want("anything left", exists, false)))
	w.dropService(name)
}

// dropService removes a Service without regard to its finalizer.
func (w *world) dropService(name string) {
	w.t.Helper()
	if companion := w.companion(name); companion != nil {
		defer func() { _ = w.kube.Tracker().Delete(servicesResource, companion.Namespace, companion.Name) }()
	}
	w.must(w.kube.CoreV1().Services(metav1.NamespaceDefault).Delete(w.t.Context(), name, metav1.DeleteOptions{}))
}

func (w *world) setEndpoints(service string, nodes ...string) {
	w.t.Helper()
	slice := &discoveryv1.EndpointSlice{ObjectMeta: metav1.ObjectMeta{Name: service, Labels: map[string]string{discoveryv1.LabelServiceName: service}}}
	for _, node := range nodes {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{NodeName: &node, Conditions: discoveryv1.EndpointConditions{Ready: new(true)}})
	}
	w.locked(func() {
		w.version++
		slice.ResourceVersion = strconv.Itoa(w.version)
	})
	client := w.kube.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault)
	_, err := client.Update(w.t.Context(), slice, metav1.UpdateOptions{})
	if err != nil {
		_, err = client.Create(w.t.Context(), slice, metav1.CreateOptions{})
	}
	w.must(err)
	companions, err := w.kube.CoreV1().Services(metav1.NamespaceDefault).List(w.t.Context(), metav1.ListOptions{LabelSelector: servicespec.CompanionOf + "=" + service})
	w.must(err)
	for _, companion := range companions.Items {
		w.copyEndpoints(&companion)
	}
}

func (w *world) addPod(app, node string, edit func(*corev1.Pod)) {
	w.t.Helper()
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: app + "-" + node, Labels: map[string]string{"app": app}}, Spec: corev1.PodSpec{NodeName: node}}
	edit(pod)
	_, err := w.kube.CoreV1().Pods(metav1.NamespaceDefault).Create(w.t.Context(), pod, metav1.CreateOptions{})
	w.must(err)
}

func shown(service *corev1.Service) (ips []string) {
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		ips = append(ips, ingress.IP)
	}
	return ips
}

// addresses returns the floating IPs that a Service's status shows, as the rack has them.
func (w *world) addresses(service string) (ips []rack.FloatingIP) {
	all := w.rack.State().FloatingIPs
	for _, text := range shown(w.service(service)) {
		if i := slices.IndexFunc(all, func(ip rack.FloatingIP) bool { return ip.IP.String() == text }); i >= 0 {
			ips = append(ips, all[i])
		}
	}
	return ips
}

func (w *world) address(service string) rack.FloatingIP {
	w.t.Helper()
	ips := w.addresses(service)
	w.must(want("addresses of "+service, len(ips), 1))
	return ips[0]
}

// floatingIP returns the zero value if the rack has none of that name.
func (w *world) floatingIP(name string) rack.FloatingIP {
	for _, ip := range w.rack.State().FloatingIPs {
		if ip.Name == name {
			return ip
		}
	}
	return rack.FloatingIP{}
}

func (w *world) addFloatingIP(address rack.Address) rack.FloatingIP {
	w.t.Helper()
	ip, err := w.rack.AddFloatingIP(address)
	w.must(err)
	return ip
}

func (w *world) holder(service string) string {
	if ips := w.addresses(service); len(ips) > 0 && ips[0].InstanceID != "" {
		return w.instance(ips[0].InstanceID).Name
	}
	return ""
}

// served checks that the rack and the status name the same holder and no other: one of nodes, if any are given.
func (w *world) served(service string, nodes ...string) func() error {
	return func() error {
		holder := w.holder(service)
		if holder == "" || (len(nodes) > 0 && !slices.Contains(nodes, holder)) {
			return fmt.Errorf("%s is held by %q, want one of %q; its status is %+v", service, holder, nodes, w.service(service).Status)
		}
		var ips []string
		for _, ip := range w.addresses(service) {
			if ip.InstanceID != w.instance(holder).ID {
				return fmt.Errorf("%s is not on %s", ip.Name, holder)
			}
			ips = append(ips, ip.IP.String())
		}
		return errors.Join(
			want("status of "+service, shown(w.service(service)), append(ips, w.privateIPs(holder)...)),
			want("readiness of "+service, w.condition(service).Status, metav1.ConditionTrue))
	}
}

func (w *world) condition(service string) metav1.Condition {
	if condition := meta.FindStatusCondition(w.service(service).Status.Conditions, servicespec.ReadyCondition); condition != nil {
		return *condition
	}
	return metav1.Condition{}
}
