// Package observe watches what placement needs to know beyond Nodes and Services: heartbeats, endpoints, host ports
// and drift. The watches start when first needed, and keep only a digest of each object.
package observe

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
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

// Watches is the view of the cluster. It is empty until Start.
type Watches struct {
	pods, slices, leases, claims cache.SharedIndexInformer
	start                        sync.Once
}

// New returns watches that call changed when placement may have to.
func New(kube kubernetes.Interface, dynamicClient dynamic.Interface, clk clock.PassiveClock, changed func()) *Watches {
	w := &Watches{
		pods:   coreinformers.NewPodInformer(kube, metav1.NamespaceAll, 0, cache.Indexers{notableIndex: indexNotablePod}),
		slices: discoveryinformers.NewEndpointSliceInformer(kube, metav1.NamespaceAll, 0, cache.Indexers{serviceIndex: indexSlice}),
		leases: coordinationinformers.NewLeaseInformer(kube, corev1.NamespaceNodeLease, 0, nil),
		claims: dynamicinformer.NewFilteredDynamicInformer(dynamicClient, NodeClaims, metav1.NamespaceAll, 0, nil, nil).Informer(),
	}
	// These fail only on an informer that has been started.
	utilruntime.Must(w.pods.SetTransform(Transform(digestPod)))
	utilruntime.Must(w.slices.SetTransform(Transform(digestSlice)))
	utilruntime.Must(w.leases.SetTransform(Transform(w.leaseDigester(clk))))
	utilruntime.Must(w.claims.SetTransform(Transform(digestClaim)))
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

func ignoreMissingResource(ctx context.Context, reflector *cache.Reflector, err error) {
	if !apierrors.IsNotFound(err) {
		cache.DefaultWatchErrorHandler(ctx, reflector, err)
	}
}

// Transform applies digest to objects of its type. An informer may pass it its own results again.
func Transform[Object, Digest any](digest func(Object) Digest) cache.TransformFunc {
	return func(item any) (any, error) {
		if object, ok := item.(Object); ok {
			return digest(object), nil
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

// byIndex returns the digests under a key of one of our own indexes, which cannot fail.
func byIndex[Digest any](informer cache.SharedIndexInformer, index, key string) []Digest {
	items, err := informer.GetIndexer().ByIndex(index, key)
	utilruntime.Must(err)
	digests := make([]Digest, len(items))
	for i, item := range items {
		digests[i] = item.(Digest)
	}
	return digests
}
