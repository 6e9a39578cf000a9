package cloudprovider_test

import (
	"testing"
	"time"

	"github.com/awslabs/operatorpkg/status"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpcloud "sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/controllers/nodeclaim/terminatefirst"
)

var fullQuota = rack.Resources{CPUs: 8, Memory: rack.TiB, Storage: 90 * rack.GiB}

// fullRack has two nodes that use all the vCPUs, and 10 GiB of storage to spare.
func fullRack(t *testing.T, reserved bool) (*fixture, *karpv1.NodeClaim) {
	f := newFixture(t, func(c *rack.Config) { c.Quota = fullQuota })
	f.editClass(func(c *v1alpha1.OxideNodeClass) { c.Spec.ReservedCapacity = reserved })
	f.launch(f.claim("4-16"))
	claim := f.launch(f.claim("4-16"))
	f.later(time.Minute)
	return f, claim
}

// slots is the capacity of a shape's reservation, or -1 if it is not available.
func (f *fixture) slots(instanceType string) int {
	for _, offering := range f.instanceType(instanceType).Offerings.Available().Compatible(karpcloud.ReservedRequirement) {
		return offering.ReservationCapacity
	}
	return -1
}

func TestReservedCapacityFollowsTheQuota(t *testing.T) {
	f, claim := fullRack(t, true)
	want(t, "capacity type", claim.Labels[karpv1.CapacityTypeLabelKey], "reserved")
	want(t, "reservation", claim.Labels[v1alpha1.LabelReservationID], f.instanceType("4-16").Offerings[0].ReservationID())
	want(t, "slots of a shape in use and of another", []int{f.slots("4-16"), f.slots("2-8")}, []int{0, -1})
	f.wantLaunchable(map[string]bool{"4-16": false})

	f.Rack.SetQuota(rack.Resources{CPUs: 20, Memory: rack.TiB, Storage: rack.TiB})
	f.later(time.Minute)
	want(t, "slots", []int{f.slots("4-16"), f.slots("2-8"), f.slots("16-64")}, []int{3, 6, -1})
	onDemand := f.launch(requiring(f.claim("4-16"), karpv1.CapacityTypeLabelKey, corev1.NodeSelectorOpIn, "on-demand"))
	want(t, "reservation of an on-demand node", onDemand.Labels[v1alpha1.LabelReservationID], "")
}

func TestANodeIsNotRemovedFirstUnlessItsReplacementWouldFit(t *testing.T) {
	bootDisk := func(size string) func(*fixture) {
		return func(f *fixture) {
			f.editClass(func(c *v1alpha1.OxideNodeClass) { c.Spec.BootDisk.Size = resource.MustParse(size) })
		}
	}
	for name, test := range map[string]struct {
		change func(*fixture)
		slots  int
	}{
		"disks grow within the quota": {bootDisk("45Gi"), 0},
		"only one disk could grow":    {bootDisk("46Gi"), -1},
		"others overdraw the quota":   {func(f *fixture) { f.Rack.SetOtherUsage(rack.Resources{CPUs: 1}) }, -1},
		"the reserve is in use":       {func(f *fixture) { f.config.QuotaReserve = 10; f.restart() }, -1},
		"the shape is now too large":  {func(f *fixture) { f.limitSize("2-8") }, -1},
	} {
		t.Run(name, func(t *testing.T) {
			f, _ := fullRack(t, true)
			test.change(f)
			f.later(time.Minute)
			want(t, "slots", f.slots("4-16"), test.slots)
		})
	}
}

func TestFullSledsAlsoLetANodeBeRemovedFirst(t *testing.T) {
	f := newFixture(t, sleds(rack.SledGroup{CPUs: 4}))
	f.editClass(func(c *v1alpha1.OxideNodeClass) { c.Spec.ReservedCapacity = true })
	f.launch(f.claim("4-16"))
	f.wantRefused(f.claim("4-16"), "NoSledFits")
	want(t, "slots", f.slots("4-16"), 0)
}

// refusedReplacement has removed one of two nodes for a replacement that no sled takes.
func refusedReplacement(t *testing.T) *fixture {
	f := newFixture(t, sleds(rack.SledGroup{CPUs: 8}))
	f.must(f.config.Kube.Create(f.ctx, f.pool))
	f.editClass(func(c *v1alpha1.OxideNodeClass) { c.Spec.ReservedCapacity = true })
	f.launch(f.claim("4-16"))
	rolled := f.launch(f.claim("4-16"))
	f.editClass(func(c *v1alpha1.OxideNodeClass) { c.Spec.CPUPlatform = v1alpha1.CPUPlatformTurin })
	f.Clock.Step(time.Second)
	rolled.StatusConditions(status.WithClock(f.Clock)).SetTrueWithReason(karpv1.ConditionTypeDisruptionReason, string(karpv1.DisruptionReasonDrifted), "")
	f.remove(rolled)
	return f
}

// slotsAfterRefusal is 0 if Karpenter may remove another node first, and -1 if not.
func (f *fixture) slotsAfterRefusal() int {
	f.t.Helper()
	f.wantRefused(f.claim("4-16"), "NoSledFits")
	f.must(f.config.Kube.Get(f.ctx, client.ObjectKeyFromObject(f.pool), f.pool))
	return f.slots("4-16")
}

func TestARefusedReplacementStopsFurtherRemovalsUntilALaunchSucceeds(t *testing.T) {
	f := refusedReplacement(t)
	want(t, "slots", f.slotsAfterRefusal(), -1)
	f.restart()
	want(t, "slots after a restart", f.slotsAfterRefusal(), -1)

	f.editClass(func(c *v1alpha1.OxideNodeClass) { c.Spec.CPUPlatform = "" })
	f.launch(f.claim("4-16"))
	want(t, "slots once the node has a replacement", f.slotsAfterRefusal(), 0)
	f.restart()
	want(t, "slots after another restart", f.slotsAfterRefusal(), 0)
}

func TestRemovingTheAnnotationLetsARollTryAnotherNode(t *testing.T) {
	f := refusedReplacement(t)
	want(t, "slots", f.slotsAfterRefusal(), -1)
	delete(f.pool.Annotations, "karpenter.k8s.oxide/awaits-replacement")
	f.must(f.config.Kube.Update(f.ctx, f.pool))
	want(t, "slots", f.slotsAfterRefusal(), 0)
}

func TestAReplacementLaunchedFirstCountsAfterARestart(t *testing.T) {
	f := newFixture(t, sleds(rack.SledGroup{CPUs: 8}))
	f.must(f.config.Kube.Create(f.ctx, f.pool))
	f.editClass(func(c *v1alpha1.OxideNodeClass) { c.Spec.ReservedCapacity = true })
	rolled, replacement := f.launch(f.claim("4-16")), f.claim("4-16")
	rolled.StatusConditions(status.WithClock(f.Clock)).SetTrueWithReason(karpv1.ConditionTypeDisruptionReason, string(karpv1.DisruptionReasonDrifted), "")
	f.Clock.Step(time.Second)
	replacement.StatusConditions(status.WithClock(f.Clock)).SetTrue(karpv1.ConditionTypeLaunched)
	f.launch(replacement)
	f.restart()
	f.remove(rolled)
	_, err := f.Rack.AddInstance(rack.InstanceSpec{Name: "stranger", CPUs: 4})
	f.must(err)
	want(t, "slots", f.slotsAfterRefusal(), 0)
}

func TestWhatARolledNodeFreesIsKeptForItsReplacement(t *testing.T) {
	for _, replaced := range []bool{true, false} {
		f, claim := fullRack(t, true)
		claim.StatusConditions().SetTrueWithReason(karpv1.ConditionTypeDisruptionReason, string(karpv1.DisruptionReasonDrifted), "")
		f.remove(claim)
		f.later(3 * time.Second)
		f.wantLaunchable(map[string]bool{"4-16": true, "2-8": false})
		f.wantRefused(f.claim("2-8"), "QuotaExceeded")
		rolled := f.pool
		f.pool = newPool("other")
		f.wantRefused(f.claim("4-16"), "QuotaExceeded")
		if replaced {
			f.pool = rolled
		} else {
			f.later(30 * time.Second)
		}
		f.launch(f.claim("4-16"))
	}
}

func TestABlockedRollNamesTheWayOutAndTakesIt(t *testing.T) {
	f, claim := fullRack(t, false)
	kube, node := f.config.Kube, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node", Labels: map[string]string{"kept": "yes"}}}
	claim.Status.NodeName = node.Name
	claim.StatusConditions().SetTrue(karpv1.ConditionTypeRegistered)
	claim.StatusConditions().SetTrue(karpv1.ConditionTypeDrifted)
	f.pool.Spec.Template.Spec.Requirements = requiring(f.claim(), karpv1.CapacityTypeLabelKey, corev1.NodeSelectorOpIn, "on-demand").Spec.Requirements
	f.must(kube.Update(f.ctx, claim))
	f.must(kube.Create(f.ctx, node))
	f.must(kube.Create(f.ctx, f.pool))
	controller := terminatefirst.NewController(terminatefirst.Config{Kube: kube, Offerings: f.provider.Offerings, Recorder: f.events, Clock: f.Clock})
	reconcile := func() {
		f.later(time.Hour)
		_, err := controller.Reconcile(f.ctx)
		f.must(err)
	}

	reconcile()
	f.events.Want(t, "RollBlocked", "set reservedCapacity: true")
	f.editClass(func(c *v1alpha1.OxideNodeClass) { c.Spec.ReservedCapacity = true })
	reconcile()
	f.events.Want(t, "RollBlocked", "allow the capacity type reserved")
	f.pool.Spec.Template.Spec.Requirements = nil
	f.must(kube.Update(f.ctx, f.pool))
	f.Rack.SetOtherUsage(rack.Resources{CPUs: 1})
	reconcile()
	f.events.Want(t, "RollBlocked", "would not make enough room")

	f.Rack.SetOtherUsage(rack.Resources{})
	reconcile()
	want(t, "Events", len(f.events.Messages("RollBlocked")), 3)
	reservation := f.instanceType("4-16").Offerings[0].ReservationID()
	for _, object := range []client.Object{claim, node} {
		f.must(kube.Get(f.ctx, client.ObjectKeyFromObject(object), object))
		labels := object.GetLabels()
		want(t, "labels", []string{labels[karpv1.CapacityTypeLabelKey], labels[v1alpha1.LabelReservationID]}, []string{"reserved", reservation})
	}
	want(t, "the Node's other label", node.Labels["kept"], "yes")
}
