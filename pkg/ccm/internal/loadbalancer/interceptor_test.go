package loadbalancer

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// interceptor answers one path itself, in a way that the rack's faults cannot.
type interceptor struct {
	rack   *rack.Rack
	path   string
	answer func(*http.Request) (*http.Response, error)
}

func (p interceptor) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.URL.Path == p.path {
		return p.answer(req)
	}
	return p.rack.RoundTrip(req)
}

func (w *world) restartBehind(path string, answer func(*http.Request) (*http.Response, error)) {
	client, err := oxide.New(oxide.Config{Host: "http://127.0.0.1", Token: oxide.Token(w.rack.Token()), Project: w.rack.Project()},
		oxide.WithTransport(interceptor{w.rack, path, answer}), oxide.WithReadRetries(0))
	w.must(err)
	w.client = client
	w.restart()
}

func TestAHolderThatAListLacksKeepsItsAddress(t *testing.T) {
	run(t, func(w *world) {
		w.addNodes("a")
		w.serve("web", 80)
		w.wantNoWrites(time.Minute, func() {
			w.restartBehind("/v1/instances", func(*http.Request) (*http.Response, error) {
				return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(`{"items":[]}`))}, nil
			})
		})
		w.must(want("holder", w.holder("web"), "a"))
	})
}

func TestAFirewallThatHangsDoesNotHoldUpAFailover(t *testing.T) {
	for _, mode := range []servicespec.FirewallMode{servicespec.FirewallNone, servicespec.FirewallFrontend} {
		run(t, func(w *world) {
			w.addNodes("a")
			w.serve("web", 80)
			w.addNodes("b")
			w.restartBehind("/v1/vpc-firewall-rules", func(req *http.Request) (*http.Response, error) {
				<-req.Context().Done()
				return nil, req.Context().Err()
			})
			w.wait(time.Second)
			w.must(w.rack.PowerOff("a"))
			w.within(10*time.Second, w.served("web", "b"))
		}, firewallMode(mode))
	}
}
