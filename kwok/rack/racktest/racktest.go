// Package racktest runs a simulated rack in a Go test. If OXIDE_OPENAPI names Oxide's OpenAPI document,
// every request that passes through [Serve] or [Transport], and every reply, is checked against it.
package racktest

import (
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"testing"

	"k8s.io/utils/clock"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

// New builds a rack or fails the test.
func New(t testing.TB, cfg rack.Config, clk clock.Clock) *rack.Rack {
	t.Helper()
	r, err := rack.New(cfg, clk)
	if err != nil {
		t.Fatalf("building the rack: %v", err)
	}
	return r
}

// Serve serves the rack on loopback until the test ends, and returns its URL.
func Serve(t testing.TB, r *rack.Rack) string {
	t.Helper()
	transport := Transport(t, r)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		resp, err := transport.RoundTrip(req)
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		defer resp.Body.Close()
		maps.Copy(w.Header(), resp.Header)
		w.WriteHeader(resp.StatusCode)
		_, _ = io.Copy(w, resp.Body) // The client may be gone.
	}))
	t.Cleanup(server.Close)
	return server.URL
}

// Transport wraps next, which is usually a rack, so that whatever breaks Oxide's spec fails the test.
// Without OXIDE_OPENAPI it returns next.
func Transport(t testing.TB, next http.RoundTripper) http.RoundTripper {
	t.Helper()
	router, err := loadSpec()
	if err != nil {
		t.Fatalf("loading OXIDE_OPENAPI: %v", err)
	}
	if router == nil {
		return next
	}
	return validator{t, router, next}
}
