package corepatch

import (
	"math"
	"slices"

	"sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/operator/options"
)

// SetDefaults changes two of Karpenter's package variables. Call it before any flag is parsed.
//
// It leaves the shortening of a claim's list of types to ShortenClaims, and turns on the gates without which a full
// rack can neither roll nor repair (pkg/operator/options). --feature-gates still wins.
func SetDefaults() {
	scheduling.MaxInstanceTypes = math.MaxInt
	for _, gate := range []*options.FeatureGate{
		&options.NodeRepairFeatureGate, &options.TerminateFirstDriftFeatureGate, &options.TerminateFirstRepairFeatureGate,
	} {
		listed := slices.Index(options.KarpenterFeatureGates, *gate)
		gate.Default = true
		options.KarpenterFeatureGates[listed] = *gate
	}
}
