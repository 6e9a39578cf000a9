package proxy

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	coreinformers "k8s.io/client-go/informers/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/placeholder"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/plan"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/nodes"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// Router decides which Proxies there should be, and when one takes a Frontend's traffic.
type Router struct {
	writer      *Writer
	services    corelisters.ServiceLister
	nodes       corelisters.NodeLister
	endpointsOf func(*corev1.Service) nodes.Endpoints
	pods        cache.SharedIndexInformer
	start       sync.Once
}

const proxyIndex = "proxy"

// NewRouter returns a Router that calls changed when a proxy's pod does.
func NewRouter(writer *Writer, services corelisters.ServiceLister, nodeLister corelisters.NodeLister, endpointsOf func(*corev1.Service) nodes.Endpoints, changed func()) *Router {
	index := func(item any) ([]string, error) {
		pod := item.(*corev1.Pod)
		return []string{pod.Namespace + "/" + pod.Labels[servicespec.ProxyLabel]}, nil
	}
	// In all namespaces, as a proxy serves on when its own is taken off the list.
	pods := coreinformers.NewFilteredPodInformer(writer.Kube, metav1.NamespaceAll, 0, cache.Indexers{proxyIndex: index},
		func(options *metav1.ListOptions) { options.LabelSelector = servicespec.ProxyLabel })
	// This fails only on an informer that has been stopped.
	utilruntime.Must(nodes.OnChange(pods, changed))
	return &Router{writer: writer, services: services, nodes: nodeLister, endpointsOf: endpointsOf, pods: pods}
}

// Start watches the pods of proxies, once one of the Services has a use for that. It reports whether Route can be called.
func (r *Router) Start(ctx context.Context, services []*corev1.Service) bool {
	if !slices.ContainsFunc(services, func(service *corev1.Service) bool {
		return r.headlessOf(service) != nil || (slices.Contains(r.writer.Namespaces, service.Namespace) && len(servicespec.ProxyAnnotations(service)) > 0)
	}) {
		return true
	}
	r.start.Do(func() { go r.pods.RunWithContext(ctx) })
	return r.pods.HasSynced()
}

// Route sets the Backend, the closed ports and the conditions of Frontends, between plan.Assign and plan.Place.
func (r *Router) Route(frontends []*plan.Frontend) (proxies []*Proxy) {
	groups := groupsOf(frontends)
	// A Service that leaves a shared address leaves the proxy to the others.
	slices.SortStableFunc(groups, func(a, b group) int { return a.rank() - b.rank() })
	taken := sets.New[types.NamespacedName]()
	for _, g := range groups {
		if !slices.ContainsFunc(g.members(), r.asks) {
			continue
		}
		route := route{group: g, now: r.writer.Clock.Now(), hadProxy: r.hadProxy}
		if p := r.proxy(g, taken); p != nil {
			r.locate(p, g, frontends)
			taken.Insert(p.NamespacedName)
			proxies, route.proxy, route.report = append(proxies, p), p, r.writer.report(p)
			route.usable = usableNodes(p.pods, g.clashes(frontends))
		}
		route.apply()
	}
	for _, f := range frontends {
		for _, m := range f.Members {
			if name := (types.NamespacedName{Namespace: m.Service.Namespace, Name: r.keptProxy(m)}); name.Name != "" && !taken.Has(name) {
				taken.Insert(name)
				proxies = append(proxies, &Proxy{NamespacedName: name})
			}
		}
	}
	return proxies
}

// keptProxy names a Proxy that a Service keeps even if it has no settings for one: for as long as its companion sends
// that traffic, or what it asks for cannot be heeded.
func (r *Router) keptProxy(m *plan.Member) string {
	switch headless := r.headlessOf(m.Service); {
	case isLeaving(m):
		return ""
	case selectedProxy(m) == "" && headless != nil && (m.Invalid != nil || !m.Active):
		return headless.Labels[servicespec.ProxyLabel]
	}
	return selectedProxy(m)
}

func (r *Router) hadProxy(m *plan.Member) bool { return r.headlessOf(m.Service) != nil }

// asks reports whether a Service wants a proxy. A mistake, such as a mistyped key, takes none away.
func (r *Router) asks(m *plan.Member) bool {
	return m.Spec.Proxy != nil || (m.Invalid != nil && r.hadProxy(m))
}

func (r *Router) headlessOf(service *corev1.Service) *corev1.Service {
	// A lister fails only for an object that it does not have.
	headless, _ := r.services.Services(service.Namespace).Get(headlessName(service))
	if headless == nil || headless.Labels[servicespec.ProxyLabel] == "" || !metav1.IsControlledBy(headless, service) {
		return nil
	}
	return headless
}

// proxy returns nil if no Service of the group has ever had settings without a mistake.
func (r *Router) proxy(g group, taken sets.Set[types.NamespacedName]) *Proxy {
	p := &Proxy{NamespacedName: types.NamespacedName{Namespace: g.namespace()}, addresses: len(g)}
	isFree := func(name string) bool {
		return name != "" && !taken.Has(types.NamespacedName{Namespace: p.Namespace, Name: name})
	}
	for _, m := range g[0].Members {
		headless, source := r.headlessOf(m.Service), m.Service
		if m.Invalid != nil || m.Spec.Proxy == nil || !m.Active {
			source = headless
		}
		if source == nil || isLeaving(m) {
			continue
		}
		if member, ok := newMember(m.Service, source, listenPorts(headless)); ok {
			if len(m.Service.Spec.Selector) == 0 || (headless != nil && r.endpointsOf(headless).Pods > member.srv(member.ports[0]).MaxPods()) {
				member.listed = map[string]string{}
				maps.Copy(member.listed, m.Endpoints.Slices)
			}
			p.members = append(p.members, member)
		}
		// A proxy keeps its name, and so its pods, when its Service begins or ceases to share.
		if p.Name == "" && headless != nil && isFree(headless.Labels[servicespec.ProxyLabel]) {
			p.Name = headless.Labels[servicespec.ProxyLabel]
		}
	}
	if len(p.members) == 0 {
		return nil
	}
	for try := 0; !isFree(p.Name); try++ {
		p.Name = objectName(g.stem(), "proxy", g[0].Key(), try)
	}
	assignPorts(p.members)
	return p
}

// maxVacant is enough for the scheduler to choose from.
const maxVacant = 8

// locate finds a Proxy's pods, and the nodes that they should be on.
func (r *Router) locate(p *Proxy, g group, all []*plan.Frontend) {
	holders, clashes := g.holders(), g.clashes(all)
	// This fails only for an index that does not exist.
	items, _ := r.pods.GetIndexer().ByIndex(proxyIndex, p.String())
	for _, item := range items {
		if pod := item.(*corev1.Pod); pod.Status.Phase != corev1.PodFailed && pod.Status.Phase != corev1.PodSucceeded {
			p.pods = append(p.pods, summarise(pod, holders))
		}
	}
	slices.SortFunc(p.pods, func(a, b pod) int { return strings.Compare(a.name, b.name) })
	// The selector has been parsed once already.
	p.nodeSelector, _ = placeholder.NodeRequirements(g.nodeSelector())
	p.holders = r.hostnames(sets.List(holders))

	isClashing := func(pod pod) bool { return pod.isReady() && clashes.Has(pod.node) }
	if len(p.pods.endpoints(p.replicas(), r.writer.Clock.Now()).Ready.Difference(clashes)) < p.addresses && p.pods.count(isClashing) > 0 {
		vacant := sets.List(g.candidates().Difference(clashes).Difference(holders))
		p.vacant = r.hostnames(vacant[:min(len(vacant), max(maxVacant, p.addresses))])
	}
}

func (r *Router) hostnames(nodeNames []string) (hostnames []string) {
	for _, name := range nodeNames {
		// A lister fails only for an object that it does not have.
		if node, _ := r.nodes.Get(name); node != nil && node.Labels[corev1.LabelHostname] != "" {
			hostnames = append(hostnames, node.Labels[corev1.LabelHostname])
		}
	}
	return hostnames
}

// usableNodes have a ready pod, and the ports free.
func usableNodes(all pods, clashes sets.Set[string]) sets.Set[string] {
	usable := sets.New[string]()
	for _, p := range all {
		if p.isReady() && !clashes.Has(p.node) {
			usable.Insert(p.node)
		}
	}
	return usable
}
