package check

import (
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/output"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/proxies"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// judgeProxies has nothing to say where no Service asks for a proxy.
func judgeProxies(all []proxies.Proxy, err error) []Finding {
	found := findings{check: "proxies"}
	if err != nil {
		return one(found.check, Skipped, "", "%v", err)
	}
	if len(all) == 0 {
		return nil
	}
	for _, p := range all {
		switch {
		case p.Reason == servicespec.ReasonProxyStarting:
			found.add(Warning, "If this lasts, read why the pods are pending in `kubectl oxide status`.", "Service %s is %s", p.Service, p.Problem)
		case p.Problem != "":
			found.add(Failure, "Do as the message says. The proxy takes up the change by itself.", "Service %s: %s", p.Service, p.Problem)
		case p.Deployment == "":
			found.add(Failure, "Upgrade the CCM's chart with the Service's namespace in proxy.namespaces.", "Service %s asks for a proxy, and has none", p.Service)
		case p.Ready < p.Replicas:
			found.add(Warning, "Make room for them on different nodes, or lower "+string(servicespec.ProxyReplicas)+".",
				"the proxy of Service %s has %d of %d pods ready", p.Service, p.Ready, p.Replicas)
		}
		if p.StatsError != "" {
			found.add(Skipped, "", "the backends of Service %s are not known: %s", p.Service, p.StatsError)
		}
		for _, port := range p.Ports {
			const fix = proxies.BackendsFix
			switch down := port.Down(); {
			case len(port.Backends) == 0:
				found.add(Warning, fix, "port %s of Service %s has no backend", port.Port, p.Service)
			case port.IsDown():
				found.add(Failure, fix, "port %s of Service %s has no backend that is up: %s", port.Port, p.Service, down[0].Check)
			case len(down) > 0:
				found.add(Warning, fix, "port %s of Service %s has %d of %d backends down: %s", port.Port, p.Service, len(down), len(port.Backends), down[0].Check)
			}
		}
	}
	return found.orOK("%s served by a proxy", output.Count(len(all), "Service"))
}
