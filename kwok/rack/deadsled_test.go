package rack_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/utils/clock"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

func withSleds(count int) func(*rack.Config) {
	return func(cfg *rack.Config) { cfg.Sleds = []rack.SledGroup{{Count: count}} }
}

func withLocalDisk() object {
	disk := object{"type": "create", "name": newName(), "description": "", "size": gib, "disk_backend": object{"type": "local"}}
	return object{"disks": []object{disk}, "start": true}
}

func TestAntiAffinityPrefersADeadSledUntilItIsExpunged(t *testing.T) {
	for name, kill := range map[string]func(*rack.Rack, int) error{"lost": (*rack.Rack).LoseSled, "silent": (*rack.Rack).SilenceSled} {
		t.Run(name, func(t *testing.T) {
			s := simulate(t, withSleds(2), func(cfg *rack.Config) { cfg.Groups = []rack.Group{{Name: "apart"}} })
			first, _ := s.instance(object{"anti_affinity_groups": []string{"apart"}, "start": true})
			live, _ := s.Instance(first)
			must(t, kill(s.Rack, 1-live.Sled))
			_, path := s.instance(object{"anti_affinity_groups": []string{"apart"}})
			created := s.get(path).text("time_run_state_updated")
			for range 3 {
				began := s.clock.Now()
				s.do("POST "+path+"/start", nil).refuses(500, "Internal", "")
				equal(t, "time to fail", s.clock.Since(began), time.Minute)
				equal(t, "state", s.state(path), "stopped")
				equal(t, "time of the state", s.get(path).text("time_run_state_updated"), created)
			}
			must(t, s.ExpungeSled(1-live.Sled))
			s.do("POST "+path+"/start", nil).is(202)
			equal(t, "vCPUs charged", s.State().Used.CPUs, 2)
		})
	}
}

func TestAutoRestartOnADeadSledEndsStoppedForGood(t *testing.T) {
	s := simulate(t, withSleds(1), func(cfg *rack.Config) { cfg.Latency.SledTimeout = 4 * time.Second })
	_, path := s.instance(object{"start": true})
	must(t, s.LoseSled(0))
	s.clock.Step(3 * time.Second)
	equal(t, "before the timeout", s.state(path), "starting")
	equal(t, "vCPUs charged", s.State().Used.CPUs, 0)
	s.clock.Step(time.Second)
	must(t, s.RestoreSled(0))
	s.clock.Step(time.Hour)
	view := s.get(path)
	equal(t, "long after the sled is back", view.text("run_state"), "stopped")
	equal(t, "time of the state", view.text("time_run_state_updated"), view.text("time_last_auto_restarted"))
	equal(t, "vCPUs reserved on the sled", s.State().Sleds[0].UsedCPUs, 0)
}

func TestStartWithALocalDiskWaitsForItsSled(t *testing.T) {
	for name, test := range map[string]struct {
		then  func(s simulation, sled int) error
		state string
		lost  bool
	}{
		"restored": {func(s simulation, sled int) error { return s.RestoreSled(sled) }, "running", false},
		"restored with the quota taken": {func(s simulation, sled int) error {
			s.SetOtherUsage(s.State().Quota)
			return s.RestoreSled(sled)
		}, "stopped", false},
		"expunged": {func(s simulation, sled int) error { return errors.Join(s.ExpungeSled(sled), s.RestoreSled(sled)) }, "stopped", true},
	} {
		t.Run(name, func(t *testing.T) {
			s := simulate(t)
			id, path := s.instance(withLocalDisk())
			ip := s.floatingIP()
			s.attach(ip, id).is(202)
			inst, _ := s.Instance(id)
			must(t, s.LoseSled(inst.Sled))
			s.clock.Step(time.Hour)
			s.do("POST "+path+"/stop", nil).is(504)
			s.do("POST "+ip+"/detach", nil).is(503)
			equal(t, "while the sled is away", s.state(path), "starting")

			must(t, test.then(s, inst.Sled))
			equal(t, "state", s.state(path), test.state)
			equal(t, "the disk is lost", s.State().Disks[0].Lost, test.lost)
			if test.lost {
				s.do("POST "+path+"/start", nil).refuses(507, "InsufficientCapacity", noSled)
			}
		})
	}
}

func TestClientCanGiveUpOnADeadSled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := rack.DefaultConfig()
		withSleds(1)(&cfg)
		r, err := rack.New(cfg, clock.RealClock{})
		must(t, err)
		inst, err := r.AddInstance(rack.InstanceSpec{Name: "a", Stopped: true})
		must(t, errors.Join(err, r.LoseSled(0)))
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		defer cancel()
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://rack/v1/instances/"+inst.ID+"/start", nil)
		must(t, err)
		request.Header.Set("Authorization", "Bearer "+r.Token())
		if response, err := r.RoundTrip(request); !errors.Is(err, context.DeadlineExceeded) { //nolint:bodyclose // There is none with the error.
			t.Fatalf("got %v, %v", response, err)
		}
		inst, _ = r.Instance(inst.ID)
		equal(t, "when the client gives up", inst.State, rack.Starting)
		time.Sleep(30 * time.Second)
		inst, _ = r.Instance(inst.ID)
		equal(t, "when the rack does", inst.State, rack.Stopped)
	})
}

func TestAutoRestartsTimesCanBeScaled(t *testing.T) {
	s := simulate(t, func(cfg *rack.Config) {
		cfg.Latency.RestartCooldown, cfg.Latency.RestartInterval = 5*time.Second, 2*time.Second
	})
	id, path := s.instance(object{"start": true})
	must(t, s.FailInstance(id))
	must(t, s.FailInstance(id))
	s.clock.Step(5 * time.Second)
	equal(t, "before the next try", s.state(path), "failed")
	s.clock.Step(time.Second)
	equal(t, "after it", s.state(path), "running")
}

func TestUpdateRebootsEachSledInTurn(t *testing.T) {
	for silent, whileAway := range map[bool]string{false: "starting", true: "running"} {
		s := simulate(t, withSleds(4))
		s.do("POST /sim/sleds/1/expunge", nil).is(204)
		id, path := s.instance(withLocalDisk())
		before, _ := s.Instance(id)
		length, err := s.UpdateSleds(rack.Update{Away: 20 * time.Minute, Between: time.Minute, Silent: silent})
		must(t, err)
		equal(t, "length", length, 62*time.Minute)
		s.do("POST /sim/update", object{"away": "1m"}).refuses(400, "", "already under way")
		for _, turn := range []int{0, 2, 3} {
			s.clock.Step(19 * time.Minute)
			for i, sled := range s.State().Sleds {
				equal(t, fmt.Sprintf("sled %d is away in the turn of %d", i, turn), sled.Lost || sled.Silent, i == turn || i == 1)
			}
			if turn == before.Sled {
				equal(t, "while its sled is away", s.state(path), whileAway)
			}
			s.clock.Step(2 * time.Minute)
		}
		after, _ := s.Instance(id)
		equal(t, "booted again", after.BootID != before.BootID && after.BootID != "", true)
		s.do("POST /sim/update", object{}).refuses(400, "", "needs away")
	}
}
