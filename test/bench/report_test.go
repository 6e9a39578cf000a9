//go:build bench

package bench

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
)

// runFile is in the directory of each cycle. So the table of runs and the plot stay whole when one part is run again.
const runFile = "run.json"

// bench collects the results.
type bench struct {
	settings
	mu sync.Mutex
	// rows are those of a Markdown table.
	rows []string
}

var verdicts = map[bool]string{true: "met", false: "**missed**"}

func (b *bench) atMost(measure string, got, limit float64, unit string) {
	b.addRow(measure, fmt.Sprintf("%.4g %s", got, unit), fmt.Sprintf("at most %.4g", limit), verdicts[got <= limit])
}

func (b *bench) atLeast(measure string, got, limit float64, unit string) {
	b.addRow(measure, fmt.Sprintf("%.4g %s", got, unit), fmt.Sprintf("at least %.4g", limit), verdicts[got >= limit])
}

// note is for a measure that has no target.
func (b *bench) note(measure string, got float64, unit string) {
	b.addRow(measure, fmt.Sprintf("%.4g %s", got, unit), "", "")
}

func (b *bench) addRow(measure, result, target, verdict string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.rows = append(b.rows, fmt.Sprintf("| %s | %s | %s | %s |\n", measure, result, target, verdict))
}

// forgetRuns keeps an earlier build's figures out of a whole run's.
func (b *bench) forgetRuns(t *testing.T) {
	dirs, _ := os.ReadDir(b.dir) // A missing directory has no runs.
	for _, dir := range dirs {
		if err := os.Remove(filepath.Join(b.dir, dir.Name(), runFile)); dir.IsDir() && err != nil && !errors.Is(err, os.ErrNotExist) {
			t.Fatal(err)
		}
	}
}

func (b *bench) readRuns(t *testing.T) (runs []run) {
	dirs, _ := os.ReadDir(b.dir) // A missing directory has no runs.
	for _, dir := range dirs {
		data, err := os.ReadFile(filepath.Join(b.dir, dir.Name(), runFile))
		if err != nil {
			continue
		}
		var r run
		if err := json.Unmarshal(data, &r); err != nil {
			t.Fatalf("%s: %v", dir.Name(), err)
		}
		runs = append(runs, r)
	}
	slices.SortFunc(runs, func(a, b run) int { return cmp.Or(cmp.Compare(a.Nodes, b.Nodes), cmp.Compare(b.Provider, a.Provider)) })
	return runs
}

// write keeps what has been measured so far, in case a later run is cut short, and returns the tables.
func (b *bench) write(t *testing.T) string {
	var out strings.Builder
	fmt.Fprintf(&out, "On %d cores.\n\n| Measure | Result | Target | |\n|---|---|---|---|\n%s\n", runtime.NumCPU(), strings.Join(b.rows, ""))
	out.WriteString("| Provider | Nodes | Up | Down | Provider CPU, up + steady + down | CCM CPU | API server CPU | Provider peak | CCM peak | Rack requests |\n")
	out.WriteString("|---|---|---|---|---|---|---|---|---|---|\n")
	runs := b.readRuns(t)
	for _, r := range runs {
		fmt.Fprintf(&out, "| %s | %d | %.0f s | %.0f s | %.1f + %.1f + %.1f s | %.1f s | %.0f s | %.0f MiB | %.0f MiB | %d |\n", r.Provider, r.Nodes,
			r.Up.Seconds(), r.Down.Seconds(), r.UpCPU, r.SteadyCPU, r.DownCPU, r.CCMCPU, r.APIServerCPU, r.ProviderMiB, r.CCMMiB, r.RackRequests)
	}
	if err := errors.Join(
		os.MkdirAll(b.dir, 0o755),
		os.WriteFile(filepath.Join(b.dir, "results.md"), []byte(out.String()), 0o644),
		os.WriteFile(filepath.Join(b.dir, "performance.svg"), []byte(plot(runs)), 0o644),
	); err != nil {
		t.Fatal(err)
	}
	return out.String()
}
