package capacity

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	clocktesting "k8s.io/utils/clock/testing"
	"pgregory.net/rapid"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

var demands = rapid.Custom(func(t *rapid.T) Demand {
	amount := rapid.Int64Range(1, 4)
	return Demand{
		CPUs: amount.Draw(t, "cpus"), Memory: amount.Draw(t, "memory"),
		Platform: rapid.SampledFrom([]oxide.CPUPlatform{"", "amd_milan", "amd_turin"}).Draw(t, "platform"),
		Groups:   rapid.SampledFrom([]string{"", "a", "b"}).Draw(t, "groups"),
	}
})

func TestABackoffBlocksWhatAsksForMoreAndNothingThatAsksForLess(t *testing.T) {
	check(t, func(t *rapid.T) {
		refused := demands.Draw(t, "refused")
		backoffs := Backoffs{{Demand: refused, Refusal: Refuse(NoSled, "")}}
		more := refused
		more.CPUs += rapid.Int64Range(0, 3).Draw(t, "more cpus")
		more.Memory += rapid.Int64Range(0, 3).Draw(t, "more memory")
		more.Subnet, more.Template, more.LocalStorage = "subnet", "template", 1
		if backoffs.Blocking(more) == nil {
			t.Fatalf("%+v is not blocked", more)
		}
		for _, loosen := range []func(*Demand) bool{
			func(d *Demand) bool { d.CPUs = refused.CPUs - 1; return true },
			func(d *Demand) bool { d.Memory = refused.Memory - 1; return true },
			func(d *Demand) bool { d.Platform = ""; return refused.Platform != "" },
			func(d *Demand) bool { d.Groups = "other"; return refused.Groups != "" },
		} {
			if less := more; loosen(&less) && backoffs.Blocking(less) != nil {
				t.Fatalf("%+v is blocked", less)
			}
		}
	})
}

func TestBackoffsDoubleUpToALimitAndStartOverAfterASuccess(t *testing.T) {
	clk := clocktesting.NewFakeClock(time.Now())
	unavailable, demand := NewUnavailableOfferings(clk), Demand{CPUs: 8}
	var minutes []float64
	refuse := func() {
		unavailable.MarkUnavailable(demand, Refuse(NoSled, ""))
		unavailable.MarkUnavailable(demand, Refuse(NoSled, "refused together"))
		backoff := unavailable.Backoffs()[0].Until.Sub(clk.Now())
		minutes = append(minutes, backoff.Minutes())
		clk.Step(backoff)
	}
	for range 6 {
		refuse()
	}
	unavailable.Succeeded(Demand{CPUs: 4})
	refuse()
	unavailable.Succeeded(Demand{CPUs: 16})
	refuse()
	if diff := cmp.Diff([]float64{1, 2, 4, 8, 16, 16, 16, 1}, minutes); diff != "" {
		t.Error(diff)
	}
}

func TestFreeingCapacityLiftsAllBackoffsButRejections(t *testing.T) {
	unavailable := NewUnavailableOfferings(clocktesting.NewFakeClock(time.Now()))
	for _, cause := range Causes {
		unavailable.MarkUnavailable(Demand{Template: string(cause)}, Refuse(cause, ""))
	}
	unavailable.Lift()
	if backoffs := unavailable.Backoffs(); len(backoffs) != 1 || backoffs[0].Refusal.Cause != Rejected {
		t.Errorf("backoffs = %+v", backoffs)
	}
}

func TestEveryCauseHasItsOwnEventWithAdvice(t *testing.T) {
	reasons := map[string]bool{"": true}
	for _, cause := range Causes {
		words := wording[cause]
		if reasons[words.reason] || words.problem == "" || words.advice == "" {
			t.Errorf("%s is worded %+v", cause, words)
		}
		reasons[words.reason] = true
	}
}
