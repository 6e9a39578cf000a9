// Package undecodable keeps one stored OxideNodeClass from hiding all the others.
//
// Earlier CRDs admitted values that Go cannot decode, such as the quantity 1e1.5, or cannot compute with, such as
// 1e999999999. client-go decodes a list as a whole and drops a watch at its first error, so one such object stops an
// informer for good. controller-runtime has no hook for decoding, and an UnmarshalJSON method would take errors and
// strict decoding from all who import the types. So the values are taken out of the API server's replies.
//
// What was taken from a spec is named in v1alpha1.AnnotationUndecodable. Such a copy may be patched but never updated,
// which would store it.
package undecodable

import (
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

// filterReply takes a NodeClass, a list of them, or a watch's event.
func filterReply(value any) {
	reply, _ := value.(map[string]any)
	if object, isEvent := reply["object"]; isEvent {
		filterReply(object)
	}
	items, _ := reply["items"].([]any)
	for _, item := range items {
		filterReply(item)
	}
	if reply["kind"] == v1alpha1.Kind {
		filterNodeClass(reply)
	}
}

func filterNodeClass(object map[string]any) {
	var faults faults
	if object["spec"] = faults.filter(object["spec"], reflect.TypeFor[v1alpha1.OxideNodeClassSpec](), "spec"); len(faults) > 0 {
		slices.Sort(faults)
		message := strings.Join(faults, "; ") + ". Correct it with kubectl edit."
		// This fails only for annotations that are not a map, which the API server does not store.
		_ = unstructured.SetNestedField(object, message, "metadata", "annotations", v1alpha1.AnnotationUndecodable)
	}
	// The provider works out again a part of the status that is missing.
	status, _ := object["status"].(map[string]any)
	for field := range reflect.TypeFor[v1alpha1.OxideNodeClassStatus]().Fields() {
		faults = nil
		if faults.filter(status[jsonName(field)], field.Type, "status"); len(faults) > 0 {
			delete(status, jsonName(field))
		}
	}
}

// faults describes the values that were taken out.
type faults []string

// filter returns a JSON value with null in place of each part that does not fit its Go type.
func (f *faults) filter(value any, t reflect.Type, path string) any {
	switch members := value.(type) {
	case nil:
		return nil
	case map[string]any:
		if f.filterObject(members, t, path) {
			return value
		}
	case []any:
		if t.Kind() == reflect.Slice {
			for i := range members {
				members[i] = f.filter(members[i], t.Elem(), fmt.Sprintf("%s[%d]", path, i))
			}
			return value
		}
	}
	text, _ := json.Marshal(value) // It came from JSON.
	if cause := refusal(text, t); cause != "" {
		*f = append(*f, fmt.Sprintf("%s is %.40s, which %s", path, text, cause))
		return nil
	}
	return value
}

// filterObject reports whether the type is one that a JSON object decodes into.
func (f *faults) filterObject(members map[string]any, t reflect.Type, path string) bool {
	switch t = pointee(t); {
	case t.Kind() == reflect.Map:
		for key, member := range members {
			// Not every type decodes from null.
			if members[key] = f.filter(member, t.Elem(), path+"."+key); members[key] == nil {
				delete(members, key)
			}
		}
	case t.Kind() == reflect.Struct && !reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]()):
		for field := range t.Fields() {
			if key := jsonName(field); members[key] != nil {
				members[key] = f.filter(members[key], field.Type, path+"."+key)
			}
		}
	default:
		return false
	}
	return true
}

// A quantity is written out in full to be rounded or compared, so its digits must be few. The CRD has the same limits.
const maxQuantityLength = 128

var hugeExponent = regexp.MustCompile(`[eE][+-]?0*[1-9][0-9]{3}`)

func refusal(text []byte, t reflect.Type) (cause string) {
	isQuantity := pointee(t) == reflect.TypeFor[resource.Quantity]()
	switch {
	case isQuantity && (len(text) > maxQuantityLength+len(`""`) || hugeExponent.Match(text)):
		return "has too many digits"
	case json.Unmarshal(text, reflect.New(t).Interface()) == nil:
		return ""
	case isQuantity:
		return "is not a quantity such as 500m or 1Gi"
	}
	return "is not a valid " + strings.ToLower(pointee(t).Name())
}

func pointee(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

func jsonName(field reflect.StructField) string {
	name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
	return name
}
