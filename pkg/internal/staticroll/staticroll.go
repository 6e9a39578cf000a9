// Package staticroll decides when the roll of a static NodePool must wait. The provider and the plugin must agree on it.
//
// A static NodePool that has no room for one more node loses its drifted nodes before their replacements exist.
// Karpenter does not look whether those can be launched, and its budgets do not count one that is still booting.
package staticroll

import (
	"slices"

	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpcloud "sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/conditions"
)

// Wait says why no drifted node of a static NodePool may be removed now, or nothing if one may or none has drifted.
// The claims can be the whole cluster's, and the types are the NodePool's.
func Wait(pool *karpv1.NodePool, claims []karpv1.NodeClaim, types []*karpcloud.InstanceType) string {
	var own []*karpv1.NodeClaim
	for i := range claims {
		if claims[i].Labels[karpv1.NodePoolLabelKey] == pool.Name {
			own = append(own, &claims[i])
		}
	}
	if pool.Spec.Replicas == nil || !slices.ContainsFunc(own, isDrifted) {
		return ""
	}
	offered, launchable := offeringsOf(pool, types)
	count, replicas := int64(len(own)), *pool.Spec.Replicas
	limit, limited := pool.Spec.Limits[resources.Node]
	// A missing replica may be launched at any moment, and then counts towards the limit.
	if atLimit := limited && max(count, replicas) >= limit.Value(); launchable && !atLimit {
		return ""
	}
	switch {
	case !offered:
		return "no instance type is available for a replacement"
	case slices.ContainsFunc(own, isChanging), launchable && count < min(replicas, limit.Value()):
		return "there is no room for one more node, and the last replacement is not ready yet"
	}
	return ""
}

// offeringsOf reports whether a replacement can be launched at least once a node is gone, and whether it can be now.
func offeringsOf(pool *karpv1.NodePool, types []*karpcloud.InstanceType) (offered, launchable bool) {
	requirements := scheduling.NewNodeSelectorRequirementsWithMinValues(pool.Spec.Template.Spec.Requirements...)
	requirements.Add(scheduling.NewLabelRequirements(pool.Spec.Template.Labels).Values()...)
	for _, instanceType := range types {
		if requirements.Intersects(instanceType.Requirements) != nil {
			continue
		}
		available := instanceType.Offerings.Available().Compatible(requirements)
		if len(available.Launchable()) > 0 {
			return true, true
		}
		offered = offered || len(available) > 0
	}
	return offered, false
}

func isDrifted(claim *karpv1.NodeClaim) bool {
	return conditions.IsTrue(claim, karpv1.ConditionTypeDrifted)
}

// isChanging reports a node that is on its way in or out.
func isChanging(claim *karpv1.NodeClaim) bool {
	return !conditions.IsTrue(claim, karpv1.ConditionTypeInitialized) ||
		conditions.IsTrue(claim, karpv1.ConditionTypeDisruptionReason) || !claim.DeletionTimestamp.IsZero()
}
