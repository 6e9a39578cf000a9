package scenario

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const twoWebs = `
{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: web, namespace: other}}
`

// load reads a scenario whose first line names the manifests.
func load(t *testing.T, rest string) (*Scenario, error) {
	t.Helper()
	dir := t.TempDir()
	for name, text := range map[string]string{"app.yaml": twoWebs, "empty.yaml": "", "s.yaml": "manifests: [app.yaml]\n" + rest} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return Load(filepath.Join(dir, "s.yaml"))
}

func TestEveryStepIsUnderstood(t *testing.T) {
	s, err := load(t, `
rack: {quota: {cpus: 8}}
steps:
- {at: 5s, scale: {object: deployment/web, namespace: other, replicas: 0}}
- {after: 1m, loseSled: {sled: 3, silent: true, for: 20s}}
- expungeSled: {sled: 3}
- updateRack: {away: 1m, between: 5s}
- quota: {memory: 1Ti}
- otherUsage: {cpus: 0}
- outage: {for: 10s, status: 500}
- apply: [app.yaml]
- wait: {for: 5m}
- delete: {object: Deployment/web, namespace: default}
expect: {maxPendingPods: 0, nothingLeaked: false}`)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff([]string{
		"at the start: apply Deployment default/web",
		"at the start: apply Deployment other/web",
		"at 5s: scale Deployment other/web to 0",
		"after 1m0s: silence sled 3 for 20s",
		"once settled: expunge sled 3",
		"once settled: update the rack: each sled in turn is off for 1m0s, with 5s between them",
		"once settled: set the quota to 1Ti of memory",
		"once settled: other tenants now hold 0 vCPUs",
		"once settled: the rack's API answers 500 for 10s",
		"once settled: apply app.yaml",
		"once settled: wait for 5m0s",
		"once settled: delete Deployment default/web",
		"expect maxPendingPods: 0",
	}, s.Plan()); diff != "" {
		t.Errorf("plan (-want +got):\n%s", diff)
	}
	if got, want := s.Inputs().Assumptions[0], "The quota is 8 vCPUs, 8Ti of memory"; !strings.HasPrefix(got, want) {
		t.Errorf("assumed %q, want %q", got, want)
	}
}

func TestReportSaysThatALostSledIsNoticedAtOnce(t *testing.T) {
	for steps, want := range map[string]bool{"steps: [loseSled: {}]": true, "steps: [loseSled: {silent: true}]": false} {
		s, err := load(t, steps)
		if err != nil {
			t.Fatal(err)
		}
		if got := strings.Contains(strings.Join(s.Inputs().Assumptions, " "), "notices a lost sled at once"); got != want {
			t.Errorf("%s: got %v, want %v", steps, got, want)
		}
	}
}

func TestMistakesStopTheRunBeforeItStarts(t *testing.T) {
	for text, want := range map[string]string{
		"expects: {}":                                                      `s.yaml:2: unknown key "expects"`,
		"expect:\n  maxCpus: 3":                                            `s.yaml:3: unknown key "maxCpus"`,
		"expect:\n  maxCPUs:":                                              "s.yaml:3: maxCPUs has no value",
		"rack:\n  quota:\n    cpu: 3":                                      `s.yaml:4: unknown key "cpu"`,
		"rack: {images: [{name: A}]}":                                      "s.yaml:2: rack: images[0]",
		"rack: empty.yaml":                                                 "empty.yaml is empty",
		"rack: missing.yaml":                                               "missing.yaml: no such file",
		"steps:\n- scale:\n    replica: 3":                                 `s.yaml:4: unknown key "replica"`,
		"steps:\n- at: 3s":                                                 "s.yaml:3: a step needs exactly one of",
		"steps:\n- {loseSled: {}, quota: {}}":                              "s.yaml:3: a step needs exactly one of",
		"steps:\n- {at: 3, loseSled: {}}":                                  `s.yaml:3: "3" is not a duration`,
		"steps:\n- {at: 1h, loseSled: {}}":                                 "not before the timeout of 30m",
		"steps:\n- loseSled: {sled: 16}":                                   "s.yaml:3: there is no sled 16",
		"steps:\n- expungeSled: {sled: 16}":                                "s.yaml:3: there is no sled 16",
		"steps:\n- updateRack: {}":                                         "s.yaml:3: an update needs away",
		"steps:\n- updateRack: {away: 20m}":                                "the update takes 5h20m0s, which is not within the timeout of 30m",
		"rack: {latency: {sledTimeout: 0s}}":                               "sledTimeout cannot be 0",
		"localStorageClasses: [lcoal]":                                     `has the storageClassName "lcoal"`,
		"steps:\n- loseSled: {holderOf: service/web}":                      `holderOf: no manifest applied so far has the object "service/web"`,
		"steps:\n- loseSled: {holderOf: deployment/web, namespace: other}": "holderOf takes a Service",
		"rack: {openPorts: [443, https]}":                                  "openPorts[1]",
		"steps:\n- outage: {}":                                             "outage needs a length",
		"steps:\n- image: {name: new}":                                     "has an OxideNodeClass",
		"steps:\n- delete: {object: web}":                                  `s.yaml:3: no manifest applied so far has the object "web"`,
		"steps: [delete: {object: deployment/web}]":                        "is in both default and other: add a namespace",
		"steps: [scale: {object: deployment/web, namespace: other}]":       "scale needs replicas",
		"steps: [{at: 9s, loseSled: {}}, {at: 3s, loseSled: {}}]":          "at: 3s is before an earlier step",
	} {
		if _, err := load(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestOnlyAStaticNodePoolCanBeScaled(t *testing.T) {
	pool, err := filepath.Abs("../../examples/manifests/nodes.yaml")
	if err != nil {
		t.Fatal(err)
	}
	_, err = load(t, "steps:\n- apply: ["+pool+"]\n- scale: {object: nodepool/default, replicas: 2}")
	if want := "s.yaml:4: NodePool default cannot be scaled"; err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}

func TestExamplesLoad(t *testing.T) {
	paths, err := filepath.Glob("../../examples/*.yaml")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no examples: %v", err)
	}
	for _, path := range paths {
		if _, err := Load(path); err != nil {
			t.Error(err)
		}
	}
}
