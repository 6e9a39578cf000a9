package capacity

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide/oxidetest"
)

// Launches are admitted, charged and committed in any order, also between a reading's answer and its arrival.
func TestTheTrackerNeverOverbooksAndLosesNothing(t *testing.T) {
	const quota = 32
	check(t, func(rt *rapid.T) {
		env := oxidetest.New(t, func(c *rack.Config) { c.Quota.CPUs = quota })
		tracker := NewQuotaTracker(env.Client, env.Clock, 0, nil)
		sizes := map[types.UID]int64{}
		var admitted, charged []types.UID
		var promised, used int64
		advance := func(charge, commit int) {
			for ; charge > 0 && len(admitted) > 0; charge-- {
				used += sizes[admitted[0]]
				env.Rack.SetOtherUsage(rack.Resources{CPUs: int(used)})
				admitted, charged = admitted[1:], append(charged, admitted[0])
			}
			for ; commit > 0 && len(charged) > 0; commit-- {
				tracker.Commit(charged[0])
				charged = charged[1:]
			}
		}
		few := rapid.IntRange(0, 2)
		env.Rack.SetHook(func(rack.Call) error {
			advance(few.Draw(rt, "charged in a reading"), few.Draw(rt, "committed in a reading"))
			return nil
		})
		for i := range 20 {
			claim, cpus := types.UID(strconv.Itoa(i)), rapid.Int64Range(1, 8).Draw(rt, "cpus")
			if _, refusal := tracker.Assume(t.Context(), claim, "pool", []oxide.Resources{{CPUs: cpus}}); refusal == nil {
				sizes[claim], admitted, promised = cpus, append(admitted, claim), promised+cpus
			}
			if promised > quota {
				rt.Fatalf("%d vCPUs were admitted", promised)
			}
			advance(few.Draw(rt, "charged"), few.Draw(rt, "committed"))
			env.Clock.Step(time.Duration(rapid.IntRange(0, 6).Draw(rt, "seconds")) * time.Second)
		}
		advance(quota, quota)
		env.Clock.Step(shortAge)
		tracker.Poll(t.Context())
		if free := tracker.Headroom().Free.CPUs; free != quota-promised {
			rt.Fatalf("%d vCPUs are free, want %d", free, quota-promised)
		}
	})
}

func TestAnIdleTrackerReadsOftenOnlyWhileSomethingMayWait(t *testing.T) {
	for name, test := range map[string]struct {
		short, failing bool
		want           int
	}{
		"ample quota":       {want: 2},
		"short quota":       {short: true, want: 12},
		"a rack that fails": {failing: true, want: 12},
	} {
		t.Run(name, func(t *testing.T) {
			env, readings := oxidetest.New(t), map[time.Time]bool{}
			env.Rack.SetHook(func(rack.Call) error {
				if readings[env.Clock.Now()] = true; test.failing {
					return errors.New("out of order")
				}
				return nil
			})
			tracker := NewQuotaTracker(env.Client, env.Clock, 0, nil)
			for range 180 {
				tracker.Extend("waiting", oxide.Resources{CPUs: 2})
				tracker.RecordShortage(test.short)
				// Another NodePool has only small instance types.
				tracker.RecordShortage(false)
				tracker.Poll(t.Context())
				env.Clock.Step(time.Second)
			}
			if len(readings) != test.want {
				t.Errorf("%d readings in 3 minutes, want %d", len(readings), test.want)
			}
		})
	}
}

func TestACallerThatGivesUpDoesNotWaitForAnothersReading(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		env := oxidetest.New(t)
		tracker, answer := NewQuotaTracker(env.Client, env.Clock, 0, nil), make(chan struct{})
		env.Rack.SetHook(func(rack.Call) error { <-answer; return nil })
		go tracker.Refresh(t.Context(), 0)
		synctest.Wait()

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		tracker.Refresh(ctx, 0)
		close(answer)
		synctest.Wait()
		if known, requests := tracker.Headroom().Known, env.Rack.Requests().Total(); !known || requests != 1 {
			t.Errorf("after %d requests, the quota is known: %t", requests, known)
		}
	})
}
