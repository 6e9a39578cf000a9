package loadbalancer

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

var ofProxies = metav1.ListOptions{LabelSelector: servicespec.ProxyLabel}

func withProxies(s *Settings, _ *rack.Config) {
	s.Proxies.Namespaces = []string{metav1.NamespaceDefault}
}

func overHTTP(service *corev1.Service) { annotated(servicespec.BackendProtocol, "HTTP")(service) }

func withTLS(port, secret string) serviceEdit {
	return func(service *corev1.Service) {
		annotated(servicespec.TLSPorts, port)(service)
		annotated(servicespec.TLSSecret, secret)(service)
	}
}

func unproxied(service *corev1.Service) {
	for key := range servicespec.ProxyAnnotations(service) {
		delete(service.Annotations, key)
	}
}

// kubernetesWorld does for proxies what its controllers, its scheduler and its kubelets would.
type kubernetesWorld struct {
	*world
	// secrets exist, and full nodes take no pod. Both are sets of names.
	secrets, full sync.Map
	templates     map[types.UID]corev1.PodTemplateSpec
	made          int
}

const podStart = 2 * time.Second

// runProxies starts that, on new nodes of the given names.
func (w *world) runProxies(nodes ...string) *kubernetesWorld {
	w.addNodes(nodes...)
	for _, node := range nodes {
		w.editNode(node, labelled(corev1.LabelHostname, node))
	}
	k := &kubernetesWorld{world: w, templates: map[types.UID]corev1.PodTemplateSpec{}}
	k.secrets.Store("site", true)
	go func() {
		for ; w.t.Context().Err() == nil; k.step() {
			select {
			case <-w.t.Context().Done():
			case <-time.After(430 * time.Millisecond):
			}
		}
	}()
	return k
}

func (w *world) deployments() []appsv1.Deployment {
	list, _ := w.kube.AppsV1().Deployments(metav1.NamespaceDefault).List(w.t.Context(), ofProxies)
	return list.Items
}

func (w *world) proxyPods() []corev1.Pod {
	list, _ := w.kube.CoreV1().Pods(metav1.NamespaceDefault).List(w.t.Context(), ofProxies)
	return list.Items
}

func isReady(pod corev1.Pod) bool { return len(pod.Status.Conditions) > 0 }

// readyNodes returns those that have a ready pod of a proxy.
func (w *world) readyNodes(proxy string) (nodes []string) {
	for _, pod := range w.proxyPods() {
		if pod.Labels[servicespec.ProxyLabel] == proxy && isReady(pod) {
			nodes = append(nodes, pod.Spec.NodeName)
		}
	}
	return nodes
}

func (k *kubernetesWorld) step() {
	ctx, pods, deployments := k.t.Context(), k.kube.CoreV1().Pods(metav1.NamespaceDefault), k.deployments()
	for _, pod := range k.proxyPods() {
		isOwner := func(d appsv1.Deployment) bool { return d.Name == pod.Labels[servicespec.ProxyLabel] }
		isOver := pod.DeletionTimestamp != nil && time.Since(pod.DeletionTimestamp.Time) > 30*time.Second
		if isOver || !slices.ContainsFunc(deployments, isOwner) || k.instance(pod.Spec.NodeName).State != rack.Running {
			_ = pods.Delete(ctx, pod.Name, metav1.DeleteOptions{})
		} else if !isReady(pod) && time.Since(pod.CreationTimestamp.Time) > podStart {
			k.startPod(pod)
		}
	}
	for _, d := range deployments {
		k.roll(d)
	}
	companions, _ := k.kube.CoreV1().Services(metav1.NamespaceDefault).List(ctx, metav1.ListOptions{LabelSelector: servicespec.CompanionOf})
	for _, companion := range companions.Items {
		if proxy := companion.Spec.Selector[servicespec.ProxyLabel]; proxy != "" {
			k.setSlice(companion.Name, k.readyNodes(proxy))
		}
	}
}

func (k *kubernetesWorld) setSlice(service string, nodes []string) {
	slice := &discoveryv1.EndpointSlice{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: service, Labels: map[string]string{discoveryv1.LabelServiceName: service}}}
	for _, node := range nodes {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{NodeName: &node})
	}
	switch present, err := k.kube.Tracker().Get(slicesResource, slice.Namespace, service); {
	case err != nil:
		_ = k.kube.Tracker().Create(slicesResource, slice, slice.Namespace)
	case !reflect.DeepEqual(present.(*discoveryv1.EndpointSlice).Endpoints, slice.Endpoints):
		_ = k.kube.Tracker().Update(slicesResource, slice, slice.Namespace)
	}
}

func (k *kubernetesWorld) startPod(pod corev1.Pod) {
	for _, volume := range pod.Spec.Volumes {
		if volume.Secret == nil {
			continue
		}
		if _, exists := k.secrets.Load(volume.Secret.SecretName); !exists {
			k.complain(pod, fmt.Sprintf("MountVolume.SetUp failed for volume %q : secret %q not found", volume.Name, volume.Secret.SecretName))
			return
		}
	}
	pod.Status = corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now()}}}
	_, _ = k.kube.CoreV1().Pods(pod.Namespace).Update(k.t.Context(), &pod, metav1.UpdateOptions{})
}

func (k *kubernetesWorld) complain(pod corev1.Pod, message string) {
	event := &corev1.Event{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}, InvolvedObject: corev1.ObjectReference{UID: pod.UID}, Message: message, LastTimestamp: metav1.Now().Rfc3339Copy()}
	if _, err := k.kube.CoreV1().Events(pod.Namespace).Update(k.t.Context(), event, metav1.UpdateOptions{}); err != nil {
		_, _ = k.kube.CoreV1().Events(pod.Namespace).Create(k.t.Context(), event, metav1.CreateOptions{})
	}
}

// roll makes the pods of the present template, one to a node, and removes the others once those that fit are ready.
func (k *kubernetesWorld) roll(d appsv1.Deployment) {
	var current, old []corev1.Pod
	for _, pod := range k.proxyPods() {
		switch {
		case pod.Labels[servicespec.ProxyLabel] != d.Name || pod.DeletionTimestamp != nil:
		case reflect.DeepEqual(k.templates[pod.UID], d.Spec.Template) && len(current) < int(*d.Spec.Replicas):
			current = append(current, pod)
		default:
			old = append(old, pod)
		}
	}
	pods := k.kube.CoreV1().Pods(d.Namespace)
	if node := k.schedule(d, current); node != "" && len(current) < int(*d.Spec.Replicas) {
		k.made++
		pod := &corev1.Pod{ObjectMeta: d.Spec.Template.ObjectMeta, Spec: d.Spec.Template.Spec}
		pod.Name, pod.UID, pod.CreationTimestamp, pod.Spec.NodeName = d.Name+"-"+strconv.Itoa(k.made), types.UID(strconv.Itoa(k.made)), metav1.Now(), node
		k.templates[pod.UID] = d.Spec.Template
		_, _ = pods.Create(k.t.Context(), pod, metav1.CreateOptions{})
		return
	}
	for _, pod := range old {
		if !isReady(pod) || (len(current) > 0 && !slices.ContainsFunc(current, func(p corev1.Pod) bool { return !isReady(p) })) {
			_ = pods.Delete(k.t.Context(), pod.Name, metav1.DeleteOptions{})
		}
	}
}

// schedule takes the preferred nodes first, and then the others by name.
func (k *kubernetesWorld) schedule(d appsv1.Deployment, present []corev1.Pod) string {
	var names []string
	for _, term := range d.Spec.Template.Spec.Affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution {
		names = append(names, term.Preference.MatchExpressions[0].Values...)
	}
	nodes, _ := k.kube.CoreV1().Nodes().List(k.t.Context(), metav1.ListOptions{})
	for _, node := range nodes.Items {
		names = append(names, node.Name)
	}
	for _, name := range names {
		_, full := k.full.Load(name)
		if !full && k.instance(name).State == rack.Running && !slices.ContainsFunc(present, func(p corev1.Pod) bool { return p.Spec.NodeName == name }) {
			return name
		}
	}
	return ""
}

// evict has the pod on a node terminate, which takes it 30 s.
func (w *world) evict(node string) {
	for _, pod := range w.proxyPods() {
		if pod.Spec.NodeName == node {
			pod.DeletionTimestamp = new(metav1.Now())
			_, err := w.kube.CoreV1().Pods(pod.Namespace).Update(w.t.Context(), &pod, metav1.UpdateOptions{})
			w.must(err)
		}
	}
}

// way says what a client of a port meets at an address: "pods", "proxy" or "TLS" if it gets through, or else "closed".
// While a Service and its companion both catch the port, it is both of their ways.
func (w *world) way(name string, e external, port int32) string {
	var ways []string
	for _, s := range []*corev1.Service{w.service(name), w.companion(name)} {
		destination := e.ip
		if !e.routed && e.holder != "" {
			destination = w.privateIPs(e.holder)[0]
		}
		if e.holder == "" || !slices.Contains(caught(s), destination) {
			continue
		}
		i, proxy := slices.IndexFunc(s.Spec.Ports, func(p corev1.ServicePort) bool { return p.Port == port }), s.Spec.Selector[servicespec.ProxyLabel]
		switch {
		case i < 0:
		case proxy == "":
			ways = append(ways, "pods")
		case slices.Contains(w.readyNodes(proxy), e.holder):
			ways = append(ways, w.listener(proxy, name, s.Spec.Ports[i].TargetPort.IntVal))
		}
	}
	return cmp.Or(strings.Join(slices.Compact(ways), " and "), "closed")
}

func (w *world) listener(proxy, service string, port int32) string {
	switch part := w.proxyConfig(proxy)[fmt.Sprintf("%d-%s.cfg", port, service)]; {
	case part == "":
		return "closed"
	case strings.Contains(part, " ssl crt "):
		return "TLS"
	}
	return "proxy"
}

func (w *world) proxyConfig(proxy string) map[string]string {
	configMap, err := w.kube.CoreV1().ConfigMaps(metav1.NamespaceDefault).Get(w.t.Context(), proxy, metav1.GetOptions{})
	if err != nil {
		return nil
	}
	return configMap.Data
}

// ways checks the way of each of a Service's ports, at all its addresses.
func (w *world) ways(name string, wanted ...string) func() error {
	return func() error {
		externals := w.externals(name)
		errs := []error{want(name+" has an address", len(externals) > 0, true)}
		for _, e := range externals {
			var got []string
			for _, port := range w.service(name).Spec.Ports {
				got = append(got, w.way(name, e, port.Port))
			}
			errs = append(errs, want(fmt.Sprintf("the ways of %s on %s (%s)", name, e.holder, w.proxyCondition(name)), got, wanted))
		}
		return errors.Join(errs...)
	}
}

func (w *world) proxyCondition(name string) string {
	if c := meta.FindStatusCondition(w.service(name).Status.Conditions, servicespec.ProxyCondition); c != nil {
		return c.Reason + ": " + c.Message
	}
	return ""
}

// settleProxy waits for the ways of a Service, and for a text in the proxy's condition.
func (w *world) settleProxy(name, condition string, ways ...string) {
	w.t.Helper()
	check := func() error {
		got := w.proxyCondition(name)
		return errors.Join(w.ways(name, ways...)(), want(fmt.Sprintf("%q has %q", got, condition), strings.Contains(got, condition) && (got == "") == (condition == ""), true))
	}
	w.within(time.Minute, check)
	w.wait(10 * time.Second)
	w.within(0, check)
}

func (w *world) noProxyIsLeft() error {
	ctx, namespace := w.t.Context(), metav1.NamespaceDefault
	services, _ := w.kube.CoreV1().Services(namespace).List(ctx, ofProxies)
	configMaps, _ := w.kube.CoreV1().ConfigMaps(namespace).List(ctx, ofProxies)
	budgets, _ := w.kube.PolicyV1().PodDisruptionBudgets(namespace).List(ctx, ofProxies)
	return want("objects of proxies", len(w.deployments())+len(services.Items)+len(configMaps.Items)+len(budgets.Items), 0)
}

// proxyWrites counts the requests that have changed an object of a proxy's kinds.
func (w *world) proxyWrites() (count int) {
	for _, action := range w.kube.Actions() {
		isWrite := slices.Contains([]string{"create", "update", "patch", "delete"}, action.GetVerb())
		if isWrite && action.GetNamespace() == metav1.NamespaceDefault && action.GetResource().Resource != "events" {
			count++
		}
	}
	return count
}
