package bootstrap

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/singleflight"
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
	// reading lets launches share a read instead of repeating it.
	reading singleflight.Group
	objects *cache.LRUExpireCache
}

func (r *recentReads) forget() { r.objects.RemoveAll(func(any) bool { return true }) }

// read returns an object that the caller must not change. With an error, it is empty.
func read[T any, P interface {
	*T
	client.Object
}](ctx context.Context, p *Provider, namespace, name string) (P, error) {
	key := fmt.Sprintf("%T/%s/%s", P(nil), namespace, name)
	shared, err, _ := p.recent.reading.Do(key, func() (any, error) {
		if known, found := p.recent.objects.Get(key); found {
			return known, nil
		}
		object := P(new(T))
		err := p.Reader.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, object)
		if err == nil {
			p.recent.objects.Add(key, object, readLifetime)
		}
		return object, err
	})
	return shared.(P), err
}
