//go:build bench

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

// bench collects the results.
type bench struct {
	settings
	runs []run
	// targets are rows of a Markdown table.
	targets []string
}

func (b *bench) atMost(measure string, got, limit float64, unit string) {
	b.addTarget(measure, got, fmt.Sprintf("at most %.4g", limit), unit, got <= limit)
}

func (b *bench) atLeast(measure string, got, limit float64, unit string) {
	b.addTarget(measure, got, fmt.Sprintf("at least %.4g", limit), unit, got >= limit)
}

func (b *bench) addTarget(measure string, got float64, target, unit string, met bool) {
	verdict := "met"
	if !met {
		verdict = "**missed**"
	}
	b.targets = append(b.targets, fmt.Sprintf("| %s | %.4g %s | %s | %s |\n", measure, got, unit, target, verdict))
}

func (b *bench) report() string {
	var out strings.Builder
	fmt.Fprintf(&out, "On %d cores.\n\n| Measure | Result | Target | |\n|---|---|---|---|\n%s\n", runtime.NumCPU(), strings.Join(b.targets, ""))
	out.WriteString("| Provider | Nodes | Up | Down | Provider CPU, up + down | CCM CPU | API server CPU | Provider peak | CCM peak | Rack requests |\n")
	out.WriteString("|---|---|---|---|---|---|---|---|---|---|\n")
	for _, r := range b.runs {
		fmt.Fprintf(&out, "| %s | %d | %.0f s | %.0f s | %.1f + %.1f s | %.1f s | %.0f s | %.0f MiB | %.0f MiB | %d |\n", r.provider, r.nodes,
			r.up.Seconds(), r.down.Seconds(), r.upCPU, r.downCPU, r.ccmCPU, r.apiServerCPU, r.providerMiB, r.ccmMiB, r.rackRequests)
	}
	return out.String()
}

// write keeps what has been measured so far, in case a later run is cut short.
func (b *bench) write(t *testing.T) {
	if err := os.MkdirAll(b.dir, 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(b.dir, "results.md"), []byte(b.report()), 0o644); err != nil {
		t.Fatal(err)
	}
}
