//go:build bench

package bench

import (
	"fmt"
	"testing"
	"time"
)

// run is what one cycle cost. CPU is in seconds.
type run struct {
	provider string
	nodes    int
	up, down time.Duration
	// upCPU and downCPU are the provider's.
	upCPU, downCPU, ccmCPU, apiServerCPU float64
	providerMiB, ccmMiB                  float64
	rackRequests                         int
}

func (r run) totalCPU() float64 { return r.upCPU + r.downCPU + r.ccmCPU }

// cycle goes from no nodes to one for each pod and back, on a cluster of its own. It calls atPeak in between,
// off the clock.
func (b *bench) cycle(t *testing.T, p provider, nodes int, atPeak func(*rig)) run {
	r := b.start(t, p, fmt.Sprint(p.name, "-", nodes))
	defer r.stop()
	result := run{provider: p.name, nodes: nodes}
	// measure stops the clock when reach returns. The CPU of what is left of the phase still counts,
	// or a small run, which leaves a larger share undone, would look cheaper for each node than it is.
	measure := func(name string, reach, finish func()) (time.Duration, float64) {
		defer r.profileCPU(r.Provider, "provider-cpu-"+name+".pprof")()
		defer r.profileCPU(r.CCM, "ccm-cpu-"+name+".pprof")()
		began, provider, ccm, apiServer := time.Now(), r.cpu(r.Provider), r.cpu(r.CCM), r.cpu(r.APIServer)
		reach()
		took := time.Since(began)
		finish()
		result.ccmCPU += r.cpu(r.CCM) - ccm
		result.apiServerCPU += r.cpu(r.APIServer) - apiServer
		return took, r.cpu(r.Provider) - provider
	}

	deployment := onePerNode(nodes)
	result.up, result.upCPU = measure("up", func() {
		r.create(deployment)
		r.awaitPods(nodes)
	}, func() { r.await("all claims are ready", r.claimsReady) })
	t.Logf("%s: %d pods run on %d nodes after %.0f s, with %.0f s of CPU", p.name, nodes, r.watch.nodeCount(), result.up.Seconds(), result.upCPU)
	r.saveHeaps()
	if atPeak != nil {
		atPeak(r)
	}
	if got := r.watch.nodeCount(); got != nodes {
		t.Fatalf("%s has %d nodes for %d pods, which skews its figures", p.name, got, nodes)
	}
	result.down, result.downCPU = measure("down", func() {
		r.patch(deployment, `{"spec": {"replicas": 0}}`)
		r.patch(r.pool, `{"spec": {"disruption": {"consolidateAfter": "0s"}}}`)
		r.await("all is gone", r.isEmpty)
	}, func() {})

	result.providerMiB, result.ccmMiB = r.peakMiB(r.Provider), r.peakMiB(r.CCM)
	if r.Rack != nil {
		result.rackRequests = r.Rack.Requests().Total()
	}
	t.Logf("%+v", result)
	b.runs = append(b.runs, result)
	return result
}
