package starter

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/output"
)

// withoutEmptyParts goes through JSON, because the usual converter garbles Karpenter's durations.
func withoutEmptyParts(object runtime.Object) (item unstructured.Unstructured, err error) {
	text, err := json.Marshal(object)
	if err == nil {
		err = item.UnmarshalJSON(text)
	}
	unstructured.RemoveNestedField(item.Object, "status")
	unstructured.RemoveNestedField(item.Object, "spec", "template", "metadata")
	return item, err
}

// Write prints the manifests as kubectl apply takes them: YAML documents under their notes, or a JSON List.
func (m Manifests) Write(w io.Writer, format output.Format) error {
	list := unstructured.UnstructuredList{}
	list.SetAPIVersion("v1")
	list.SetKind("List")
	for _, object := range []runtime.Object{&m.NodeClass, &m.NodePool} {
		item, err := withoutEmptyParts(object)
		if err != nil {
			return err
		}
		list.Items = append(list.Items, item)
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
