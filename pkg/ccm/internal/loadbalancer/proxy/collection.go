package proxy

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

type object[T any] interface {
	*T
	metav1.Object
	DeepCopy() *T
}

// client is what client-go has for each kind.
type client[P any] interface {
	Create(ctx context.Context, object P, options metav1.CreateOptions) (P, error)
	Update(ctx context.Context, object P, options metav1.UpdateOptions) (P, error)
	Delete(ctx context.Context, name string, options metav1.DeleteOptions) error
}

// collection is our objects of one kind in a namespace.
type collection[T any, P object[T]] struct {
	kind    string
	client  client[P]
	present map[string]P
}

// collect takes the objects that have our label. One whose name is not in that, and that is no headless Service, is somebody's copy.
// Owners are no proof, as a restore from a backup drops them.
func collect[T any, P object[T]](kind string, client client[P], labelled []T) collection[T, P] {
	c := collection[T, P]{kind, client, map[string]P{}}
	for i := range labelled {
		item := P(&labelled[i])
		if item.GetLabels()[servicespec.ProxyLabel] == item.GetName() || item.GetLabels()[servicespec.ProxyForLabel] != "" {
			c.present[item.GetName()] = item
		}
	}
	return c
}

// apply creates an object, or else gives the present one its labels and owners, and whatever change does.
func (c collection[T, P]) apply(ctx context.Context, wanted P, change func(P)) (written bool, err error) {
	if present := c.present[wanted.GetName()]; present == nil {
		_, err = c.client.Create(ctx, wanted, metav1.CreateOptions{})
	} else {
		updated := P(present.DeepCopy())
		change(updated)
		updated.SetLabels(labels.Merge(present.GetLabels(), wanted.GetLabels()))
		if updated.SetOwnerReferences(wanted.GetOwnerReferences()); equality.Semantic.DeepEqual(updated, present) {
			return false, nil
		}
		_, err = c.client.Update(ctx, updated, metav1.UpdateOptions{})
	}
	if err != nil {
		return false, fmt.Errorf("writing %s %s: %w", c.kind, wanted.GetName(), err)
	}
	return true, nil
}

func (c collection[T, P]) sweep(ctx context.Context, isWanted func(metav1.Object) bool) error {
	var errs []error
	for name, item := range c.present {
		if isWanted(item) {
			continue
		}
		if err := c.client.Delete(ctx, name, *metav1.NewPreconditionDeleteOptions(string(item.GetUID()))); err != nil && !apierrors.IsNotFound(err) {
			errs = append(errs, fmt.Errorf("deleting %s %s: %w", c.kind, name, err))
		}
	}
	return errors.Join(errs...)
}
