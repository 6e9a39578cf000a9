package check

import (
	"strings"
	"testing"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/proxies"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

func TestProxiesAreJudgedByWhatTheyServe(t *testing.T) {
	up, down := proxies.Backend{Up: true}, proxies.Backend{Check: "Layer4 timeout"}
	serving := func(ready int32, backends ...proxies.Backend) proxies.Proxy {
		return proxies.Proxy{Deployment: "proxy", Ready: ready, Replicas: 2, Ports: []proxies.Port{{Port: "443", Backends: backends}}}
	}
	for _, c := range []struct {
		proxy proxies.Proxy
		level Level
		says  string
	}{
		{serving(2, up), OK, "1 Service served by a proxy"},
		{serving(1, up), Warning, "1 of 2 pods ready"},
		{serving(2, up, down), Warning, "1 of 2 backends down: Layer4 timeout"},
		{serving(2, down), Failure, "no backend that is up"},
		{proxies.Proxy{}, Failure, "asks for a proxy, and has none"},
		{proxies.Proxy{Reason: servicespec.ReasonSecretUnusable, Problem: "Secret web does not exist"}, Failure, "Secret web"},
		{proxies.Proxy{Reason: servicespec.ReasonProxyStarting, Problem: "waiting"}, Warning, "is waiting"},
	} {
		if got := judgeProxies([]proxies.Proxy{c.proxy}, nil); len(got) != 1 || got[0].Level != c.level || !strings.Contains(got[0].Message, c.says) {
			t.Errorf("got %v, want %s: %s", got, c.level, c.says)
		}
	}
}
