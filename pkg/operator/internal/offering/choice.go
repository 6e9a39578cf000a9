package offering

import (
	"maps"

	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instancetype"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/launchtemplate"
)

// Choice is the offerings that satisfy one NodeClaim.
type Choice struct {
	// Sizes are cheapest first. The launch takes the first that has room when its quota is assumed.
	Sizes []launchtemplate.Size

	nodeClass    *v1alpha1.OxideNodeClass
	topology     topology
	requirements scheduling.Requirements
}

func newChoice(claim *karpv1.NodeClaim, nodeClass *v1alpha1.OxideNodeClass, where topology, entries []instancetype.Entry) *Choice {
	c := &Choice{nodeClass: nodeClass, topology: where, requirements: requirementsOf(claim.Spec.Requirements, claim.Labels)}
	names := c.requirements.Get(corev1.LabelInstanceTypeStable)
	for _, entry := range entries {
		shape := entry.Shape
		if !entry.Launchable || !names.Has(shape.Name()) || !accepts(c.requirements, shape.Labels()) || !accepts(c.requirements, where.typeLabels()) || !fits(claim, nodeClass, shape) {
			continue
		}
		for _, platform := range platformsOf(nodeClass) {
			if _, accepted := c.offeringLabels(shape, platform); accepted {
				c.Sizes = append(c.Sizes, launchtemplate.NewSize(shape, platform))
				// Where no sled takes an instance that asks for no platform, none takes one that does.
				if platform == anyPlatform {
					break
				}
			}
		}
	}
	return c
}

// Labels are those of the claim's node, if it has that size.
func (c *Choice) Labels(size launchtemplate.Size) map[string]string {
	labels, _ := c.offeringLabels(size.Shape(), v1alpha1.CPUPlatform(size.Platform))
	maps.DeleteFunc(labels, func(_, value string) bool { return value == "" })
	maps.Copy(labels, size.Shape().Labels())
	maps.Copy(labels, c.topology.typeLabels())
	return labels
}

// offeringLabels prefers reserved capacity, and reports whether the claim accepts either kind.
func (c *Choice) offeringLabels(shape instancetype.Shape, platform v1alpha1.CPUPlatform) (map[string]string, bool) {
	if c.nodeClass.Spec.ReservedCapacity {
		if reserved := c.topology.offeringLabels(shape, offeringSpec{platform: platform, reserved: true}); accepts(c.requirements, reserved) {
			return reserved, true
		}
	}
	onDemand := c.topology.offeringLabels(shape, offeringSpec{platform: platform})
	return onDemand, accepts(c.requirements, onDemand)
}

// fits ignores requests for resources that no shape has, such as those that a NodeOverlay adds.
func fits(claim *karpv1.NodeClaim, nodeClass *v1alpha1.OxideNodeClass, shape instancetype.Shape) bool {
	allocatable := instancetype.New(nodeClass, shape, nil).Allocatable()
	requests := maps.Clone(claim.Spec.Resources.Requests)
	for name := range requests {
		if _, known := allocatable[name]; !known {
			delete(requests, name)
		}
	}
	return resources.Fits(requests, allocatable)
}
