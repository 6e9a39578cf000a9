package corepatch

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// readOwnWrites returns a client that never gives a NodeClaim or Node older than its own last patch of it.
// The cache still decides which objects exist.
//
// Karpenter sleeps for a second after it writes, if at all, and then trusts the cache. When many nodes come or go
// the cache is further behind, so each step is written again, which puts the cache further behind still.
func readOwnWrites(cached client.Client) *freshClient {
	return &freshClient{Client: cached, claims: newReplies[karpv1.NodeClaim](), nodes: newReplies[corev1.Node]()}
}

type freshClient struct {
	client.Client
	claims *replies[karpv1.NodeClaim, *karpv1.NodeClaim]
	nodes  *replies[corev1.Node, *corev1.Node]
}

func (c *freshClient) Get(ctx context.Context, key client.ObjectKey, object client.Object, opts ...client.GetOption) error {
	err := c.Client.Get(ctx, key, object, opts...)
	switch object := object.(type) {
	case *karpv1.NodeClaim:
		afterGet(c.claims, key.Name, object, err)
	case *corev1.Node:
		afterGet(c.nodes, key.Name, object, err)
	}
	return err
}

func afterGet[T any, P pointerTo[T]](r *replies[T, P], name string, cached P, err error) {
	if err == nil {
		r.freshen(cached)
	} else if apierrors.IsNotFound(err) {
		r.forget(name)
	}
}

func (c *freshClient) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	if err := c.Client.List(ctx, list, opts...); err != nil {
		return err
	}
	selector := new(client.ListOptions).ApplyOptions(opts).LabelSelector
	switch list := list.(type) {
	case *karpv1.NodeClaimList:
		list.Items = c.claims.freshenAll(list.Items, selector)
	case *corev1.NodeList:
		list.Items = c.nodes.freshenAll(list.Items, selector)
	}
	return nil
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
	if err != nil {
		return err
	}
	object.SetManagedFields(nil) // As in the cache.
	switch object := object.(type) {
	case *karpv1.NodeClaim:
		c.claims.remember(object)
	case *corev1.Node:
		c.nodes.remember(object)
	}
	return nil
}
