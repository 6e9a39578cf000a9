package corepatch

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	provisioning "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instancetype"
)

func typesOf(claim karpv1.NodeClaim) []string {
	return scheduling.NewNodeSelectorRequirementsWithMinValues(claim.Spec.Requirements...).Get(corev1.LabelInstanceTypeStable).Values()
}

func TestAClaimListsTheSixtyCheapestTypes(t *testing.T) {
	SetDefaults()
	c := newCore(t, 1000, false)
	c.addPod("pending", "", "100m")
	all, short := typesOf(c.provision(c.kube)[0]), typesOf(c.provision(ShortenClaims(c.kube, c.provider))[0])
	wantPatchToMatter(t, len(all) <= typesPerClaim, len(short) == typesPerClaim)
	price := func(name string) float64 {
		shape, err := instancetype.ParseShape(name)
		must(t, err)
		return shape.Price()
	}
	for _, dropped := range sets.List(sets.New(all...).Delete(short...)) {
		if at := slices.IndexFunc(short, func(kept string) bool { return price(kept) > price(dropped) }); at >= 0 {
			t.Errorf("%s is listed, and the cheaper %s is not", short[at], dropped)
		}
	}
}

func TestAClaimListsAsManyMoreTypesAsMinValuesNeeds(t *testing.T) {
	defer SetDefaults()
	for _, minValues := range []int{9, 11} {
		c := newCore(t, 1000, false)
		c.pool.Spec.Template.Spec.Requirements = []karpv1.NodeSelectorRequirementWithMinValues{
			{Key: v1alpha1.LabelInstanceCPU, Operator: corev1.NodeSelectorOpExists, MinValues: &minValues},
		}
		must(t, c.kube.Update(c.ctx, c.pool))
		c.addPod("pending", "", "100m")
		provisioning.MaxInstanceTypes = typesPerClaim
		cutByKarpenter := c.provision(c.kube)
		SetDefaults()
		claims := c.provision(ShortenClaims(c.kube, c.provider))
		wantPatchToMatter(t, len(cutByKarpenter) == 1, len(claims) == 1)

		listed, cpus := typesOf(claims[0]), sets.New[int64]()
		for _, name := range listed {
			shape, _ := instancetype.ParseShape(name)
			cpus.Insert(shape.CPUs)
		}
		if cpus.Len() != minValues || len(listed) > typesPerClaim+minValues {
			t.Errorf("minValues %d: %d types, with vCPUs %v", minValues, len(listed), sets.List(cpus))
		}
	}
}
