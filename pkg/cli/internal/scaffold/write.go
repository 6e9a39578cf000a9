package scaffold

import (
	"encoding/json"
	"errors"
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
	if metadata, _, _ := unstructured.NestedMap(item.Object, "spec", "template", "metadata"); len(metadata) == 0 {
		unstructured.RemoveNestedField(item.Object, "spec", "template", "metadata")
	}
	return item, err
}

// Write prints the manifests under their notes.
func (m Manifests) Write(w io.Writer, format output.Format) error {
	class, classErr := withoutEmptyParts(&m.NodeClass)
	pool, poolErr := withoutEmptyParts(&m.NodePool)
	if err := errors.Join(classErr, poolErr); err != nil {
		return err
	}
	return format.WriteObjects(w, []*unstructured.Unstructured{&class, &pool}, slices.Concat(m.Notes, m.Warnings)...)
}
