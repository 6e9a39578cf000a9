package cloudprovider_test

import (
	"testing"

	karpcloud "sigs.k8s.io/karpenter/pkg/cloudprovider"
	nodehealth "sigs.k8s.io/karpenter/pkg/controllers/node/health"
	"sigs.k8s.io/karpenter/pkg/operator/options"
)

func TestKarpenterAcceptsTheRepairPolicies(t *testing.T) {
	f := newFixture(t)
	ctx := options.ToContext(f.ctx, &options.Options{FeatureGates: options.FeatureGates{NodeRepair: true}})
	matcher, err := nodehealth.NewRepairPolicyMatcher(ctx, f.provider)
	f.must(err)
	want(t, "has a matcher", matcher != nil, true)
}

func TestARebootIsSentOnceForEachOperation(t *testing.T) {
	f := newFixture(t)
	claim := f.launch(f.claim("4-16"))
	before := f.instanceOf(claim)
	for _, operation := range []string{"first", "first", "second"} {
		f.must(f.provider.Reboot(f.ctx, claim, operation))
	}
	want(t, "reboots", f.requests("instance_reboot"), 2)
	want(t, "same boot", f.instanceOf(claim).BootID == before.BootID, false)

	f.must(f.Rack.PowerOff(before.ID))
	want(t, "a stopped instance fails for good", karpcloud.IsNodeRebootFailedError(f.provider.Reboot(f.ctx, claim, "third")), true)
	f.remove(claim)
	want(t, "a deleted one is not found", karpcloud.IsNodeClaimNotFoundError(f.provider.Reboot(f.ctx, claim, "third")), true)
}
