package starter

import (
	"fmt"
	"io"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/output"
)

// Write prints the manifests as kubectl apply takes them: YAML documents under their notes, or a JSON List.
func (m Manifests) Write(w io.Writer, format output.Format) error {
	list := unstructured.UnstructuredList{}
	list.SetAPIVersion("v1")
	list.SetKind("List")
	for _, object := range []runtime.Object{&m.NodeClass, &m.NodePool} {
		fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
		if err != nil {
			return err
		}
		// These would be written though empty.
		unstructured.RemoveNestedField(fields, "status")
		for _, path := range [][]string{{"spec", "template", "metadata"}, {"spec", "kubelet"}, {"spec", "network"}, {"spec", "sledSpread"}} {
			if value, _, _ := unstructured.NestedMap(fields, path...); len(value) == 0 {
				unstructured.RemoveNestedField(fields, path...)
			}
		}
		list.Items = append(list.Items, unstructured.Unstructured{Object: fields})
	}
	if format == output.JSON {
		return format.Encode(w, &list)
	}
	output.Comment(w, slices.Concat(m.Notes, m.Warnings)...)
	for i := range list.Items {
		if i > 0 {
			fmt.Fprintln(w, "---")
		}
		if err := format.Encode(w, &list.Items[i]); err != nil {
			return err
		}
	}
	return nil
}
