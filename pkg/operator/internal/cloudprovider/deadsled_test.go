package cloudprovider_test

import (
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

var threeSleds = sleds(rack.SledGroup{Count: 3})

// loseTheEmptySled puts a node on two of three sleds, and switches the third off.
func (f *slowFixture) loseTheEmptySled() (dead int) {
	dead = 0 + 1 + 2 - f.instanceOf(f.provision()).Sled - f.instanceOf(f.provision()).Sled
	f.must(f.Rack.LoseSled(dead))
	return dead
}

func TestADeadSledCostsAPodLessThanTwoMinutes(t *testing.T) {
	byFailures := map[int]int{}
	for seed := range uint64(24) {
		withSlowRack(t, func(f *slowFixture) {
			if seed%2 == 1 {
				f.editClass(func(c *v1alpha1.OxideNodeClass) {
					c.Spec.DataDisks = []v1alpha1.DataDisk{{Name: "data", Size: resource.MustParse("10Gi"), Type: v1alpha1.DiskLocal}}
				})
			}
			dead := f.loseTheEmptySled()
			for range 3 {
				before, began := len(f.events.Messages("StartFailed")), time.Now()
				made := f.instanceOf(f.provision())
				f.wantWithin("the launch", began, 80*time.Second)
				want(f.t, "running, on a live sled, in no group", []bool{made.State == rack.Running, made.Sled != dead, len(made.Groups) == 0}, []bool{true, true, true})
				byFailures[len(f.events.Messages("StartFailed"))-before]++
			}
			f.events.Want(f.t, "StartFailed", "restore or expunge the sled")
			f.events.Want(f.t, "NotSpread", "may share a sled")
			want(f.t, "groups", len(f.Rack.State().Groups), 1)
		}, threeSleds, func(c *rack.Config) { c.Seed = seed + 1 })
	}
	if byFailures[2] == 0 {
		t.Errorf("no detour met the dead sled, so the seeds prove little: %v", byFailures)
	}
}

func TestSpreadingComesBackAfterADetour(t *testing.T) {
	withSlowRack(t, func(f *slowFixture) {
		dead := f.loseTheEmptySled()
		failed := f.claim("2-8")
		want(f.t, "started", f.run(failed), false)
		f.provision()
		want(f.t, "some launch was counted as not spread", f.counted("oxide_launches_unspread_total") > 0, true)

		other := f.pool
		f.pool = newPool("other")
		f.must(f.Rack.RestoreSled(dead))
		want(f.t, "groups of another NodePool's node", len(f.instanceOf(f.provision()).Groups), 1)
		f.pool = other
		f.remove(failed)
		time.Sleep(10 * time.Minute)
		want(f.t, "groups of a later node", len(f.instanceOf(f.provision()).Groups), 1)
	}, threeSleds)
}

func TestADeadSledNeverWeakensARequiredSpreadOrTheUsersGroups(t *testing.T) {
	for _, policy := range []v1alpha1.SledSpreadPolicy{v1alpha1.SledSpreadRequired, v1alpha1.SledSpreadGroups} {
		withSlowRack(t, func(f *slowFixture) {
			group, err := f.Rack.AddGroup(rack.Group{Name: "mine", Policy: "fail"})
			f.must(err)
			f.spread(policy)
			f.editClass(func(c *v1alpha1.OxideNodeClass) {
				c.Status.AntiAffinityGroups = []v1alpha1.ResolvedGroup{{ID: group.ID}}
			})
			dead := f.loseTheEmptySled()
			for began := time.Now(); time.Since(began) < 20*time.Minute; time.Sleep(planPause) {
				want(f.t, "started", f.run(f.claim("2-8")), false)
			}
			want(f.t, "fewer than a start a minute", f.requests("instance_start") < 20, true)
			want(f.t, "NotSpread Events", len(f.events.Messages("NotSpread")), 0)
			f.must(f.Rack.RestoreSled(dead))
			want(f.t, "sled", f.instanceOf(f.provision()).Sled, dead)
		}, threeSleds)
	}
}

func TestAStartThatADeadSledFailsAtOnceIsNotRepeated(t *testing.T) {
	withSlowRack(t, func(f *slowFixture) {
		f.loseTheEmptySled()
		f.wantRefused(f.claim("2-8"), "StartFailed")
		f.wantOnRack(2, 2)
		want(f.t, "state", f.instanceOf(f.provision()).State, rack.Running)
	}, threeSleds, func(c *rack.Config) { c.Latency.SledTimeout = time.Second })
}
