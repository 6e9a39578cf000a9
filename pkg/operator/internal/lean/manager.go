// Package lean spares the provider and the API server work that Karpenter does for every node, and that changes nothing.
package lean

import (
	"context"
	"fmt"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// Manager wraps Karpenter's manager, which must not have started.
func Manager(ctx context.Context, m manager.Manager) (manager.Manager, error) {
	// Karpenter builds the cache, so its options are out of reach.
	for _, kind := range []client.Object{&corev1.Pod{}, &corev1.Node{}, &karpv1.NodeClaim{}} {
		informer, err := m.GetCache().GetInformer(ctx, kind)
		if meta.IsNoMatchError(err) {
			continue // Karpenter reports its missing CRDs itself.
		}
		if err == nil {
			err = informer.(toolscache.SharedInformer).SetTransform(cache.TransformStripManagedFields())
		}
		if err != nil {
			return nil, fmt.Errorf("trimming the cache of %T: %w", kind, err)
		}
	}
	return leanManager{Manager: m, client: wrap(m.GetClient()), logger: lazyLogger(ctx)}, nil
}

// wrap drops a patch before it could be remembered as written.
func wrap(cached client.Client) client.Client { return claimWriter{readOwnWrites(cached)} }

type leanManager struct {
	manager.Manager
	client client.Client
	logger logr.Logger
}

func (m leanManager) GetClient() client.Client { return m.client }
func (m leanManager) GetLogger() logr.Logger   { return m.logger }
