package offering

import (
	"cmp"
	"maps"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpcloud "sigs.k8s.io/karpenter/pkg/cloudprovider"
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
	// expected is all that is kept of the instance types. Those take a megabyte, and hundreds of launches may queue.
	expected map[instancetype.Shape]nodeResources
}

type nodeResources struct{ capacity, allocatable corev1.ResourceList }

// pricedSize is a size at the price that Karpenter planned with.
type pricedSize struct {
	launchtemplate.Size
	price float64
}

func newChoice(claim *karpv1.NodeClaim, nodeClass *v1alpha1.OxideNodeClass, where topology, entries []instancetype.Entry,
	overlay func([]*karpcloud.InstanceType) ([]*karpcloud.InstanceType, error),
) (*Choice, error) {
	c := &Choice{
		nodeClass: nodeClass, topology: where, requirements: requirementsOf(claim.Spec.Requirements, claim.Labels),
		expected: map[instancetype.Shape]nodeResources{},
	}
	names, specs := c.requirements.Get(corev1.LabelInstanceTypeStable), specsOf(nodeClass)
	var shapes []instancetype.Shape
	var types []*karpcloud.InstanceType
	// No scheduler has checked a static NodePool's claim, and its node would drift at once and be launched again.
	inProject := accepts(c.requirements, where.typeLabels())
	for _, entry := range entries {
		if inProject && entry.Launchable && names.Has(entry.Name()) && accepts(c.requirements, entry.Labels()) {
			shapes, types = append(shapes, entry.Shape), append(types, instancetype.New(nodeClass, entry.Shape, where.offerings(entry, specs)))
		}
	}
	types, err := overlay(types)
	if err != nil {
		return nil, err
	}
	var sizes []pricedSize
	for i, shape := range shapes {
		c.expected[shape] = nodeResources{types[i].Capacity, types[i].Allocatable()}
		if fits(claim, types[i]) {
			sizes = append(sizes, c.sizesOf(shape, types[i].Offerings, specs)...)
		}
	}
	slices.SortStableFunc(sizes, func(a, b pricedSize) int { return cmp.Compare(a.price, b.price) })
	for _, size := range sizes {
		c.Sizes = append(c.Sizes, size.Size)
	}
	return c, nil
}

// sizesOf lists the platforms on which the claim accepts a shape.
func (c *Choice) sizesOf(shape instancetype.Shape, offerings karpcloud.Offerings, specs []offeringSpec) []pricedSize {
	var sizes []pricedSize
	ceiling := math.Inf(1)
	for _, platform := range platformsOf(c.nodeClass) {
		labels, accepted := c.offeringLabels(shape, platform)
		spec := offeringSpec{platform: platform, reserved: labels[karpv1.CapacityTypeLabelKey] == karpv1.CapacityTypeReserved}
		price := offerings[slices.Index(specs, spec)].Price
		if !accepted || price >= ceiling {
			continue
		}
		sizes = append(sizes, pricedSize{launchtemplate.NewSize(shape, platform), price})
		// Where no sled takes an instance that asks for no platform, none takes one that does.
		// So a platform is worth asking for only if an overlay has made it cheaper.
		if platform == anyPlatform {
			ceiling = price
		}
	}
	return sizes
}

// Resources are what a node of that size is expected to offer, with overlays applied.
func (c *Choice) Resources(size launchtemplate.Size) (capacity, allocatable corev1.ResourceList) {
	if expected, found := c.expected[size.Shape()]; found {
		return expected.capacity, expected.allocatable
	}
	// An earlier call made the instance, from another catalogue.
	instanceType := instancetype.New(c.nodeClass, size.Shape(), nil)
	return instanceType.Capacity, instanceType.Allocatable()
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

// fits ignores requests for resources that the type does not have. Only a claim made by hand lists such a type.
func fits(claim *karpv1.NodeClaim, instanceType *karpcloud.InstanceType) bool {
	allocatable := instanceType.Allocatable()
	requests := maps.Clone(claim.Spec.Resources.Requests)
	for name := range requests {
		if _, known := allocatable[name]; !known {
			delete(requests, name)
		}
	}
	return resources.Fits(requests, allocatable)
}
