package cloudprovider

import (
	"maps"

	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instance"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instancetype"
)

// variant is one way to launch a shape: what an offering stands for.
type variant struct {
	platform v1alpha1.CPUPlatform
	reserved bool
}

// variantsOf lists a NodeClass's variants, the preferred first.
func variantsOf(nodeClass *v1alpha1.OxideNodeClass) []variant {
	var reserved, onDemand []variant
	for _, platform := range platformsOf(nodeClass) {
		onDemand = append(onDemand, variant{platform: platform})
		if nodeClass.Spec.ReservedCapacity {
			reserved = append(reserved, variant{platform: platform, reserved: true})
		}
	}
	return append(reserved, onDemand...)
}

func (v variant) size(shape instancetype.Shape) instance.Size {
	return instance.Size{CPUs: shape.CPUs, Memory: shape.MemoryGiB * oxide.GiB, Platform: oxide.CPUPlatform(v.platform)}
}

func shapeOf(size instance.Size) instancetype.Shape {
	return instancetype.Shape{CPUs: size.CPUs, MemoryGiB: size.Memory / oxide.GiB}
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

// site is what the labels of all of a NodePool's nodes have in common.
type site struct {
	nodePool, region, zone string
}

// reservationID names the NodePool as well as the shape. Karpenter takes the least capacity among
// offerings that share an ID, and NodePools differ in their disks, rests and earmarks.
func (s site) reservationID(shape instancetype.Shape) string {
	return shape.Name() + "." + digest(s.nodePool)[:6]
}

// offeringLabels has an empty value for each label that such a node lacks.
func (s site) offeringLabels(shape instancetype.Shape, v variant) map[string]string {
	labels := map[string]string{
		corev1.LabelTopologyRegion:  s.region,
		corev1.LabelTopologyZone:    s.zone,
		v1alpha1.LabelCPUPlatform:   string(v.platform),
		karpv1.CapacityTypeLabelKey: karpv1.CapacityTypeOnDemand,
		v1alpha1.LabelReservationID: "",
	}
	if v.reserved {
		labels[karpv1.CapacityTypeLabelKey], labels[v1alpha1.LabelReservationID] = karpv1.CapacityTypeReserved, s.reservationID(shape)
	}
	return labels
}

func (s site) offeringRequirements(shape instancetype.Shape, v variant) scheduling.Requirements {
	requirements := scheduling.NewRequirements()
	for key, value := range s.offeringLabels(shape, v) {
		if value == "" {
			requirements.Add(scheduling.NewRequirement(key, corev1.NodeSelectorOpDoesNotExist))
		} else {
			requirements.Add(scheduling.NewRequirement(key, corev1.NodeSelectorOpIn, value))
		}
	}
	return requirements
}

func (s site) nodeLabels(shape instancetype.Shape, v variant) map[string]string {
	labels := s.offeringLabels(shape, v)
	maps.DeleteFunc(labels, func(_, value string) bool { return value == "" })
	maps.Copy(labels, shape.Labels())
	return labels
}
