package scenario

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/manifest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/yamlfile"
)

// apply applies more manifests, or changed ones.
type apply struct {
	paths []string
	set   manifest.Set
}

func (a *apply) UnmarshalYAML(node *yaml.Node) error { return yamlfile.DecodeNode(node, &a.paths) }

func (a *apply) prepare(s *Scenario, _ []manifest.Object) (err error) {
	a.set, err = s.loadManifests(a.paths)
	return err
}

func (a *apply) do(ctx context.Context, r *run) error { return r.apply(ctx, a.set) }

func (a *apply) String() string { return "apply " + strings.Join(a.paths, ", ") }

func (r *run) apply(ctx context.Context, set manifest.Set) error {
	for _, object := range set.Objects {
		err := r.provideFor(ctx, object)
		if err == nil {
			err = r.cluster.Client.Apply(ctx, client.ApplyConfigurationFromUnstructured(object.DeepCopy()),
				client.FieldOwner("oxide-sim"), client.ForceOwnership)
		}
		if err != nil {
			return fmt.Errorf("%s: %s: %w", object.Source, object, err)
		}
		r.applied = append(r.applied, object)
		if object.GetKind() == "OxideNodeClass" {
			delete(r.wantedImages, object.GetName())
		}
		// The first objects' pods are already waiting while the rest of a large set is applied.
		if time.Since(r.polledAt) >= pollInterval {
			if err := r.watch(ctx); err != nil {
				return err
			}
		}
	}
	return r.enforce(ctx, set.Minimums)
}

// enforce goes by the cluster's copy of each workload, which an earlier step may have scaled up.
func (r *run) enforce(ctx context.Context, minimums []manifest.Minimum) error {
	for _, minimum := range minimums {
		live := manifest.Object{Unstructured: minimum.Workload.DeepCopy()}
		err := r.cluster.Client.Get(ctx, client.ObjectKeyFromObject(live), live.Unstructured)
		if err == nil && minimum.Raises(live) {
			err = r.setReplicas(ctx, live, minimum.Replicas)
		}
		if err != nil {
			return fmt.Errorf("raising %s to its autoscaler's minimum: %w", minimum.Workload, err)
		}
	}
	return nil
}

// provideFor makes the namespace and the ServiceAccount that an object needs.
func (r *run) provideFor(ctx context.Context, object manifest.Object) error {
	var needed []client.Object
	if namespace := object.GetNamespace(); namespace != "" {
		needed = append(needed, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}})
	}
	if account := object.ServiceAccount(); account != "" {
		needed = append(needed, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: object.GetNamespace(), Name: account}})
	}
	for _, need := range needed {
		if err := client.IgnoreAlreadyExists(r.cluster.Client.Create(ctx, need)); err != nil {
			return err
		}
	}
	return nil
}

// findObject resolves a reference such as deployment/web. The namespace is needed only to tell namesakes apart.
func findObject(known []manifest.Object, reference, namespace string) (manifest.Object, error) {
	kind, name, _ := strings.Cut(reference, "/")
	var found manifest.Object
	for _, object := range known {
		if !strings.EqualFold(object.GetKind(), kind) || object.GetName() != name ||
			cmp.Or(namespace, object.GetNamespace()) != object.GetNamespace() {
			continue
		}
		if found.Unstructured != nil && found.GetNamespace() != object.GetNamespace() {
			return found, fmt.Errorf("%s is in both %s and %s: add a namespace", reference, found.GetNamespace(), object.GetNamespace())
		}
		found = object
	}
	if found.Unstructured == nil {
		return found, fmt.Errorf("no manifest applied so far has the object %q: write it as kind/name, such as deployment/web", reference)
	}
	return found, nil
}

func (r *run) patch(ctx context.Context, object manifest.Object, format string, args ...any) error {
	return r.cluster.Client.Patch(ctx, object.DeepCopy(), client.RawPatch(types.MergePatchType, fmt.Appendf(nil, format, args...)))
}

type scale struct {
	Object    string `yaml:"object"`
	Namespace string `yaml:"namespace"`
	Replicas  *int   `yaml:"replicas"`
	target    manifest.Object
}

func (a *scale) prepare(_ *Scenario, known []manifest.Object) (err error) {
	if a.target, err = findObject(known, a.Object, a.Namespace); err != nil {
		return err
	}
	if !slices.Contains([]string{"Deployment", "ReplicaSet", "StatefulSet", "NodePool"}, a.target.GetKind()) {
		return fmt.Errorf("a %s cannot be scaled", a.target.GetKind())
	}
	if _, static, _ := unstructured.NestedFieldNoCopy(a.target.Object, "spec", "replicas"); a.target.GetKind() == "NodePool" && !static {
		return fmt.Errorf("%s cannot be scaled: only a static NodePool, which has replicas, can", a.target)
	}
	if a.Replicas == nil {
		return errors.New("scale needs replicas")
	}
	return nil
}

func (a *scale) do(ctx context.Context, r *run) error {
	return r.setReplicas(ctx, a.target, int64(*a.Replicas))
}

func (r *run) setReplicas(ctx context.Context, object manifest.Object, replicas int64) error {
	return r.patch(ctx, object, `{"spec": {"replicas": %d}}`, replicas)
}

func (a *scale) String() string { return fmt.Sprintf("scale %s to %d", a.target, *a.Replicas) }

type deletion struct {
	Object    string `yaml:"object"`
	Namespace string `yaml:"namespace"`
	target    manifest.Object
}

func (a *deletion) prepare(_ *Scenario, known []manifest.Object) (err error) {
	a.target, err = findObject(known, a.Object, a.Namespace)
	return err
}

func (a *deletion) do(ctx context.Context, r *run) error { return r.delete(ctx, a.target) }

func (a *deletion) String() string { return "delete " + a.target.String() }

func (r *run) delete(ctx context.Context, object manifest.Object) error {
	return client.IgnoreNotFound(r.cluster.Client.Delete(ctx, object.DeepCopy(), client.PropagationPolicy(metav1.DeletePropagationBackground)))
}
