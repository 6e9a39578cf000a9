package cloudprovider_test

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instance"
)

// longestHalt leaves Karpenter the time to look at another workload's pod again within 30 s.
const longestHalt = 30*time.Second - planPause

// hangAt holds the nth boundary of any call for ten minutes, and returns where that was once it has been reached.
func (f *slowFixture) hangAt(n int64) *atomic.Pointer[rack.Call] {
	var seen atomic.Int64
	var hung atomic.Pointer[rack.Call]
	f.Rack.SetHook(func(call rack.Call) error {
		if seen.Add(1) == n {
			hung.Store(&call)
			time.Sleep(10 * time.Minute)
		}
		return nil
	})
	return &hung
}

func TestNoOneHungCallHaltsPlanningForLong(t *testing.T) {
	for name, test := range map[string]struct {
		launches int
		shape    string
		started  int64
	}{
		"a launch":           {1, "4-16", 1},
		"behind a cap of 1":  {4, "4-16", 4},
		"a launch's removal": {1, "64-256", 0},
	} {
		for n, reached := int64(1), true; reached; n++ {
			withSlowRack(t, func(f *slowFixture) {
				f.config.MaxConcurrent = 1
				f.restart()
				hung, began := f.hangAt(n), time.Now()
				var group sync.WaitGroup
				var started, halted atomic.Int64
				for range test.launches {
					claim := f.claim(test.shape)
					group.Go(func() {
						launched := f.create(claim)
						halted.Store(int64(time.Since(began)))
						if launched && f.settle(claim, time.Sleep) && f.instanceOf(claim).State == rack.Running {
							started.Add(1)
						}
					})
				}
				group.Wait()
				reached = hung.Load() != nil
				if halt := time.Duration(halted.Load()); halt > longestHalt || started.Load() != test.started {
					f.t.Errorf("%s, hung at %+v: planning halted for %s, and %d started", name, hung.Load(), halt, started.Load())
				}
				if time.Sleep(time.Hour); test.started > 0 {
					f.wantOnRack(test.launches, test.launches)
				}
			}, sleds(rack.SledGroup{Count: 4, CPUs: 16}))
		}
	}
}

func slowCreates(c *rack.Config) { c.Latency.DiskCreate = time.Minute }

func TestASlowCreateIsStartedLaterAndKeepsItsQuotaThroughARestart(t *testing.T) {
	for _, restart := range []bool{false, true} {
		withSlowRack(t, func(f *slowFixture) {
			began := time.Now()
			claim := f.queued(f.claim("4-16"))
			f.wantWithin("the launch", began, longestHalt)
			want(f.t, "slow launches", f.counted("oxide_launches_slow_total"), 1)
			if time.Sleep(20 * time.Second); restart {
				f.restart()
			}
			f.wantRefused(f.claim("2-8"), "QuotaExceeded")

			want(f.t, "started", f.settle(claim, time.Sleep), true)
			want(f.t, "state", f.instanceOf(claim).State, rack.Running)
			want(f.t, "creates and starts", []int{f.requests("instance_create"), f.requests("instance_start")}, []int{1, 1})
			time.Sleep(3 * time.Second)
			f.provider.Quota.Poll(f.ctx)
			want(f.t, "free vCPUs", f.provider.Quota.Headroom().Free.CPUs, 0)
		}, slowCreates, cpuQuota(4))
	}
}

func TestASlowCreateKeepsItsStorageUntilItsDisksAreMade(t *testing.T) {
	withSlowRack(t, func(f *slowFixture) {
		claim := f.queued(f.claim("4-16"))
		for _, creating := range []bool{true, false} {
			_, err := f.provider.Launcher.Inventory.Instances.Read(f.ctx, f.instanceOf(claim).ID)
			f.provider.Launcher.HoldQuota(claim)
			want(f.t, "read, and storage is held", []bool{err == nil, f.provider.Quota.Assumed(claim.UID).Storage > 0}, []bool{true, creating})
			time.Sleep(time.Minute)
		}
	}, slowCreates)
}

func TestTheQuotaOfAQueuedClaimThatVanishesComesFree(t *testing.T) {
	withSlowRack(t, func(f *slowFixture) {
		f.queued(f.claim("4-16"))
		time.Sleep(3 * time.Minute)
		f.queued(f.claim("4-16"))
	}, slowCreates, cpuQuota(4))
}

func TestAQueuedStartThatIsRefusedBacksOffAsAPromptOneDoes(t *testing.T) {
	withSlowRack(t, func(f *slowFixture) {
		claim := f.queued(f.claim("32-64"))
		want(f.t, "started", f.settle(claim, time.Sleep), false)
		f.events.Want(f.t, "NoSledFits", "--max-instance-size")
		want(f.t, "refusals", f.counted("oxide_launch_refusals_total"), 1)
		want(f.t, "a static NodePool pauses", f.provider.Offerings.LastRefusal(f.pool.Name), time.Now())
		f.remove(claim)
		f.wantOnRack(0, 0)
		f.wantLaunchable(map[string]bool{"32-64": false, "16-64": true})
	}, slowCreates, sleds(rack.SledGroup{CPUs: 16}))
}

func TestAQueuedStartThatGetsNowhereIsGivenUp(t *testing.T) {
	for reason, spoil := range map[string]func(*slowFixture, *karpv1.NodeClaim) error{
		"CreateFailed": func(f *slowFixture, claim *karpv1.NodeClaim) error {
			return f.Rack.RemoveInstance(f.instanceOf(claim).ID)
		},
		"LaunchTimedOut": func(f *slowFixture, _ *karpv1.NodeClaim) error {
			return f.Rack.Inject(rack.Fault{Operation: "instance_start", Status: 503})
		},
	} {
		withSlowRack(t, func(f *slowFixture) {
			claim := f.queued(f.claim("4-16"))
			time.Sleep(time.Minute)
			f.must(spoil(f, claim))
			want(f.t, "started", f.settle(claim, time.Sleep), false)
			want(f.t, reason+" Events", len(f.events.Messages(reason)), 1)
			f.remove(claim)
			f.wantOnRack(0, 0)
		}, slowCreates)
	}
}

func TestANodeThatJoinedAndWasStoppedIsNotStartedFromTheQueue(t *testing.T) {
	withSlowRack(t, func(f *slowFixture) {
		f.must(f.Rack.Inject(rack.Fault{Operation: "instance_start", Delay: 15 * time.Second}))
		claim := f.queued(f.claim("4-16"))
		time.Sleep(time.Minute)
		claim.StatusConditions().SetTrue(karpv1.ConditionTypeRegistered)
		f.must(f.config.Kube.Update(f.ctx, claim))
		f.must(f.Rack.PowerOff(f.instanceOf(claim).ID))
		want(f.t, "kept, and queued", []bool{f.settle(claim, time.Sleep), instance.AwaitsStart(claim)}, []bool{true, false})
		want(f.t, "starts", f.requests("instance_start"), 1)
	})
}

func TestARackThatIsSlowInEveryStartStillLaunches(t *testing.T) {
	withSlowRack(t, func(f *slowFixture) {
		f.Rack.SetHook(func(call rack.Call) error {
			if call.Operation == "instance_start" && call.Done {
				time.Sleep(40 * time.Second)
			}
			return nil
		})
		want(f.t, "state", f.instanceOf(f.provision()).State, rack.Running)
		failed := len(f.events.Messages("StartFailed"))
		want(f.t, "the next launch starts", f.run(f.claim("2-8")), true)
		want(f.t, "failed starts", failed, 3)
	}, func(c *rack.Config) { c.Latency.Start = 45 * time.Second })
}
