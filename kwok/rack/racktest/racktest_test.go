package racktest_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack/racktest"
)

type recorder struct {
	testing.TB
	errors string
}

func (r *recorder) Errorf(format string, args ...any) { r.errors += fmt.Sprintf(format, args...) }

type cannedReply string

func (body cannedReply) RoundTrip(*http.Request) (*http.Response, error) {
	header := http.Header{"Content-Type": {"application/json"}}
	return &http.Response{StatusCode: http.StatusOK, Header: header, Body: io.NopCloser(strings.NewReader(string(body)))}, nil
}

func TestWhatBreaksTheSpecFailsTheTest(t *testing.T) {
	if os.Getenv("OXIDE_OPENAPI") == "" {
		t.Skip("OXIDE_OPENAPI is not set")
	}
	for _, tc := range []struct{ path, reply, want string }{
		{"/v1/ping", `{"status": "fine"}`, "the reply to ping breaks"},
		{"/v1/pong", `{}`, "is not in Oxide's spec"},
		{"/v1/disks?project=demo&sort_by=size", `{"items": []}`, "the request disk_list breaks"},
		{"/v1/disks?project=Not_A_Name", `{"items": []}`, "the request disk_list breaks"},
	} {
		seen := &recorder{TB: t}
		resp, err := racktest.Transport(seen, cannedReply(tc.reply)).RoundTrip(httptest.NewRequest(http.MethodGet, tc.path, nil))
		if err != nil {
			t.Fatal(err)
		}
		resp.Body.Close()
		if !strings.Contains(seen.errors, tc.want) {
			t.Errorf("%s: reported %q, want %q", tc.path, seen.errors, tc.want)
		}
	}
}
