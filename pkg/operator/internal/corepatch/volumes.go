package corepatch

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/karpenter/pkg/operator/injection"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/volumeset"
)

// HideUnservablePods returns a client that keeps out of Karpenter's plans the pods whose new node could not have
// their volumes.
//
// To Karpenter a volume set is a label like a zone, of which it can launch any number of nodes
// (pkg/controllers/provisioning/scheduling/volumetopology.go). The provider refuses such a NodeClaim. But Karpenter
// plans other pending pods on it too, in every round, so one pod that names a set would keep them all from a node.
//
// Karpenter also launches for the pods of a node that is being drained, oldest first. For a pod that a
// PodDisruptionBudget keeps, that instance could only wait. On a full rack it would take the quota of the pod that has
// been evicted, for which the budget is waiting. So such a pod is hidden until its eviction.
func HideUnservablePods(kube client.Client) client.Client { return unservablePodHider{kube} }

type unservablePodHider struct{ client.Client }

func (h unservablePodHider) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	err := h.Client.List(ctx, list, opts...)
	pods, ok := list.(*corev1.PodList)
	if err != nil || !ok || !slices.ContainsFunc(opts, selectsByNode) {
		return err
	}
	if controller := injection.GetControllerName(ctx); controller == provisioningController || controller == disruptionController {
		pods.Items, err = volumeset.Servable(ctx, h.Client, pods.Items)
	}
	return err
}
