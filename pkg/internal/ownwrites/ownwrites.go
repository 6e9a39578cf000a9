// Package ownwrites lets the provider read its own writes to NodeClaims before its cache shows them.
//
// Karpenter sleeps for a second after it writes a claim, and then trusts the cache. In a large scale-up the cache
// is further behind, so each step is written again, which puts the cache further behind still.
package ownwrites

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// retention only bounds memory: a write is forgotten as soon as a read finds that the cache has it.
const retention = 5 * time.Minute

// Manager returns m with a client whose Get never gives a NodeClaim older than that client's last patch of it.
func Manager(m manager.Manager) manager.Manager {
	return &freshManager{Manager: m, client: newClient(m.GetClient())}
}

type freshManager struct {
	manager.Manager
	client client.Client
}

func (m *freshManager) GetClient() client.Client { return m.client }

type freshClient struct {
	client.Client
	// mu makes each comparison one step with the change that follows it.
	mu sync.Mutex
	// written holds the API server's replies, by name.
	written *cache.Expiring
}

func newClient(cached client.Client) *freshClient {
	return &freshClient{Client: cached, written: cache.NewExpiring()}
}

func (c *freshClient) Get(ctx context.Context, key client.ObjectKey, object client.Object, opts ...client.GetOption) error {
	err := c.Client.Get(ctx, key, object, opts...)
	if claim, ok := object.(*karpv1.NodeClaim); ok && err == nil {
		if written := c.newerThan(claim); written != nil {
			typeMeta := claim.TypeMeta
			written.DeepCopyInto(claim)
			claim.TypeMeta = typeMeta
		}
	}
	return err
}

func (c *freshClient) Patch(ctx context.Context, object client.Object, patch client.Patch, opts ...client.PatchOption) error {
	return c.remember(object, c.Client.Patch(ctx, object, patch, opts...))
}

func (c *freshClient) Status() client.SubResourceWriter {
	return statusWriter{SubResourceWriter: c.Client.Status(), client: c}
}

type statusWriter struct {
	client.SubResourceWriter
	client *freshClient
}

func (w statusWriter) Patch(ctx context.Context, object client.Object, patch client.Patch, opts ...client.SubResourcePatchOption) error {
	return w.client.remember(object, w.SubResourceWriter.Patch(ctx, object, patch, opts...))
}

// remember keeps the reply to a patch that succeeded, and passes its error on.
func (c *freshClient) remember(object client.Object, err error) error {
	claim, ok := object.(*karpv1.NodeClaim)
	if !ok || err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if last, found := c.written.Get(claim.Name); !found || isNewer(claim, last.(*karpv1.NodeClaim)) {
		c.written.Set(claim.Name, claim.DeepCopy(), retention)
	}
	return nil
}

func (c *freshClient) newerThan(cached *karpv1.NodeClaim) *karpv1.NodeClaim {
	c.mu.Lock()
	defer c.mu.Unlock()
	last, found := c.written.Get(cached.Name)
	if !found {
		return nil
	}
	if written := last.(*karpv1.NodeClaim); written.UID == cached.UID && isNewer(written, cached) {
		return written
	}
	c.written.Delete(cached.Name)
	return nil
}

func isNewer(a, b *karpv1.NodeClaim) bool {
	order, err := resourceversion.CompareResourceVersion(a.ResourceVersion, b.ResourceVersion)
	return err == nil && order > 0
}
