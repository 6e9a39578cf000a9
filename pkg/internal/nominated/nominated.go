// Package nominated has the taint that keeps a new node for the pods that Karpenter nominated for it.
package nominated

import (
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/karpenter/pkg/scheduling"
)

// TaintKey is the taint's key.
const TaintKey = "karpenter.k8s.oxide/nominated"

// Taint is that of one NodeClaim's node. The claim's name could be too long for a value.
func Taint(claim types.UID) corev1.Taint {
	return corev1.Taint{Key: TaintKey, Value: string(claim), Effect: corev1.TaintEffectNoSchedule}
}

// IsTaint reports whether a taint is that of any claim.
func IsTaint(taint corev1.Taint) bool { return taint.Key == TaintKey }

// OwnTolerations leaves out the one for the taint, which would make the replicas on each node a kind of their own.
func OwnTolerations(pod *corev1.Pod) []corev1.Toleration {
	isOurs := func(t corev1.Toleration) bool { return t.Key == TaintKey && t.Operator == corev1.TolerationOpEqual }
	if !slices.ContainsFunc(pod.Spec.Tolerations, isOurs) {
		return pod.Spec.Tolerations
	}
	return slices.DeleteFunc(slices.Clone(pod.Spec.Tolerations), isOurs)
}

// Obstacle names a DaemonSet that the taint would keep from making a node ready, and says what to do. It is empty if
// there is none. Such a DaemonSet tolerates a taint of a node that is starting, as a CNI's does, but not this one.
func Obstacle(daemonSets []appsv1.DaemonSet, startupTaints []corev1.Taint) string {
	starting := append(slices.Clone(startupTaints), corev1.Taint{Key: corev1.TaintNodeNotReady, Effect: corev1.TaintEffectNoSchedule})
	var first string
	for i := range daemonSets {
		daemonSet := &daemonSets[i]
		tolerates := func(taint corev1.Taint) bool {
			return scheduling.Taints{taint}.Tolerates(daemonSet.Spec.Template.Spec.Tolerations) == nil
		}
		if name := daemonSet.Namespace + "/" + daemonSet.Name; slices.ContainsFunc(starting, tolerates) && !tolerates(Taint("any")) && (first == "" || name < first) {
			first = name
		}
	}
	if first == "" {
		return ""
	}
	return fmt.Sprintf("DaemonSet %s runs on nodes that are not ready yet, and does not tolerate the taint %s. Give it the toleration {key: %[2]s, operator: Exists}.", first, TaintKey)
}
