//go:build real && linux

package real

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

var (
	proxyPods = client.HasLabels{"k8s.oxide/proxy"}
	echoPods  = client.MatchingLabels{"app": "echo"}
)

func TestProxy(t *testing.T) {
	l := startProxyLab(t)
	t.Run("features", l.testFeatures)
	t.Run("changes", l.testChanges)
	t.Run("several addresses, before their Secret", l.testSeveralAddresses)
	eventually(t, "the rack to be empty", func() error { return want("left on the rack", strings.Join(l.Rack.Leftovers(), ", "), "") })
}

// testFeatures has a Service for each, all on one routed address of each family, and so behind one proxy.
func (l *proxyLab) testFeatures(t *testing.T) {
	l.putSecret(t, "site", l.ca.issue(t, "site"))
	l.putSecret(t, "client", l.ca.issue(t, "proxy"))
	sharer := func(name string, port int32, target string, annotations ...string) *corev1.Service {
		return proxied(name, map[int32]string{port: target}, append(annotations, "shared-address=features", "address-type=Routed")...)
	}
	fenced, bare := sharer("fenced", 90, "web", "backend-protocol=HTTP"), sharer("bare", 91, "8080", "backend-protocol=HTTP")
	fenced.Spec.LoadBalancerSourceRanges, bare.Spec.Selector = []string{customer.String() + "/32"}, nil
	services := []*corev1.Service{
		sharer("secure", 443, "web", "tls-ports=443", "tls-secret=site", "backend-protocol=HTTP"),
		sharer("v1", 81, "8081", "proxy-protocol=1"),
		sharer("v2", 82, "8081", "proxy-protocol=2", "health-check-path=/healthz"),
		sharer("mutual", 83, "8443", "backend-tls-secret=client", "backend-protocol=HTTP"),
		sharer("idle", 84, "web", "idle-timeout=4s"),
		sharer("round-robin", 85, "web", "balancing-policy=RoundRobin"),
		sharer("least", 86, "web", "balancing-policy=LeastConnections"),
		sharer("hash", 87, "web", "balancing-policy=IPHash"),
		sharer("checked", 88, "web", "health-check-path=/healthz", "health-check-interval=1s", "health-check-retries=2"),
		fenced, bare,
	}
	l.create(t, services...)
	for _, service := range services {
		l.await(t, service.Name, "2 of 2 pods")
	}
	addresses := l.external(t, "secure", 2)
	v4, secure := addresses[0], at(addresses[0], 443).over(l.ca.trusted())
	l.run(t, "kubectl rollout status deployment --selector k8s.oxide/proxy --timeout=%s", patience)
	// Pods for the first sharers may have started elsewhere than those for all, and the address then follows.
	eventually(t, "the first pods to end", func() error {
		return want("proxy pods", len(strings.Fields(l.run(t, "kubectl get pods --selector k8s.oxide/proxy --output name"))), 2)
	})

	t.Run("TLS", func(t *testing.T) {
		eventually(t, "a handshake that verifies", secure.presents("site"))
		must(t, want("what curl gets over HTTP/2", l.run(t, "kubectl get secret site --output 'jsonpath={.data.ca\\.crt}' | base64 -d | "+
			"curl --silent --cacert /dev/stdin --resolve %s:443:%s --output /dev/null --write-out '%%{http_version} %%{http_code}' https://%[1]s", siteName, v4), "2 200"))
		outdated := l.ca.trusted()
		outdated.MinVersion, outdated.MaxVersion = tls.VersionTLS10, tls.VersionTLS11
		must(t, errors.Join(want("TLS 1.1 works", secure.over(outdated).get().err == nil, false), want("plain HTTP works", secure.over(nil).get().err == nil, false)))
	})
	t.Run("the client's address", func(t *testing.T) {
		for _, address := range addresses {
			eventually(t, "X-Forwarded-For", at(address, 443).over(secure.tls).seenBy("https"))
			eventually(t, "PROXY v1", at(address, 81).seenBy("v1-to-81"))
			eventually(t, "PROXY v2", at(address, 82).seenBy("v2-to-82"))
		}
	})
	t.Run("mutual TLS to the pods", func(t *testing.T) { eventually(t, "a reply", at(v4, 83).seenBy("certificate-of-proxy")) })
	t.Run("a WebSocket", func(t *testing.T) { must(t, secure.openSocket(t)().err) })
	t.Run("an idle connection", func(t *testing.T) { testIdle(t, at(v4, 84), 4*time.Second) })
	t.Run("policies", func(t *testing.T) { testPolicies(t, at(v4, 85), at(v4, 86), at(v4, 87)) })
	t.Run("a Ready pod that fails the check", func(t *testing.T) { l.testCheck(t, at(v4, 88)) })
	t.Run("source ranges", func(t *testing.T) {
		eventually(t, "a reply", at(v4, 90).seenBy("http"))
		other := site{from: stranger, at: netip.AddrPortFrom(v4, 90)}
		must(t, want("a stranger gets through", other.get().err == nil, false))
		other.at = netip.AddrPortFrom(v4, 81)
		must(t, other.seenBy("v1-to-81")())
	})
	t.Run("no selector", func(t *testing.T) {
		pod := l.pods(t, echoPods)[0]
		must(t, l.Apply(t.Context(), fmt.Sprintf(`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: bare, labels: {kubernetes.io/service-name: bare}},
addressType: IPv4, ports: [{name: port-91, port: 8080}], endpoints: [{addresses: [%s]}]}`, pod.Status.PodIP)))
		eventually(t, "a reply", at(v4, 91).seenBy("http"))
		must(t, want("the pod", at(v4, 91).get().pod, pod.Name))
	})
	t.Run("as many pods as a DNS answer holds", func(t *testing.T) { l.testManyPods(t, "v1", 100) })
	must(t, want("proxies", len(strings.Fields(l.run(t, "kubectl get deployments --selector k8s.oxide/proxy --output name"))), 1))
}

func testIdle(t *testing.T, s site, timeout time.Duration) {
	eventually(t, "a reply", func() error { return s.get().err })
	used := customer.openSession(t, s.at)
	for range 3 {
		time.Sleep(timeout / 2)
		must(t, used.ask().err)
	}
	began := time.Now()
	must(t, used.conn.SetDeadline(began.Add(3*timeout)))
	_, _ = used.conn.Read(make([]byte, 1))
	took := time.Since(began)
	if t.Logf("RESULT: closed after %v", took.Round(time.Millisecond)); (took - timeout).Abs() > time.Second {
		t.Errorf("want %v", timeout)
	}
}

func testPolicies(t *testing.T, roundRobin, least, hash site) {
	for _, s := range []site{roundRobin, least} {
		eventually(t, "three pods", func() error { return want("pods", len(s.spread(t, 6)), 3) })
	}
	even := roundRobin.spread(t, 30)
	must(t, want("the spread of RoundRobin", fmt.Sprint(slices.Collect(maps.Values(even))), "[10 10 10]"))

	// Two pods get four lasting connections each, and the third none.
	held, free := map[string][]session{}, ""
	for range 12 {
		session := customer.openSession(t, least.at)
		a := session.ask()
		must(t, a.err)
		held[a.pod], free = append(held[a.pod], session), a.pod
	}
	for _, session := range held[free] {
		must(t, session.conn.Close())
	}
	time.Sleep(time.Second)
	uneven := least.spread(t, 30)
	must(t, want("requests to the pod with the fewest connections", uneven[free], 30))

	other := site{from: stranger, at: hash.at}
	first, second := hash.spread(t, 30), other.spread(t, 30)
	must(t, want("pods for two clients under IPHash", [2]int{len(first), len(second)}, [2]int{1, 1}))
	t.Logf("RESULT: RoundRobin %v, LeastConnections %v, IPHash %v and %v", even, uneven, first, second)
}

func (l *proxyLab) testCheck(t *testing.T, s site) {
	pod := l.pods(t, echoPods)[0]
	l.run(t, "curl --silent --fail http://%s:8080/sick", pod.Status.PodIP)
	eventually(t, "the pod to be out", func() error { return want("its requests", s.spread(t, 30)[pod.Name], 0) })
	l.run(t, "kubectl wait --for=condition=Ready pod/%s --timeout=1s", pod.Name)
	eventually(t, "status to show it", func() error {
		row := l.statusRow(t, "checked")
		return want(row, strings.Contains(row, " 2/3 ") && strings.Contains(row, pod.Status.PodIP+":8080 (Layer7 wrong status 503)"), true)
	})
	response, err := http.Get(fmt.Sprintf("http://%s:8404/metrics?no-maint", l.pods(t, proxyPods)[0].Status.PodIP))
	must(t, err)
	defer response.Body.Close()
	metrics, err := io.ReadAll(response.Body)
	must(t, errors.Join(err, want("HAProxy's metrics count two", strings.Contains(string(metrics), `haproxy_backend_active_servers{proxy="checked:88"} 2`), true)))
	l.run(t, "curl --silent --fail http://%s:8080/well", pod.Status.PodIP)
	eventually(t, "the pod to be back", func() error { return want("pods", len(s.spread(t, 6)), 3) })
}

// statusRow returns what kubectl oxide status says of a Service's proxy.
func (l *proxyLab) statusRow(t *testing.T, service string) string {
	t.Helper()
	return l.run(t, "kubectl oxide status --project %s | sed -n '/^Proxies/,/^$/{/default.%s /p}'", l.Rack.Project(), service)
}

// testManyPods has DNS name unused addresses beside the echo pods', as that many real pods would not fit here.
func (l *proxyLab) testManyPods(t *testing.T, service string, count int) {
	headless := l.run(t, "kubectl get services --selector k8s.oxide/proxy-for=%s --output 'jsonpath={.items[0].metadata.name} {.items[0].spec.ports[0].name}'", service)
	name, port, _ := strings.Cut(headless, " ")
	pods := l.pods(t, echoPods)
	unused := netip.MustParseAddr(pods[0].Status.PodIP).As4()
	var endpoints []string
	for i := range count - len(pods) {
		unused[3] = byte(100 + i)
		endpoints = append(endpoints, fmt.Sprintf("{addresses: [%s]}", netip.AddrFrom4(unused)))
	}
	must(t, l.Apply(t.Context(), fmt.Sprintf(`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: many, labels: {kubernetes.io/service-name: %s}},
addressType: IPv4, ports: [{name: %s, port: 8081}], endpoints: [%s]}`, name, port, strings.Join(endpoints, ", "))))
	eventually(t, "the proxy to know them all", func() error {
		row := l.statusRow(t, service)
		return want(row, strings.Contains(row, fmt.Sprintf(" %d/%d ", len(pods), count)), true)
	})
}

// testChanges takes a Service on a floating IP through its life, under load.
func (l *proxyLab) testChanges(t *testing.T) {
	l.create(t, proxied("web", map[int32]string{80: "web", 443: "web"}))
	address := l.external(t, "web", 2)[0]
	plain, secure := at(address, 80), at(address, 443).over(l.ca.trusted())
	eventually(t, "a reply", func() error { return plain.get().err })
	holder, _ := l.holder(address)
	sites := []site{plain}
	step := func(name string, withSocket bool, do func(t *testing.T)) {
		t.Run(name, func(t *testing.T) {
			dropsNothing(t, sites, withSocket, func() { do(t) })
			now, _ := l.holder(address)
			must(t, errors.Join(want("the address", l.external(t, "web", 2)[0], address), want("the holder", now, holder)))
		})
	}
	step("the proxy is turned on", true, func(t *testing.T) {
		l.annotate(t, "web", "backend-protocol=HTTP")
		l.await(t, "web", "2 of 2 pods")
		eventually(t, "the proxy", plain.seenBy("http"))
	})
	step("TLS is added, which replaces the pods", true, func(t *testing.T) {
		l.putSecret(t, "web", l.ca.issue(t, "first"))
		l.annotate(t, "web", "tls-ports=443", "tls-secret=web")
		eventually(t, "TLS", secure.presents("first"))
		l.await(t, "web", "Serving")
	})
	sites = append(sites, secure)
	step("an annotation changes", true, func(t *testing.T) {
		l.annotate(t, "web", "balancing-policy=IPHash")
		eventually(t, "IPHash", func() error { return want("pods", len(plain.spread(t, 10)), 1) })
		l.annotate(t, "web", "balancing-policy-")
		eventually(t, "RoundRobin", func() error { return want("pods", len(plain.spread(t, 10)), 3) })
	})
	// A WebSocket would end with its pod.
	step("the pods scale", false, func(t *testing.T) {
		for _, count := range []int{6, 2} {
			l.run(t, "kubectl scale deployment echo --replicas %d", count)
			eventually(t, "the proxy to follow", func() error { return want("pods", len(plain.spread(t, 24)), count) })
		}
		l.run(t, "kubectl rollout restart deployment echo && kubectl rollout status deployment echo --timeout=%s", patience)
		// The old pods serve for 5 s more.
		time.Sleep(8 * time.Second)
	})
	step("the certificate is renewed", true, func(t *testing.T) {
		began := time.Now()
		l.putSecret(t, "web", l.ca.issue(t, "second"))
		eventually(t, "the new certificate", secure.presents("second"))
		must(t, want("it took under two minutes", time.Since(began) < 2*time.Minute, true))
	})
	step("mistakes", true, func(t *testing.T) { l.testMistakes(t, secure) })
	step("the holder's proxy is evicted", true, func(t *testing.T) {
		l.run(t, "kubectl rollout status deployment --selector k8s.oxide/proxy --timeout=%s", patience)
		pod := l.pods(t, proxyPods, client.MatchingFields{"spec.nodeName": holder})[0]
		must(t, l.Client.SubResource("eviction").Create(t.Context(), &pod, &policyv1.Eviction{}))
		// By then the old pod has stopped listening.
		time.Sleep(40 * time.Second)
	})
	t.Run("the holder is drained", func(t *testing.T) {
		stop := repeat(t, func() attempt { return secure.get().attempt })
		l.run(t, "kubectl drain %s --ignore-daemonsets --delete-emptydir-data --skip-wait-for-delete-timeout=35 --timeout=%s && kubectl uncordon %[1]s", holder, patience)
		made := stop()
		before := holder
		holder, _ = l.holder(address)
		t.Log("RESULT:", made)
		must(t, errors.Join(want("the address has moved", holder != before, true), want("the silence is short", made.longestSilence() < plannedLimit, true)))
	})
	sites = sites[:1]
	step("the proxy is turned off", true, func(t *testing.T) {
		l.annotate(t, "web", "backend-protocol-", "tls-ports-", "tls-secret-")
		eventually(t, "the pods to be called directly", func() error { return want("how the pod was told", plain.get().by, "gopher") })
		l.run(t, "kubectl wait --for=delete deployments,configmaps,poddisruptionbudgets,services --selector k8s.oxide/proxy --timeout=%s", patience)
	})
}

func (l *proxyLab) testMistakes(t *testing.T, secure site) {
	l.annotate(t, "web", "idle-timeout=soon")
	l.await(t, "web", `InvalidLoadBalancer: annotation k8s.oxide/idle-timeout: "soon"`)
	l.annotate(t, "web", "idle-timeout-", "tls-secret=absent")
	l.await(t, "web", "Secret absent does not exist")
	l.annotate(t, "web", "tls-secret=web")
	l.await(t, "web", "Serving")

	mismatched := l.ca.issue(t, "third")
	mismatched["tls.key"] = l.ca.issue(t, "other")["tls.key"]
	l.putSecret(t, "web", mismatched)
	l.await(t, "web", "Secret web has no usable tls.crt and tls.key")
	must(t, secure.presents("second")())
	l.run(t, "kubectl events --for service/web | grep ProxySecretUnusable")
	l.putSecret(t, "web", l.ca.issue(t, "third"))
	eventually(t, "the mended certificate", secure.presents("third"))
}

func (l *proxyLab) testSeveralAddresses(t *testing.T) {
	l.create(t, proxied("several", map[int32]string{80: "web", 443: "web"}, "address-count=3", "backend-protocol=HTTP", "tls-ports=443", "tls-secret=later"))
	l.await(t, "several", "Secret later does not exist")
	addresses, holders := l.external(t, "several", 6), map[string]bool{}
	for _, address := range addresses {
		eventually(t, "port 80", at(address, 80).seenBy("http"))
		holder, _ := l.holder(address)
		holders[holder] = true
	}
	conn, err := at(addresses[0], 443).dial()
	if err == nil {
		t.Error("port 443 is open", conn.Close())
	}
	must(t, want("holders", len(holders), 3))
	l.putSecret(t, "later", map[string][]byte{"tls.crt": []byte("soon"), "tls.key": {}})
	l.await(t, "several", "Secret later has no usable tls.crt and tls.key")
	l.putSecret(t, "later", l.ca.issue(t, "later"))
	for _, address := range addresses {
		eventually(t, "port 443", at(address, 443).over(l.ca.trusted()).presents("later"))
	}
	l.await(t, "several", "3 of 3 pods")
}
