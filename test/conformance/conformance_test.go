//go:build conformance

// Package conformance runs Karpenter's own regression and disruption suites, unmodified, against the provider.
package conformance

import (
	"cmp"
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/onsi/ginkgo/v2/types"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

const (
	suitesPackage = "sigs.k8s.io/karpenter/test/suites/"
	outputDir     = "../../.cache/conformance"
	defaultJobs   = "7"
	featureGates  = "NodeRepair=true,StaticCapacity=true,CapacityBuffer=true"
	// cleanUpTime covers the grace period before an instance without a NodeClaim is collected.
	cleanUpTime = 10 * time.Minute
)

func TestKarpenterSuites(t *testing.T) {
	shards, err := plan(os.Getenv("FILES"))
	must(t, err)
	jobs, err := strconv.Atoi(cmp.Or(os.Getenv("JOBS"), defaultJobs))
	if err != nil || jobs < 1 {
		t.Fatalf("JOBS must be the number of simulators to run at once, not %q", os.Getenv("JOBS"))
	}
	programs := map[string]string{}
	for _, s := range shards {
		if programs[s.suite] == "" {
			programs[s.suite] = build(t, s.suite)
		}
	}

	// The specs mostly wait, so more of them run at once than t.Parallel would allow.
	var group errgroup.Group
	group.SetLimit(jobs)
	var passed atomic.Int64
	for _, s := range shards {
		group.Go(func() error {
			t.Run(s.name, func(t *testing.T) { s.run(t, programs[s.suite], &passed) })
			return nil
		})
	}
	must(t, group.Wait())
	t.Logf("%d specs passed; logs are in %s", passed.Load(), absolute(t, outputDir))
}

func build(t *testing.T, suite string) string {
	program := absolute(t, outputDir, suite+".test")
	if output, err := exec.CommandContext(t.Context(), "go", "test", "-c", "-vet=off", "-ldflags=-s -w", "-o", program, suitesPackage+suite).CombinedOutput(); err != nil {
		t.Fatalf("building the %s suite: %v\n%s", suite, err, output)
	}
	return program
}

func (s shard) run(t *testing.T, program string, passed *atomic.Int64) {
	config := rack.DefaultConfig()
	config.Latency.Boot = s.boot
	c, err := cluster.Start(t.Context(), cluster.Options{
		Rack:     &config,
		Dir:      absolute(t, outputDir, s.name),
		Provider: cluster.Extra{Args: []string{"--feature-gates=" + featureGates}},
	})
	must(t, err)
	defer c.Stop()

	report := filepath.Join(c.Dir, "report.json")
	must(t, os.RemoveAll(report))
	suite, err := c.Run(cluster.Command{Name: "suite", Path: program, Env: []string{"KUBECONFIG=" + c.Kubeconfig, "OUTPUT_DIR=" + c.Dir}, Args: append(s.filters(),
		"--default-nodeclass="+absolute(t, "testdata", "nodeclass.yaml"),
		"--default-nodepool="+absolute(t, "testdata", s.nodePool),
		"--repair-condition=ReadonlyFilesystem=True",
		"--reboot-condition=KernelDeadlock=True",
		"--ginkgo.v", "--ginkgo.no-color", "--ginkgo.silence-skips", "--ginkgo.timeout=3h", "--ginkgo.json-report="+report,
	)})
	must(t, err)
	if ended := <-c.Crashes(); ended != suite {
		t.Fatal(ended.Err())
	}
	s.judge(t, report, passed)

	err = wait.PollUntilContextTimeout(t.Context(), time.Second, cleanUpTime, true, func(context.Context) (bool, error) {
		return len(c.Rack.Leftovers()) == 0, nil
	})
	if err != nil {
		t.Errorf("left on the rack: %v", c.Rack.Leftovers())
	}
}

// judge requires every spec of the shard to have passed: one that skipped itself does not count.
func (s shard) judge(t *testing.T, path string, passed *atomic.Int64) {
	data, err := os.ReadFile(path)
	must(t, err)
	var reports []types.Report
	must(t, json.Unmarshal(data, &reports))
	ran := 0
	for _, spec := range reports[0].SpecReports {
		included := spec.LeafNodeType == types.NodeTypeIt && s.includes(filepath.Base(spec.FileName()), spec.FullText())
		switch {
		case spec.Failed() || included && spec.State != types.SpecStatePassed:
			t.Errorf("%s: %s\n%s\n%s", spec.State, spec.FullText(), spec.Failure.Location, spec.Failure.Message)
		case included:
			t.Logf("passed in %s: %s", spec.RunTime.Round(time.Second), spec.FullText())
			passed.Add(1)
			ran++
		}
	}
	if ran == 0 {
		t.Error("no spec passed")
	}
}

func absolute(t *testing.T, elements ...string) string {
	path, err := filepath.Abs(filepath.Join(elements...))
	must(t, err)
	return path
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
