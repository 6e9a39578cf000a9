package scaffold

import (
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/volumeset"
)

// optIn makes the NodePool one whose nodes can have volumes.
func (m *Manifests) optIn() error {
	if problem := volumeset.NodeClassProblem(&m.NodeClass, 1); problem.Exists() {
		return problem
	}
	spec := &m.NodePool.Spec
	spec.Template.Spec.Requirements = append(spec.Template.Spec.Requirements,
		karpv1.NodeSelectorRequirementWithMinValues{Key: volumeset.Label, Operator: corev1.NodeSelectorOpExists},
		karpv1.NodeSelectorRequirementWithMinValues{
			Key: karpv1.CapacityTypeLabelKey, Operator: corev1.NodeSelectorOpIn, Values: []string{karpv1.CapacityTypeOnDemand, karpv1.CapacityTypeReserved},
		})
	spec.Disruption.ConsolidationPolicy = karpv1.ConsolidationPolicyWhenEmpty
	m.Notes = append(m.Notes,
		"The requirement "+volumeset.Label+" opts in to volumes. The provider's chart needs volumes.enabled.",
		"Only empty nodes are consolidated, since each move costs a volume's pod a boot.",
		"Keep the capacity type reserved allowed: on a full rack, a roll needs it.")
	return nil
}
