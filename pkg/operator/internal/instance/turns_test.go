package instance

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/utils/clock"
)

func TestTheLimitOnLaunchesFollowsTheRack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		turns := newTurns(80, clock.RealClock{}, newMetrics(nil).limit)
		// round takes every turn that there is, and ends them all alike.
		round := func(took time.Duration, failed bool) (taken int) {
			ctx, cancel := context.WithTimeout(t.Context(), took)
			defer cancel()
			for {
				end, err := turns.take(ctx)
				if err != nil {
					return taken
				}
				taken++
				defer end(failed)
			}
		}
		for i, step := range []struct {
			took   time.Duration
			failed bool
			want   int
		}{
			{time.Second, false, 80}, {time.Second, true, 80}, {slowLaunch, false, 40}, {time.Second, true, 20}, {time.Second, true, 10},
			{time.Second, false, 10}, {time.Second, false, 10}, {time.Second, false, 11},
		} {
			if got := round(step.took, step.failed); got != step.want {
				t.Fatalf("round %d had %d launches, want %d", i, got, step.want)
			}
		}
		for range 100 {
			round(time.Second, false)
		}
		if got := round(time.Second, false); got != 80 {
			t.Errorf("a rack that has long been well gets %d launches", got)
		}
	})
}
