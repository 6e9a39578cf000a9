package corepatch

import (
	"slices"

	"sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/operator/options"
)

// typesPerClaim is how many of the cheapest fitting types a NodeClaim lists, in place of 600. Every write of a claim
// carries the list, and a launch takes the first that has room. It is above the 50 that minValues can ask for.
const typesPerClaim = 60

// SetDefaults changes two of Karpenter's package variables. Call it before any flag is parsed.
//
// It shortens a claim's list of types (pkg/controllers/provisioning/scheduling/nodeclaimtemplate.go), and turns on the
// gates without which a full rack can neither roll nor repair (pkg/operator/options). --feature-gates still wins.
func SetDefaults() {
	scheduling.MaxInstanceTypes = typesPerClaim
	for _, gate := range []*options.FeatureGate{
		&options.NodeRepairFeatureGate, &options.TerminateFirstDriftFeatureGate, &options.TerminateFirstRepairFeatureGate,
	} {
		listed := slices.Index(options.KarpenterFeatureGates, *gate)
		gate.Default = true
		options.KarpenterFeatureGates[listed] = *gate
	}
}
