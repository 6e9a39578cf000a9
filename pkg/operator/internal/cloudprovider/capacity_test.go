package cloudprovider_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

func TestABurstTakesWhatQuotaIsLeftAndResumesWhenMoreIsFree(t *testing.T) {
	f := newFixture(t, cpuQuota(64), func(c *rack.Config) { c.OtherUsage.CPUs = 56 })
	want(t, "launched", f.launchTogether(10, "4-16"), 2)
	want(t, "creates and readings", []int{f.requests("instance_create"), f.requests("utilization_view")}, []int{2, 1})
	f.events.Want(t, "QuotaExceeded", "4 vCPUs are needed and 0 are free")
	f.wantLaunchable(map[string]bool{"2-8": false})

	f.Rack.SetOtherUsage(rack.Resources{CPUs: 52})
	f.later(16 * time.Second)
	f.wantLaunchable(map[string]bool{"4-16": true, "8-32": false})
	want(t, "launched", f.launchTogether(10, "4-16"), 1)
	want(t, "refused for quota", f.Rack.Requests().WithResult("quota").Total(), 0)
}

func TestEachKindOfQuotaAndTheReserveLimitLaunches(t *testing.T) {
	for problem, quota := range map[string]rack.Resources{
		"4 vCPUs are needed and 0":            {CPUs: 16, Memory: rack.TiB, Storage: rack.TiB},
		"16 GiB of memory are needed and 0":   {CPUs: 100, Memory: 64 * rack.GiB, Storage: rack.TiB},
		"100 GiB of storage are needed and 0": {CPUs: 100, Memory: rack.TiB, Storage: 400 * rack.GiB},
	} {
		f := newFixture(t, func(c *rack.Config) { c.Quota = quota })
		f.editClass(func(c *v1alpha1.OxideNodeClass) {
			c.Spec.DataDisks = []v1alpha1.DataDisk{{Name: "data", Size: resource.MustParse("60Gi")}}
		})
		f.config.QuotaReserve = 25
		f.restart()
		want(t, "launched", f.launchTogether(6, "4-16"), 3)
		f.events.Want(t, "QuotaExceeded", problem)
	}
}

func TestQuotaThatAnotherTenantJustTookIsRefusedOnce(t *testing.T) {
	f := newFixture(t, cpuQuota(8))
	f.later(0)
	f.Rack.SetOtherUsage(rack.Resources{CPUs: 6})
	f.wantRefused(f.claim("4-16"), "QuotaExceeded")
	f.wantOnRack(0, 0)
	f.Clock.Step(11 * time.Second)
	f.wantRefused(f.claim("4-16"), "QuotaExceeded")
	want(t, "starts", f.requests("instance_start"), 1)
	f.launch(f.claim("2-8"))
}

func TestAnUnreadableQuotaLimitsNothing(t *testing.T) {
	f := newFixture(t, cpuQuota(4))
	f.launch(f.claim("4-16"))
	f.later(3 * time.Second)
	f.must(f.Rack.Inject(rack.Fault{Operation: "utilization_view", Status: 500}))
	f.Rack.SetQuota(rack.Resources{CPUs: 8, Memory: rack.TiB, Storage: rack.TiB})
	f.later(time.Minute)
	f.wantLaunchable(map[string]bool{"4-16": false})
	f.later(2 * time.Minute)
	f.launch(f.claim("4-16"))
	f.wantRefused(f.claim("4-16"), "QuotaExceeded")
	f.wantLaunchable(map[string]bool{"4-16": false})
}

func TestAShapeThatNoSledTakesIsBackedOffWithAllLargerOnes(t *testing.T) {
	f := newFixture(t, cpuQuota(64), sleds(rack.SledGroup{Count: 4, CPUs: 16}))
	f.wantRefused(f.claim("32-64"), "NoSledFits")
	f.wantOnRack(0, 0)
	f.wantLaunchable(map[string]bool{"32-64": false, "32-128": false, "64-128": false, "16-64": true, "16-128": true})
	f.wantRefused(f.claim("32-128"), "NoSledFits")
	want(t, "starts", f.requests("instance_start"), 1)
	small := f.launch(f.claim("16-64"))

	f.later(61 * time.Second)
	f.wantRefused(f.claim("32-64"), "NoSledFits")
	want(t, "starts", f.requests("instance_start"), 3)
	f.later(61 * time.Second)
	f.wantLaunchable(map[string]bool{"32-64": false})
	f.remove(small)
	f.wantLaunchable(map[string]bool{"32-64": true})
}

func TestARefusalUnderACPUPlatformBacksOffOnlyThatPlatform(t *testing.T) {
	f := newFixture(t)
	f.wantRefused(requiring(f.claim("4-16"), v1alpha1.LabelCPUPlatform, corev1.NodeSelectorOpIn, "amd_turin"), "NoSledFits")
	for platform, wanted := range map[string]bool{"amd_turin": false, "amd_milan": true} {
		pod := scheduling.NewLabelRequirements(map[string]string{v1alpha1.LabelCPUPlatform: platform})
		want(t, platform+" is offered", f.instanceType("4-16").Offerings.Available().HasCompatible(pod), wanted)
	}
	want(t, "platform", f.instanceOf(f.launch(f.claim("4-16"))).CPUPlatform, "")
	pinned := f.launch(requiring(f.claim("4-16"), v1alpha1.LabelCPUPlatform, corev1.NodeSelectorOpIn, "amd_turin", "amd_milan"))
	want(t, "platform and label", []string{f.instanceOf(pinned).CPUPlatform, pinned.Labels[v1alpha1.LabelCPUPlatform]}, []string{"amd_milan", "amd_milan"})

	f.editClass(func(c *v1alpha1.OxideNodeClass) { c.Spec.CPUPlatform = v1alpha1.CPUPlatformTurin })
	f.wantLaunchable(map[string]bool{"4-16": false, "2-8": true})
}

func TestAFullSubnetMovesOnToTheNext(t *testing.T) {
	f := newFixture(t, func(c *rack.Config) {
		c.Subnets = []rack.Subnet{{Name: "a", IPv4: "10.0.0.0/26"}, {Name: "b", IPv4: "10.0.1.0/26"}}
	})
	f.editClass(func(c *v1alpha1.OxideNodeClass) {
		c.Status.Subnets = []v1alpha1.ResolvedSubnet{subnet("a"), subnet("b")}
	})
	want(t, "launched", f.launchTogether(58, "2-8"), 58)
	claim := f.launch(f.claim("2-8"))
	want(t, "subnet", []string{f.instanceOf(claim).NICs[0].Subnet, claim.Annotations[v1alpha1.AnnotationSubnetID]}, []string{"b", "id-b"})
	want(t, "launched", f.launchTogether(57, "2-8"), 57)
	want(t, "creates", f.requests("instance_create"), 2*58+1)

	f.wantRefused(f.claim("2-8"), "SubnetFull")
	f.wantLaunchable(map[string]bool{"2-8": false})
	f.remove(claim)
	f.launch(f.claim("2-8"))
}

func TestARefusedCreateBacksOffTheNodeClassUntilItIsEdited(t *testing.T) {
	for reason, fault := range map[string]rack.Fault{
		"IPPoolEmpty":     {Status: 507, Message: "Insufficient capacity: No external IP addresses available"},
		"RackStorageFull": {Status: 507, Message: "Insufficient capacity: Not enough storage"},
		"LaunchRejected":  {Status: 400, Message: "disk size 1 must be greater than or equal to image size 2"},
	} {
		f := newFixture(t)
		fault.Operation, fault.Times = "instance_create", 1
		f.must(f.Rack.Inject(fault))
		f.wantRefused(f.claim("8-32"), reason)
		f.wantRefused(f.claim("2-8"), reason)
		f.wantLaunchable(map[string]bool{"2-8": false})
		f.editClass(func(*v1alpha1.OxideNodeClass) {})
		f.launch(f.claim("2-8"))
	}
}

func TestANodesTypeStaysListedWithItsLabels(t *testing.T) {
	f := newFixture(t, cpuQuota(24), sleds(rack.SledGroup{CPUPlatform: "amd_turin"}))
	claims := []*karpv1.NodeClaim{
		f.launch(f.claim("16-64")),
		f.launch(requiring(f.claim("8-32"), v1alpha1.LabelCPUPlatform, corev1.NodeSelectorOpIn, "amd_turin")),
	}
	f.limitSize("8-32")
	f.later(2 * time.Hour)
	for _, claim := range claims {
		listed := f.instanceType(claim.Labels[corev1.LabelInstanceTypeStable])
		want(t, "offered with the node's labels", listed.Offerings.HasCompatible(scheduling.NewLabelRequirements(claim.Labels)), true)
		want(t, "available offerings", len(listed.Offerings.Available()), 0)
		reason, err := f.provider.IsDrifted(f.ctx, claim)
		f.must(err)
		want(t, "drift", reason, "")
	}
}

func TestInstanceTypesAreKeptWhileNothingChanges(t *testing.T) {
	f := newFixture(t, cpuQuota(16))
	f.later(0)
	small, large := f.instanceType("2-8"), f.instanceType("16-64")
	f.launch(f.claim("4-16"))
	f.Rack.ResetRequests()
	want(t, "an unchanged type is the same object", f.instanceType("2-8") == small, true)
	want(t, "what Karpenter already holds is unchanged", large.Offerings[0].Available, true)
	f.wantLaunchable(map[string]bool{"16-64": false})
	want(t, "requests", f.Rack.Requests().Total(), 0)
}

func TestEveryShapeHasItsOwnNameAndAPriceThatNeverMoves(t *testing.T) {
	f := newFixture(t, cpuQuota(16))
	prices := func() map[string]float64 {
		instanceTypes, err := f.provider.GetInstanceTypes(f.ctx, f.pool)
		f.must(err)
		byName := map[string]float64{}
		for _, instanceType := range instanceTypes {
			byName[instanceType.Name] = instanceType.Offerings.Cheapest().Price
			want(t, "dearest offering", instanceType.Offerings.MostExpensive().Price, byName[instanceType.Name])
		}
		want(t, "names", len(byName), len(instanceTypes))
		return byName
	}
	before := prices()
	f.editClass(func(c *v1alpha1.OxideNodeClass) { c.Spec.ReservedCapacity = true })
	f.launch(f.claim("16-64"))
	f.restart()
	f.later(time.Minute)
	want(t, "prices", prices(), before)
}

func BenchmarkGetInstanceTypes(b *testing.B) {
	f := newFixture(b)
	f.launch(f.claim("4-16"))
	f.wantRefused(requiring(f.claim("4-16"), v1alpha1.LabelCPUPlatform, corev1.NodeSelectorOpIn, "amd_turin"), "NoSledFits")
	f.instanceType("4-16")
	for b.Loop() {
		if _, err := f.provider.GetInstanceTypes(f.ctx, f.pool); err != nil {
			b.Fatal(err)
		}
	}
}
