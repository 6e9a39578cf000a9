package rack_test

import (
	"fmt"
	"testing"

	"k8s.io/utils/clock"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack/racktest"
)

func BenchmarkNew(b *testing.B) {
	for b.Loop() {
		racktest.New(b, rack.DefaultConfig(), clock.RealClock{})
	}
}

func BenchmarkLaunch5000(b *testing.B) {
	cfg := rack.DefaultConfig()
	cfg.Quota.CPUs, cfg.Sleds[0].Count = 10000, 80
	for b.Loop() {
		r := racktest.New(b, cfg, clock.RealClock{})
		for i := range 5000 {
			createInstance(r, fmt.Sprintf("node-%d", i))
		}
		if used := r.State().Used.CPUs; used != cfg.Quota.CPUs {
			b.Fatalf("%d vCPUs run, want %d", used, cfg.Quota.CPUs)
		}
	}
}
