package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Apply does what `kubectl apply --server-side --force-conflicts` does with YAML documents.
func (c *Cluster) Apply(ctx context.Context, manifests string) error {
	return eachObject(manifests, func(object *unstructured.Unstructured) error {
		return c.Client.Apply(ctx, client.ApplyConfigurationFromUnstructured(object), client.FieldOwner("oxide-sim"), client.ForceOwnership)
	})
}

// Delete deletes those of the documents' objects that exist. It does not wait for finalizers.
func (c *Cluster) Delete(ctx context.Context, manifests string) error {
	return eachObject(manifests, func(object *unstructured.Unstructured) error {
		return client.IgnoreNotFound(c.Client.Delete(ctx, object))
	})
}

func eachObject(manifests string, do func(*unstructured.Unstructured) error) error {
	decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(manifests))
	for {
		var object *unstructured.Unstructured
		if err := decoder.Decode(&object); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("reading manifests: %w", err)
		}
		if object == nil {
			continue
		}
		// The API server drops the namespace of an object that has no use for one.
		if object.GetNamespace() == "" {
			object.SetNamespace(metav1.NamespaceDefault)
		}
		if err := do(object); err != nil {
			return fmt.Errorf("%s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
}
