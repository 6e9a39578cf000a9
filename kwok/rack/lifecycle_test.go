package rack_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

func TestActionsByState(t *testing.T) {
	for state, want := range map[rack.RunState]struct{ start, stop, reboot, remove, attach int }{
		rack.Creating:  {409, 400, 400, 400, 400},
		rack.Stopped:   {202, 202, 400, 204, 202},
		rack.Starting:  {202, 202, 202, 400, 503},
		rack.Running:   {202, 202, 202, 400, 202},
		rack.Rebooting: {202, 202, 202, 400, 202},
		rack.Migrating: {202, 202, 202, 400, 503},
		rack.Stopping:  {409, 202, 202, 400, 503},
		rack.Failed:    {202, 202, 400, 204, 400},
	} {
		t.Run(string(state), func(t *testing.T) {
			s := simulate(t)
			inState := func() string {
				id, _ := s.instance(nil)
				must(t, s.ForceState(id, state))
				return id
			}
			s.do("POST /v1/instances/"+inState()+"/start", nil).is(want.start)
			s.do("POST /v1/instances/"+inState()+"/stop", nil).is(want.stop)
			s.do("POST /v1/instances/"+inState()+"/reboot", nil).is(want.reboot)
			s.do("DELETE /v1/instances/"+inState(), nil).is(want.remove)
			s.attach(s.floatingIP(), inState()).is(want.attach)
		})
	}
}

func TestLatenciesFollowTheClock(t *testing.T) {
	s := simulate(t, func(cfg *rack.Config) {
		cfg.Latency = rack.Latency{DiskCreate: 5 * time.Second, Start: 10 * time.Second, Boot: 30 * time.Second, Stop: 40 * time.Second}
	})
	began := s.clock.Now()
	id, path := s.instance(object{"boot_disk": diskBody("boot"), "start": true})
	equal(t, "time to create", s.clock.Since(began), 5*time.Second)
	after := func(wait time.Duration, state rack.RunState, guestUp bool) {
		t.Helper()
		s.clock.Step(wait)
		inst, _ := s.Instance(id)
		equal(t, "state", inst.State, state)
		equal(t, "guest is up", inst.BootID != "", guestUp)
	}
	after(9*time.Second, rack.Starting, false)
	after(time.Second, rack.Running, false)
	after(30*time.Second, rack.Running, true)
	s.do("POST "+path+"/stop", nil).is(202)
	after(39*time.Second, rack.Stopping, false)
	equal(t, "vCPUs charged while stopping", s.State().Used.CPUs, 1)
	after(time.Second, rack.Stopped, false)
	equal(t, "vCPUs charged once stopped", s.State().Used.CPUs, 0)
}

func TestAutoRestartHasACooldownAndFollowsIntent(t *testing.T) {
	s := simulate(t)
	id, path := s.instance(object{"start": true})
	must(t, s.FailInstance(id))
	equal(t, "after the first failure", s.state(path), "running")
	must(t, s.FailInstance(id))
	s.clock.Step(4 * time.Minute)
	equal(t, "during the cooldown", s.state(path), "failed")
	s.clock.Step(time.Minute)
	equal(t, "after the cooldown", s.state(path), "running")

	s.do("DELETE "+path, nil).is(400)
	inst, _ := s.Instance(id)
	equal(t, "NAT lost to a refused delete", inst.NATLost, true)
	must(t, s.FailInstance(id))
	s.clock.Step(time.Hour)
	equal(t, "after a refused delete", s.state(path), "failed")

	never, neverPath := s.instance(object{"start": true, "auto_restart_policy": "never"})
	off, offPath := s.instance(object{"start": true})
	must(t, s.FailInstance(never))
	must(t, s.PowerOff(off))
	s.clock.Step(time.Hour)
	equal(t, "with the policy never", s.state(neverPath), "failed")
	equal(t, "after a power-off", s.state(offPath), "stopped")
}

func TestSilentSledKeepsItsInstancesAndAddresses(t *testing.T) {
	s := simulate(t)
	id, path := s.instance(object{"start": true})
	ip := s.floatingIP()
	s.attach(ip, id).is(202)
	inst, _ := s.Instance(id)
	must(t, s.SilenceSled(inst.Sled))
	began := s.clock.Now()
	s.do("POST "+path+"/stop", nil).refuses(504, "Internal", "")
	equal(t, "time to refuse a stop", s.clock.Since(began), time.Minute)
	s.do("POST "+ip+"/detach", nil).refuses(503, "ServiceNotAvailable", "")
	equal(t, "time to refuse a detach too", s.clock.Since(began), 2*time.Minute)
	equal(t, "state", s.state(path), "running")

	must(t, s.RebootSled(inst.Sled))
	s.do("POST "+ip+"/detach", nil).refuses(400, "InvalidRequest", "cannot detach floating IP from instance in failed state")
	equal(t, "state", s.do("POST "+path+"/stop", nil).is(202).text("run_state"), "stopped")
	s.do("POST "+ip+"/detach", nil).is(202)
}

func TestWatchFollowsAGuestsLife(t *testing.T) {
	s := simulate(t)
	id, path := s.instance(object{"start": true, "user_data": []byte("#cloud-config")})
	events := make(chan rack.Event)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go s.Watch(ctx, func(event rack.Event) { events <- event })
	next := func(want rack.EventKind) rack.Instance {
		t.Helper()
		event := <-events
		equal(t, "event", event.Kind, want)
		return event.Instance
	}

	first := next(rack.GuestBooted)
	equal(t, "user data", first.UserData, "#cloud-config")
	must(t, s.SilenceSled(first.Sled))
	next(rack.GuestSilenced)
	must(t, s.RestoreSled(first.Sled))
	next(rack.GuestResumed)
	must(t, s.HangGuest(id))
	next(rack.GuestSilenced)
	s.do("POST "+path+"/reboot", nil).is(202)
	next(rack.GuestStopped)
	second := next(rack.GuestBooted)
	equal(t, "a reboot gives a new, live boot", second.BootID != first.BootID && !second.Silent, true)
	s.do("POST "+path+"/stop", nil).is(202)
	next(rack.GuestStopped)
	s.do("DELETE "+path, nil).is(204)
	next(rack.GuestDeleted)
}

func TestSerialConsole(t *testing.T) {
	s := simulate(t)
	id, path := s.instance(nil)
	s.do("GET "+path+"/serial-console?from_start=0", nil).is(400)
	s.do("POST "+path+"/start", nil).is(202)
	must(t, s.WriteConsole(id, "abcdef"))
	s.do("GET "+path+"/serial-console", nil).is(400)
	for query, want := range map[string]string{
		"most_recent=2": "[101 102] 6", "from_start=1&max_bytes=2": "[98 99] 3", "from_start=9": "[] 6",
	} {
		console := s.get(path + "/serial-console?" + query)
		equal(t, query, fmt.Sprint(console["data"], console["last_byte_offset"]), want)
	}
}
