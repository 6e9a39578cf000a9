package cloudprovider

import (
	"maps"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/bootstrap"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/drift"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instance"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instancetype"
)

// order is one NodeClaim, read against its NodeClass.
type order struct {
	claim        *karpv1.NodeClaim
	nodeClass    *v1alpha1.OxideNodeClass
	site         site
	template     *instance.Template
	requirements scheduling.Requirements
}

func newOrder(claim *karpv1.NodeClaim, nodeClass *v1alpha1.OxideNodeClass, where site, template *instance.Template) *order {
	requirements := scheduling.NewNodeSelectorRequirementsWithMinValues(claim.Spec.Requirements...)
	requirements.Add(scheduling.NewLabelRequirements(claim.Labels).Values()...)
	return &order{claim: claim, nodeClass: nodeClass, site: where, template: template, requirements: requirements}
}

// sizes lists what would satisfy the claim, cheapest first.
func (o *order) sizes(entries []instancetype.Entry) []instance.Size {
	var sizes []instance.Size
	names := o.requirements.Get(corev1.LabelInstanceTypeStable)
	for _, entry := range entries {
		shape := entry.Shape
		if !entry.Launchable || !names.Has(shape.Name()) || !accepts(o.requirements, shape.Labels()) || !o.holdsRequests(shape) {
			continue
		}
		for _, platform := range platformsOf(o.nodeClass) {
			if v, ok := o.variant(shape, platform); ok {
				sizes = append(sizes, v.size(shape))
				// Where no sled takes an instance that asks for no platform, none takes one that does.
				if platform == anyPlatform {
					break
				}
			}
		}
	}
	return sizes
}

// variant prefers reserved capacity, and reports whether the claim accepts either kind.
func (o *order) variant(shape instancetype.Shape, platform v1alpha1.CPUPlatform) (variant, bool) {
	reserved := variant{platform: platform, reserved: true}
	if o.nodeClass.Spec.ReservedCapacity && accepts(o.requirements, o.site.offeringLabels(shape, reserved)) {
		return reserved, true
	}
	onDemand := variant{platform: platform}
	return onDemand, accepts(o.requirements, o.site.offeringLabels(shape, onDemand))
}

// holdsRequests ignores resources that no shape has, such as those that a NodeOverlay adds.
func (o *order) holdsRequests(shape instancetype.Shape) bool {
	allocatable := instancetype.New(o.nodeClass, shape, nil).Allocatable()
	requests := maps.Clone(o.claim.Spec.Resources.Requests)
	for name := range requests {
		if _, known := allocatable[name]; !known {
			delete(requests, name)
		}
	}
	return resources.Fits(requests, allocatable)
}

func (o *order) labels(size instance.Size) map[string]string {
	v, _ := o.variant(shapeOf(size), v1alpha1.CPUPlatform(size.Platform))
	return o.site.nodeLabels(shapeOf(size), v)
}

// node describes the claim's node to the bootstrap.
func (o *order) node(owner ownership.Mark, size instance.Size) bootstrap.Node {
	node := bootstrap.Node{Name: owner.InstanceName(), Labels: o.labels(size), Kubelet: instancetype.Kubelet(o.nodeClass, shapeOf(size))}
	maps.Copy(node.Labels, o.claim.Labels)
	for i := range o.nodeClass.Spec.DataDisks {
		node.DiskSerials = append(node.DiskSerials, ownership.DiskSerial(owner.DataDiskName(i)))
	}
	return node
}

// fulfilled is what Karpenter copies onto the claim.
func (o *order) fulfilled(launched oxide.Instance) *karpv1.NodeClaim {
	size, origin := instance.SizeOf(launched), instance.OriginOf(launched)
	annotations := drift.Annotations(o.nodeClass, origin.SubnetID)
	annotations[v1alpha1.AnnotationImageID] = origin.ImageID
	annotations[annotationStorage] = strconv.FormatInt(o.template.Need(size).Storage/oxide.GiB, 10)
	// An instance that was made before the NodeClass changed must drift, and any other hash sees to that.
	if origin.Hash != o.template.Hash {
		annotations[v1alpha1.AnnotationHash] = origin.Hash
	}
	instanceType := instancetype.New(o.nodeClass, shapeOf(size), nil)
	return &karpv1.NodeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: o.claim.Name, Labels: o.labels(size), Annotations: annotations},
		Status: karpv1.NodeClaimStatus{
			ProviderID:  ownership.ProviderID(launched.ID),
			ImageID:     origin.ImageID,
			Capacity:    instanceType.Capacity,
			Allocatable: instanceType.Allocatable(),
		},
	}
}
