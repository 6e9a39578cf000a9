//go:build e2e

package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// scenarioReport is the part of --json that scripts are most likely to read.
type scenarioReport struct {
	Passed      bool
	Peak, Final struct{ PodsRunning, PodsWaiting, Nodes int }
	// Pending says why each pod is.
	Pending []struct {
		Pod     string
		Reasons []string
	} `json:"pendingPods"`
	NodesDown, WorkloadsDown []struct {
		Name, Outcome      string
		LongestDownSeconds float64
	}
	DataDisks []struct{ Fate, Cause string }
}

func runScenario(t *testing.T, path string, wantExit int) (report scenarioReport, page string) {
	t.Helper()
	jsonPath, htmlPath := filepath.Join(t.TempDir(), "report.json"), filepath.Join(t.TempDir(), "report.html")
	cmd := exec.CommandContext(t.Context(), simulatorProgram(t), "run", path, "--json", jsonPath, "--html", htmlPath)
	output, err := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != wantExit {
		t.Fatalf("it ended with %v, want exit status %d:\n%s", err, wantExit, output)
	}
	figures, err := os.ReadFile(jsonPath)
	if err == nil {
		err = json.Unmarshal(figures, &report)
	}
	html, htmlErr := os.ReadFile(htmlPath)
	if err != nil || htmlErr != nil {
		t.Fatalf("reading the reports: %v, %v\n%s", err, htmlErr, output)
	}
	return report, string(html)
}

func TestBurstScenarioPasses(t *testing.T) {
	t.Parallel()
	report, page := runScenario(t, "../../kwok/examples/burst.yaml", 0)
	const web, database = 60, 2
	// The DaemonSet adds a pod to each node, and the database's pods run only if their claims were bound.
	if final := report.Final; !report.Passed || final.PodsWaiting != 0 || final.PodsRunning != web+database+final.Nodes {
		t.Errorf("report = %+v", report)
	}
	if !strings.Contains(page, "<svg") {
		t.Error("the page has no plot")
	}
}

func TestScenarioRunsAChartAsItsOwnClusterWould(t *testing.T) {
	t.Parallel()
	report, _ := runScenario(t, "testdata/scenario/chart.yaml", 0)
	const autoscalerMinimum = 3
	if final := report.Final; final.PodsRunning != autoscalerMinimum || final.PodsWaiting != 0 {
		t.Errorf("report = %+v", report)
	}
}

func TestScenarioThatDoesNotFitFailsAndSaysWhy(t *testing.T) {
	t.Parallel()
	report, _ := runScenario(t, "testdata/scenario/no-fit.yaml", 1)
	for workload, want := range map[string]string{
		"default/web-":             "The quota has 2 of 2 vCPUs left",
		"ReplicaSet default/batch": "no PriorityClass with name missing",
	} {
		found := false
		for _, pending := range report.Pending {
			found = found || strings.HasPrefix(pending.Pod, workload) && strings.Contains(strings.Join(pending.Reasons, " "), want)
		}
		if !found {
			t.Errorf("%s is not pending because of %q: %+v", workload, want, report.Pending)
		}
	}
}

func TestScenarioWaitsForTimedJobsAndKeepsOthersRunning(t *testing.T) {
	t.Parallel()
	report, page := runScenario(t, "testdata/scenario/jobs.yaml", 0)
	// The DaemonSet adds a pod to each node.
	const timed, untimed = 2, 1
	if peak, final := report.Peak, report.Final; peak.PodsRunning != timed+untimed+peak.Nodes || final.PodsRunning != untimed+final.Nodes || final.PodsWaiting != 0 {
		t.Errorf("report = %+v", report)
	}
	if !strings.Contains(page, "The pods of Job default/untimed never finish") {
		t.Error("the page does not say what was assumed of the Job with no run time")
	}
}

func TestRackUpdateLosesNoDiskAndEveryNodeReturns(t *testing.T) {
	t.Parallel()
	report, page := runScenario(t, "testdata/scenario/update.yaml", 0)
	const nodes, away = 2, 20
	if len(report.NodesDown) != nodes || len(report.DataDisks) != nodes || report.Final.Nodes != nodes || len(report.WorkloadsDown) != 1 {
		t.Errorf("report = %+v", report)
	}
	for _, down := range append(report.NodesDown, report.WorkloadsDown...) {
		if down.Outcome != "recovered" || down.LongestDownSeconds < away-1 {
			t.Errorf("got %+v, want it down while its sled was away, and then back", down)
		}
	}
	if !strings.Contains(page, "2 attached, 0 kept without their node, 0 lost") {
		t.Error("the page does not say what became of the disks")
	}
}

func TestScenarioReportsTheDiskOfAnExpungedSled(t *testing.T) {
	t.Parallel()
	report, _ := runScenario(t, "testdata/scenario/expunge.yaml", 1)
	if len(report.DataDisks) != 2 || report.DataDisks[1].Fate != "lost" || report.DataDisks[1].Cause != "its sled was expunged" {
		t.Errorf("disks = %+v", report.DataDisks)
	}
}
