package orphan_test

import (
	"testing"
	"time"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/orphan"
)

func TestBreakerNeedsBothCountAndShare(t *testing.T) {
	for _, tc := range []struct {
		orphans, ours int
		want          bool
	}{{3, 3, false}, {4, 4, true}, {4, 39, true}, {4, 40, false}, {101, 1000, true}} {
		if got := orphan.TooMany(tc.orphans, tc.ours); got != tc.want {
			t.Errorf("%d of %d: got %t", tc.orphans, tc.ours, got)
		}
	}
}

func TestOnlyUnbrokenTimeAsAnOrphanCounts(t *testing.T) {
	var timer orphan.Timer[string]
	now := time.Unix(0, 0)
	pass := func(orphans ...string) {
		now = now.Add(time.Minute)
		timer.Observe(now, orphans)
	}
	want := func(key string, age time.Duration) {
		t.Helper()
		if got := timer.Age(now, key); got != age {
			t.Errorf("%s has been an orphan for %s, want %s", key, got, age)
		}
	}
	pass("leaked", "flapping")
	want("leaked", 0)
	pass("leaked")
	want("flapping", 0)
	pass("leaked", "flapping")
	pass("leaked", "flapping")
	want("leaked", 3*time.Minute)
	want("flapping", time.Minute)

	timer.Reset()
	pass("leaked")
	want("leaked", 0)
}
