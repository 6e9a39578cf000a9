package charts

import (
	"slices"
	"strings"
	"testing"
)

func TestProxyValuesReachTheCCMAndPrometheus(t *testing.T) {
	m := release{chart: ccm, values: `{serviceMonitor: {enabled: true},
proxy: {namespaces: [shop, "123"], image: "mirror.example/haproxy:3.0", imagePullSecrets: [a, {name: b}]}}`}.render(t)
	for _, want := range []string{"--proxy-namespaces=shop,123", "--proxy-image=mirror.example/haproxy:3.0", "--proxy-image-pull-secrets=a,b"} {
		if args := m.container(t).Args; !slices.Contains(args, want) {
			t.Errorf("%s is not in %v", want, args)
		}
	}
	if monitor := string(one[custom](t, m, "PodMonitor").Spec); !strings.Contains(monitor, `"matchNames":["shop","123"]`) {
		t.Errorf("got %s", monitor)
	}
}

func TestNoNamespaceHasProxiesByDefault(t *testing.T) {
	for _, values := range []string{"", "proxy: null"} {
		m := release{chart: ccm, values: values}.render(t)
		if args := strings.Join(m.container(t).Args, " "); strings.Contains(args, "--proxy") || len(m.grants(t, "patch", "pods")) > 0 {
			t.Errorf("with values %q: got %s", values, args)
		}
	}
}
