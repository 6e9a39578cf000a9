package corepatch

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpcloud "sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/controllers/node/health"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/operator/injection"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/conditions"
)

// HidePendingPods returns a client that keeps pending pods from blocking a roll or a repair on a full rack.
//
// Before Karpenter removes a node first, it simulates the replacement with the one slot that the node would free
// (SimulateSchedulingWithReservedFallback in pkg/controllers/disruption/helpers.go). All pending pods take part. One
// that sorts earlier takes the slot, and the node stays for as long as that pod pends: on a full rack, for good.
//
// So the disruption controller is shown no pending pods while a node awaits replacement: it is drifted or due for
// repair, and its reservation is full. At any other time it sees them, because consolidation would otherwise plan
// with room that they are about to take.
func HidePendingPods(kube client.Client, cluster *state.Cluster, provider karpcloud.CloudProvider, clk clock.PassiveClock) client.Client {
	return pendingPodHider{Client: kube, cluster: cluster, provider: provider, clock: clk}
}

type pendingPodHider struct {
	client.Client
	cluster  *state.Cluster
	provider karpcloud.CloudProvider
	clock    clock.PassiveClock
}

var disruptionController = new(disruption.Controller).Name()

func (h pendingPodHider) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	if err := h.Client.List(ctx, list, opts...); err != nil {
		return err
	}
	if pods, ok := list.(*corev1.PodList); ok && len(pods.Items) > 0 && slices.ContainsFunc(opts, selectsUnbound) &&
		injection.GetControllerName(ctx) == disruptionController && h.awaitsReplacement(ctx) {
		pods.Items = nil
	}
	return nil
}

func selectsUnbound(opt client.ListOption) bool {
	fields, _ := opt.(client.MatchingFields)
	nodeName, selected := fields["spec.nodeName"]
	return selected && nodeName == ""
}

func (h pendingPodHider) awaitsReplacement(ctx context.Context) bool {
	// The NodePools of the nodes to be replaced, by reservation ID.
	nodePools := map[string]string{}
	for node := range h.cluster.Nodes() {
		if id := node.Labels()[v1alpha1.LabelReservationID]; id != "" && node.Managed() && !node.MarkedForDeletion() && h.isDue(node) {
			nodePools[id] = node.Labels()[karpv1.NodePoolLabelKey]
		}
	}
	for id, nodePool := range nodePools {
		if h.isFull(ctx, nodePool, id) {
			return true
		}
	}
	return false
}

// isDue avoids the StateNode's own GetRepairResult, which writes to a claim that other controllers are reading.
func (h pendingPodHider) isDue(node *state.StateNode) bool {
	allowed := func(veto string) bool { return node.Annotations()[veto] != "true" }
	if conditions.IsTrue(node.NodeClaim, karpv1.ConditionTypeDrifted) && allowed(karpv1.DoNotDisruptAnnotationKey) {
		return true
	}
	repair := h.cluster.RepairPolicyMatcher()
	return repair != nil && node.Node != nil && allowed(karpv1.DoNotRepairAnnotationKey) &&
		health.Resolve(repair.Match(node.Node), h.clock.Now(), time.Time{}).Action == karpcloud.ReplaceNode
}

// isFull reports whether a reservation has room only for replacements. It is false where Karpenter runs no
// simulation: for a static NodePool, and for one that cannot be read.
func (h pendingPodHider) isFull(ctx context.Context, nodePoolName, reservationID string) bool {
	nodePool := &karpv1.NodePool{}
	if err := h.Get(ctx, client.ObjectKey{Name: nodePoolName}, nodePool); err != nil || nodePool.Spec.Replicas != nil {
		return false
	}
	instanceTypes, err := h.provider.GetInstanceTypes(ctx, nodePool)
	return err == nil && slices.ContainsFunc(instanceTypes, func(instanceType *karpcloud.InstanceType) bool {
		return slices.ContainsFunc(instanceType.Offerings, func(o *karpcloud.Offering) bool {
			return o.Available && o.ReservationCapacity == 0 && o.Requirements.Get(v1alpha1.LabelReservationID).Has(reservationID)
		})
	})
}
