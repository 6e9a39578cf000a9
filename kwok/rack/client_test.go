package rack_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"flag"
	"io"
	"maps"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"k8s.io/utils/clock"
	clocktest "k8s.io/utils/clock/testing"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack/racktest"
)

var realRack = flag.Bool("real-rack", false, "run the Behaviour tests against OXIDE_HOST, OXIDE_TOKEN and OXIDE_PROJECT")

const gib = 1 << 30

// object is a JSON object. The tests have no typed client, so that they share no mistake with one.
type object map[string]any

func (o object) text(key string) string {
	text, _ := o[key].(string)
	return text
}

func (o object) child(key string) object {
	child, _ := o[key].(map[string]any)
	return child
}

func (o object) list(key string) []object {
	items, _ := o[key].([]any)
	objects := make([]object, len(items))
	for i, item := range items {
		objects[i], _ = item.(map[string]any)
	}
	return objects
}

type client struct {
	t                             *testing.T
	host, token, project, version string
	transport, unchecked          http.RoundTripper
}

// anyRack returns a client of a new simulated rack, or with -real-rack of the one in the environment.
func anyRack(t *testing.T) client {
	t.Helper()
	if !*realRack {
		return clientOf(t, racktest.New(t, rack.DefaultConfig(), clock.RealClock{}))
	}
	c := client{
		t: t, host: strings.TrimSuffix(os.Getenv("OXIDE_HOST"), "/"), token: os.Getenv("OXIDE_TOKEN"), project: os.Getenv("OXIDE_PROJECT"),
		version: rack.DefaultConfig().APIVersion, transport: racktest.Transport(t, http.DefaultTransport), unchecked: http.DefaultTransport,
	}
	if c.host == "" || c.token == "" || c.project == "" {
		t.Fatal("-real-rack needs OXIDE_HOST, OXIDE_TOKEN and OXIDE_PROJECT")
	}
	if !strings.Contains(c.host, "://") {
		c.host = "https://" + c.host
	}
	return c
}

func clientOf(t *testing.T, r *rack.Rack) client {
	t.Helper()
	return client{t, "http://rack.test", r.Token(), r.Project(), r.Config().APIVersion, racktest.Transport(t, r), r}
}

type simulation struct {
	client
	*rack.Rack
	clock *clocktest.FakeClock
}

func simulate(t *testing.T, changes ...func(*rack.Config)) simulation {
	t.Helper()
	cfg := rack.DefaultConfig()
	cfg.Seed = 1
	for _, change := range changes {
		change(&cfg)
	}
	clk := clocktest.NewFakeClock(time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC))
	r := racktest.New(t, cfg, clk)
	return simulation{clientOf(t, r), r, clk}
}

// offSpec returns a client for requests that break the spec on purpose.
func (c client) offSpec() client {
	c.transport = c.unchecked
	return c
}

func (c client) as(token string) client {
	c.token = token
	return c
}

type response struct {
	t       *testing.T
	request string
	// status is 0 if the connection was closed.
	status int
	body   object
	raw    string
}

// do sends a request such as "GET /v1/disks?project=$P", where $P stands for the project.
func (c client) do(request string, body any) response {
	c.t.Helper()
	method, path, _ := strings.Cut(strings.ReplaceAll(request, "$P", c.project), " ")
	var payload io.Reader
	if body != nil {
		data, err := json.Marshal(body)
		must(c.t, err)
		payload = bytes.NewReader(data)
	}
	req, err := http.NewRequestWithContext(context.WithoutCancel(c.t.Context()), method, c.host+path, payload)
	must(c.t, err)
	req.Header = http.Header{
		"Authorization": {"Bearer " + c.token}, "Api-Version": {c.version},
		"Content-Type": {"application/json"}, "User-Agent": {"rack-test/1"},
	}
	resp, err := c.transport.RoundTrip(req)
	if err != nil {
		return response{t: c.t, request: request, raw: err.Error()}
	}
	defer resp.Body.Close()
	raw, err := io.ReadAll(resp.Body)
	must(c.t, err)
	result := response{t: c.t, request: request, status: resp.StatusCode, raw: string(raw)}
	_ = json.Unmarshal(raw, &result.body) // Not every reply is an object.
	return result
}

func (c client) get(path string) object {
	c.t.Helper()
	return c.do("GET "+path, nil).is(200)
}

func (r response) is(status int) object {
	r.t.Helper()
	if r.status != status {
		r.t.Fatalf("%s: got %d %s, want %d", r.request, r.status, r.raw, status)
	}
	return r.body
}

func (r response) refuses(status int, code, message string) {
	r.t.Helper()
	if r.status != status || r.body.text("error_code") != code || !strings.Contains(r.body.text("message"), message) {
		r.t.Errorf("%s: got %d %s, want %d %s %q", r.request, r.status, r.raw, status, code, message)
	}
}

func newName() string { return "racktest-" + strings.ToLower(rand.Text()[:10]) }

func instanceBody(name string, overrides object) object {
	body := object{
		"name": name, "description": "", "hostname": name, "ncpus": 1, "memory": gib, "start": false,
		"ssh_public_keys": []string{}, "network_interfaces": object{"type": "default_ipv4"},
	}
	maps.Copy(body, overrides)
	return body
}

func diskBody(name string) object {
	return object{
		"type": "create", "name": name, "description": "", "size": gib,
		"disk_backend": object{"type": "distributed", "disk_source": object{"type": "blank", "block_size": 512}},
	}
}

// create makes an object that is deleted, by ID, when the test ends. It returns the object and its path.
func (c client) create(collection string, body object) (object, string) {
	c.t.Helper()
	created := c.do("POST /v1/"+collection+"?project=$P", body).is(201)
	path := "/v1/" + collection + "/" + created.text("id")
	c.deleteAtEnd(path)
	return created, path
}

func (c client) deleteAtEnd(path string) {
	if !*realRack {
		return
	}
	c.t.Cleanup(func() {
		if strings.HasPrefix(path, "/v1/instances/") && c.do("POST "+path+"/stop", nil).status == 202 {
			c.await(path, "stopped")
		}
		if strings.HasPrefix(path, "/v1/floating-ips/") || strings.HasPrefix(path, "/v1/external-subnets/") {
			c.do("POST "+path+"/detach", nil)
		}
		if reply := c.do("DELETE "+path, nil); reply.status != 204 && reply.status != 404 {
			c.t.Errorf("left behind %s: %s", path, reply.raw)
		}
	})
}

// instance creates a stopped instance, unless overrides say otherwise, and returns its ID and path.
func (c client) instance(overrides object) (id, path string) {
	c.t.Helper()
	created, path := c.create("instances", instanceBody(newName(), overrides))
	return created.text("id"), path
}

func (c client) floatingIP() string {
	c.t.Helper()
	_, path := c.create("floating-ips", object{
		"name": newName(), "description": "",
		"address_allocator": object{"type": "auto", "pool_selector": object{"type": "auto", "ip_version": "v4"}},
	})
	return path
}

func (c client) attach(floatingIP, instanceID string) response {
	c.t.Helper()
	return c.do("POST "+floatingIP+"/attach", object{"kind": "instance", "parent": instanceID})
}

func (c client) state(path string) string {
	c.t.Helper()
	return c.get(path).text("run_state")
}

func (c client) await(path, state string) {
	c.t.Helper()
	for deadline := time.Now().Add(5 * time.Minute); c.state(path) != state; time.Sleep(time.Second) {
		if time.Now().After(deadline) {
			c.t.Fatalf("%s did not become %s", path, state)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %v, want %v", what, got, want)
	}
}
