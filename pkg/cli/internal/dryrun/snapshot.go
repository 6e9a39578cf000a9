package dryrun

import (
	"context"
	"fmt"
	"reflect"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Snapshot returns a client that lists each kind once, when it is first read, and whose writes change nothing.
//
// Karpenter's code expects an informer's cache: it lists pods once for each node, and gets a volume for each pod.
// Informers would wait for ever on a kind that the user may not watch, where a list fails at once.
func Snapshot(live client.Client) client.Client {
	return &snapshot{Client: client.NewDryRunClient(live), kinds: map[schema.GroupVersionKind]*listing{}}
}

type snapshot struct {
	client.Client
	mu    sync.Mutex
	kinds map[schema.GroupVersionKind]*listing
}

// listing is all objects of one kind, or why they could not be listed.
type listing struct {
	once   sync.Once
	err    error
	all    []client.Object
	byKey  map[client.ObjectKey]client.Object
	byNode map[string][]client.Object
}

func (s *snapshot) Get(ctx context.Context, key client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	listed, err := s.listingOf(ctx, into)
	if err != nil {
		return err
	}
	object, found := listed.byKey[key]
	if !found {
		// Karpenter asks for a PersistentVolume in its pod's namespace.
		object, found = listed.byKey[client.ObjectKey{Name: key.Name}]
	}
	if !found {
		return apierrors.NewNotFound(schema.GroupResource{Resource: reflect.TypeOf(into).Elem().Name()}, key.Name)
	}
	reflect.ValueOf(into).Elem().Set(reflect.ValueOf(object.DeepCopyObject()).Elem())
	return nil
}

func (s *snapshot) List(ctx context.Context, into client.ObjectList, opts ...client.ListOption) error {
	listed, err := s.listingOf(ctx, into)
	if err != nil {
		return err
	}
	options, candidates := new(client.ListOptions).ApplyOptions(opts), listed.all
	if selector := options.FieldSelector; selector != nil {
		node, byNode := selector.RequiresExactMatch("spec.nodeName")
		if _, pods := into.(*corev1.PodList); !pods || !byNode {
			return fmt.Errorf("cannot list %T by %s", into, selector)
		}
		candidates = listed.byNode[node]
	}
	var items []runtime.Object
	for _, object := range candidates {
		if (options.Namespace == "" || options.Namespace == object.GetNamespace()) &&
			(options.LabelSelector == nil || options.LabelSelector.Matches(labels.Set(object.GetLabels()))) {
			items = append(items, object.DeepCopyObject())
		}
	}
	return meta.SetList(into, items)
}

// listingOf takes an object or a list.
func (s *snapshot) listingOf(ctx context.Context, like runtime.Object) (*listing, error) {
	kind, err := s.GroupVersionKindFor(like)
	if err != nil {
		return nil, err
	}
	kind.Kind = strings.TrimSuffix(kind.Kind, "List") + "List"
	s.mu.Lock()
	if s.kinds[kind] == nil {
		s.kinds[kind] = &listing{byKey: map[client.ObjectKey]client.Object{}, byNode: map[string][]client.Object{}}
	}
	listed := s.kinds[kind]
	s.mu.Unlock()
	listed.once.Do(func() { listed.err = listed.fill(ctx, s.Client, kind) })
	return listed, listed.err
}

func (l *listing) fill(ctx context.Context, live client.Client, kind schema.GroupVersionKind) error {
	list, err := live.Scheme().New(kind)
	if err != nil {
		return err
	}
	if err := live.List(ctx, list.(client.ObjectList)); err != nil {
		return err
	}
	return meta.EachListItem(list, func(item runtime.Object) error {
		object := item.(client.Object)
		object.SetManagedFields(nil)
		l.all, l.byKey[client.ObjectKeyFromObject(object)] = append(l.all, object), object
		if pod, ok := object.(*corev1.Pod); ok {
			l.byNode[pod.Spec.NodeName] = append(l.byNode[pod.Spec.NodeName], pod)
		}
		return nil
	})
}
