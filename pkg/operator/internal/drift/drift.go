// Package drift records what a node was launched with, and tells when its NodeClass asks for something else.
//
// Karpenter replaces any node for which IsDrifted gives a reason (pkg/controllers/nodeclaim/disruption/drift.go), so a
// wrong answer rolls a whole cluster. At launch a claim is annotated with hashes of the NodeClass's spec and of what
// that resolved to, and it drifts when one differs. The hashes are versioned, so that an upgrade replaces no node.
package drift

import (
	"maps"
	"slices"

	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

// The reasons for which a node is replaced.
const (
	NodeClass  cloudprovider.DriftReason = "NodeClassDrift"
	Image      cloudprovider.DriftReason = "ImageDrift"
	Subnet     cloudprovider.DriftReason = "SubnetDrift"
	Dependency cloudprovider.DriftReason = "DependencyDrift"
	Volumes    cloudprovider.DriftReason = "VolumeDrift"
)

// Annotations are what a claim that is launched now, in the given subnet, must carry.
func Annotations(nodeClass *v1alpha1.OxideNodeClass, subnetID string) map[string]string {
	annotations := Hashes(nodeClass)
	annotations[v1alpha1.AnnotationSubnetID] = subnetID
	if image := nodeClass.Status.Image; image != nil {
		annotations[v1alpha1.AnnotationImageID] = image.ID
	}
	return annotations
}

// Hashes are the annotations that depend on HashVersion.
func Hashes(nodeClass *v1alpha1.OxideNodeClass) map[string]string {
	return map[string]string{
		v1alpha1.AnnotationHashVersion:  HashVersion,
		v1alpha1.AnnotationHash:         SpecHash(nodeClass),
		v1alpha1.AnnotationResolvedHash: resolvedHash(&nodeClass.Status),
	}
}

// Reason says why a claim should be replaced, or nothing. What is not known is never drift.
func Reason(nodeClass *v1alpha1.OxideNodeClass, claim *karpv1.NodeClaim) cloudprovider.DriftReason {
	if !CanReplace(nodeClass) {
		return ""
	}
	differs := func(key, want string) bool {
		return claim.Annotations[key] != "" && claim.Annotations[key] != want
	}
	sameVersion := claim.Annotations[v1alpha1.AnnotationHashVersion] == HashVersion
	switch {
	case sameVersion && differs(v1alpha1.AnnotationHash, SpecHash(nodeClass)):
		return NodeClass
	case differs(v1alpha1.AnnotationImageID, nodeClass.Status.Image.ID):
		return Image
	case subnetDrifted(&nodeClass.Status, claim.Annotations[v1alpha1.AnnotationSubnetID]):
		return Subnet
	case sameVersion && differs(v1alpha1.AnnotationResolvedHash, resolvedHash(&nodeClass.Status)):
		return Dependency
	}
	return ""
}

// CanReplace is false while a replacement is in doubt. No claim drifts then: on a full rack it would be removed first.
func CanReplace(nodeClass *v1alpha1.OxideNodeClass) bool {
	status := &nodeClass.Status
	return nodeClass.IsResolved() && status.Image != nil && !status.Image.Fallback && !status.ImageRecord(status.Image.ID).IsDistrusted()
}

func subnetDrifted(status *v1alpha1.OxideNodeClassStatus, id string) bool {
	return id != "" && len(status.Subnets) > 0 &&
		!slices.ContainsFunc(status.Subnets, func(subnet v1alpha1.ResolvedSubnet) bool { return subnet.ID == id })
}

// Migrate returns the annotations that bring a claim to this HashVersion, or nil if it needs none.
// A hash that already differed from the one on the NodeClass is left, so that the claim stays drifted.
func Migrate(nodeClass *v1alpha1.OxideNodeClass, claim *karpv1.NodeClaim) map[string]string {
	version := claim.Annotations[v1alpha1.AnnotationHashVersion]
	if version == "" || version == HashVersion {
		return nil
	}
	annotations := Hashes(nodeClass)
	if nodeClass.Annotations[v1alpha1.AnnotationHashVersion] == version {
		maps.DeleteFunc(annotations, func(key, _ string) bool { return claim.Annotations[key] != nodeClass.Annotations[key] })
	}
	return annotations
}
