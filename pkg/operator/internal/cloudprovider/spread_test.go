package cloudprovider_test

import (
	"testing"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
)

func (f *fixture) spread(policy v1alpha1.SledSpreadPolicy) {
	f.editClass(func(c *v1alpha1.OxideNodeClass) { c.Spec.SledSpread.Policy = policy })
}

func (f *fixture) poolMark() ownership.Mark {
	return ownership.Mark{Cluster: clusterID, Kind: ownership.NodePool, Name: f.pool.Name, UID: f.pool.UID}
}

func (f *fixture) groupSizes() []int {
	var sizes []int
	for _, group := range f.Rack.State().Groups {
		sizes = append(sizes, len(group.Members))
	}
	return sizes
}

func TestManagedGroupsFillUpOneAfterAnother(t *testing.T) {
	f := newFixture(t)
	first := f.launch(f.claim("2-8"))
	f.launchTogether(39, "2-8")
	f.restart()
	f.launchTogether(30, "2-8")
	want(t, "members", f.groupSizes(), []int{32, 32, 6})
	want(t, "writes", f.Rack.Requests().Writes().Total(), 2*70+3)
	for _, group := range f.Rack.State().Groups {
		want(t, "mark and policy", []string{group.Description, group.Policy}, []string{f.poolMark().String(), "allow"})
	}
	f.remove(first)
	f.launch(f.claim("2-8"))
	want(t, "members after a seat came free", f.groupSizes(), []int{32, 32, 6})
}

func TestManagedGroupsSurviveMeddling(t *testing.T) {
	f := newFixture(t)
	_, err := f.Rack.AddGroup(rack.Group{Name: f.poolMark().GroupName("0"), Description: "a stranger's"})
	f.must(err)
	f.launch(f.claim("2-8"))
	want(t, "members beside a namesake", f.groupSizes(), []int{0, 1})
	f.must(f.Client.AntiAffinityGroupDelete(f.ctx, f.poolMark().GroupName("1")))
	f.launch(f.claim("2-8"))
	want(t, "members after the group was deleted", f.groupSizes(), []int{0, 1})

	unaware := f.provider
	f.restart()
	f.launchTogether(31, "2-8")
	f.provider = unaware
	f.launch(f.claim("2-8"))
	want(t, "members after the group was filled", f.groupSizes(), []int{0, 32, 1})
}

func TestARequiredSpreadRestsOnlyItsNodePool(t *testing.T) {
	for reason, count := range map[string]int{"NoSledFits": 3, "AntiAffinityGroupFull": 40} {
		f := newFixture(t, sleds(rack.SledGroup{Count: count}))
		f.spread(v1alpha1.SledSpreadRequired)
		want(t, "launched", f.launchTogether(min(count, 32), "2-8"), min(count, 32))
		for _, sled := range f.Rack.State().Sleds {
			want(t, "a sled has one node at most", sled.UsedCPUs <= 2, true)
		}
		f.wantRefused(f.claim("2-8"), reason)
		f.wantLaunchable(map[string]bool{"2-8": false})
		f.pool = newPool("other")
		f.wantLaunchable(map[string]bool{"2-8": true})
		f.launch(f.claim("2-8"))
	}
}

func TestSpreadingCanBeOffOrUseTheUsersGroups(t *testing.T) {
	f := newFixture(t)
	f.spread(v1alpha1.SledSpreadNone)
	want(t, "groups", len(f.instanceOf(f.launch(f.claim("2-8"))).Groups), 0)

	group, err := f.Rack.AddGroup(rack.Group{Name: "mine"})
	f.must(err)
	f.spread(v1alpha1.SledSpreadGroups)
	f.editClass(func(c *v1alpha1.OxideNodeClass) {
		c.Status.AntiAffinityGroups = []v1alpha1.ResolvedGroup{{ID: group.ID}}
	})
	want(t, "launched", f.launchTogether(33, "2-8"), 32)
	want(t, "members", f.groupSizes(), []int{32})
	f.events.Want(t, "AntiAffinityGroupFull", "32")
}
