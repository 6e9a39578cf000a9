package manifest

import (
	"context"
	"fmt"
	"io"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	kubeyaml "sigs.k8s.io/yaml"
)

// Export is what bears on capacity in a live cluster, with nothing that may be a secret.
type Export struct {
	Objects []Object
	// LocalStorageClasses are those in use whose volumes are tied to a node.
	LocalStorageClasses []string
	// Notes say where an object had to be changed in a way that matters.
	Notes []string
}

// ReadCluster lists the kinds that a run applies. It reads no Secret and no ConfigMap.
func ReadCluster(ctx context.Context, kube client.Reader) (Export, error) {
	var all []Object
	present := map[string]bool{}
	for _, k := range kinds {
		if k.name == "ConfigMap" {
			continue
		}
		objects, err := list(ctx, kube, k)
		if err != nil {
			return Export{}, err
		}
		for _, o := range objects {
			present[o.String()] = true
		}
		all = append(all, objects...)
	}
	volumes, err := list(ctx, kube, kind{"", "v1", "PersistentVolume", false})
	if err != nil {
		return Export{}, err
	}
	var export Export
	all, export.Notes = provisionAfresh(append(all, volumes...))
	for _, o := range all {
		if o.whySkipped(present) != "" {
			continue
		}
		sanitize(o)
		if note := o.substituteJoin(); note != "" {
			export.Notes = append(export.Notes, note)
		}
		redact(o)
		export.Objects = append(export.Objects, o)
	}
	export.LocalStorageClasses = localClasses(volumes, Set{Objects: export.Objects})
	return export, nil
}

// list returns nothing for a kind whose CRD is not installed.
func list(ctx context.Context, kube client.Reader, k kind) ([]Object, error) {
	const pageSize = 500
	var objects []Object
	for next := ""; ; {
		var page unstructured.UnstructuredList
		page.SetGroupVersionKind(schema.GroupVersionKind{Group: k.group, Version: k.version, Kind: k.name + "List"})
		err := kube.List(ctx, &page, client.Limit(pageSize), client.Continue(next))
		if meta.IsNoMatchError(err) || apierrors.IsNotFound(err) {
			return nil, nil
		}
		if err != nil {
			return nil, fmt.Errorf("listing every %s: %w", k.name, err)
		}
		for i := range page.Items {
			page.Items[i].SetManagedFields(nil)
			objects = append(objects, Object{Unstructured: &page.Items[i]})
		}
		if next = page.GetContinue(); next == "" {
			return objects, nil
		}
	}
}

func localClasses(volumes []Object, set Set) []string {
	var classes []string
	for _, volume := range volumes {
		if volume.text("spec", "local", "path")+volume.text("spec", "hostPath", "path") != "" && !isDiskVolume(volume) {
			classes = append(classes, volume.text("spec", "storageClassName"))
		}
	}
	slices.Sort(classes)
	return slices.DeleteFunc(slices.Compact(classes), func(class string) bool { return class == "" || !set.UsesStorageClass(class) })
}

// Write writes the objects as YAML documents.
func (e Export) Write(w io.Writer) error {
	for _, o := range e.Objects {
		text, err := kubeyaml.Marshal(o.Object)
		if err != nil {
			return fmt.Errorf("%s: %w", o, err)
		}
		if _, err := fmt.Fprintf(w, "---\n%s", text); err != nil {
			return err
		}
	}
	return nil
}
