package proxy

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"sync/atomic"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"
	"k8s.io/utils/ptr"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/proxy/haproxy"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// Writer keeps the objects of Proxies as they were last wanted. Until any are, it leaves them alone.
//
// It lists them and has no watch, so a namespace in which it has lost its role holds up nothing else.
type Writer struct {
	Settings
	Kube  kubernetes.Interface
	Clock clock.PassiveClock
	// Reported is called when there is news for the Router.
	Reported func()

	wanted  atomic.Pointer[[]*Proxy]
	reports atomic.Pointer[map[types.NamespacedName]report]
	// empty are the namespaces that were last found to have nothing of ours.
	empty sets.Set[string]
}

// report is what only the Writer knows of a Proxy.
type report struct {
	complaints
	// failure is why its objects or its pods cannot be made.
	failure string
}

// Want sets the Proxies, and reports whether they have changed.
func (w *Writer) Want(proxies []*Proxy) bool {
	before := w.wanted.Swap(&proxies)
	return before == nil || !reflect.DeepEqual(*before, proxies)
}

func (w *Writer) report(p *Proxy) report { return ptr.Deref(w.reports.Load(), nil)[p.NamespacedName] }

// Sync writes what differs, and returns the time until it should look again.
func (w *Writer) Sync(ctx context.Context) time.Duration {
	wanted, next := w.wanted.Load(), 30*time.Second
	if wanted == nil {
		return next
	}
	reports, empty := map[types.NamespacedName]report{}, sets.New[string]()
	for _, name := range w.Namespaces {
		proxies := slices.DeleteFunc(slices.Clone(*wanted), func(p *Proxy) bool { return p.Namespace != name })
		if len(proxies) == 0 && w.empty.Has(name) {
			empty.Insert(name)
			continue
		}
		n := &namespace{Writer: w, name: name}
		err := n.sync(ctx, proxies, reports)
		switch {
		case err != nil && len(proxies) == 0 && apierrors.IsForbidden(err):
			// The namespace has been deleted, and our role with it.
			empty.Insert(name)
		case err != nil:
			klog.FromContext(ctx).Error(err, "Updating proxies", "namespace", name)
			next = min(next, 5*time.Second)
		case len(proxies) == 0:
			empty.Insert(name)
		case n.unsettled:
			next = min(next, 2*time.Second)
		}
	}
	w.empty = empty
	if before := w.reports.Swap(&reports); before == nil || !reflect.DeepEqual(*before, reports) {
		w.Reported()
	}
	return next
}

// namespace is one pass over the objects in one.
type namespace struct {
	*Writer
	name        string
	services    collection[corev1.Service, *corev1.Service]
	configMaps  collection[corev1.ConfigMap, *corev1.ConfigMap]
	deployments collection[appsv1.Deployment, *appsv1.Deployment]
	budgets     collection[policyv1.PodDisruptionBudget, *policyv1.PodDisruptionBudget]
	warnings    []corev1.Event
	// unsettled is set if there will soon be more to do or to learn.
	unsettled bool
}

func (n *namespace) sync(ctx context.Context, proxies []*Proxy, reports map[types.NamespacedName]report) error {
	if err := n.list(ctx); err != nil {
		for _, p := range proxies {
			reports[p.NamespacedName] = report{n.report(p).complaints, describe(err)}
		}
		return err
	}
	var errs []error
	for _, p := range proxies {
		r := report{complaints: p.pods.complaints(n.warnings, n.Clock.Now())}
		if len(p.members) > 0 {
			err := n.write(ctx, objects{p, n.Settings}, &r)
			if errs = append(errs, err); err != nil && !apierrors.IsConflict(err) {
				r.failure = describe(err)
			}
		}
		reports[p.NamespacedName] = r
	}
	return errors.Join(append(errs, n.sweep(ctx, proxies))...)
}

func describe(err error) string {
	if apierrors.IsForbidden(err) {
		return err.Error() + "; if a role is missing, upgrade the cloud controller manager's chart with this namespace in proxy.namespaces"
	}
	return err.Error()
}

func (n *namespace) list(ctx context.Context) error {
	ours := metav1.ListOptions{LabelSelector: servicespec.ProxyLabel}
	services, configMaps := n.Kube.CoreV1().Services(n.name), n.Kube.CoreV1().ConfigMaps(n.name)
	deployments, budgets := n.Kube.AppsV1().Deployments(n.name), n.Kube.PolicyV1().PodDisruptionBudgets(n.name)
	deploymentList, err := deployments.List(ctx, ours)
	if err != nil {
		return err
	}
	serviceList, serviceErr := services.List(ctx, ours)
	configMapList, configMapErr := configMaps.List(ctx, ours)
	budgetList, budgetErr := budgets.List(ctx, ours)
	warnings, eventErr := n.Kube.CoreV1().Events(n.name).List(ctx, metav1.ListOptions{FieldSelector: "type=Warning,involvedObject.kind=Pod"})
	if err := errors.Join(serviceErr, configMapErr, budgetErr, eventErr); err != nil {
		return err
	}
	n.services, n.configMaps = collect("Service", services, serviceList.Items), collect("ConfigMap", configMaps, configMapList.Items)
	n.deployments, n.budgets = collect("Deployment", deployments, deploymentList.Items), collect("PodDisruptionBudget", budgets, budgetList.Items)
	n.warnings = warnings.Items
	return nil
}

// write stops at the first failure, as each object needs those before it.
func (n *namespace) write(ctx context.Context, o objects, r *report) error {
	listeners, err := n.writeHeadless(ctx, o.Proxy)
	if err != nil {
		return err
	}
	configMap := o.configMap(listeners)
	reconfigured, err := n.configMaps.apply(ctx, configMap, func(c *corev1.ConfigMap) { c.Data = configMap.Data })
	if err != nil {
		return err
	}
	present := ptr.Deref(n.deployments.present[o.Name], appsv1.Deployment{})
	for _, condition := range present.Status.Conditions {
		if condition.Type == appsv1.DeploymentReplicaFailure && condition.Status == corev1.ConditionTrue {
			r.failure = podName.ReplaceAllString(condition.Message, "a pod")
		}
	}
	deployment := o.next(&present, r.complaints)
	if _, err := n.deployments.apply(ctx, deployment, func(d *appsv1.Deployment) {
		// The API server fills in defaults, which hide what we have taken out. The annotations show that.
		annotations := labels.Merge(d.Annotations, deployment.Annotations)
		if !maps.Equal(annotations, d.Annotations) || !equality.Semantic.DeepDerivative(deployment.Spec, d.Spec) ||
			!equality.Semantic.DeepEqual(deployment.Spec.Strategy, d.Spec.Strategy) {
			d.Annotations, d.Spec = annotations, deployment.Spec
		}
	}); err != nil {
		return err
	}
	budget := o.budget()
	if _, err := n.budgets.apply(ctx, budget, func(b *policyv1.PodDisruptionBudget) { b.Spec = budget.Spec }); err != nil {
		return err
	}
	isStarting := func(p pod) bool {
		return !p.ready && p.isLive() && p.node != "" && n.Clock.Since(p.created) < time.Minute
	}
	if n.unsettled = n.unsettled || reconfigured || o.pods.count(isStarting) > 0; reconfigured {
		return nil
	}
	return n.annotatePods(ctx, o.Proxy, digest(configMap.Data))
}

// podName differs with each try.
var podName = regexp.MustCompile(`^pods "[^"]*"`)

func (n *namespace) writeHeadless(ctx context.Context, p *Proxy) (listeners []haproxy.Listener, err error) {
	ipv6 := slices.ContainsFunc(p.members, func(m member) bool { return slices.Contains(m.service.Spec.IPFamilies, corev1.IPv6Protocol) })
	for _, m := range p.members {
		headless := m.headless(p, n.services.present[headlessName(m.service)])
		if _, err := n.services.apply(ctx, headless, func(s *corev1.Service) { *s = *headless }); err != nil {
			return nil, err
		}
		endpoints := &discoveryv1.EndpointSliceList{}
		if m.listed != nil {
			endpoints, err = n.Kube.DiscoveryV1().EndpointSlices(n.name).List(ctx, metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + m.service.Name})
			if err != nil {
				return nil, err
			}
		}
		listeners = append(listeners, m.listeners(endpoints.Items, ipv6)...)
	}
	return listeners, nil
}

// configAnnotation is a digest of the ConfigMap. The kubelet updates a pod's volumes at once when the pod changes, and
// otherwise within 90 s. It is set one pass after the ConfigMap, which the kubelet has to have seen by then.
const configAnnotation = "k8s.oxide/proxy-config"

// annotatePods also makes a holder's pod the last to go in a rollout or a scale-down.
func (n *namespace) annotatePods(ctx context.Context, p *Proxy, config string) error {
	var errs []error
	for _, pod := range p.pods {
		wanted := map[string]string{configAnnotation: config, corev1.PodDeletionCost: "0"}
		if pod.onHolder {
			wanted[corev1.PodDeletionCost] = "1"
		}
		if !pod.isLive() || !pod.running || maps.Equal(labels.Merge(pod.annotations, wanted), pod.annotations) {
			continue
		}
		patch, err := json.Marshal(metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Annotations: wanted}})
		if err == nil {
			_, err = n.Kube.CoreV1().Pods(n.name).Patch(ctx, pod.name, types.MergePatchType, patch, metav1.PatchOptions{})
		}
		errs = append(errs, utilerrors.FilterOut(err, apierrors.IsNotFound))
	}
	return errors.Join(errs...)
}

// sweep deletes what no Proxy wants.
func (n *namespace) sweep(ctx context.Context, proxies []*Proxy) error {
	isWanted := func(object metav1.Object) bool {
		return slices.ContainsFunc(proxies, func(p *Proxy) bool {
			isHeadless := func(m member) bool { return headlessName(m.service) == object.GetName() }
			return p.Name == object.GetName() || slices.ContainsFunc(p.members, isHeadless) ||
				(len(p.members) == 0 && p.Name == object.GetLabels()[servicespec.ProxyLabel])
		})
	}
	return errors.Join(n.deployments.sweep(ctx, isWanted), n.budgets.sweep(ctx, isWanted), n.configMaps.sweep(ctx, isWanted), n.services.sweep(ctx, isWanted))
}
