package manifest

import (
	"fmt"
	"maps"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// serverFields lists, by kind, the fields that the cluster an object was exported from filled in.
var serverFields = map[string][]string{
	"": {
		"status", "metadata.uid", "metadata.resourceVersion", "metadata.generation", "metadata.creationTimestamp",
		"metadata.managedFields", "metadata.ownerReferences", "metadata.finalizers", "metadata.generateName", "metadata.selfLink",
	},
	"Pod":                   {"spec.nodeName", "spec.priority", "spec.preemptionPolicy", "spec.overhead", "spec.ephemeralContainers"},
	"Service":               {"spec.clusterIP", "spec.clusterIPs", "spec.healthCheckNodePort"},
	"PersistentVolumeClaim": {"spec.volumeName", "metadata.annotations"},
	// The pods of a paused Deployment keep running, but a new cluster would never make them.
	"Deployment": {"spec.paused"},
	"Job":        {"spec.selector", "spec.manualSelector"},
}

// sanitize turns an exported object back into one that a new cluster accepts.
func sanitize(o Object) {
	for _, kind := range []string{"", o.GetKind()} {
		for _, path := range serverFields[kind] {
			unstructured.RemoveNestedField(o.Object, strings.Split(path, ".")...)
		}
	}
	if o.GetKind() == "Job" {
		for _, label := range []string{batchv1.ControllerUidLabel, "controller-uid"} {
			unstructured.RemoveNestedField(o.Object, "metadata", "labels", label)
			unstructured.RemoveNestedField(o.Object, "spec", "template", "metadata", "labels", label)
		}
	}
	unstructured.RemoveNestedField(o.Object, "metadata", "annotations", corev1.LastAppliedConfigAnnotation)
	dropNulls(o.Object)
	dropRepeats(o.podSpec())
}

// dropNulls removes keys with no value, which templates leave behind and kubectl create ignores.
func dropNulls(value any) {
	switch value := value.(type) {
	case map[string]any:
		maps.DeleteFunc(value, func(_ string, child any) bool { return child == nil })
		for _, child := range value {
			dropNulls(child)
		}
	case []any:
		for _, child := range value {
			dropNulls(child)
		}
	}
}

// listKeys gives, for each list of a pod, the fields that tell its items apart.
var listKeys = map[string][]string{
	"env": {"name"}, "ports": {"containerPort", "protocol"}, "imagePullSecrets": {"name"}, "hostAliases": {"ip"},
}

// dropRepeats keeps one of the items that share a key. Helm and kubectl create accept them, so charts and clusters
// have them, but a server-side apply does not.
func dropRepeats(fields map[string]any) {
	for name, value := range fields {
		items, _ := value.([]any)
		if keys := listKeys[name]; keys != nil && len(items) > 0 {
			fields[name] = withoutRepeats(items, keys)
		}
		for _, item := range items {
			if child, ok := item.(map[string]any); ok {
				dropRepeats(child)
			}
		}
	}
}

func withoutRepeats(items []any, keys []string) []any {
	var kept []any
	positions := map[string]int{}
	for _, item := range items {
		fields, _ := item.(map[string]any)
		key := ""
		for _, name := range keys {
			value := fields[name]
			if name == "protocol" && value == nil {
				value = corev1.ProtocolTCP
			}
			key += fmt.Sprintln(value)
		}
		switch i, repeated := positions[key]; {
		case !repeated:
			positions[key], kept = len(kept), append(kept, item)
		case fields["hostPort"] != nil: // Only this bears on where the pod fits.
			kept[i] = item
		}
	}
	return kept
}
