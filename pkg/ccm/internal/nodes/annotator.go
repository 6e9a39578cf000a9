package nodes

import (
	"context"
	"errors"
	"maps"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/klog/v2"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/handover"
)

// annotateEvery is how soon a write is made that failed, or that the cache's lag hid the need for.
const annotateEvery = 2 * time.Second

// Annotator writes on each of Karpenter's Nodes which Services it serves, for the provider to heed in a drain.
// Until any are wanted, as after a restart while the rack is away, it leaves the annotations alone.
type Annotator struct {
	Kube   kubernetes.Interface
	Lister corelisters.NodeLister
	// wanted holds the annotation's values, by node.
	wanted atomic.Pointer[map[string]string]
}

// Want sets what each node serves, and reports whether that has changed.
func (a *Annotator) Want(byNode map[string]handover.Services) bool {
	wanted := make(map[string]string, len(byNode))
	for node, services := range byNode {
		wanted[node] = services.Encode()
	}
	before := a.wanted.Swap(&wanted)
	return before == nil || !maps.Equal(*before, wanted)
}

// Sync writes what differs, and returns the time until it should look again.
func (a *Annotator) Sync(ctx context.Context) time.Duration {
	wanted := a.wanted.Load()
	if wanted == nil {
		return annotateEvery
	}
	// A lister fails only on a selector.
	nodes, _ := a.Lister.List(labels.Everything())
	var errs []error
	for _, node := range nodes {
		if value := (*wanted)[node.Name]; node.Labels[NodePoolLabel] != "" && node.Annotations[handover.Annotation] != value {
			errs = append(errs, utilerrors.FilterOut(annotate(ctx, a.Kube, node.Name, "", handover.Annotation, value), apierrors.IsNotFound))
		}
	}
	if err := errors.Join(errs...); err != nil && ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, "Writing which Services the nodes serve")
	}
	return annotateEvery
}
