package corepatch

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/nodepoolcheck"
)

// DropInventedLabels returns a client that creates NodeClaims without made-up values for other clouds' labels, or for
// the sled's.
//
// Many charts keep their pods off Fargate or spot nodes with a NotIn on a cloud's label. A node without the label meets
// that, but Karpenter gives the node a random number as its value (resolveCustomLabelsFromRequirements in
// pkg/controllers/provisioning/scheduling). Whatever looks for the label would then take the node for that cloud's.
func DropInventedLabels(kube client.Client) client.Client { return labelDropper{kube} }

type labelDropper struct{ client.Client }

func (d labelDropper) Create(ctx context.Context, object client.Object, opts ...client.CreateOption) error {
	if claim, ok := object.(*karpv1.NodeClaim); ok {
		for _, r := range claim.Spec.Requirements {
			if r.Operator == corev1.NodeSelectorOpNotIn && (nodepoolcheck.IsForeignLabel(r.Key) || r.Key == v1alpha1.LabelSled) {
				delete(claim.Labels, r.Key)
			}
		}
	}
	return d.Client.Create(ctx, object, opts...)
}
