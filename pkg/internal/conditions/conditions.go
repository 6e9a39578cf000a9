// Package conditions reads the conditions of Nodes and NodeClaims without changing them.
// A NodeClaim's own StatusConditions writes to it, which a cache's copy must be spared.
package conditions

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// TrueSince reports whether a claim's condition is true, and since when.
func TrueSince(claim *karpv1.NodeClaim, conditionType string) (time.Time, bool) {
	for _, condition := range claim.Status.Conditions {
		if condition.Type == conditionType && condition.IsTrue() {
			return condition.LastTransitionTime.Time, true
		}
	}
	return time.Time{}, false
}

// IsTrue reports whether a claim's condition is true.
func IsTrue(claim *karpv1.NodeClaim, conditionType string) bool {
	_, isTrue := TrueSince(claim, conditionType)
	return isTrue
}

// IsReady reports whether a Node is Ready.
func IsReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}
