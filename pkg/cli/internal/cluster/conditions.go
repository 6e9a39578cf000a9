package cluster

import (
	"cmp"
	"slices"
	"strings"

	"github.com/awslabs/operatorpkg/status"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

// Unready says why a NodeClass or a NodePool is not Ready, in the words of its failing conditions, or returns "".
func Unready(object status.Object) string {
	var reasons []string
	ready := status.Condition{Message: "the provider has not looked at it; see whether the provider runs"}
	for _, condition := range object.GetConditions() {
		switch {
		case condition.Type == status.ConditionReady:
			ready = condition
		case !condition.IsTrue() && condition.Message != "" && condition.Reason != "AwaitingReconciliation":
			reasons = append(reasons, condition.Type+": "+condition.Message)
		}
	}
	if ready.IsTrue() {
		return ""
	}
	return cmp.Or(strings.Join(reasons, "; "), ready.Message, ready.Reason)
}

// HasNodeClass reports whether an OxideNodeClass exists.
func (c Cluster) HasNodeClass(name string) bool {
	return slices.ContainsFunc(c.NodeClasses, func(class v1alpha1.OxideNodeClass) bool { return class.Name == name })
}
