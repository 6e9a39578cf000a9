package offering

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/conditions"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instancetype"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/launchtemplate"
)

// nodePoolUsage is what one NodePool's nodes have of the rack.
type nodePoolUsage struct {
	shapes []instancetype.Shape
	// storage holds the bytes of each node's disks.
	storage []int64
	// launched is when the newest node was.
	launched time.Time
}

// freedStorage is the storage that a replacement, which needs so much, can count on from the node it replaces.
// Several nodes may be replaced at once, so disks that grow must have room to grow on every node.
func (u nodePoolUsage) freedStorage(need int64) int64 {
	if len(u.storage) == 0 {
		return need
	}
	var growth int64
	for _, has := range u.storage {
		growth += max(need-has, 0)
	}
	if growth > 0 {
		return need - growth
	}
	return slices.Min(u.storage)
}

func usageOf(claims []karpv1.NodeClaim) map[string]nodePoolUsage {
	byNodePool := map[string]nodePoolUsage{}
	for i := range claims {
		claim := &claims[i]
		shape, err := instancetype.ParseShape(claim.Labels[corev1.LabelInstanceTypeStable])
		if err != nil {
			continue
		}
		nodePool := claim.Labels[karpv1.NodePoolLabelKey]
		u := byNodePool[nodePool]
		if !slices.Contains(u.shapes, shape) {
			u.shapes = append(u.shapes, shape)
		}
		if storage := launchtemplate.StorageOf(claim); storage > 0 {
			u.storage = append(u.storage, storage)
		}
		at, launched := conditions.TrueSince(claim, karpv1.ConditionTypeLaunched)
		if launched && at.After(u.launched) && claim.Annotations[launchtemplate.AnnotationAwaitsStart] == "" {
			u.launched = at
		}
		byNodePool[nodePool] = u
	}
	return byNodePool
}
