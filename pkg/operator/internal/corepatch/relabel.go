package corepatch

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

// RelabelAsReserved makes an on-demand node one that Karpenter may remove before its replacement is launched.
//
// Karpenter does that only for a node whose labels name a reservation (SimulateSchedulingWithReservedFallback in
// pkg/controllers/disruption/helpers.go), and it labels a node once, at launch. But users turn reservedCapacity on when
// a roll has already stalled, and the nodes from before would stay stuck.
//
// The claim goes last, so that a failure between the two is retried.
func RelabelAsReserved(ctx context.Context, kube client.Writer, claim *karpv1.NodeClaim, reservationID string) error {
	for _, object := range []client.Object{
		&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: claim.Status.NodeName}},
		&karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{Name: claim.Name}},
	} {
		patch := client.MergeFrom(object.DeepCopyObject().(client.Object))
		object.SetLabels(map[string]string{karpv1.CapacityTypeLabelKey: karpv1.CapacityTypeReserved, v1alpha1.LabelReservationID: reservationID})
		if err := kube.Patch(ctx, object, patch); err != nil {
			return fmt.Errorf("labelling %s as reserved: %w", object.GetName(), err)
		}
	}
	return nil
}
