package scenario

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/report"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

const sampleInterval = report.Seconds(1)

// history is what the views of a run add up to.
type history struct {
	latest    report.Sample
	peak      report.Figures
	samples   []report.Sample
	steps     []report.Step
	addresses addressHistory
	launched  map[string]bool

	waiting      []waiter
	waitingSince map[types.UID]time.Duration
	longestWait  time.Duration
	// longestWaiter names the pod that waited longest.
	longestWaiter string

	lastChange time.Duration
	// unfinished is set while there is something that the controllers should still put right.
	unfinished bool
}

func (h *history) record(at time.Duration, v *view, requests rack.Requests) {
	census := v.census()
	sample := report.Sample{
		At: report.ToSeconds(at), Figures: v.figures(census), Requests: requests.Total(), Writes: requests.Writes().Total(),
		FailedRequests: requests.Total() - requests.WithResult("ok").Total() - requests.WithResult("ObjectNotFound").Total(),
	}
	moved, down := h.addresses.record(sample.At, v.holders())
	if moved || census.finishing || progressOf(sample.Figures) != progressOf(h.latest.Figures) {
		h.lastChange = at
	}
	h.unfinished = down || sample.PodsWaiting > 0 || sample.NodesReady < sample.Nodes || sample.NodesOutdated > 0 || v.inFlux()
	h.latest, h.peak = sample, highest(h.peak, sample.Figures)
	if len(h.samples) == 0 || sample.At >= h.samples[len(h.samples)-1].At+sampleInterval {
		h.samples = append(h.samples, sample)
	}
	h.recordWaits(at, census.waiting)
	h.recordLaunches(v.rack.Instances)
}

// progressOf leaves out what a launch that is tried and refused again and again would keep changing.
func progressOf(f report.Figures) report.Figures {
	f.Nodes, f.Storage = 0, report.Usage{}
	return f
}

func (h *history) recordWaits(at time.Duration, waiting []waiter) {
	since := make(map[types.UID]time.Duration, len(waiting))
	for _, w := range waiting {
		began, known := h.waitingSince[w.uid]
		if !known {
			began = at
		}
		since[w.uid] = began
	}
	// A wait that has just ended lasted until now, as far as can be told.
	for _, w := range h.waiting {
		if wait := at - h.waitingSince[w.uid]; wait > h.longestWait {
			h.longestWait, h.longestWaiter = wait, w.name
		}
	}
	h.waiting, h.waitingSince = waiting, since
}

func (h *history) recordLaunches(instances []rack.Instance) {
	if h.launched == nil {
		h.launched = map[string]bool{}
	}
	for _, instance := range instances {
		if instance.Fixed == nil && instance.Sled >= 0 {
			h.launched[instance.ID] = true
		}
	}
}

// allSamples ends with the last look, which may have come too soon after a sample to be one.
func (h *history) allSamples() []report.Sample {
	return slices.Compact(append(h.samples, h.latest))
}

func highest(a, b report.Figures) report.Figures {
	usage := func(a, b report.Usage) report.Usage {
		return report.Usage{
			Quota: max(a.Quota, b.Quota), Others: max(a.Others, b.Others), Used: max(a.Used, b.Used), Requested: max(a.Requested, b.Requested),
		}
	}
	return report.Figures{
		PodsRunning: max(a.PodsRunning, b.PodsRunning), PodsWaiting: max(a.PodsWaiting, b.PodsWaiting),
		Nodes: max(a.Nodes, b.Nodes), NodesReady: max(a.NodesReady, b.NodesReady), NodesOutdated: max(a.NodesOutdated, b.NodesOutdated),
		CPUs: usage(a.CPUs, b.CPUs), Memory: usage(a.Memory, b.Memory), Storage: usage(a.Storage, b.Storage),
	}
}

func (h *history) outcome() outcome {
	return outcome{peak: h.peak, final: h.latest.Figures, longestWait: h.longestWait, longestWaiter: h.longestWaiter, addresses: h.addresses.all}
}
