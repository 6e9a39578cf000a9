package manifest

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Minimum is the number of pods that an autoscaler gives a workload whatever its metrics say.
type Minimum struct {
	Workload Object
	Replicas int64
}

// minimums finds the workloads that ask for fewer pods than their HorizontalPodAutoscaler allows.
func minimums(all, applied []Object) []Minimum {
	var found []Minimum
	for _, autoscaler := range all {
		if autoscaler.GetKind() != "HorizontalPodAutoscaler" {
			continue
		}
		least, _, _ := unstructured.NestedInt64(autoscaler.Object, "spec", "minReplicas")
		target := autoscaler.text("spec", "scaleTargetRef", "kind") + " " +
			cmp.Or(autoscaler.GetNamespace(), metav1.NamespaceDefault) + "/" + autoscaler.text("spec", "scaleTargetRef", "name")
		for _, workload := range slices.Backward(applied) {
			if workload.String() != target {
				continue
			}
			if minimum := (Minimum{workload, least}); minimum.Raises(workload) {
				found = append(found, minimum)
			}
			break
		}
	}
	return found
}

// Raises reports whether the autoscaler would add pods to the workload in this state. It leaves one alone that is scaled to zero.
func (m Minimum) Raises(workload Object) bool {
	replicas, given, _ := unstructured.NestedInt64(workload.Object, "spec", "replicas")
	if !given {
		replicas = 1
	}
	return replicas > 0 && replicas < m.Replicas
}
