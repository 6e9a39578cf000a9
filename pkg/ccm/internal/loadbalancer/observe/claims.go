package observe

import (
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

// Karpenter's names are spelled out, so that its packages are not linked.
const (
	// DisruptedTaint is on a Node that Karpenter means to remove.
	DisruptedTaint   = "karpenter.sh/disrupted"
	doNotDisrupt     = "karpenter.sh/do-not-disrupt"
	doNotRepair      = "karpenter.sh/do-not-repair"
	driftedCondition = "Drifted"
)

// IsProtected reports whether the annotations of a Node or a NodeClaim forbid repairing it.
func IsProtected(annotations map[string]string) bool {
	return annotations[doNotDisrupt] == "true" || annotations[doNotRepair] == "true"
}

// Claim is what Karpenter knows of a node and its Node does not show.
type Claim struct {
	Drifted, Deleting, Protected bool
}

type claimDigest struct {
	metav1.ObjectMeta
	Claim
	providerID string
}

func digestClaim(claim *unstructured.Unstructured) *claimDigest {
	var fields struct {
		Status struct {
			ProviderID string             `json:"providerID"`
			Conditions []metav1.Condition `json:"conditions"`
		} `json:"status"`
	}
	digest := &claimDigest{ObjectMeta: identity(claim)}
	if runtime.DefaultUnstructuredConverter.FromUnstructured(claim.Object, &fields) == nil {
		digest.providerID = fields.Status.ProviderID
		digest.Claim = Claim{
			Drifted:   meta.IsStatusConditionTrue(fields.Status.Conditions, driftedCondition),
			Deleting:  claim.GetDeletionTimestamp() != nil,
			Protected: IsProtected(claim.GetAnnotations()),
		}
	}
	return digest
}

// Claims returns the NodeClaims, by provider ID.
func (w *Watches) Claims() map[string]Claim {
	claims := map[string]Claim{}
	for _, item := range w.claims.GetStore().List() {
		digest := item.(*claimDigest)
		claims[digest.providerID] = digest.Claim
	}
	return claims
}
