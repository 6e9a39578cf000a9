package faulttest_test

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

// cluster stands in for the API server. The usual fake client encodes every object, which is too slow here.
// Methods that the provider does not call are left to the nil interface.
type cluster struct {
	client.Client
	nodeClass  v1alpha1.OxideNodeClass
	pools      []karpv1.NodePool
	claims     []karpv1.NodeClaim
	nodes      []corev1.Node
	configMaps []corev1.ConfigMap
	clock      clock.PassiveClock
	// storage is nil in the histories that have no volumes.
	storage *storage
}

func find[T any, P interface {
	*T
	client.Object
}](items []T, name string) P {
	for i := range items {
		if item := P(&items[i]); item.GetName() == name {
			return item
		}
	}
	return nil
}

func get[T any, P interface {
	*T
	client.Object
	DeepCopyInto(*T)
}](items []T, name string, into *T) error {
	item := find[T, P](items, name)
	if item == nil {
		return apierrors.NewNotFound(schema.GroupResource{}, name)
	}
	item.DeepCopyInto(into)
	return nil
}

func (c *cluster) Get(_ context.Context, key client.ObjectKey, object client.Object, _ ...client.GetOption) error {
	switch into := object.(type) {
	case *karpv1.NodeClaim:
		return get(c.claims, key.Name, into)
	case *karpv1.NodePool:
		return get(c.pools, key.Name, into)
	case *corev1.Node:
		return get(c.nodes, key.Name, into)
	case *corev1.ConfigMap:
		return get(c.configMaps, key.Name, into)
	case *corev1.PersistentVolumeClaim:
		return get(c.storage.claims, key.Name, into)
	}
	c.nodeClass.DeepCopyInto(object.(*v1alpha1.OxideNodeClass))
	return nil
}

func (c *cluster) List(_ context.Context, list client.ObjectList, opts ...client.ListOption) error {
	switch into := list.(type) {
	case *karpv1.NodeClaimList:
		into.Items = slices.Clone(c.claims)
	case *karpv1.NodePoolList:
		into.Items = slices.Clone(c.pools)
	case *corev1.NodeList:
		into.Items = slices.Clone(c.nodes)
	case *v1alpha1.OxideNodeClassList:
		into.Items = []v1alpha1.OxideNodeClass{c.nodeClass}
	}
	if c.storage != nil {
		c.storage.list(list, opts)
	}
	return nil
}

// Writes do nothing for a process that has been killed.
func (c *cluster) Patch(ctx context.Context, object client.Object, _ client.Patch, _ ...client.PatchOption) error {
	if c.storage != nil {
		c.storage.patch(ctx, object)
	}
	if claim, ok := object.(*karpv1.NodeClaim); ok && ctx.Err() == nil {
		find(c.claims, claim.Name).Annotations = maps.Clone(claim.Annotations)
	}
	if node, ok := object.(*corev1.Node); ok && ctx.Err() == nil {
		node.DeepCopyInto(find(c.nodes, node.Name))
	}
	return ctx.Err()
}

func (c *cluster) Create(ctx context.Context, object client.Object, _ ...client.CreateOption) error {
	if volume, ok := object.(*corev1.PersistentVolume); ok {
		return c.storage.create(ctx, volume)
	}
	if ctx.Err() == nil {
		c.configMaps = append(c.configMaps, *object.(*corev1.ConfigMap))
	}
	return ctx.Err()
}

func (c *cluster) Update(ctx context.Context, configMap client.Object, _ ...client.UpdateOption) error {
	if ctx.Err() == nil {
		*find(c.configMaps, configMap.GetName()) = *configMap.(*corev1.ConfigMap)
	}
	return ctx.Err()
}

func (c *cluster) Delete(ctx context.Context, object client.Object, _ ...client.DeleteOption) error {
	now := new(metav1.NewTime(c.clock.Now()))
	switch _, isVolume := object.(*corev1.PersistentVolume); {
	case ctx.Err() != nil:
	case isVolume:
		find(c.storage.volumes, object.GetName()).DeletionTimestamp = now
	default:
		find(c.claims, object.GetName()).DeletionTimestamp = now
	}
	return ctx.Err()
}

func (c *cluster) forget(name string) {
	c.claims = slices.DeleteFunc(c.claims, func(claim karpv1.NodeClaim) bool { return claim.Name == name })
	c.nodes = slices.DeleteFunc(c.nodes, func(node corev1.Node) bool { return node.Name == name })
}
