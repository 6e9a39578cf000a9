//go:build bench

package bench

import (
	"fmt"
	"math"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"
)

func (b *bench) versusKWOK(t *testing.T) {
	ours, theirs := b.cycle(t, oxideProvider, b.versus, nil), b.cycle(t, kwokProvider, b.versus, nil)
	b.atMost(fmt.Sprintf("0 to %d nodes, over the KWOK provider's time", b.versus), ours.up.Seconds()/theirs.up.Seconds(), 1.2, "times")
	b.atMost("The same and back to 0", (ours.up+ours.down).Seconds()/(theirs.up+theirs.down).Seconds(), 1.2, "times")
}

// cycleAlone is our half of versusKWOK, for comparing two builds. It runs only when asked for.
func (b *bench) cycleAlone(t *testing.T) { b.cycle(t, oxideProvider, b.versus, nil) }

func (b *bench) scale(t *testing.T) {
	base := b.cycle(t, oxideProvider, b.base, nil)
	large := b.cycle(t, oxideProvider, b.large, func(r *rig) {
		service := loadBalancer()
		r.create(service)
		r.await("the Service has an address", func() bool {
			r.refresh(service)
			return len(service.Status.LoadBalancer.Ingress) > 0
		})
		began, before := time.Now(), r.Rack.Requests().Total()
		r.idle(b.idle)
		rate := float64(r.Rack.Requests().Total()-before) / time.Since(began).Seconds()
		b.atMost(fmt.Sprintf("Rack requests at %d idle nodes, over %s", b.large, b.idle), rate, 1, "a second")
		r.must(r.Client.Delete(r.t.Context(), service))
	})
	nearLinear := 1.2 * float64(b.large) / float64(b.base)
	b.atMost(fmt.Sprintf("Provider CPU to reach %d nodes, over that for %d", b.large, b.base), large.upCPU/base.upCPU, nearLinear, "times")
	b.atMost("The same and back to 0, with the CCM's", large.totalCPU()/base.totalCPU(), nearLinear, "times")
	b.atMost(fmt.Sprintf("Provider's peak memory at %d nodes", b.large), large.providerMiB, 600, "MiB")
	b.atMost(fmt.Sprintf("CCM's peak memory at %d nodes", b.large), large.ccmMiB, 150, "MiB")
}

func (b *bench) requests(t *testing.T) {
	run := b.cycle(t, oxideProvider, b.life, nil)
	b.atMost(fmt.Sprintf("Rack requests over a node's life, with %d nodes", b.life), float64(run.rackRequests)/float64(b.life), 10, "requests")
}

// launch adds nodes one at a time, so that nothing waits in a queue.
func (b *bench) launch(t *testing.T) {
	const launches = 10
	r := b.start(t, oxideProvider, "launch")
	defer r.stop()
	deployment := onePerNode(0)
	r.create(deployment)
	var added []time.Duration
	var before time.Duration
	for n := 1; n <= launches; n++ {
		r.patch(deployment, `{"spec": {"replicas": %d}}`, n)
		r.await("the pod runs", func() bool { return r.watch.runningPods() == n && len(r.watch.initTimes()) == n })
		inCreate := r.timeInCreate()
		added = append(added, inCreate-before+r.watch.initTimes()[n-1])
		before = inCreate
	}
	t.Logf("each launch: %v", added)
	b.atMost(fmt.Sprintf("Time in Create plus from Node to taint lifted, worst of %d", launches), slices.Max(added).Seconds(), 1, "s")
}

func (b *bench) goBenchmarks(t *testing.T) {
	for _, benchmark := range []struct {
		measure, pkg, name string
		limit              float64
	}{
		{"GetInstanceTypes, unchanged", "./pkg/operator/internal/cloudprovider", "GetInstanceTypes", 1},
		{"Placement of 500 addresses on 5,000 nodes", "./pkg/ccm/internal/loadbalancer/placement", "Place", 50},
	} {
		cmd := exec.CommandContext(t.Context(), "go", "test", "-run=^$", "-bench="+benchmark.name, benchmark.pkg)
		cmd.Dir = "../.."
		out, err := cmd.CombinedOutput()
		results := regexp.MustCompile(`([0-9.]+) ns/op`).FindAllSubmatch(out, -1)
		if err != nil || len(results) == 0 {
			t.Fatalf("%s: %v\n%s", cmd, err, out)
		}
		t.Logf("%s", out)
		var slowest float64
		for _, result := range results {
			ns, _ := strconv.ParseFloat(string(result[1]), 64)
			slowest = math.Max(slowest, ns/1e6)
		}
		b.atMost(benchmark.measure, slowest, benchmark.limit, "ms")
	}
}
