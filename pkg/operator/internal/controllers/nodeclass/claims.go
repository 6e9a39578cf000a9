package nodeclass

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/drift"
)

// claims returns the cache's own copies, which must not be changed.
func (c *Controller) claims(ctx context.Context, nodeClass *v1alpha1.OxideNodeClass) ([]*karpv1.NodeClaim, error) {
	var list karpv1.NodeClaimList
	if err := c.Kube.List(ctx, &list, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("listing NodeClaims: %w", err)
	}
	want := karpv1.NodeClassReference{Group: v1alpha1.Group, Kind: v1alpha1.Kind, Name: nodeClass.Name}
	var claims []*karpv1.NodeClaim
	for i := range list.Items {
		if ref := list.Items[i].Spec.NodeClassRef; ref != nil && *ref == want {
			claims = append(claims, &list.Items[i])
		}
	}
	return claims, nil
}

// finalizeInterval costs nothing: the claims are read from the cache.
const finalizeInterval = 2 * time.Second

func (c *Controller) finalize(ctx context.Context, nodeClass *v1alpha1.OxideNodeClass) (time.Duration, error) {
	claims, err := c.claims(ctx, nodeClass)
	if err != nil {
		return 0, err
	}
	if len(claims) == 0 {
		return 0, c.patch(ctx, nodeClass, func() { controllerutil.RemoveFinalizer(nodeClass, v1alpha1.Finalizer) })
	}
	names := make([]string, len(claims))
	for i, claim := range claims {
		names[i] = claim.Name
	}
	c.Recorder.Publish(events.Event{
		InvolvedObject: nodeClass,
		Type:           corev1.EventTypeNormal,
		Reason:         "WaitingForNodeClaims",
		Message:        fmt.Sprintf("The NodeClass stays until these NodeClaims, or their NodePools, are deleted: %s.", sample(names)),
		DedupeValues:   []string{string(nodeClass.UID)},
	})
	return finalizeInterval, nil
}

// stampHashes brings the claims of an older release to this one's hash version, and then the NodeClass.
// The NodeClass's own annotations are how the next release will know which claims had already drifted.
func (c *Controller) stampHashes(ctx context.Context, nodeClass *v1alpha1.OxideNodeClass) error {
	if !nodeClass.IsResolved() {
		return nil
	}
	claims, err := c.claims(ctx, nodeClass)
	if err != nil {
		return err
	}
	for _, cached := range claims {
		if annotations := drift.Migrate(nodeClass, cached); annotations != nil {
			claim := cached.DeepCopy()
			claim.Annotations = labels.Merge(claim.Annotations, annotations)
			if err := c.Kube.Patch(ctx, claim, client.MergeFrom(cached)); client.IgnoreNotFound(err) != nil {
				return fmt.Errorf("annotating NodeClaim %s: %w", claim.Name, err)
			}
		}
	}
	return c.patch(ctx, nodeClass, func() { nodeClass.Annotations = labels.Merge(nodeClass.Annotations, drift.Hashes(nodeClass)) })
}
