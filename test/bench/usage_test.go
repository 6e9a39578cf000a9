//go:build bench

package bench

import (
	"bytes"
	"context"
	"encoding/json"
	"regexp"
	"strconv"
	"time"

	"github.com/google/pprof/profile"
	"github.com/prometheus/procfs"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
)

func (r *rig) proc(p *cluster.Process) procfs.Proc {
	proc, err := procfs.NewProc(p.PID())
	r.must(err)
	return proc
}

// cpu is the seconds that a process has used, or zero if the cluster runs without it.
func (r *rig) cpu(p *cluster.Process) float64 {
	if p == nil {
		return 0
	}
	stat, err := r.proc(p).Stat()
	r.must(err)
	return stat.CPUTime()
}

// peakMiB is the most that was ever resident, the program's own code included.
func (r *rig) peakMiB(p *cluster.Process) float64 {
	if p == nil {
		return 0
	}
	status, err := r.proc(p).NewStatus()
	r.must(err)
	return float64(status.VmHWM) / (1 << 20)
}

var (
	createSeconds = regexp.MustCompile(`(?m)^karpenter_cloudprovider_duration_seconds_sum\{.*method="Create".*\} (\S+)$`)
	queueSeconds  = regexp.MustCompile(`(?m)^oxide_launch_phase_duration_seconds_sum\{phase="queue"\} (\S+)$`)
)

var evicted = regexp.MustCompile(`(?m)^apiserver_request_total\{code="201",.*subresource="eviction".*\} (\S+)$`)

// evictions is how many the API server has granted. It has no such line before the first.
func (r *rig) evictions() (count float64) {
	for _, match := range evicted.FindAllSubmatch(r.apiServerMetrics(), -1) {
		value, err := strconv.ParseFloat(string(match[1]), 64)
		r.must(err)
		count += value
	}
	return count
}

func (r *rig) apiServerMetrics() []byte {
	metrics, err := r.Clientset.Discovery().RESTClient().Get().AbsPath("/metrics").DoRaw(r.ctx)
	r.must(err)
	return metrics
}

// timeInCreate sums all calls so far, up to the rack's reply to the start request.
func (r *rig) timeInCreate() time.Duration {
	return time.Duration(r.metric(createSeconds) * float64(time.Second))
}

func (r *rig) metric(line *regexp.Regexp) float64 {
	metrics, err := r.Provider.Get(r.ctx, "/metrics")
	r.must(err)
	match := line.FindSubmatch(metrics)
	if match == nil {
		r.t.Fatalf("the provider exports nothing like %s", line)
	}
	value, err := strconv.ParseFloat(string(match[1]), 64)
	r.must(err)
	return value
}

// profileCPU profiles a process until stop is called. A profile's length is fixed when it is asked for,
// so short ones are merged, and the last few seconds are lost.
func (r *rig) profileCPU(p *cluster.Process, name string) (stop func()) {
	if p == nil {
		return func() {}
	}
	ctx, cancel := context.WithCancel(r.ctx)
	done := make(chan []*profile.Profile, 1)
	go func() {
		var parts []*profile.Profile
		for ctx.Err() == nil {
			data, _ := p.Get(ctx, "/debug/pprof/profile?seconds=5")
			if part, err := profile.ParseData(data); err == nil {
				parts = append(parts, part)
			} else {
				time.Sleep(pollInterval)
			}
		}
		done <- parts
	}()
	return func() {
		cancel()
		if parts := <-done; len(parts) > 0 {
			merged, err := profile.Merge(parts)
			r.must(err)
			var out bytes.Buffer
			r.must(merged.Write(&out))
			r.save(name, out.Bytes())
		}
	}
}

func (r *rig) saveFrom(p *cluster.Process, path, name string) {
	if p == nil {
		return
	}
	data, err := p.Get(r.ctx, path)
	if err != nil {
		r.t.Logf("%s is not saved: %v", name, err)
		return
	}
	r.save(name, data)
}

func (r *rig) saveHeaps() {
	r.saveFrom(r.Provider, "/debug/pprof/heap", "provider-heap.pprof")
	r.saveFrom(r.CCM, "/debug/pprof/heap", "ccm-heap.pprof")
}

func (r *rig) saveMetrics() {
	r.saveFrom(r.Provider, "/metrics", "provider-metrics.txt")
	r.saveFrom(r.CCM, "/metrics", "ccm-metrics.txt")
	r.save("apiserver-metrics.txt", r.apiServerMetrics())
	if r.Rack != nil {
		requests, err := json.MarshalIndent(r.Rack.Requests(), "", " ")
		r.must(err)
		r.save("rack-requests.json", requests)
	}
}
