//go:build linux

package haproxy

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

// randomProxy goes through the parser, so that it gives whatever a user can get past that.
func randomProxy(r *rand.Rand) servicespec.Proxy {
	durations := []string{"", "100ms", "1s", "1.0005s", "90m", "576h", "577h", "1ns"}
	for {
		path := "/"
		for range r.IntN(4) {
			path += pick(r, string(rune(r.IntN(128))), "%[src]", "%", "${POD_IP}", "\nbackend x", "/client.pem", strings.Repeat("a", 990))
		}
		proxy, err := servicespec.ParseProxy(&corev1.Service{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{
			string(servicespec.ProxyReplicas):       "2",
			string(servicespec.BackendTLSSecret):    pick(r, "", "pods"),
			string(servicespec.BackendProtocol):     pick(r, "TCP", "HTTP"),
			string(servicespec.ProxyProtocol):       pick(r, "", "1", "2"),
			string(servicespec.IdleTimeout):         pick(r, durations...),
			string(servicespec.BalancingPolicy):     pick(r, "RoundRobin", "LeastConnections", "IPHash"),
			string(servicespec.HealthCheckInterval): pick(r, durations...),
			string(servicespec.HealthCheckTimeout):  pick(r, durations...),
			string(servicespec.HealthCheckRetries):  pick(r, "", "1", "100"),
			string(servicespec.HealthCheckPath):     pick(r, "", path, path),
		}}})
		if err == nil {
			return *proxy
		}
	}
}

func randomConfig(r *rand.Rand) Config {
	c := Config{Threads: pick(r, 0, 1, 2)}
	names := []string{"a", "stats", "defaults", "0", "optional", strings.Repeat("x", 63)}
	for i := range r.Int32N(12) {
		l := Listener{
			Proxy: randomProxy(r), Service: pick(r, names...), Port: pick(r, 1+i, 65535-i), ListenPort: 10000 + i, TLS: r.IntN(2) == 0, IPv6: r.IntN(2) == 0,
			ClusterIP: pick(r, netip.Addr{}, netip.MustParseAddr("127.0.0.2"), netip.IPv6Loopback()),
		}
		if r.IntN(3) > 0 {
			l.Pods = SRV{"proxy-10000", pick(r, names...), pick(r, names...), r.IntN(2) == 0}
		} else {
			l.Endpoints = []netip.AddrPort{netip.MustParseAddrPort("127.0.0.3:1"), netip.MustParseAddrPort("[::1]:65535")}[:r.IntN(3)]
		}
		c.Listeners = append(c.Listeners, l)
	}
	return c
}

func TestHAProxyAcceptsEveryConfiguration(t *testing.T) {
	eachHAProxy(t, func(t *testing.T, dir string) {
		site := identities()[0]
		for seed := range uint64(25) {
			config, run := randomConfig(rand.New(rand.NewPCG(seed, 0))), t.TempDir()
			files, whole := config.Files(), ""
			for _, name := range slices.Sorted(maps.Keys(files)) {
				if name == ScriptName || strings.HasPrefix(files[name], "# optional") {
					continue
				}
				whole += files[name]
				must(t, os.MkdirAll(filepath.Join(run, "parts", name), 0o700))
				for pem, text := range map[string]string{"server.pem": site.crt + site.key, "client.pem": site.crt + site.key, "ca.pem": site.crt} {
					must(t, os.WriteFile(filepath.Join(run, "parts", name, pem), []byte(text), 0o600))
				}
			}
			must(t, os.WriteFile(filepath.Join(run, "haproxy.cfg"), []byte(whole), 0o600))
			must(t, os.WriteFile(filepath.Join(run, "state"), []byte("1\n"), 0o600))
			check := exec.Command(filepath.Join(dir, "haproxy"), "-c", "-f", "haproxy.cfg")
			check.Dir, check.Env = run, []string{"POD_IP=" + []string{"127.0.0.1", "::1"}[seed%2], "DNS_SERVER=127.0.0.1:53", "SERVICE_DOMAIN=svc.example", "STATS_PORT=8404", "CLI_PORT=8405"}
			if output, err := check.CombinedOutput(); err != nil || strings.Contains(string(output), "WARNING") {
				t.Fatalf("seed %d: %v\n%s", seed, err, output)
			}
		}
	})
}

func TestAChecksTimeoutBoundsItsConnectionToo(t *testing.T) {
	for timeout, want := range map[time.Duration]string{500 * time.Millisecond: "timeout connect 500\n", time.Minute: "timeout connect 3000\n"} {
		l := Listener{Proxy: servicespec.Proxy{Check: servicespec.HealthCheck{Timeout: timeout}}, Service: "web"}
		if got := (Config{Listeners: []Listener{l}}).Files()["0-web.cfg"]; !strings.Contains(got, want) {
			t.Errorf("%v gives:\n%s", timeout, got)
		}
	}
}

func TestNoPathAddsAWordToTheConfiguration(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 0))
	for range 500 {
		l := Listener{Proxy: randomProxy(r), Service: "web"}
		if l.Check.Path == "" {
			continue
		}
		got := Config{Listeners: []Listener{l}}.Files()["0-web.cfg"]
		quoted := fmt.Sprintf("'%s'", l.Check.Path)
		l.Check.Path = "/"
		if want := (Config{Listeners: []Listener{l}}).Files()["0-web.cfg"]; strings.Count(quoted, "'") != 2 || len(strings.Fields(got)) != len(strings.Fields(want)) {
			t.Fatalf("the path %s gives:\n%s", quoted, got)
		}
	}
}
