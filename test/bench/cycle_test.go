//go:build bench

package bench

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"
)

// run is what one cycle cost. CPU is in seconds.
type run struct {
	Provider string
	Nodes    int
	Up, Down time.Duration
	// UpCPU, SteadyCPU and DownCPU are the provider's.
	UpCPU, SteadyCPU, DownCPU, CCMCPU, APIServerCPU float64
	ProviderMiB, CCMMiB                             float64
	RackRequests                                    int
}

func (r run) seconds() float64     { return (r.Up + r.Down).Seconds() }
func (r run) providerCPU() float64 { return r.UpCPU + r.SteadyCPU + r.DownCPU }
func (r run) totalCPU() float64    { return r.providerCPU() + r.CCMCPU + r.APIServerCPU }

// steadyTime gives consolidation, which looks only at a cluster that has settled, the time to look at every node.
const steadyTime = time.Minute

// cycle goes from no nodes to one for each pod and back, on a cluster of its own. It calls atPeak in between,
// off the clock.
func (b *bench) cycle(t *testing.T, p provider, nodes int, atPeak func(*rig)) run {
	r := b.start(t, p, fmt.Sprint(p.name, "-", nodes))
	defer r.stop()
	result := run{Provider: p.name, Nodes: nodes}
	// measure stops the clock when reach returns. The CPU of what is left of the phase still counts,
	// or a small run, which leaves a larger share undone, would look cheaper for each node than it is.
	measure := func(name string, reach, finish func()) (time.Duration, float64) {
		defer r.profileCPU(r.Provider, "provider-cpu-"+name+".pprof")()
		defer r.profileCPU(r.CCM, "ccm-cpu-"+name+".pprof")()
		began, provider, ccm, apiServer := time.Now(), r.cpu(r.Provider), r.cpu(r.CCM), r.cpu(r.APIServer)
		reach()
		took := time.Since(began)
		finish()
		result.CCMCPU += r.cpu(r.CCM) - ccm
		result.APIServerCPU += r.cpu(r.APIServer) - apiServer
		return took, r.cpu(r.Provider) - provider
	}

	if p.stock {
		r.consolidate("100%")
	}
	deployment := onePerNode(nodes)
	result.Up, result.UpCPU = measure("up", func() {
		r.create(deployment)
		r.awaitPods(nodes)
	}, func() { r.await("all claims are ready", r.claimsReady) })
	t.Logf("%s: %d pods run on %d nodes after %.0f s, with %.0f s of CPU", p.name, nodes, r.watch.nodeCount(), result.Up.Seconds(), result.UpCPU)
	r.saveHeaps()
	if p.stock {
		_, result.SteadyCPU = measure("steady", func() { r.idle(steadyTime) }, func() {})
	}
	if atPeak != nil {
		atPeak(r)
	}
	if got := r.watch.nodeCount(); got != nodes {
		t.Fatalf("%s has %d nodes for %d pods, which skews its figures", p.name, got, nodes)
	}
	result.Down, result.DownCPU = measure("down", func() {
		r.patch(deployment, `{"spec": {"replicas": 0}}`)
		r.patch(r.pool, `{"spec": {"disruption": {"consolidateAfter": "0s"}}}`)
		r.await("all is gone", r.isEmpty)
	}, func() {})

	result.ProviderMiB, result.CCMMiB = r.peakMiB(r.Provider), r.peakMiB(r.CCM)
	if r.Rack != nil {
		result.RackRequests = r.Rack.Requests().Total()
	}
	t.Logf("%+v", result)
	data, err := json.Marshal(result)
	r.must(err)
	r.save(runFile, data)
	return result
}
