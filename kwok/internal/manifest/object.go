package manifest

import (
	"cmp"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Object is one object from a manifest.
type Object struct {
	*unstructured.Unstructured
	// Source is its file and line.
	Source string
}

func (o Object) String() string {
	return o.GetKind() + " " + strings.TrimPrefix(o.GetNamespace()+"/"+o.GetName(), "/")
}

func (o Object) text(path ...string) string {
	text, _, _ := unstructured.NestedString(o.Object, path...) // What is not text counts as absent; the API server reports it.
	return text
}

// podSpec returns the object's own map, or nil if it has no pods.
func (o Object) podSpec() map[string]any {
	for _, path := range [][]string{{"spec"}, {"spec", "template", "spec"}} {
		value, _, _ := unstructured.NestedFieldNoCopy(o.Object, path...)
		if spec, _ := value.(map[string]any); spec["containers"] != nil {
			return spec
		}
	}
	return nil
}

// ServiceAccount returns the account that the object's pods run as, or "" if it has no pods.
func (o Object) ServiceAccount() string {
	spec := o.podSpec()
	if spec == nil {
		return ""
	}
	name, _ := spec["serviceAccountName"].(string)
	legacyName, _ := spec["serviceAccount"].(string)
	return cmp.Or(name, legacyName, "default")
}
