package launchtemplate

import (
	"maps"
	"strconv"

	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/bootstrap"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/drift"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instancetype"
)

// annotationStorage is the GiB of all of a node's disks, which is what removing it gives back.
const annotationStorage = v1alpha1.Group + "/storage"

// AnnotationAwaitsStart is on a claim that has a provider ID although the rack has not yet started its instance.
// Its value is when the start was queued.
const AnnotationAwaitsStart = v1alpha1.Group + "/awaits-start"

// Node describes a claim's node to the bootstrap. It takes over labels, which are those of the chosen offering.
func Node(nodeClass *v1alpha1.OxideNodeClass, claim *karpv1.NodeClaim, owner ownership.Mark, size Size, labels map[string]string) bootstrap.Node {
	maps.Copy(labels, claim.Labels)
	node := bootstrap.Node{Name: owner.InstanceName(), Labels: labels, Kubelet: instancetype.Kubelet(nodeClass, size.Shape())}
	for i := range nodeClass.Spec.DataDisks {
		node.DiskSerials = append(node.DiskSerials, ownership.DiskSerial(owner.DataDiskName(i)))
	}
	return node
}

// Annotations record on a claim what its instance was made from.
func (t *Template) Annotations(nodeClass *v1alpha1.OxideNodeClass, launched oxide.Instance) map[string]string {
	origin := OriginOf(launched)
	annotations := drift.Annotations(nodeClass, origin.SubnetID)
	annotations[v1alpha1.AnnotationImageID] = origin.ImageID
	annotations[annotationStorage] = strconv.FormatInt(t.Need(SizeOf(launched)).Storage/oxide.GiB, 10)
	// An instance that was made before the NodeClass changed must drift, and any other hash sees to that.
	if origin.Hash != t.Hash {
		annotations[v1alpha1.AnnotationHash] = origin.Hash
	}
	return annotations
}

// StorageOf returns the bytes of a launched claim's disks, or zero for a claim that does not say.
func StorageOf(claim *karpv1.NodeClaim) int64 {
	gib, _ := strconv.ParseInt(claim.Annotations[annotationStorage], 10, 32)
	return gib * oxide.GiB
}

// NodePoolOf returns the mark of a claim's NodePool. It has no UID for a claim made by hand.
func NodePoolOf(claim *karpv1.NodeClaim, clusterID string) ownership.Mark {
	for _, owner := range claim.OwnerReferences {
		if owner.Kind == string(ownership.NodePool) {
			return ownership.Mark{Cluster: clusterID, Kind: ownership.NodePool, Name: owner.Name, UID: owner.UID}
		}
	}
	return ownership.Mark{}
}
