package operator

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/events"
	karpenter "sigs.k8s.io/karpenter/pkg/operator"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/clone"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/inventory"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

func newCloneDetector(op *karpenter.Operator, inv *inventory.Inventory, clusterID string) *clone.Detector {
	return clone.NewDetector(clone.Config{
		ClusterID: clusterID, Program: "provider", Inventory: inv, Kube: op.KubernetesInterface.CoreV1(), Clock: op.Clock, Registerer: metrics.Registry,
		Doubts: func(ctx context.Context) []string { return cloneDoubts(ctx, op.GetClient(), inv, clusterID) },
		Warn: func(message string) {
			op.EventRecorder.Publish(events.Event{
				InvolvedObject: &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: metav1.NamespaceSystem}},
				Type:           corev1.EventTypeWarning, Reason: clone.Reason, Message: message,
			})
		},
	})
}

// cloneDoubts returns the instances that we would come to delete, and that may be serving another cluster:
// those that have no NodeClaim here, and those that run while their kubelet is not heard here.
func cloneDoubts(ctx context.Context, kube client.Reader, inv *inventory.Inventory, clusterID string) (ids []string) {
	var claims karpv1.NodeClaimList
	var nodes corev1.NodeList
	// A cache fails only before it has started.
	if kube.List(ctx, &claims, client.UnsafeDisableDeepCopy) != nil || kube.List(ctx, &nodes, client.UnsafeDisableDeepCopy) != nil {
		return nil
	}
	owners, claimed, unheard := sets.New[types.UID](), sets.New[string](), sets.New[string]()
	for i := range claims.Items {
		owners.Insert(claims.Items[i].UID)
		claimed.Insert(claims.Items[i].Status.ProviderID)
	}
	for i := range nodes.Items {
		if slices.ContainsFunc(nodes.Items[i].Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionUnknown
		}) {
			unheard.Insert(nodes.Items[i].Spec.ProviderID)
		}
	}
	for _, instance := range inv.Instances.Cached(func(instance oxide.Instance) bool {
		mark, ours := ownership.Ours(instance.Description, clusterID, ownership.NodeClaim)
		providerID := ownership.ProviderID(instance.ID)
		isOrphan := !owners.Has(mark.UID) && !claimed.Has(providerID)
		return ours && !mark.Keep && (isOrphan || (instance.State == oxide.Running && unheard.Has(providerID)))
	}) {
		ids = append(ids, instance.ID)
	}
	return ids
}
