package corepatch

import (
	"math/rand/v2"
	"testing"

	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeclaim/lifecycle"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/nodepoolcheck"
)

func randomRequirement(random *rand.Rand) karpv1.NodeSelectorRequirementWithMinValues {
	numbers := []string{"1", "2", "3", "4", "8", "16", "64", "8191"}
	labels := []struct {
		key    string
		values []string
	}{
		{v1alpha1.LabelInstanceCPU, numbers}, {v1alpha1.LabelInstanceMemory, numbers}, {v1alpha1.LabelInstanceMemoryPerCPU, numbers}, {awsCPU, numbers},
		{v1alpha1.LabelCPUPlatform, []string{"amd_milan", "intel"}}, // The rack has no Turin sleds, which only a launch can find out.
		{karpv1.CapacityTypeLabelKey, []string{"spot", "on-demand", "reserved"}},
		{corev1.LabelInstanceTypeStable, []string{"2-8", "4-16", "m5.large"}},
		{corev1.LabelTopologyZone, []string{"sim", "us-east-1a"}},
		{corev1.LabelArchStable, []string{"amd64", "arm64"}},
		{"example.com/team", []string{"shop", "data"}},
	}
	label := labels[random.IntN(len(labels))]
	value := func() string { return label.values[random.IntN(len(label.values))] }
	r := karpv1.NodeSelectorRequirementWithMinValues{Key: label.key, Operator: corev1.NodeSelectorOpIn, Values: []string{value(), value()}}
	switch kind := random.IntN(8); {
	case kind == 0:
		r.Operator = corev1.NodeSelectorOpNotIn
	case kind == 1:
		r.Operator, r.Values = corev1.NodeSelectorOpDoesNotExist, nil
	case kind == 2:
		r.Operator, r.Values = corev1.NodeSelectorOpExists, nil
	case kind == 3:
		r.Operator, r.Values, r.MinValues = corev1.NodeSelectorOpExists, nil, new(1+random.IntN(12))
	case kind < 6 && label.values[0] == numbers[0]:
		r.Operator, r.Values = []corev1.NodeSelectorOperator{corev1.NodeSelectorOpGt, corev1.NodeSelectorOpLt}[kind-4], []string{value()}
	}
	return r
}

// Package nodepoolcheck reads requirements for itself, so it has to be held to what Karpenter and Create do with them.
func TestANodePoolHasAProblemJustIfItLaunchesNothing(t *testing.T) {
	SetDefaults()
	launched := 0
	const cases = 200
	for seed := range uint64(cases) {
		random := rand.New(rand.NewPCG(seed, 0))
		c := newCore(t, 1000, random.IntN(2) == 0)
		var requirements []karpv1.NodeSelectorRequirementWithMinValues
		for range 1 + random.IntN(3) {
			requirements = append(requirements, randomRequirement(random))
		}
		c.require(requirements)
		c.addPod("pending", "", "10m")
		view, err := c.provider.Offerings.Describe(c.ctx, c.pool, c.class)
		must(t, err)
		problems := nodepoolcheck.Diagnose(c.pool, view.Offered(), options.FromContext(c.ctx))

		launches := false
		for _, claim := range c.provision(ShortenClaims(c.kube, c.provider)) {
			claim.UID = "claim"
			created, err := c.provider.Create(c.ctx, &claim)
			if launches = err == nil; !launches {
				continue
			}
			launched++
			labels := scheduling.NewLabelRequirements(lifecycle.PopulateNodeClaimDetails(&claim, created).Labels)
			if err := labels.Compatible(scheduling.NewNodeSelectorRequirementsWithMinValues(requirements...)); err != nil {
				t.Errorf("seed %d: the node would drift at once: %v", seed, err)
			}
		}
		if launches != (len(problems) == 0) {
			t.Errorf("seed %d: %v launches: %t, with the problems %q", seed, requirements, launches, problems)
		}
	}
	if launched < cases/4 || launched > cases*3/4 {
		t.Errorf("%d of %d launched, which tests too little of one side", launched, cases)
	}
}
