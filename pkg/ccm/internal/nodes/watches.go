package nodes

import (
	"context"
	"sync"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	coordinationinformers "k8s.io/client-go/informers/coordination/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	discoveryinformers "k8s.io/client-go/informers/discovery/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"
)

// NodeClaims is Karpenter's resource. A cluster need not have it.
var NodeClaims = schema.GroupVersionResource{Group: "karpenter.sh", Version: "v1", Resource: "nodeclaims"}

// Watches follows what Nodes do not show: heartbeats, endpoints, host ports and drift. That takes every pod in the
// cluster, so it starts only when a Service needs it, and keeps only a summary of each object.
type Watches struct {
	pods, slices, leases, claims cache.SharedIndexInformer
	start                        sync.Once
}

// NewWatches returns Watches that call changed when endpoints do. The rest changes too often, and is polled.
func NewWatches(kube kubernetes.Interface, dynamicClient dynamic.Interface, clk clock.PassiveClock, changed func()) *Watches {
	w := &Watches{
		pods:   coreinformers.NewPodInformer(kube, metav1.NamespaceAll, 0, cache.Indexers{nodeIndex: indexPod}),
		slices: discoveryinformers.NewEndpointSliceInformer(kube, metav1.NamespaceAll, 0, cache.Indexers{serviceIndex: indexSlice}),
		leases: coordinationinformers.NewLeaseInformer(kube, corev1.NamespaceNodeLease, 0, nil),
		claims: dynamicinformer.NewFilteredDynamicInformer(dynamicClient, NodeClaims, metav1.NamespaceAll, 0, nil, nil).Informer(),
	}
	// These fail only on an informer that has been started.
	utilruntime.Must(w.pods.SetTransform(Transform(summarisePod)))
	utilruntime.Must(w.slices.SetTransform(Transform(summariseSlice)))
	utilruntime.Must(w.leases.SetTransform(Transform(func(lease *coordinationv1.Lease) *leaseSummary {
		return summariseLease(lease, w.lease(lease.Name), clk.Now())
	})))
	utilruntime.Must(w.claims.SetTransform(Transform(summariseClaim)))
	utilruntime.Must(w.claims.SetWatchErrorHandlerWithContext(ignoreMissingResource))
	utilruntime.Must(OnChange(w.slices, changed))
	return w
}

// Start begins to watch, until ctx ends. Only the first call counts.
func (w *Watches) Start(ctx context.Context) {
	w.start.Do(func() {
		for _, informer := range []cache.SharedIndexInformer{w.pods, w.slices, w.leases, w.claims} {
			go informer.RunWithContext(ctx)
		}
	})
}

// HasSynced does not wait for NodeClaims, which may never come.
func (w *Watches) HasSynced() bool {
	return w.pods.HasSynced() && w.slices.HasSynced() && w.leases.HasSynced()
}

// Endpoints is where a Service's pods are.
type Endpoints struct {
	// Ready are the nodes with a ready endpoint, and Draining those with one that is terminating but still serves.
	Ready, Draining sets.Set[string]
	// Pods counts the ready endpoints, once for each IP family.
	Pods int
	// Idle means that Kubernetes has found no endpoint at all, ready or not, as for an app that is scaled to zero.
	Idle bool
	// Slices holds the resource version of each EndpointSlice, by name.
	Slices map[string]string
}

// Endpoints returns those of a Service.
func (w *Watches) Endpoints(service *corev1.Service) Endpoints {
	endpoints := Endpoints{Ready: sets.New[string](), Draining: sets.New[string](), Slices: map[string]string{}}
	for i, slice := range byIndex[*sliceSummary](w.slices, serviceIndex, service.Namespace+"/"+service.Name) {
		endpoints.Idle = slice.empty && (i == 0 || endpoints.Idle)
		endpoints.Slices[slice.Name] = slice.ResourceVersion
		endpoints.Ready.Insert(slice.ready...)
		endpoints.Pods += len(slice.ready)
		endpoints.Draining.Insert(slice.draining...)
	}
	return endpoints
}

func (w *Watches) lease(node string) leaseSummary {
	if item, found, _ := w.leases.GetStore().GetByKey(corev1.NamespaceNodeLease + "/" + node); found {
		return *item.(*leaseSummary)
	}
	return leaseSummary{}
}

// claimsByProviderID returns the NodeClaims.
func (w *Watches) claimsByProviderID() map[string]claimSummary {
	claims := map[string]claimSummary{}
	for _, item := range w.claims.GetStore().List() {
		claim := item.(*claimSummary)
		claims[claim.providerID] = *claim
	}
	return claims
}

func ignoreMissingResource(ctx context.Context, reflector *cache.Reflector, err error) {
	if !apierrors.IsNotFound(err) {
		cache.DefaultWatchErrorHandler(ctx, reflector, err)
	}
}

// Transform applies summarise to objects of its type. An informer may pass it its own results again.
func Transform[Object, Summary any](summarise func(Object) Summary) cache.TransformFunc {
	return func(item any) (any, error) {
		if object, ok := item.(Object); ok {
			return summarise(object), nil
		}
		return item, nil
	}
}

// OnChange calls changed on every event of an informer.
func OnChange(informer cache.SharedInformer, changed func()) error {
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(any) { changed() },
		UpdateFunc: func(any, any) { changed() },
		DeleteFunc: func(any) { changed() },
	})
	return err
}

// identity is all that an informer needs of an object's metadata.
func identity(object metav1.Object) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: object.GetNamespace(), Name: object.GetName(), ResourceVersion: object.GetResourceVersion()}
}

// byIndex returns the summaries under a key of one of our own indexes, which cannot fail.
func byIndex[Summary any](informer cache.SharedIndexInformer, index, key string) (summaries []Summary) {
	items, err := informer.GetIndexer().ByIndex(index, key)
	utilruntime.Must(err)
	for _, item := range items {
		summaries = append(summaries, item.(Summary))
	}
	return summaries
}
