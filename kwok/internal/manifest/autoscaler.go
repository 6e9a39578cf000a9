package manifest

import (
	"cmp"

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
	workloads := map[string]Object{}
	for _, o := range applied {
		workloads[o.String()] = o
	}
	var found []Minimum
	for _, autoscaler := range all {
		if autoscaler.GetKind() != "HorizontalPodAutoscaler" {
			continue
		}
		least, _, _ := unstructured.NestedInt64(autoscaler.Object, "spec", "minReplicas")
		target := autoscaler.text("spec", "scaleTargetRef", "kind") + " " +
			cmp.Or(autoscaler.GetNamespace(), metav1.NamespaceDefault) + "/" + autoscaler.text("spec", "scaleTargetRef", "name")
		if workload, known := workloads[target]; known && (Minimum{workload, least}).Raises(workload) {
			found = append(found, Minimum{workload, least})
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
