package corepatch

import (
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// retention only bounds memory: a write is forgotten as soon as a read finds that the cache has it.
const retention = 5 * time.Minute

type pointerTo[T any] interface {
	*T
	client.Object
	DeepCopy() *T
}

// replies holds what the API server answered to the last patch of each object of one kind, by name.
type replies[T any, P pointerTo[T]] struct {
	// mu makes each comparison one step with the change that follows it.
	mu     sync.Mutex
	byName *cache.Expiring
}

func newReplies[T any, P pointerTo[T]]() *replies[T, P] {
	return &replies[T, P]{byName: cache.NewExpiring()}
}

func (r *replies[T, P]) remember(reply P) {
	kept := P(reply.DeepCopy())
	r.mu.Lock()
	defer r.mu.Unlock()
	if last, found := r.byName.Get(kept.GetName()); !found || isNewer(kept, last.(P)) {
		r.byName.Set(kept.GetName(), kept, retention)
	}
}

func (r *replies[T, P]) forget(name string) { r.byName.Delete(name) }

// freshen replaces an object from the cache with our write, if that is later.
func (r *replies[T, P]) freshen(cached P) {
	if written, found := r.newerThan(cached); found {
		kind := cached.GetObjectKind().GroupVersionKind()
		*cached = *written.DeepCopy()
		cached.GetObjectKind().SetGroupVersionKind(kind)
	}
}

// freshenAll leaves out what the selector, if any, no longer matches. The fields that callers select by never change.
func (r *replies[T, P]) freshenAll(cached []T, selector labels.Selector) []T {
	matching := cached[:0]
	for i := range cached {
		object := P(&cached[i])
		if r.freshen(object); selector == nil || selector.Matches(labels.Set(object.GetLabels())) {
			matching = append(matching, *object)
		}
	}
	return matching
}

func (r *replies[T, P]) newerThan(cached P) (written P, found bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	last, found := r.byName.Get(cached.GetName())
	if !found {
		return nil, false
	}
	if written = last.(P); written.GetUID() == cached.GetUID() && isNewer(written, cached) {
		return written, true
	}
	r.byName.Delete(cached.GetName())
	return nil, false
}

func isNewer(a, b client.Object) bool {
	order, err := resourceversion.CompareResourceVersion(a.GetResourceVersion(), b.GetResourceVersion())
	return err == nil && order > 0
}
