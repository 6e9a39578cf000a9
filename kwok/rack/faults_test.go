package rack_test

import (
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack/racktest"
)

func TestFaultsDecideTheReplyAndTheWork(t *testing.T) {
	for name, tc := range map[string]struct {
		fault                        rack.Fault
		status, disksNow, disksLater int
	}{
		"status":                 {rack.Fault{Status: 503}, 503, 0, 0},
		"dropped request":        {rack.Fault{Drop: true}, 0, 0, 0},
		"lost reply":             {rack.Fault{LoseReply: true}, 0, 1, 1},
		"error after the work":   {rack.Fault{LoseReply: true, Status: 500}, 500, 1, 1},
		"work after the error":   {rack.Fault{Late: time.Minute, Status: 504}, 504, 0, 1},
		"delay":                  {rack.Fault{Delay: time.Hour}, 201, 1, 1},
		"another operation":      {rack.Fault{Operation: "instance_*", Status: 503}, 201, 1, 1},
		"another client":         {rack.Fault{UserAgent: "ccm", Status: 503}, 201, 1, 1},
		"a later request's turn": {rack.Fault{Skip: 1, Status: 503}, 201, 1, 1},
	} {
		t.Run(name, func(t *testing.T) {
			s := simulate(t)
			must(t, s.Inject(tc.fault))
			began := s.clock.Now()
			s.do("POST /v1/disks?project=$P", diskBody("d")).is(tc.status)
			equal(t, "time taken", s.clock.Since(began), tc.fault.Delay)
			equal(t, "disks now", len(s.State().Disks), tc.disksNow)
			s.clock.Step(time.Minute)
			equal(t, "disks later", len(s.State().Disks), tc.disksLater)
			equal(t, "writes counted", s.Requests().From("rack-test").Writes().Total(), 1)
		})
	}
}

func TestFaultsWearOff(t *testing.T) {
	s := simulate(t)
	must(t, s.Inject(rack.Fault{Status: 429, Times: 2}))
	for _, want := range []int{429, 429, 200} {
		s.do("GET /v1/me", nil).is(want)
	}
}

func TestLostReplyClosesARealConnection(t *testing.T) {
	s := simulate(t)
	s.host, s.transport = racktest.Serve(t, s.Rack), &http.Transport{DisableKeepAlives: true}
	must(t, s.Inject(rack.Fault{LoseReply: true, Times: 1}))
	s.do("POST /v1/disks?project=$P", diskBody("d")).is(0)
	s.get("/v1/disks/d?project=$P")
}

func TestHookCanLoseRequestsAndReplies(t *testing.T) {
	s := simulate(t)
	for disks, done := range []bool{false, true} {
		s.SetHook(func(call rack.Call) error {
			if call.Operation == "disk_create" && call.Done == done {
				return errors.New("killed")
			}
			return nil
		})
		s.do("POST /v1/disks?project=$P", diskBody("d")).is(0)
		equal(t, "disks", len(s.State().Disks), disks)
	}
}

func TestStuckStatesLastUntilCleared(t *testing.T) {
	s := simulate(t)
	must(t, s.Stick(rack.Stuck{State: rack.Creating, Name: "slow-*"}))
	must(t, s.Stick(rack.Stuck{State: rack.Starting, Times: 1}))
	s.do("POST /v1/instances?project=$P", instanceBody("slow-1", object{"boot_disk": diskBody("slow-1")})).is(504)
	_, stuck := s.instance(object{"start": true})
	_, free := s.instance(object{"start": true})
	s.clock.Step(time.Hour)
	const slow = "/v1/instances/slow-1?project=$P"
	equal(t, "states", s.state(slow)+" "+s.state(stuck)+" "+s.state(free), "creating starting running")
	s.do("DELETE /v1/disks/slow-1?project=$P", nil).refuses(400, "InvalidRequest", `state "creating"`)
	s.ClearFaults()
	equal(t, "states", s.state(slow)+" "+s.state(stuck), "stopped running")
}

func TestStuckStopIsKilledAfterTenMinutes(t *testing.T) {
	s := simulate(t)
	must(t, s.Stick(rack.Stuck{State: rack.Stopping}))
	_, path := s.instance(object{"start": true})
	s.do("POST "+path+"/stop", nil).is(202)
	s.clock.Step(9 * time.Minute)
	equal(t, "state", s.state(path), "stopping")
	s.clock.Step(time.Minute)
	equal(t, "state", s.state(path), "stopped")
}

func TestLeftoversAndTampering(t *testing.T) {
	s := simulate(t, func(cfg *rack.Config) { cfg.FixedNodes = []rack.FixedNode{{Name: "control"}} })
	equal(t, "leftovers of a new rack", len(s.Leftovers()), 0)
	s.create("instances", instanceBody("ours", object{"boot_disk": diskBody("ours")}))
	s.do("DELETE /v1/instances/ours?project=$P", nil).is(204)
	s.do("POST /v1/instances/control/stop?project=$P", nil).is(202)
	equal(t, "leftovers", strings.Join(s.Leftovers(), ","), "disk ours")
	equal(t, "tampering", strings.Join(s.Tampered(), ","), "instance_stop control")
}

func TestControlsOverHTTP(t *testing.T) {
	s := simulate(t, func(cfg *rack.Config) { cfg.FixedNodes = []rack.FixedNode{{Name: "control"}} })
	s.do("POST /sim/faults", object{"operation": "ping", "status": 503, "delay": "2s"}).is(204)
	s.do("GET /v1/ping", nil).is(503)
	s.do("DELETE /sim/faults", nil).is(204)
	s.get("/v1/ping")
	s.do("POST /sim/faults", object{"operation": "pong", "status": 503}).refuses(400, "", `no operation matches "pong"`)
	s.do("POST /sim/faults", object{"stauts": 503}).refuses(400, "", `unknown key "stauts"`)

	s.do("PUT /sim/quota", object{"memory": "64Gi"}).is(204)
	equal(t, "quota", s.State().Quota, rack.Resources{CPUs: 1024, Memory: 64 * rack.GiB, Storage: 100 * rack.TiB})
	s.do("POST /sim/images", object{"name": "newer"}).is(200)
	equal(t, "is newer", s.get("/v1/images/newer").text("time_created") > s.get("/v1/images/ubuntu-k8s").text("time_created"), true)
	s.do("POST /sim/instances/control/power-off", nil).is(204)
	equal(t, "state", s.get("/sim/state").list("instances")[0].text("state"), "stopped")
	s.do("POST /sim/sleds/16/lose", nil).refuses(400, "", "there is no sled 16")

	token := s.do("POST /sim/tokens", nil).is(200).text("token")
	s.as(token).get("/v1/me")
	s.do("DELETE /sim/tokens/"+token, nil).is(204)
	s.as(token).do("GET /v1/me", nil).is(401)
}
