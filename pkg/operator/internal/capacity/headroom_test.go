package capacity

import (
	"flag"
	"math"
	"testing"

	"pgregory.net/rapid"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

func check(t *testing.T, property func(*rapid.T)) {
	t.Helper()
	if err := flag.Set("rapid.seed", "1"); err != nil {
		t.Fatal(err)
	}
	rapid.Check(t, property)
}

func resources(lowest, highest int64) *rapid.Generator[oxide.Resources] {
	amount := rapid.Int64Range(lowest, highest)
	return rapid.Custom(func(t *rapid.T) oxide.Resources {
		return oxide.Resources{CPUs: amount.Draw(t, "cpus"), Memory: amount.Draw(t, "memory"), Storage: amount.Draw(t, "storage")}
	})
}

func TestCountIsHowManyFitOneAfterAnother(t *testing.T) {
	check(t, func(t *rapid.T) {
		room, need := Headroom{Known: true, Free: resources(-20, 500).Draw(t, "free")}, resources(1, 20).Draw(t, "need")
		fitted := 0
		for left := minus(room.Free, need); min(left.CPUs, left.Memory, left.Storage) >= 0; left = minus(left, need) {
			fitted++
		}
		if got := room.Count("pool", need); got != fitted {
			t.Fatalf("Count = %d, want %d", got, fitted)
		}
		if shortage := room.Shortage("pool", need); (shortage == nil) != (fitted > 0) {
			t.Fatalf("Shortage = %v though %d fit", shortage, fitted)
		}
	})
}

func TestOthersCannotSpendAReplacementHold(t *testing.T) {
	check(t, func(t *rapid.T) {
		kept, need := resources(1, 20).Draw(t, "kept"), resources(1, 20).Draw(t, "need")
		room := Headroom{Known: true, Free: plus(kept, resources(0, 100).Draw(t, "spare")), Holds: []ReplacementHold{{"rolling", kept}}}
		for room.Count("other", need) > 0 {
			room.Free = minus(room.Free, need)
		}
		if room.Count("rolling", kept) == 0 {
			t.Fatalf("the replacement does not fit in %+v", room.Free)
		}
	})
}

func TestTheReserveIsAWholePercentageRoundedUp(t *testing.T) {
	var reserve Percent
	for _, text := range []string{"0.1", "100%", "-1", "ten", ""} {
		if reserve.Set(text) == nil {
			t.Errorf("%q was accepted", text)
		}
	}
	for _, text := range []string{"10", " 10%\n"} {
		if err := reserve.Set(text); err != nil || reserve != 10 {
			t.Errorf("%q gives %v, %v", text, reserve, err)
		}
	}
	got := reserve.of(oxide.Resources{CPUs: 101, Memory: 100, Storage: math.MaxInt64})
	if want := (oxide.Resources{CPUs: 11, Memory: 10, Storage: math.MaxInt64/10 + 1}); got != want {
		t.Errorf("reserve = %+v, want %+v", got, want)
	}
}
