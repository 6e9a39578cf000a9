package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
)

func TestFilesPastALimitAreRefusedByName(t *testing.T) {
	const pod = "apiVersion: v1\nkind: Pod\nmetadata: {name: a, labels: {commit: '12e45678'}}\n"
	var keys strings.Builder
	for i := range 150_000 {
		fmt.Fprintf(&keys, "k%d: v\n", i)
	}
	hundred := "[" + strings.Repeat("1,", 100) + "],"
	for name, test := range map[string]struct{ scenario, manifest, want string }{
		"a huge quota":       {"rack: {quota: {memory: 1e999999999}}", pod, "exponent one of 999"},
		"a tiny quota":       {"steps: [{quota: {storage: 1e-999999999}}]", pod, "exponent one of 999"},
		"a huge expectation": {"expect: {maxMemory: 1e999999999}", pod, "exponent one of 999"},
		"many keys":          {keys.String(), pod, "the limit is 1000"},
		"repeated keys":      {strings.Repeat("name: a\n", 900), pod, `s.yaml:3: mapping key "name" already defined at line 2`},
		"many fixed nodes":   {"rack: {fixedNodes: [{name: a, count: 10000}, {name: b}]}", pod, "there are 10001, and the limit is 10000"},
		"many steps":         {"steps:\n" + strings.Repeat("- wait: {for: 1s}\n", 1001), pod, "1001 steps, and the limit is 1000"},
		"many large racks":   {"rack: {sleds: [{count: 10000}]}\nsteps:\n" + strings.Repeat("- loseSled: {}\n", 10), pod, "over the limit of 100000"},
		"a file twice":       {"steps: [{apply: [m.yaml]}]", pod + "#" + strings.Repeat("x", 33<<20), "limit of 64 MiB"},
		"a huge request":     {"", pod + "spec: {containers: [{resources: {requests: {cpu: 1e999999999}}}]}", "line 4: a quantity has a limit"},
		"a manifest's keys":  {"", keys.String(), "the limit is 10000"},
		"a 16 MiB list":      {"", pod + "spec: [" + strings.Repeat("1,", 8<<20) + "]", "limit of 2000000 keys and list items"},
		"a huge object":      {"", pod + "spec: [" + strings.Repeat(hundred, 5000) + "]", "limit of 500000 keys and values"},
	} {
		t.Chdir(t.TempDir())
		for file, text := range map[string]string{"s.yaml": "manifests: [m.yaml]\n" + test.scenario, "m.yaml": test.manifest} {
			if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		root := newRootCommand()
		root.SetArgs([]string{"run", "--dry-run", "s.yaml"})
		root.SetErr(io.Discard)
		if err := root.ExecuteContext(t.Context()); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s: got %.300v, want %q", name, err, test.want)
		}
	}
}
