//go:build bench

// Package bench measures the provider and the CCM beside Karpenter's own KWOK provider. It needs Linux.
// docs/performance.md gives the method and the settings.
package bench

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
)

// settings come from the environment, which passes through make.
type settings struct {
	// The node counts of the run that the large one is compared with, of those that count requests or have stock settings,
	// of the one beside the KWOK provider, of the large one, and of the one for memory.
	base, life, versus, large, largest int
	idle, churn                        time.Duration
	only                               []string
	dir                                string
}

func readSettings(t *testing.T) (s settings) {
	nodes := cmp.Or(os.Getenv("BENCH_NODES"), "100,200,500,1000")
	if _, err := fmt.Sscanf(nodes, "%d,%d,%d,%d", &s.base, &s.life, &s.versus, &s.large); err != nil {
		t.Fatalf("BENCH_NODES must be four node counts, such as 100,200,500,1000: %v", err)
	}
	var err error
	// The default spans one of the CCM's sweeps over all Nodes.
	if s.idle, err = time.ParseDuration(cmp.Or(os.Getenv("BENCH_IDLE"), "5m")); err != nil {
		t.Fatalf("BENCH_IDLE: %v", err)
	}
	if s.churn, err = time.ParseDuration(cmp.Or(os.Getenv("BENCH_CHURN"), "20m")); err != nil {
		t.Fatalf("BENCH_CHURN: %v", err)
	}
	if s.largest, err = strconv.Atoi(cmp.Or(os.Getenv("BENCH_LARGEST"), "2500")); err != nil {
		t.Fatalf("BENCH_LARGEST: %v", err)
	}
	s.only = strings.FieldsFunc(os.Getenv("BENCH_ONLY"), func(r rune) bool { return r == ',' })
	if s.dir, err = filepath.Abs(cmp.Or(os.Getenv("BENCH_DIR"), "../../.cache/bench")); err != nil {
		t.Fatal(err)
	}
	return s
}

// TestPerformance fails if a run does not complete. A missed target is only marked, as it depends on the machine.
func TestPerformance(t *testing.T) {
	ctrllog.SetLogger(logr.Discard())
	b := &bench{settings: readSettings(t)}
	parts := map[string]func(*testing.T){
		"versus": b.versusKWOK, "scale": b.scale, "requests": b.requests, "launch": b.launch,
		"packing": b.packing, "go": b.goBenchmarks, "cycle": b.cycleAlone, "idle": b.idleAmongOthers, "burst": b.burst,
		"stock": b.stock, "memory": b.memory, "churn": b.churning, "ways": b.packingWays, "churn-ways": b.churningWays,
	}
	names := []string{"versus", "stock", "scale", "memory", "requests", "idle", "launch", "burst", "packing", "churn", "go"}
	for _, name := range b.only {
		if parts[name] == nil {
			t.Fatalf("BENCH_ONLY: %q is not one of %v", name, slices.Sorted(maps.Keys(parts)))
		}
	}
	if len(b.only) > 0 {
		names = b.only
	} else {
		b.forgetRuns(t)
	}
	var report string
	for _, name := range names {
		t.Run(name, parts[name])
		report = b.write(t)
	}
	fmt.Printf("\n%s\nThe plot, logs, metrics and profiles are in %s\n", report, b.dir)
}

type subtest struct {
	name string
	run  func(*testing.T)
}

// sideBySide is for runs that mostly wait. t.Parallel would allow only as many as there are cores.
func sideBySide(t *testing.T, subtests ...subtest) {
	var running sync.WaitGroup
	for _, s := range subtests {
		running.Go(func() { t.Run(s.name, s.run) })
	}
	running.Wait()
}
