package corepatch

import (
	"os"
	"testing"

	"sigs.k8s.io/karpenter/pkg/operator/injection"
	"sigs.k8s.io/karpenter/pkg/operator/options"
)

func TestTheGatesForAFullRackAreOnUnlessTurnedOff(t *testing.T) {
	SetDefaults()
	defer func(args []string) { os.Args = args }(os.Args)
	for arg, repair := range map[string]bool{"--log-level=info": true, "--feature-gates=StaticCapacity=true": true, "--feature-gates=NodeRepair=false": false} {
		os.Args = []string{"provider", arg}
		gates := options.FromContext(injection.WithOptionsOrDie(t.Context(), &options.Options{})).FeatureGates
		if gates.NodeRepair != repair || !gates.TerminateFirstDrift || !gates.TerminateFirstRepair || !gates.ReservedCapacity {
			t.Errorf("%s gives %+v", arg, gates)
		}
	}
}
