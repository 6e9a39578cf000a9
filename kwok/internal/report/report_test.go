package report

import (
	"io"
	"regexp"
	"strings"
	"testing"
)

func render(t *testing.T, write func(io.Writer) error) string {
	t.Helper()
	var text strings.Builder
	if err := write(&text); err != nil {
		t.Fatal(err)
	}
	return text.String()
}

func TestPageKeepsUsersTextAsTextAndLoadsNothing(t *testing.T) {
	const text = `"><script src="//example.com/x.js"></script>`
	r := &Report{
		Name: text, Description: text, Duration: 10, Steps: []Step{{1, text}}, Assumptions: []string{text},
		Checks: []Check{{text, text, text, false}}, Pending: []Pending{{text, []string{text}}}, Samples: []Sample{{}, {At: 10}},
		Addresses: []Address{{Service: text, SharedKey: text, Spans: []Span{{0, 10, text}}}}, Warnings: []Warning{{text, 1, text, text}},
		Skipped: []Skipped{{text, text, []string{text}}}, DataDisks: Disks{{text, text, DiskLost, 1, text}, {text, text, DiskKept, 0, ""}},
	}
	r.NodesDown = []Downtime{{Name: text, Outages: []Outage{{1, 2, 0, 1}}}}
	r.WorkloadsDown, r.Volumes = r.NodesDown, Volumes{{Claim: text, ReclaimPolicy: text, Cause: text, Moves: []Move{{1, text, text, 1}}}}
	if found := regexp.MustCompile(`<script|<link|<img|src="|href=|url\(|ZgotmplZ`).FindString(render(t, r.WriteHTML)); found != "" {
		t.Errorf("the page has %q", found)
	}
}

func TestEmptyReportIsWellFormed(t *testing.T) {
	r := &Report{}
	for _, write := range []func(io.Writer) error{r.WriteHTML, r.WriteJSON, r.WriteSummary} {
		if found := regexp.MustCompile(`NaN|Inf|null|<no value>`).FindString(render(t, write)); found != "" {
			t.Errorf("the output has %q", found)
		}
	}
}

func TestSummaryGroupsPendingPodsByReason(t *testing.T) {
	r := &Report{Name: "burst", Duration: 61.5, Pending: []Pending{{"a", []string{"full"}}, {"b", []string{"taint"}}, {"c", []string{"full"}}}}
	got := render(t, r.WriteSummary)
	for _, want := range []string{"  a, c\n    - full\n  b\n    - taint\n", "FAIL: burst (1m1.5s)\n"} {
		if !strings.Contains(got, want) {
			t.Errorf("the summary lacks %q:\n%s", want, got)
		}
	}
}

func TestEveryFormSaysWhatWasDownAndLost(t *testing.T) {
	r := &Report{
		NodesDown:     []Downtime{Downtime{Name: "node-a", Outcome: Removed, Outages: []Outage{{1, 3.2, 0, 1}, {10, 14.1, 0, 1}}}.Summed()},
		WorkloadsDown: []Downtime{Downtime{Name: "Deployment ns/web", Outcome: Recovered, Outages: []Outage{{1, 2, 8, 9}, {3, 4, 7, 9}}}.Summed()},
		DataDisks:     Disks{{"data-a", "node-a", DiskLost, 14, "its sled was expunged"}, {Name: "data-b", Fate: DiskAttached}},
		Addresses:     []Address{{Service: "ns/dns", Number: 2, SharedKey: "dns", IP: "192.0.2.1", Type: "Routed"}},
		Switch:        []SwitchTable{{"IPv4 NAT entries", 1024, 900, 31, 12}},
		Volumes:       Volumes{{Claim: "ns/wal", Moves: []Move{{9, "a", "b", 7.7}}, PodWaiting: 5.5, Fate: DiskLost, LostAt: 20, Cause: "its disk went"}},
	}
	words := []string{"node-a", "4.1s", "6.3s", "1 removed", "7 of 9 up", "1 attached", "1 lost", "data-a", "at 14s: its sled was expunged",
		"ns/dns #2", "192.0.2.1, routed, shared as dns", "IPv4 NAT entries", "others hold 900", "ns/wal", "7.7s", "waited 5.5s", "at 20s its disk went"}
	for got, wants := range map[string][]string{
		render(t, r.WriteSummary): words, render(t, r.WriteHTML): words,
		render(t, r.WriteJSON): {`"longestDownSeconds": 4.1`, `"totalDownSeconds": 6.3`, `"fewestUp": 7`, `"fate": "lost"`, `"lostAtSeconds": 14`, `"service": "ns/dns"`, `"peak": 31`, `"podDownSeconds": 7.7`},
	} {
		for _, want := range wants {
			if !strings.Contains(got, want) {
				t.Errorf("it lacks %q:\n%s", want, got)
			}
		}
	}
}

func TestScaleShowsALimitOnlyWhenItIsNear(t *testing.T) {
	for limit, want := range map[float64]float64{96: 100, 1024: 50} {
		if _, top := scaleFor([]series{{values: []float64{0, 42}}, {Style: "limit", values: []float64{limit}}}); top != want {
			t.Errorf("with a limit of %v the top is %v, want %v", limit, top, want)
		}
	}
}
