package offering

import (
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpcloud "sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instancetype"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/launchtemplate"
)

// offeringSpec is one way to launch a shape: what an offering stands for.
type offeringSpec struct {
	platform v1alpha1.CPUPlatform
	reserved bool
}

// specsOf lists the ways to launch a NodeClass's shapes, the preferred first.
func specsOf(nodeClass *v1alpha1.OxideNodeClass) []offeringSpec {
	var reserved, onDemand []offeringSpec
	for _, platform := range platformsOf(nodeClass) {
		onDemand = append(onDemand, offeringSpec{platform: platform})
		if nodeClass.Spec.ReservedCapacity {
			reserved = append(reserved, offeringSpec{platform: platform, reserved: true})
		}
	}
	return append(reserved, onDemand...)
}

// reserving turns reservedCapacity on for a NodePool that takes volumes. Their node always goes before its replacement
// can start, so there is no downtime to opt in to, and without it a full rack would never roll.
func reserving(nodeClass *v1alpha1.OxideNodeClass, takesVolumes bool) *v1alpha1.OxideNodeClass {
	if !takesVolumes {
		return nodeClass
	}
	changed := *nodeClass
	changed.Spec.ReservedCapacity = true
	return &changed
}

// anyPlatform requires nothing of the sled. Such a node has no platform label.
const anyPlatform v1alpha1.CPUPlatform = ""

// platformsOf lists the CPU platforms that a NodeClass's nodes can have, the one that fits the most sleds first.
func platformsOf(nodeClass *v1alpha1.OxideNodeClass) []v1alpha1.CPUPlatform {
	if pinned := nodeClass.Spec.CPUPlatform; pinned != "" {
		return []v1alpha1.CPUPlatform{pinned}
	}
	return []v1alpha1.CPUPlatform{anyPlatform, v1alpha1.CPUPlatformMilan, v1alpha1.CPUPlatformTurinV2, v1alpha1.CPUPlatformTurin}
}

// requirementsOf joins the requirements and the labels of a NodeClaim, or of a NodePool's template.
func requirementsOf(required []karpv1.NodeSelectorRequirementWithMinValues, labels map[string]string) scheduling.Requirements {
	requirements := scheduling.NewNodeSelectorRequirementsWithMinValues(required...)
	requirements.Add(scheduling.NewLabelRequirements(labels).Values()...)
	return requirements
}

// AllowsCapacityType reports whether a NodePool's nodes may be of a capacity type.
func AllowsCapacityType(nodePool *karpv1.NodePool, capacityType string) bool {
	return requirementsOf(nodePool.Spec.Template.Spec.Requirements, nodePool.Spec.Template.Labels).Get(karpv1.CapacityTypeLabelKey).Has(capacityType)
}

// accepts reports whether requirements allow each of the labels, where an empty value is a label left unset.
func accepts(requirements scheduling.Requirements, labels map[string]string) bool {
	for key, value := range labels {
		requirement, set := requirements[key]
		if !set {
			continue
		}
		allowsUnset := requirement.Operator() == corev1.NodeSelectorOpNotIn || requirement.Operator() == corev1.NodeSelectorOpDoesNotExist
		if (value == "" && !allowsUnset) || (value != "" && !requirement.Has(value)) {
			return false
		}
	}
	return true
}

// topology is what the labels of all of a NodePool's nodes have in common.
type topology struct {
	nodePool, region, zone, project string
}

// typeLabels are those of the CCM that are not in the offerings. A node drifts once no offering matches its labels,
// and renaming the project must not replace every node.
func (t topology) typeLabels() map[string]string {
	return map[string]string{v1alpha1.LabelProject: t.project}
}

// reservationID names the NodePool as well as the shape. Karpenter takes the least capacity among
// offerings that share an ID, and NodePools differ in their disks, back-offs and holds.
func (t topology) reservationID(shape instancetype.Shape) string {
	return shape.Name() + "." + launchtemplate.Digest(t.nodePool)[:6]
}

// offeringLabels has an empty value for each label that such a node lacks.
func (t topology) offeringLabels(shape instancetype.Shape, spec offeringSpec) map[string]string {
	labels := map[string]string{
		corev1.LabelTopologyRegion:  t.region,
		corev1.LabelTopologyZone:    t.zone,
		v1alpha1.LabelCPUPlatform:   string(spec.platform),
		karpv1.CapacityTypeLabelKey: karpv1.CapacityTypeOnDemand,
		v1alpha1.LabelReservationID: "",
	}
	if spec.reserved {
		labels[karpv1.CapacityTypeLabelKey], labels[v1alpha1.LabelReservationID] = karpv1.CapacityTypeReserved, t.reservationID(shape)
	}
	return labels
}

// offerings has one for each spec, none of them available.
func (t topology) offerings(entry instancetype.Entry, specs []offeringSpec) karpcloud.Offerings {
	offerings := make(karpcloud.Offerings, len(specs))
	for i, spec := range specs {
		offerings[i] = &karpcloud.Offering{Requirements: t.offeringRequirements(entry.Shape, spec), Price: entry.Price}
	}
	return offerings
}

func (t topology) offeringRequirements(shape instancetype.Shape, spec offeringSpec) scheduling.Requirements {
	requirements := scheduling.NewRequirements()
	for key, value := range t.offeringLabels(shape, spec) {
		if value == "" {
			requirements.Add(scheduling.NewRequirement(key, corev1.NodeSelectorOpDoesNotExist))
		} else {
			requirements.Add(scheduling.NewRequirement(key, corev1.NodeSelectorOpIn, value))
		}
	}
	return requirements
}
