package oxide_test

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack/racktest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide/oxidetest"
)

func configFor(r *rack.Rack, host string) oxide.Config {
	return oxide.Config{Host: host, Token: oxide.Token(r.Token()), Project: r.Project()}
}

func newClient(t *testing.T, cfg oxide.Config, opts ...oxide.Option) *oxide.Client {
	t.Helper()
	client, err := oxide.New(cfg, opts...)
	oxidetest.Must(t, err)
	return client
}

func serve(t *testing.T, status int, body string) string {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Location", "/login")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func serveTLS(t *testing.T, handler http.Handler) *httptest.Server {
	t.Helper()
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	return server
}

func writeFile(t *testing.T, path, content string) string {
	t.Helper()
	oxidetest.Must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestCheckNamesTheWrongSettingAndLetsAnOutagePass(t *testing.T) {
	r := oxidetest.New(t).Rack
	host, secure := racktest.Serve(t, r), serveTLS(t, r)
	ca := writeFile(t, filepath.Join(t.TempDir(), "ca.pem"), string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw})))
	closed := httptest.NewServer(r)
	closed.Close()
	for _, tc := range []struct {
		name   string
		change func(*oxide.Config)
		want   string
	}{
		{"all right", func(*oxide.Config) {}, ""},
		{"address copied from the console", func(c *oxide.Config) { c.Host += "/projects/demo" }, ""},
		{"private CA", func(c *oxide.Config) { c.Host, c.CAFile = secure.URL, ca }, ""},
		{"rack down", func(c *oxide.Config) { c.Host = closed.URL }, ""},
		{"proxy with no rack behind it", func(c *oxide.Config) { c.Host = serve(t, http.StatusBadGateway, "<html>") }, ""},
		{"wrong token", func(c *oxide.Config) { c.Token = "oxide-token-bad" }, "OXIDE_TOKEN"},
		{"wrong project", func(c *oxide.Config) { c.Project = "other" }, `OXIDE_PROJECT "other"`},
		// This request breaks the spec on purpose, so it goes to the server that does not validate.
		{"impossible project", func(c *oxide.Config) { c.Host, c.CAFile, c.Project = secure.URL, ca, "My Project" }, "OXIDE_PROJECT"},
		{"unknown CA", func(c *oxide.Config) { c.Host = secure.URL }, "OXIDE_CA_FILE"},
		{"https to a plain port", func(c *oxide.Config) { c.Host = strings.TrimPrefix(host, "http://") }, "OXIDE_HOST"},
		{"a web site", func(c *oxide.Config) { c.Host = serve(t, http.StatusOK, "<html>") }, "OXIDE_HOST"},
		{"another API", func(c *oxide.Config) { c.Host = serve(t, http.StatusOK, "{}") }, "OXIDE_HOST"},
		{"nothing there", func(c *oxide.Config) { c.Host = serve(t, http.StatusNotFound, "") }, "OXIDE_HOST"},
		{"a login page", func(c *oxide.Config) { c.Host = serve(t, http.StatusFound, "") }, "OXIDE_HOST"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			cfg := configFor(r, host)
			tc.change(&cfg)
			err := newClient(t, cfg, oxide.WithReadRetries(0)).Check(t.Context())
			if (err == nil) != (tc.want == "") || !strings.Contains(fmt.Sprint(err), tc.want) {
				t.Errorf("got %v, want %q named", err, tc.want)
			}
			if strings.Contains(fmt.Sprint(err), string(cfg.Token)) {
				t.Errorf("the token is in %q", err)
			}
		})
	}
}

func TestEveryMistakeInTheSettingsIsNamedAtOnce(t *testing.T) {
	_, err := oxide.New(oxide.Config{Zone: "rack 1"})
	for _, want := range []string{"OXIDE_HOST", "OXIDE_TOKEN", "OXIDE_PROJECT", "OXIDE_ZONE"} {
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q does not name %s", err, want)
		}
	}
}

func TestARotatedTokenFileIsUsedAtOnce(t *testing.T) {
	r := oxidetest.New(t).Rack
	cfg := configFor(r, racktest.Serve(t, r))
	cfg.TokenFile = writeFile(t, filepath.Join(t.TempDir(), "token"), r.Token()+"\n")
	client := newClient(t, cfg)
	oxidetest.Must(t, client.Check(t.Context()))

	oxidetest.Must(t, r.RevokeToken(r.Token()))
	if _, err := client.InstanceList(t.Context()); !oxide.IsNoAccess(err) {
		t.Fatalf("with a revoked token: got %v", err)
	}
	writeFile(t, cfg.TokenFile, "\ufeff"+r.AddToken(r.Config().Roles, time.Time{})+"\r\n")
	if _, err := client.InstanceList(t.Context()); err != nil {
		t.Errorf("after the rotation: %v", err)
	}
}

func TestATokenNeverPrints(t *testing.T) {
	cfg := oxide.Config{Token: "oxide-token-secret"}
	encoded, err := json.Marshal(cfg)
	oxidetest.Must(t, err)
	if text := fmt.Sprintf("%v %+v %#v %s", cfg, cfg, cfg, encoded); strings.Contains(text, "secret") {
		t.Errorf("the token is in %s", text)
	}
}

func TestOnlyReadsAreRetried(t *testing.T) {
	r := oxidetest.New(t).Rack
	client := newClient(t, configFor(r, racktest.Serve(t, r)))
	oxidetest.Must(t, r.Inject(rack.Fault{Operation: "utilization_view", Status: http.StatusServiceUnavailable, Times: 1}))
	oxidetest.Must(t, r.Inject(rack.Fault{Operation: "instance_create", Status: http.StatusServiceUnavailable, Times: 1}))
	if _, err := client.UtilizationView(t.Context()); err != nil {
		t.Errorf("read: %v", err)
	}
	if _, err := client.InstanceCreate(t.Context(), oxidetest.Spec(owner)); !oxide.IsRetryLater(err) || r.Requests().Writes().Total() != 1 {
		t.Errorf("write: got %v after %d requests", err, r.Requests().Writes().Total())
	}
}

type transportFunc func(*http.Request) (*http.Response, error)

func (f transportFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func TestCallsHaveADeadlineAndARateLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := oxide.Config{Host: "127.0.0.1", Token: "t", Project: "p", QPS: 2, Burst: 1, Timeout: 7 * time.Second}
		client := newClient(t, cfg, oxide.WithTransport(transportFunc(func(req *http.Request) (*http.Response, error) {
			if req.Method == http.MethodGet {
				return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader("{}"))}, nil
			}
			<-req.Context().Done()
			return nil, req.Context().Err()
		})))
		began := time.Now()
		for range 5 {
			_, err := client.UtilizationView(t.Context())
			oxidetest.Must(t, err)
		}
		if took := time.Since(began); took != 2*time.Second {
			t.Errorf("5 calls at 2 a second took %s", took)
		}
		began = time.Now()
		if err := client.DiskDelete(t.Context(), absentID); !oxide.IsRetryLater(err) || time.Since(began) != cfg.Timeout {
			t.Errorf("got %v after %s", err, time.Since(began))
		}
		began = time.Now()
		if _, err := client.InstanceStop(t.Context(), absentID); !oxide.IsRetryLater(err) || time.Since(began) != time.Minute+cfg.Timeout {
			t.Errorf("a call to a sled: got %v after %s", err, time.Since(began))
		}
	})
}

func TestAListIsWholeOrNothing(t *testing.T) {
	r := oxidetest.New(t, func(c *rack.Config) {
		for i := range 5 {
			c.Snapshots = append(c.Snapshots, rack.Snapshot{Name: fmt.Sprint("snapshot-", i)})
		}
	}).Rack
	next := racktest.Transport(t, r)
	smallPages := transportFunc(func(req *http.Request) (*http.Response, error) {
		req.URL.RawQuery = strings.Replace(req.URL.RawQuery, "limit=10000", "limit=2", 1)
		return next.RoundTrip(req)
	})
	client := newClient(t, configFor(r, "http://127.0.0.1"), oxide.WithTransport(smallPages), oxide.WithReadRetries(0))
	if snapshots, err := client.SnapshotList(t.Context()); len(snapshots) != 5 || err != nil {
		t.Errorf("got %d snapshots, %v", len(snapshots), err)
	}
	oxidetest.Must(t, r.Inject(rack.Fault{Skip: 2, Status: http.StatusInternalServerError}))
	if snapshots, err := client.SnapshotList(t.Context()); snapshots != nil || err == nil {
		t.Errorf("with a failed last page: got %d snapshots, %v", len(snapshots), err)
	}

	client = newClient(t, configFor(r, serve(t, http.StatusOK, "{}")))
	if _, err := client.DiskList(t.Context()); err == nil {
		t.Error("a reply with no items read as an empty list")
	}
	if _, err := client.VPCFirewallRulesView(t.Context(), "default"); err == nil {
		t.Error("a reply with no rules read as an empty firewall")
	}
}

func TestAPolledListGoesOnOnlyAfterAFullPage(t *testing.T) {
	r, made := oxidetest.New(t).Rack, 0
	client := newClient(t, configFor(r, "http://127.0.0.1"), oxide.WithTransport(r), oxide.WithReadRetries(0))
	for _, test := range []struct{ disks, requests int }{{9999, 1}, {10000, 2}, {10001, 2}} {
		for ; made < test.disks; made++ {
			_, err := r.AddDisk(rack.DiskSpec{Name: fmt.Sprint("disk-", made), Size: rack.GiB})
			oxidetest.Must(t, err)
		}
		r.ResetRequests()
		if disks, err := client.DiskList(t.Context()); len(disks) != made || err != nil || r.Requests().Total() != test.requests {
			t.Errorf("got %d of %d disks in %d requests, %v", len(disks), made, r.Requests().Total(), err)
		}
	}
	oxidetest.Must(t, r.Inject(rack.Fault{Skip: 1, Status: http.StatusInternalServerError}))
	if disks, err := client.DiskList(t.Context()); disks != nil || err == nil {
		t.Errorf("with a failed last page: got %d disks, %v", len(disks), err)
	}
}

func TestNothingIsGoneWhenTheProjectsNameMeansAnotherProject(t *testing.T) {
	env := oxidetest.New(t)
	instance := env.Launch(t, oxidetest.Spec(owner))
	otherSilo := oxidetest.New(t, func(c *rack.Config) { c.Seed = env.Rack.Config().Seed + 1 }).Rack
	var rotated atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		silo := env.Rack
		if rotated.Load() {
			silo = otherSilo
		}
		req.Header.Set("Authorization", "Bearer "+silo.Token())
		silo.ServeHTTP(w, req)
	}))
	t.Cleanup(server.Close)
	client := newClient(t, configFor(env.Rack, server.URL))
	oxidetest.Must(t, client.Check(t.Context()))
	rotated.Store(true)
	if _, err := client.InstanceView(t.Context(), instance.ID); !oxide.IsNoAccess(err) || !strings.Contains(err.Error(), "another project") {
		t.Errorf("got %v", err)
	}
}
