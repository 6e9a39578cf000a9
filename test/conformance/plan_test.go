//go:build conformance

package conformance

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"
)

// file is one of the suites' test files. Specs are named by a part of their text.
type file struct {
	suite, name string
	// nodePool is in testdata, by default nodepool.yaml.
	nodePool string
	// boot is how long a guest takes to boot.
	boot time.Duration
	// slow specs, or groups of them, each get a simulator of their own, under this name.
	slow map[string]string
	// inapplicable specs are explained in docs/conformance.md.
	inapplicable []string
}

// files has the longest first. No spec of defaultconstraints or terminatefirst applies.
var files = []file{
	{suite: "disruption", name: "drift", inapplicable: []string{"NodePool Drift NodeRequirements"}, slow: map[string]string{
		"unregistered":  "if the replacement node never registers",
		"uninitialized": "if the replacement node registers but never initialized",
	}},
	{suite: "regression", name: "nodeclaim", slow: map[string]string{"timeout": "after the registration timeout"}},
	{
		suite: "regression", name: "capacitybuffer", nodePool: "nodepool-small.yaml", slow: map[string]string{"edge": "Edge Cases"},
		// Karpenter notices only every 30 s that a node holds a buffer, and removes an empty node after 15 s.
		// A node that is ready sooner than any VM could be is therefore sometimes removed.
		boot: 20 * time.Second,
	},
	{suite: "disruption", name: "repair", inapplicable: []string{"Kubelet conditions"}},
	{suite: "regression", name: "staticcapacity"},
	{suite: "disruption", name: "termination"},
	{suite: "regression", name: "integration", inapplicable: []string{"host ports of uncached daemonset pods"}},
	{suite: "disruption", name: "reboot"},
	// Both specs listen on port 8080, so they cannot run side by side.
	{suite: "regression", name: "chaos"},
	{suite: "disruption", name: "expiration"},
	{suite: "regression", name: "perf"},
}

// shard is the specs of a file that share a simulator.
type shard struct {
	name, suite, file, nodePool string
	boot                        time.Duration
	// focus is empty for all specs but those to skip.
	focus string
	skip  []string
}

func (f file) shards() (shards []shard) {
	base := shard{name: f.name, suite: f.suite, file: f.name + "_test.go", nodePool: cmp.Or(f.nodePool, "nodepool.yaml"), boot: f.boot}
	rest := base
	rest.skip = slices.Clone(f.inapplicable)
	for _, name := range slices.Sorted(maps.Keys(f.slow)) {
		alone := base
		alone.name, alone.focus = f.name+"-"+name, f.slow[name]
		shards = append(shards, alone)
		rest.skip = append(rest.skip, alone.focus)
	}
	return append(shards, rest)
}

// plan returns the shards of the files in a list such as "drift,repair_test.go", or of all files.
func plan(list string) (shards []shard, err error) {
	var names []string
	for _, f := range files {
		names = append(names, f.name)
	}
	wanted := strings.Fields(strings.NewReplacer(",", " ", "_test.go", "").Replace(list))
	for _, name := range wanted {
		if !slices.Contains(names, name) {
			return nil, fmt.Errorf("FILES names %q; the files with specs that apply are %s", name, strings.Join(names, ", "))
		}
	}
	for _, f := range files {
		if len(wanted) == 0 || slices.Contains(wanted, f.name) {
			shards = append(shards, f.shards()...)
		}
	}
	return shards, nil
}

func (s shard) filters() []string {
	args := []string{"--ginkgo.focus-file=/" + regexp.QuoteMeta(s.file)}
	if s.focus != "" {
		args = append(args, "--ginkgo.focus="+regexp.QuoteMeta(s.focus))
	}
	for _, text := range s.skip {
		args = append(args, "--ginkgo.skip="+regexp.QuoteMeta(text))
	}
	return args
}

func (s shard) includes(fileName, spec string) bool {
	inSpec := func(text string) bool { return strings.Contains(spec, text) }
	return fileName == s.file && inSpec(s.focus) && !slices.ContainsFunc(s.skip, inSpec)
}
