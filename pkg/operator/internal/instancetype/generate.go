//go:build ignore

// This program writes the built-in catalogue.
package main

import (
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instancetype"
)

// Every NodeClaim carries its list of types, so the steps are as few as packing allows. Those of memory are
// finer from 128 GiB, where most of a large cluster's memory is.
var (
	cpus   = []int64{1, 2, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 254}
	memory = []int64{1, 2, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 160, 192, 224, 256, 320, 384, 448, 512, 640, 768, 1024, 1280, 1536}
)

const (
	maxGiBPerCPU = 16
	entry        = `{"name": %q, "architecture": "amd64", "operatingSystems": ["linux"], "resources": {"cpu": "%d", "memory": "%dGi"}, ` +
		`"offerings": [{"Price": %g, "Available": true, "Requirements": [{"key": "karpenter.sh/capacity-type", "operator": "In", "values": ["on-demand"]}]}]}`
)

func main() {
	var entries []string
	for _, c := range cpus {
		for _, m := range memory {
			if c <= m && m <= c*maxGiBPerCPU {
				shape := instancetype.Shape{CPUs: c, MemoryGiB: m}
				entries = append(entries, fmt.Sprintf(entry, shape.Name(), c, m, shape.Price()))
			}
		}
	}
	if err := os.WriteFile("instance_types.json", []byte("[\n"+strings.Join(entries, ",\n")+"\n]\n"), 0o644); err != nil {
		log.Fatal(err)
	}
}
