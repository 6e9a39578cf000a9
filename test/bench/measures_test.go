//go:build bench

package bench

import (
	"fmt"
	"math"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

func (b *bench) versusKWOK(t *testing.T) {
	ours, theirs := b.cycle(t, oxideProvider, b.versus, nil), b.cycle(t, kwokProvider, b.versus, nil)
	b.atMost(fmt.Sprintf("0 to %d nodes and back, over the KWOK provider's time", b.versus), ours.seconds()/theirs.seconds(), 0.8, "times")
	raised := raisedLimits()
	b.note("The same with "+strings.Join(raised.args, " "), b.cycle(t, raised, b.versus, nil).seconds()/theirs.seconds(), "times")
}

// raisedLimits spares the rack less than the defaults do. The KWOK provider has no such limits.
func raisedLimits() provider {
	raised := oxideProvider.with("--max-concurrent-launches=100", "--oxide-qps=500", "--oxide-burst=1000")
	raised.name = "raised"
	return raised
}

// cycleAlone is our half of versusKWOK, for comparing two builds. It runs only when asked for.
func (b *bench) cycleAlone(t *testing.T) { b.cycle(t, oxideProvider, b.versus, nil) }

func (b *bench) stock(t *testing.T) {
	cycle := func(p provider) run {
		p.name, p.stock = p.name+"-stock", true
		return b.cycle(t, p, b.life, nil)
	}
	ours, theirs := cycle(oxideProvider), cycle(kwokProvider)
	b.atMost(fmt.Sprintf("0 to %d nodes and back with stock settings, over the KWOK provider's time", b.life), ours.seconds()/theirs.seconds(), 1, "times")
	b.atMost("The same in the provider's CPU", ours.providerCPU()/theirs.providerCPU(), 1, "times")
	b.atMost("The same with the CCM's and the API server's", ours.totalCPU()/theirs.totalCPU(), 1, "times")
}

func (b *bench) scale(t *testing.T) {
	base := b.cycle(t, oxideProvider, b.base, nil)
	large := b.cycle(t, oxideProvider, b.large, func(r *rig) {
		b.rateIdle(r, fmt.Sprintf("%d idle nodes", b.large))
	})
	theirBase, theirLarge := b.cycle(t, kwokProvider, b.base, nil), b.cycle(t, kwokProvider, b.large, nil)
	theirs, nearLinear := theirLarge.UpCPU/theirBase.UpCPU, 1.2*float64(b.large)/float64(b.base)
	b.note(fmt.Sprintf("The KWOK provider's CPU to reach %d nodes, over that for %d", b.large, b.base), theirs, "times")
	b.atMost("The same of ours", large.UpCPU/base.UpCPU, max(theirs, nearLinear), "times")
	b.atMost(fmt.Sprintf("CCM's peak memory at %d nodes", b.large), large.CCMMiB, 150, "MiB")
}

func (b *bench) memory(t *testing.T) {
	const limit = 800
	limited := oxideProvider
	limited.env = []string{memoryLimit(limit)}
	b.atMost(fmt.Sprintf("Provider's peak memory at %d nodes, with a limit of %dMi", b.largest, limit), b.cycle(t, limited, b.largest, nil).ProviderMiB, limit, "MiB")
}

func (b *bench) requests(t *testing.T) {
	run := b.cycle(t, oxideProvider, b.life, nil)
	b.atMost(fmt.Sprintf("Rack requests over a node's life, with %d nodes", b.life), float64(run.RackRequests)/float64(b.life), 7, "requests")
}

// rateIdle counts the requests of a cluster that has one load balancer, and in which nothing happens.
func (b *bench) rateIdle(r *rig, situation string) {
	service := loadBalancer()
	r.create(service)
	r.await("the Service has an address", func() bool {
		r.refresh(service)
		return len(service.Status.LoadBalancer.Ingress) > 0
	})
	began, before, cpu := time.Now(), r.Rack.Requests(), r.cpu(r.Provider)+r.cpu(r.CCM)
	r.idle(b.idle)
	seconds, after := time.Since(began).Seconds(), r.Rack.Requests()
	for _, count := range after {
		if sent := after.Of(count.Operation).From(count.UserAgent).Total() - before.Of(count.Operation).From(count.UserAgent).Total(); sent > 0 {
			r.t.Logf("%s sent %d %s", count.UserAgent, sent, count.Operation)
		}
	}
	r.t.Logf("both programs used %.1f%% of a core, and at most %.0f and %.0f MiB", 100*(r.cpu(r.Provider)+r.cpu(r.CCM)-cpu)/seconds, r.peakMiB(r.Provider), r.peakMiB(r.CCM))
	b.atMost(fmt.Sprintf("Rack requests at %s, over %s", situation, b.idle), float64(after.Total()-before.Total())/seconds, 0.4, "a second")
	r.must(r.Client.Delete(r.t.Context(), service))
}

// idleAmongOthers has a small cluster, in a project that it shares with thousands of other people's instances and disks.
// Beside it runs one whose quota has no room for the larger instance types.
func (b *bench) idleAmongOthers(t *testing.T) {
	const nodes, others = 6, 3000
	rate := func(name string, freeCPUs int) subtest {
		return subtest{name, func(t *testing.T) {
			r := b.start(t, oxideProvider, name)
			defer r.stop()
			for i := range others {
				_, err := r.Rack.AddInstance(rack.InstanceSpec{Name: fmt.Sprint("theirs-", i), Stopped: true, BootDisk: rack.GiB})
				r.must(err)
			}
			r.Rack.SetOtherUsage(rack.Resources{CPUs: quota.CPUs - freeCPUs})
			r.create(onePerNode(nodes))
			r.awaitPods(nodes)
			b.rateIdle(r, fmt.Sprintf("%d idle nodes beside %d other instances and disks, in a quota of %d vCPUs", nodes, others, freeCPUs))
		}}
	}
	sideBySide(t, rate("idle", quota.CPUs), rate("idle-short", 32))
}

// burst has the cap on launches and the limit on requests as they are by default, and then raised.
func (b *bench) burst(t *testing.T) {
	for _, p := range []provider{oxideProvider, raisedLimits()} {
		r := b.start(t, p, "burst-"+p.name)
		r.create(onePerNode(b.versus))
		r.awaitPods(b.versus)
		wait := r.metric(queueSeconds) / float64(b.versus)
		if len(p.args) == 0 {
			b.note(fmt.Sprintf("A launch's wait for its turn in a burst of %d, on average", b.versus), wait, "s")
		} else {
			b.atMost("The same with "+strings.Join(p.args, " "), wait, 3, "s")
		}
		r.stop()
	}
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
