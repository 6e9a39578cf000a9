package bootstrap

import (
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	// readLifetime lets a burst of launches share one read of each Secret and ConfigMap.
	readLifetime   = 10 * time.Second
	maxRecentReads = 256
)

// recentReads holds objects by type, namespace and name.
type recentReads struct {
	// mu is held during a read, so that launches wait for it instead of repeating it.
	mu      sync.Mutex
	objects *cache.LRUExpireCache
}

func (r *recentReads) forget() { r.objects.RemoveAll(func(any) bool { return true }) }

// read returns an object that the caller must not change. With an error, it is empty.
func read[T any, P interface {
	*T
	client.Object
}](ctx context.Context, p *Provider, namespace, name string) (P, error) {
	p.recent.mu.Lock()
	defer p.recent.mu.Unlock()
	object := P(new(T))
	key := fmt.Sprintf("%T/%s/%s", object, namespace, name)
	if known, found := p.recent.objects.Get(key); found {
		return known.(P), nil
	}
	err := p.Reader.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, object)
	if err == nil {
		p.recent.objects.Add(key, object, readLifetime)
	}
	return object, err
}
