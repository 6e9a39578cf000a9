package volumeset

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/utils/clock"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/conditions"
)

// overBudget says why the NodePool's disruption budget keeps a node for now, if it does.
//
// It counts a move until the new node is ready. Karpenter counts it only until the old one is gone, which here is
// before the boot, so a roll to an image that does not boot would take one node after another.
func overBudget(s *State, holder *karpv1.NodeClaim, clk clock.Clock) string {
	name, nodes, moving, allowed := holder.Labels[karpv1.NodePoolLabelKey], 0, 0, 1
	for i := range s.nodeClaims {
		if claim := &s.nodeClaims[i]; claim.Labels[karpv1.NodePoolLabelKey] == name && claim.DeletionTimestamp.IsZero() && isInitialized(claim) {
			nodes++
		}
	}
	at := slices.IndexFunc(s.pools, func(p pool) bool { return p.Name == name })
	for _, set := range s.sets {
		// Between a node that has failed to join and the next, a set has no NodeClaim.
		retrying := at >= 0 && failsToJoin(s.pools[at].nodeClass) && set.isHomeless() && slices.ContainsFunc(set.pods(), s.canRun)
		// A drain may be waiting for the very pod that is down here, so that pod does not wait for the drain.
		counts := isDisrupted(holder) || !set.isHomeless()
		if set.name != holder.Labels[Label] && counts && (retrying || set.isMovingIn(name)) {
			moving++
		}
	}
	if at >= 0 {
		allowed = s.pools[at].MustGetAllowedDisruptions(clk, nodes+moving, cmp.Or(DisruptionOf(holder), karpv1.DisruptionReasonDrifted))
	}
	// Karpenter has allowed this one already.
	if isDisrupted(holder) {
		allowed = max(allowed, 1)
	}
	if moving < allowed {
		return ""
	}
	return fmt.Sprintf("the NodePool's disruption budget allows %d, and %d other volume sets have no ready node yet", allowed, moving)
}

func isInitialized(claim *karpv1.NodeClaim) bool {
	return conditions.IsTrue(claim, karpv1.ConditionTypeInitialized)
}

func failsToJoin(nodeClass *v1alpha1.OxideNodeClass) bool {
	if nodeClass == nil || nodeClass.Status.Image == nil {
		return false
	}
	record := nodeClass.Status.ImageRecord(nodeClass.Status.Image.ID)
	return record != nil && record.Failures != nil
}

// isHomeless reports whether no node has the set or is coming for it.
func (s *set) isHomeless() bool {
	return !slices.ContainsFunc(s.nodeClaims, func(c *karpv1.NodeClaim) bool { return c.DeletionTimestamp.IsZero() })
}

// isMovingIn reports whether the set has no ready node, but one in the NodePool that is coming or going.
func (s *set) isMovingIn(nodePool string) bool {
	return !slices.ContainsFunc(s.holders(), isInitialized) &&
		slices.ContainsFunc(s.nodeClaims, func(c *karpv1.NodeClaim) bool { return c.Labels[karpv1.NodePoolLabelKey] == nodePool })
}
