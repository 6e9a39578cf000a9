package status

import (
	"cmp"
	"fmt"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/output"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/proxies"
)

func printProxies(page *output.Page, all []proxies.Proxy) {
	if len(all) == 0 {
		return
	}
	rows := [][]string{{"SERVICE", "PROXY", "READY", "PORT", "BACKENDS UP"}}
	for _, p := range all {
		head := []string{p.Service, cmp.Or(p.Deployment, "-"), fmt.Sprintf("%d/%d", p.Ready, p.Replicas)}
		if len(p.Ports) == 0 {
			rows = append(rows, append(head, "-", "-"))
		}
		for _, port := range p.Ports {
			var down []string
			for _, backend := range port.Down() {
				down = append(down, backend.Address+" ("+backend.Check+")")
			}
			row := append(head, port.Port, fmt.Sprintf("%d/%d", len(port.Backends)-len(down), len(port.Backends)))
			if len(down) > 0 {
				row = append(row, "down: "+output.Some(down))
			}
			rows, head = append(rows, row), []string{"", "", ""}
		}
	}
	section(page, "Proxies", rows)
	for _, p := range all {
		if p.Problem != "" {
			entry(page, "Service "+p.Service+": "+p.Reason, p.Problem)
		}
		if p.StatsError != "" {
			entry(page, "Service "+p.Service+": backends unknown", p.StatsError)
		}
	}
}
