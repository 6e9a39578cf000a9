package servicespec

import (
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

func proxied(annotations map[Annotation]string) *corev1.Service {
	service := &corev1.Service{Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Name: "http", Port: 80}, {Name: "https", Port: 443}, {Name: "admin", Port: 8443}}}}
	service.Annotations = map[string]string{}
	for key, value := range annotations {
		service.Annotations[string(key)] = value
	}
	return service
}

func TestProxyAnnotationsAreRead(t *testing.T) {
	spec, err := Parse(proxied(map[Annotation]string{
		TLSPorts: "8443, https\r\n", TLSSecret: "web.tls", BackendTLSSecret: "pods", BackendProtocol: "http", ProxyProtocol: "2",
		IdleTimeout: "1h", BalancingPolicy: "LeastConnections", HealthCheckInterval: "500ms", HealthCheckTimeout: "1s",
		HealthCheckRetries: "2", HealthCheckPath: "/healthz?full=1", ProxyReplicas: "3", ProxyResources: "cpu=1, requests.memory=1Gi,limits.cpu=2",
	}))
	if err != nil {
		t.Fatal(err)
	}
	got := *spec.Proxy
	if r := got.Resources; r.Requests.Cpu().String() != "1" || r.Requests.Memory().String() != "1Gi" || r.Limits.Cpu().String() != "2" || len(r.Limits) != 1 {
		t.Errorf("resources: got %v", r)
	}
	want := Proxy{
		TLSPorts: []int32{443, 8443}, TLSSecret: "web.tls", BackendTLSSecret: "pods", HTTP: true, ProxyProtocol: 2, IdleTimeout: time.Hour,
		Policy: LeastConnections, Check: HealthCheck{500 * time.Millisecond, time.Second, 2, "/healthz?full=1"}, Replicas: 3, Resources: got.Resources,
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestOnlyAServiceThatAsksHasAProxy(t *testing.T) {
	if spec, err := Parse(proxied(map[Annotation]string{TLSPorts: " ", KeepFloatingIP: "true"})); spec.Proxy != nil || err != nil {
		t.Errorf("got %+v, %v", spec.Proxy, err)
	}
}

func TestSessionAffinityOutlastsTheProxy(t *testing.T) {
	service := proxied(map[Annotation]string{IdleTimeout: "1m"})
	service.Spec.SessionAffinity = corev1.ServiceAffinityClientIP
	if proxy, _ := ParseProxy(service); proxy.Policy != IPHash {
		t.Errorf("got policy %v", proxy.Policy)
	}
}

func TestProxyMistakesNameTheFix(t *testing.T) {
	for _, c := range []struct {
		key         Annotation
		value, want string
	}{
		{TLSPorts, "444", `no TCP port "444": add it to spec.ports`},
		{TLSPorts, "443", "name its Secret in k8s.oxide/tls-secret"},
		{TLSSecret, "web", "list the ports in k8s.oxide/tls-ports"},
		{BackendTLSSecret, "other/web", "in the Service's namespace"},
		{BackendProtocol, "GRPC", "not TCP or HTTP"},
		{ProxyProtocol, "true", "not 1 or 2"},
		{IdleTimeout, "300", "with a unit, such as 30s, from 1s to 576h"},
		{IdleTimeout, "600h", "to 576h"},
		{BalancingPolicy, "IP_HASH", "not RoundRobin, LeastConnections or IPHash"},
		{HealthCheckInterval, "1ms", "from 100ms"},
		{HealthCheckRetries, "0", "from 1 to 100"},
		{HealthCheckPath, "healthz", "such as /healthz"},
		{HealthCheckPath, "/a\n  server other 127.0.0.1:1", "percent-encode"},
		{HealthCheckPath, "/a'$HOME'", "percent-encode"},
		{ProxyReplicas, "-1", "from 1 to 64"},
		{ProxyResources, "large", "cpu=500m,memory=256Mi"},
		{ProxyResources, "cpu=1e999999999,limits.cpu=1", "cpu=500m,memory=256Mi"},
		{ProxyResources, "cpu=2,limits.cpu=1", "below its request"},
		{ProxyResources, "cpu=500", "at most 64 CPUs"},
		{ProxyResources, "limits.cpu=999999999999T", "at most 64 CPUs"},
		{ProxyResources, "limits.memory=256m", "256m is too small for HAProxy: make it at least 64Mi"},
	} {
		spec, err := Parse(proxied(map[Annotation]string{c.key: c.value}))
		if spec.Proxy == nil || err == nil || !strings.Contains(err.Error(), string(c.key)) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: %q: got %v, want %q", c.key, c.value, err, c.want)
		}
	}
	service := proxied(map[Annotation]string{IdleTimeout: "1m"})
	service.Spec.Ports[0].Protocol = corev1.ProtocolUDP
	if _, err := Parse(service); err == nil || !strings.Contains(err.Error(), "80/UDP cannot be proxied: move it") {
		t.Errorf("a UDP port: got %v", err)
	}
}

func TestPortsThatAskForTLSAreKnownDespiteMistakes(t *testing.T) {
	for _, text := range []string{"443;8443", `["443", "8443"]`, "HTTPS admin", "443,444,8443", "443/TCP,8443,"} {
		if proxy, err := ParseProxy(proxied(map[Annotation]string{TLSPorts: text, TLSSecret: "web"})); err == nil || !slices.Equal(proxy.TLSPorts, []int32{443, 8443}) {
			t.Errorf("%q: got %v, %v", text, proxy.TLSPorts, err)
		}
	}
}

func TestEachOfOraclesAnnotationsGetsOursNamed(t *testing.T) {
	service := proxied(map[Annotation]string{oraclePrefix + "subnet1": "a"})
	for theirs := range oracleProxyAnnotations {
		service.Annotations[theirs] = "1"
	}
	message := IgnoredAnnotations(service)
	if len(message) > 1024 {
		t.Errorf("%d bytes are too many for an Event", len(message))
	}
	for theirs, ours := range oracleProxyAnnotations {
		if want := strings.TrimPrefix(theirs, oraclePrefix) + " (use " + string(ours) + ")"; !strings.Contains(message, want) {
			t.Errorf("%q is not in %q", want, message)
		}
	}
}

func TestOraclesAnnotationsAreInTheDocsBesideOurs(t *testing.T) {
	page, err := os.ReadFile("../../../docs/proxy.md")
	if err != nil {
		t.Fatal(err)
	}
	for theirs, ours := range oracleProxyAnnotations {
		if !slices.ContainsFunc(strings.Split(string(page), "\n"), func(row string) bool {
			return strings.Contains(row, "`"+strings.TrimPrefix(theirs, oraclePrefix)+"`") && strings.Contains(row, "`"+strings.TrimPrefix(string(ours), annotationPrefix)+"`")
		}) {
			t.Errorf("no row has both %s and %s", theirs, ours)
		}
	}
}
