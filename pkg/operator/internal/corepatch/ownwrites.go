package corepatch

import (
	"context"
	"reflect"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// retention only bounds memory: a write is forgotten as soon as a read finds that the cache has it.
const retention = 5 * time.Minute

// readOwnWrites returns a client that never gives a NodeClaim or Node older than its own last patch of it.
// The cache still decides which objects exist.
//
// Karpenter sleeps for a second after it writes, if at all, and then trusts the cache
// (pkg/controllers/nodeclaim/lifecycle/controller.go). When many nodes come or go the cache is further behind, so each
// step is written again, which puts the cache further behind still.
func readOwnWrites(cached client.Client) *freshClient {
	return &freshClient{Client: cached, replies: cache.NewExpiring()}
}

type freshClient struct {
	client.Client
	// mu makes each comparison one step with the change that follows it.
	mu sync.Mutex
	// replies holds what the API server answered to the last patch of each object, by replyKey.
	replies *cache.Expiring
}

type replyKey struct {
	kind reflect.Type
	name string
}

func isTracked(object runtime.Object) bool {
	switch object.(type) {
	case *karpv1.NodeClaim, *karpv1.NodeClaimList, *corev1.Node, *corev1.NodeList:
		return true
	}
	return false
}

func (c *freshClient) Get(ctx context.Context, key client.ObjectKey, object client.Object, opts ...client.GetOption) error {
	err := c.Client.Get(ctx, key, object, opts...)
	if err == nil && isTracked(object) {
		c.freshen(object)
	} else if apierrors.IsNotFound(err) {
		c.replies.Delete(replyKey{reflect.TypeOf(object), key.Name})
	}
	return err
}

// List leaves out what the label selector no longer matches. The fields that callers select by never change.
func (c *freshClient) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	if err := c.Client.List(ctx, list, opts...); err != nil || !isTracked(list) {
		return err
	}
	selector := new(client.ListOptions).ApplyOptions(opts).LabelSelector
	items, err := meta.ExtractList(list) // They point into the list.
	matching := slices.DeleteFunc(items, func(item runtime.Object) bool {
		object := item.(client.Object)
		c.freshen(object)
		return selector != nil && !selector.Matches(labels.Set(object.GetLabels()))
	})
	if err != nil || len(matching) == len(items) {
		return err
	}
	return meta.SetList(list, matching)
}

// freshen replaces an object from the cache with our write, if that is later.
func (c *freshClient) freshen(cached client.Object) {
	c.mu.Lock()
	defer c.mu.Unlock()
	key := replyKey{reflect.TypeOf(cached), cached.GetName()}
	last, _ := c.replies.Get(key)
	if written, found := last.(client.Object); found && written.GetUID() == cached.GetUID() && isNewer(written, cached) {
		kind := cached.GetObjectKind().GroupVersionKind()
		reflect.ValueOf(cached).Elem().Set(reflect.ValueOf(written.DeepCopyObject()).Elem())
		cached.GetObjectKind().SetGroupVersionKind(kind)
	} else if found {
		c.replies.Delete(key)
	}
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
func (c *freshClient) remember(reply client.Object, err error) error {
	if err != nil || !isTracked(reply) {
		return err
	}
	reply.SetManagedFields(nil) // As in the cache.
	c.mu.Lock()
	defer c.mu.Unlock()
	key := replyKey{reflect.TypeOf(reply), reply.GetName()}
	if last, found := c.replies.Get(key); !found || isNewer(reply, last.(client.Object)) {
		c.replies.Set(key, reply.DeepCopyObject(), retention)
	}
	return nil
}

func isNewer(a, b client.Object) bool {
	order, err := resourceversion.CompareResourceVersion(a.GetResourceVersion(), b.GetResourceVersion())
	return err == nil && order > 0
}
