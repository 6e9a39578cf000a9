package corepatch

import (
	"fmt"
	"os"
	"testing"

	corev1 "k8s.io/api/core/v1"
	karpcloud "sigs.k8s.io/karpenter/pkg/cloudprovider"
	provisioning "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/operator/injection"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/scheduling"
)

func TestAClaimListsSixtyTypes(t *testing.T) {
	SetDefaults()
	template := provisioning.NewNodeClaimTemplate(newCore(t, 1, false).pool)
	for i := range 100 {
		template.InstanceTypeOptions = append(template.InstanceTypeOptions, &karpcloud.InstanceType{Name: fmt.Sprint("type-", i)})
	}
	listed := scheduling.NewNodeSelectorRequirementsWithMinValues(template.ToNodeClaim().Spec.Requirements...)
	if got := listed.Get(corev1.LabelInstanceTypeStable).Len(); got != 60 {
		t.Errorf("the claim lists %d types", got)
	}
}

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
