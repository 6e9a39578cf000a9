package instance

import (
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/launchtemplate"
)

// AwaitsStart reports whether a claim's start is queued: its instance exists, and has not been seen to run yet.
// Such an instance is not dead, and only the start controller acts on it.
func AwaitsStart(claim *karpv1.NodeClaim) bool {
	return claim.Annotations[launchtemplate.AnnotationAwaitsStart] != ""
}
