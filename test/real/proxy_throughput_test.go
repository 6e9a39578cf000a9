//go:build real && linux

package real

import (
	"cmp"
	"flag"
	"fmt"
	"net/netip"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

var throughputRounds = flag.Int("throughput-rounds", 0, "How often to measure each path in TestThroughput, which is skipped by default.")

// tunedManifests run the proxy's image with nothing that costs time: no health check, header, DNS, retry or statistics,
// and with every connection to the pod reused.
const tunedManifests = `
apiVersion: v1
kind: ConfigMap
metadata: {name: tuned}
data:
  haproxy.cfg: |
    global
      maxconn 4000
    defaults
      timeout connect 5s
      timeout client 1m
      timeout server 1m
      option tcp-smart-connect
    listen tcp
      bind :9001
      server web %[1]s:80
    listen http
      mode http
      bind :9002
      bind :9003 ssl crt /tls/both.pem
      http-reuse always
      server web %[1]s:80
---
apiVersion: v1
kind: Pod
metadata: {name: tuned, labels: {app: tuned}}
spec:
  nodeName: node-1
  volumes: [{name: config, configMap: {name: tuned}}, {name: tls, secret: {secretName: site}}]
  containers:
    - name: haproxy
      image: haproxy
      command: [haproxy, -db, -f, /config/haproxy.cfg]
      resources: {requests: {cpu: 100m, memory: 128Mi}}
      volumeMounts: [{name: config, mountPath: /config}, {name: tls, mountPath: /tls}]
`

// TestThroughput is a benchmark, and fails only if a request does. wrk calls one nginx pod through one node: directly,
// through the proxy, and through a hand-tuned HAProxy. They take turns, so that a busy spell falls on all alike.
func TestThroughput(t *testing.T) {
	if *throughputRounds == 0 {
		t.Skip("run make bench-proxy")
	}
	l := &proxyLab{startDualStack(t, "iptables", "Status"), newAuthority(t)}
	l.run(t, "kubectl label nodes node-2 node-3 %s=", corev1.LabelNodeExcludeBalancers)
	data := l.ca.issue(t, "site")
	data["both.pem"] = slices.Concat(data["tls.crt"], data["tls.key"])
	l.putSecret(t, "site", data)
	must(t, l.Apply(t.Context(), fmt.Sprintf(tunedManifests, l.run(t, "kubectl get pods --selector app=shop --output jsonpath={..podIP}"))))
	direct, tuned := proxied("direct", map[int32]string{7001: "80"}), proxied("tuned", map[int32]string{9001: "9001", 9002: "9002", 9003: "9003"})
	tcp := proxied("tcp", map[int32]string{8001: "80"}, "proxy-replicas=1", "shared-address=ours")
	http := proxied("http", map[int32]string{8002: "80", 8003: "80"},
		"proxy-replicas=1", "shared-address=ours", "backend-protocol=HTTP", "tls-ports=8003", "tls-secret=site")
	for _, service := range []*corev1.Service{direct, tcp, http} {
		service.Spec.Selector["app"] = "shop"
	}
	tuned.Spec.Selector["app"], tuned.Spec.ExternalTrafficPolicy = "tuned", corev1.ServiceExternalTrafficPolicyLocal
	l.create(t, direct, tuned, tcp, http)
	l.await(t, "http", "Serving")
	url := func(scheme, service string, port uint16) string {
		url := fmt.Sprintf("%s://%s/", scheme, netip.AddrPortFrom(l.external(t, service, 2)[0], port))
		l.run(t, "curl --silent --fail --insecure --retry 60 --retry-delay 1 --retry-all-errors --max-time 2 %s", url)
		return url
	}
	unproxied := url("http", "direct", 7001)
	for _, c := range []struct {
		name, ours, tuned string
		args              []string
	}{
		{"TCP", url("http", "tcp", 8001), url("http", "tuned", 9001), nil},
		{"HTTP", url("http", "http", 8002), url("http", "tuned", 9002), nil},
		{"HTTPS", url("https", "http", 8003), url("https", "tuned", 9003), nil},
		{"HTTP, a connection for each request", url("http", "http", 8002), url("http", "tuned", 9002), []string{"--header", "Connection: close"}},
	} {
		var without, through, byHand []measurement
		var ratios []float64
		for round := range *throughputRounds {
			if without = append(without, wrk(t, unproxied, c.args)); round%2 == 0 {
				through, byHand = append(through, wrk(t, c.ours, c.args)), append(byHand, wrk(t, c.tuned, c.args))
			} else {
				byHand, through = append(byHand, wrk(t, c.tuned, c.args)), append(through, wrk(t, c.ours, c.args))
			}
			ratios = append(ratios, 100*through[round].rate/byHand[round].rate)
		}
		slices.Sort(ratios)
		t.Logf("RESULT: %s: no proxy %v; the proxy %v; hand-tuned %v; %.0f%% of hand-tuned (%.0f%% to %.0f%%)",
			c.name, median(without), median(through), median(byHand), ratios[len(ratios)/2], ratios[0], ratios[len(ratios)-1])
	}
}

type measurement struct {
	rate float64
	p99  time.Duration
}

func (m measurement) String() string {
	return fmt.Sprintf("%.0f requests/s, p99 %v", m.rate, m.p99.Round(100*time.Microsecond))
}

// median takes that of each figure by itself.
func median(all []measurement) measurement {
	rates := slices.SortedFunc(slices.Values(all), func(a, b measurement) int { return cmp.Compare(a.rate, b.rate) })
	latencies := slices.SortedFunc(slices.Values(all), func(a, b measurement) int { return cmp.Compare(a.p99, b.p99) })
	return measurement{rates[len(all)/2].rate, latencies[len(all)/2].p99}
}

var (
	wrkFigures  = regexp.MustCompile(`(?s) 99%\s+(\S+).*Requests/sec:\s+(\S+)`)
	wrkFailures = regexp.MustCompile(`Non-2xx|Socket errors`)
)

func wrk(t *testing.T, url string, args []string) (m measurement) {
	t.Helper()
	args = append([]string{"--threads", "1", "--connections", "32", "--duration", "2s", "--timeout", "10s", "--latency", url}, args...)
	output, err := exec.CommandContext(t.Context(), "wrk", args...).CombinedOutput()
	figures := wrkFigures.FindSubmatch(output)
	if err != nil || figures == nil || wrkFailures.Match(output) {
		t.Fatalf("wrk %v: %v\n%s", args, err, output)
	}
	m.p99, err = time.ParseDuration(string(figures[1]))
	must(t, err)
	m.rate, err = strconv.ParseFloat(string(figures[2]), 64)
	must(t, err)
	return m
}
