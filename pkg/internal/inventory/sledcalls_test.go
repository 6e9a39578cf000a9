package inventory_test

import (
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/utils/clock"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack/racktest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/inventory"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide/oxidetest"
)

func TestASilentSledIsReportedWithoutHoldingUpTheCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := racktest.New(t, rack.DefaultConfig(), clock.RealClock{})
		inv := inventory.New(oxidetest.Client(t, r), clock.RealClock{})
		instance, err := r.AddInstance(rack.InstanceSpec{Name: "a"})
		oxidetest.Must(t, err)
		oxidetest.Must(t, r.SilenceSled(instance.Sled))

		var waited time.Duration
		for began := time.Now(); time.Since(began) < 150*time.Second; time.Sleep(5 * time.Second) {
			asked := time.Now()
			_, err := inv.StopInstance(t.Context(), instance.ID)
			waited += time.Since(asked)
			if !oxide.IsRetryLater(err) || oxide.IsSledUnreachable(err) != (time.Since(began) > time.Minute) {
				t.Fatalf("after %v: %v", time.Since(began), err)
			}
		}
		oxidetest.Must(t, r.RestoreSled(instance.Sled))
		time.Sleep(time.Minute)
		if stops := r.Requests().Of("instance_stop").Total(); waited != 3*time.Second || stops != 3 {
			t.Errorf("waited %v in all, for %d stops", waited, stops)
		}

		if stopped, err := inv.StopInstance(t.Context(), instance.ID); err != nil || stopped.State == oxide.Running {
			t.Errorf("once the sled is back: %v, %v", stopped.State, err)
		}
	})
}
