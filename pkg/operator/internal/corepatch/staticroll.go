package corepatch

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpcloud "sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/events"
	"sigs.k8s.io/karpenter/pkg/operator/injection"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/nodepoolcheck"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/staticroll"
)

// PaceStaticRolls returns a client with which a static NodePool loses a node first only if its replacement can follow.
//
// At limits.nodes or in a full reservation, Karpenter removes a drifted node and leaves the launch to another controller
// (pkg/controllers/disruption/staticdrift.go). A replacement that has not joined counts against no budget, so an image
// that does not boot would empty the NodePool. While [staticroll.Wait] gives a reason, the disruption controller is
// shown one more budget, which lets no drifted node go. Repair goes on.
func PaceStaticRolls(kube client.Client, provider karpcloud.CloudProvider, recorder events.Recorder) client.Client {
	return rollPacer{Client: kube, provider: provider, recorder: recorder}
}

type rollPacer struct {
	client.Client
	provider karpcloud.CloudProvider
	recorder events.Recorder
}

func (p rollPacer) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	err := p.Client.List(ctx, list, opts...)
	nodePools, ok := list.(*karpv1.NodePoolList)
	if err != nil || !ok || injection.GetControllerName(ctx) != disruptionController {
		return err
	}
	for i := range nodePools.Items {
		if nodePool := &nodePools.Items[i]; nodePool.Spec.Replicas != nil && nodepoolcheck.IsOurs(nodePool) {
			if err := p.pace(ctx, nodePool); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p rollPacer) pace(ctx context.Context, nodePool *karpv1.NodePool) error {
	var claims karpv1.NodeClaimList
	if err := p.Client.List(ctx, &claims, client.MatchingLabels{karpv1.NodePoolLabelKey: nodePool.Name}, client.UnsafeDisableDeepCopy); err != nil {
		return fmt.Errorf("listing the NodeClaims of NodePool %s: %w", nodePool.Name, err)
	}
	// With an error there are no types, so this NodePool waits and the others go on. Karpenter logs it.
	types, _ := p.provider.GetInstanceTypes(ctx, nodePool)
	reason := staticroll.Wait(nodePool, claims.Items, types)
	if reason == "" {
		return nil
	}
	p.recorder.Publish(events.Event{
		InvolvedObject: nodePool.DeepCopy(), Type: corev1.EventTypeNormal, Reason: "RollWaiting", DedupeValues: []string{string(nodePool.UID), reason},
		Message: "No drifted node is removed for now, because " + reason + ". Karpenter reports this as a blocking budget.",
	})
	nodePool.Spec.Disruption.Budgets = append(slices.Clip(nodePool.Spec.Disruption.Budgets),
		karpv1.Budget{Nodes: "0", Reasons: []karpv1.DisruptionReason{karpv1.DisruptionReasonDrifted}})
	return nil
}
