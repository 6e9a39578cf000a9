package rack_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.yaml.in/yaml/v3"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

func load(t *testing.T, text string) (rack.Config, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "rack.yaml")
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return rack.LoadConfig(path)
}

func TestRackFileAsUsersSaveIt(t *testing.T) {
	const clean = "quota:\n  cpus: 64 # half a sled\nsleds: [{count: 2, memory: 1Ti}]\nlatency: {stop: 1m30s}\n"
	want := rack.DefaultConfig()
	want.Quota.CPUs, want.Sleds, want.Latency.Stop = 64, []rack.SledGroup{{Count: 2, Memory: rack.TiB}}, 90*time.Second
	written, err := yaml.Marshal(want)
	must(t, err)
	for name, text := range map[string]string{
		"clean":            clean,
		"BOM and CRLF":     "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"document markers": "# a rack\n---\n" + clean + "---\n",
		"UTF-16":           "\xff\xfe" + strings.Join(strings.Split(clean, ""), "\x00") + "\x00",
		"written by Go":    string(written),
	} {
		got, err := load(t, text)
		must(t, err)
		if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestRackFileMistakesAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"quota:\n  cpu: 4":                                   `rack.yaml:2: unknown key "cpu"; the keys here are cpus, memory, storage`,
		"quota: {memory: 800}":                               `rack.yaml:1: "800" is not a size`,
		"quota: {memory: 8TB}":                               `"8TB" is not a size`,
		"quota: {cpus: 1.024}":                               `"1.024" is not a count`,
		"quota: {cpus: 010}":                                 `"010" is not a count`,
		"quota: {cpus: -1}":                                  `"-1" is not a count`,
		"\nnodeLease: 40":                                    `rack.yaml:2: "40" is not a duration`,
		"images: [{name: a, created: 3/4/2026}]":             `"3/4/2026" is not a date`,
		"sleds: [{count: 0}]":                                "rack.yaml:1: count cannot be 0",
		"sleds: [{memory: 0Gi}]":                             "memory cannot be 0",
		"pools: [{name: a, size: 0}]":                        "size cannot be 0",
		"fixedNodes: [{name: a, count: 0}]":                  "count cannot be 0",
		"sleds: {count: 2}":                                  "expected a list",
		"sleds: [{count: 99999999999}]":                      "at most 10000 sleds",
		"seed: 1\nseed: 2":                                   `rack.yaml:2: mapping key "seed" already defined`,
		"seed: 1\n---\nseed: 2":                              "a second YAML document",
		"images: [{name: a}, {name: a}]":                     `images[1]: already exists: image "a"`,
		"images: [{name: Ubuntu}]":                           `images[0]: name "Ubuntu" must be lower-case`,
		"subnets: [{name: a, ipv4: 10.0.0}]":                 `subnets[0]: ipv4: "10.0.0" is not an IPv4 block`,
		"subnetPools: [{name: a, cidr: 198.18.1.0/24}]":      "subnetPools[0]: its addresses overlap 198.18.0.0/20",
		"subnetPools: [{name: a, maxPrefixLength: 33}]":      "from 20 to 32",
		"externalSubnets: [{name: a, subnet: 198.18.128.1}]": `externalSubnets[0]: subnet: "198.18.128.1" is not an IP block`,
		"externalSubnets: [{name: a, instance: b}]":          `externalSubnets[0]: not found: instance with name "b"`,
		"fixedNodes: [{name: a, cpus: 200}]":                 "fixedNodes[0]: Insufficient capacity: Failed to place instance",
	} {
		if _, err := load(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}
