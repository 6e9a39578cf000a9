package inventory_test

import (
	"fmt"
	"net/http"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide/oxidetest"
)

func spec(n int) oxide.InstanceCreate {
	name := fmt.Sprintf("claim-%d", n)
	return oxidetest.Spec(ownership.Mark{Cluster: "c", Kind: ownership.NodeClaim, Name: name, UID: types.UID(name)})
}

func list(t *testing.T, env *oxidetest.Env, maxAge time.Duration) []oxide.Instance {
	t.Helper()
	instances, err := env.Inventory.Instances.List(t.Context(), maxAge)
	oxidetest.Must(t, err)
	return instances
}

func wantRequests(t *testing.T, env *oxidetest.Env, want int) {
	t.Helper()
	if got := env.Rack.Requests(); got.Total() != want {
		t.Errorf("got %d requests, want %d: %+v", got.Total(), want, got)
	}
	env.Rack.ResetRequests()
}

func TestReadersShareOneListUntilItIsTooOld(t *testing.T) {
	env := oxidetest.New(t)
	instance := env.Launch(t, spec(1))
	env.Rack.ResetRequests()
	var readers sync.WaitGroup
	for range 20 {
		readers.Go(func() {
			if _, err := env.Inventory.Instances.Get(t.Context(), instance.ID, time.Minute); err != nil {
				t.Error(err)
			}
		})
	}
	readers.Wait()
	wantRequests(t, env, 1)

	env.Clock.Step(10 * time.Second)
	list(t, env, time.Minute)
	wantRequests(t, env, 0)
	list(t, env, 5*time.Second)
	wantRequests(t, env, 1)
	list(t, env, 0)
	wantRequests(t, env, 1)
}

func TestAMissIsReadByIDBeforeItIsGone(t *testing.T) {
	env := oxidetest.New(t)
	list(t, env, time.Hour)
	instance := env.Launch(t, spec(1))
	if _, err := env.Inventory.Instances.Get(t.Context(), instance.ID, time.Hour); err != nil {
		t.Errorf("an instance newer than the snapshot: %v", err)
	}
	oxidetest.Must(t, env.Rack.RemoveInstance(instance.ID))
	if _, err := env.Inventory.Instances.Read(t.Context(), instance.ID); !oxide.IsGone(err) || len(list(t, env, time.Hour)) != 0 {
		t.Errorf("a deleted instance: got %v, and a list of %v", err, list(t, env, time.Hour))
	}
}

func TestAnotherProjectsInstanceStaysOutOfTheSnapshot(t *testing.T) {
	env := oxidetest.New(t)
	foreign, err := env.Rack.AddInstance(rack.InstanceSpec{Name: "db", Project: "other"})
	oxidetest.Must(t, err)
	if _, err := env.Inventory.Instances.Get(t.Context(), foreign.ID, time.Hour); err != nil || len(list(t, env, time.Hour)) != 0 {
		t.Errorf("got %v, and a list of %v", err, list(t, env, time.Hour))
	}
}

func TestASlowListDoesNotUndoNewerWrites(t *testing.T) {
	env, ctx := oxidetest.New(t), t.Context()
	doomed, err := env.Inventory.CreateInstance(ctx, spec(1))
	oxidetest.Must(t, err)
	var added oxide.Instance
	pages := 0
	env.Rack.SetHook(func(call rack.Call) error {
		if call.Operation == "instance_list" && call.Done {
			if pages++; pages == 1 {
				oxidetest.Must(t, env.Inventory.DeleteInstance(ctx, doomed.ID))
				added, err = env.Inventory.CreateInstance(ctx, spec(2))
				oxidetest.Must(t, err)
			}
		}
		return nil
	})
	if got := list(t, env, 0); len(got) != 1 || got[0].ID != added.ID {
		t.Errorf("got %+v, want only %s", got, added.Name)
	}
}

func TestALostReplyIsMendedByTheNextRead(t *testing.T) {
	env, ctx := oxidetest.New(t), t.Context()
	list(t, env, time.Hour)
	oxidetest.Must(t, env.Rack.Inject(rack.Fault{Operation: "instance_create", LoseReply: true}))
	oxidetest.Must(t, env.Rack.Inject(rack.Fault{Operation: "instance_start", LoseReply: true}))
	_, createErr := env.Inventory.CreateInstance(ctx, spec(1))
	instances := list(t, env, time.Hour)
	if createErr == nil || len(instances) != 1 {
		t.Fatalf("got %v, and a list of %v", createErr, instances)
	}
	_, startErr := env.Inventory.StartInstance(ctx, instances[0].ID)
	if got, err := env.Inventory.Instances.Get(ctx, instances[0].ID, time.Hour); startErr == nil || err != nil || got.State == oxide.Stopped {
		t.Errorf("after %v: got %s, %v", startErr, got.State, err)
	}
}

func TestDisksFollowTheirInstance(t *testing.T) {
	env, ctx := oxidetest.New(t), t.Context()
	_, err := env.Inventory.Disks.List(ctx, time.Hour)
	oxidetest.Must(t, err)
	first, err := env.Inventory.CreateInstance(ctx, spec(1))
	oxidetest.Must(t, err)
	_, err = env.Inventory.CreateInstance(ctx, spec(2))
	oxidetest.Must(t, err)
	if disks, err := env.Inventory.Disks.List(ctx, time.Hour); len(disks) != 2 {
		t.Fatalf("got %v, %v", disks, err)
	}
	oxidetest.Must(t, env.Inventory.DeleteInstance(ctx, first.ID))
	if free := env.Inventory.Disks.Cached(oxide.Disk.IsDeletable); len(free) != 1 || free[0].ID != first.BootDiskID {
		t.Errorf("got %+v, want only the first instance's disk detached", free)
	}
}

func TestASlowListDoesNotShowADiskOnADeletedInstance(t *testing.T) {
	env, ctx := oxidetest.New(t), t.Context()
	instance, err := env.Inventory.CreateInstance(ctx, spec(1))
	oxidetest.Must(t, err)
	var once sync.Once
	env.Rack.SetHook(func(call rack.Call) error {
		if call.Operation == "disk_list" && call.Done {
			once.Do(func() { oxidetest.Must(t, env.Inventory.DeleteInstance(ctx, instance.ID)) })
		}
		return nil
	})
	if disks, err := env.Inventory.Disks.List(ctx, time.Hour); len(disks) != 1 || !disks[0].IsDeletable() {
		t.Errorf("got %+v, %v; want one detached disk", disks, err)
	}
}

func TestAnOutageIsAnErrorAndCostsFewRequests(t *testing.T) {
	env := oxidetest.New(t)
	instance := env.Launch(t, spec(1))
	list(t, env, 0)
	env.Clock.Step(time.Minute)
	oxidetest.Must(t, env.Rack.Inject(rack.Fault{Status: http.StatusServiceUnavailable}))
	env.Rack.ResetRequests()
	for range 6000 {
		if _, err := env.Inventory.Instances.Get(t.Context(), instance.ID, 5*time.Second); !oxide.IsRetryLater(err) {
			t.Fatalf("got %v", err)
		}
		env.Clock.Step(10 * time.Millisecond)
	}
	wantRequests(t, env, 10)
	env.Rack.ClearFaults()
	env.Clock.Step(8 * time.Second)
	list(t, env, 5*time.Second)
}

func TestNICsOfManyInstancesCostOneSweep(t *testing.T) {
	env := oxidetest.New(t)
	for n := range 30 {
		env.Launch(t, spec(n))
	}
	instances := list(t, env, 0)
	env.Rack.ResetRequests()
	for _, instance := range append(instances, instances...) {
		nics, err := env.Inventory.NICs(t.Context(), instance)
		if want, _ := env.Rack.Instance(instance.ID); err != nil || len(nics) != 1 || nics[0].IPs[0] != want.NICs[0].IPv4 {
			t.Fatalf("got %+v, %v; want %+v", nics, err, want.NICs)
		}
	}
	wantRequests(t, env, 3)
}

func TestANewNodeThatWasGivenNoEphemeralIPIsNotAskedForOne(t *testing.T) {
	env := oxidetest.New(t)
	without := spec(1)
	without.Description += ownership.NoEphemeralIPs
	instance := env.Launch(t, without)
	for _, requests := range []int{0, 1} {
		env.Restart(t)
		env.Rack.ResetRequests()
		_, err := env.Inventory.EphemeralIPs(t.Context(), instance)
		oxidetest.Must(t, err)
		wantRequests(t, env, requests)
		env.Clock.Step(time.Hour)
	}
}

func TestAddressesAreReadOncePerRun(t *testing.T) {
	env, ctx := oxidetest.New(t), t.Context()
	withIP := spec(1)
	withIP.EphemeralIPs = []oxide.PoolSelector{{Pool: "default"}}
	instance := env.Launch(t, withIP)
	env.Rack.ResetRequests()
	for range 2 {
		if ips, err := env.Inventory.EphemeralIPs(ctx, instance); len(ips) != 1 {
			t.Fatalf("got %v, %v; want the ephemeral address and not the SNAT one", ips, err)
		}
	}
	wantRequests(t, env, 1)
	instance.StateChanged = instance.StateChanged.Add(time.Hour)
	_, err := env.Inventory.EphemeralIPs(ctx, instance)
	oxidetest.Must(t, err)
	wantRequests(t, env, 1)
}
