package scenario

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/report"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

const sampleInterval = report.Seconds(1)

// timeline is what the views of a run add up to.
type timeline struct {
	latest           report.Sample
	peak             report.Figures
	samples          []report.Sample
	steps            []report.Step
	addresses        addressTimeline
	launched         map[string]bool
	nodes, workloads downtimes
	disks            dataDisks
	volumes          volumes
	switchUse        switchUse

	waiting      []waitingPod
	waitingSince map[types.UID]time.Duration
	longestWait  time.Duration
	// longestWaiter names the pod that waited longest.
	longestWaiter string

	lastChange time.Duration
	// unfinished is set while there is something that the controllers should still put right.
	unfinished bool
}

func newTimeline() *timeline {
	return &timeline{launched: map[string]bool{}, nodes: downtimes{}, workloads: downtimes{}, disks: dataDisks{}, volumes: volumes{}}
}

func (t *timeline) record(at time.Duration, v *view, requests rack.Requests) {
	pods := v.summarizePods()
	sample := report.Sample{
		At: report.ToSeconds(at), Figures: v.figures(pods), Requests: requests.Total(), Writes: requests.Writes().Total(),
		FailedRequests: requests.Total() - requests.WithResult("ok").Total() - requests.WithResult("ObjectNotFound").Total(),
	}
	moved, down := t.addresses.record(sample.At, addressStates(v))
	if moved || pods.finishing || progressOf(sample.Figures) != progressOf(t.latest.Figures) {
		t.lastChange = at
	}
	t.unfinished = down || sample.PodsWaiting > 0 || sample.NodesReady < sample.Nodes || sample.NodesOutdated > 0 || v.changing()
	t.latest, t.peak = sample, highest(t.peak, sample.Figures)
	if len(t.samples) == 0 || sample.At >= t.samples[len(t.samples)-1].At+sampleInterval {
		t.samples = append(t.samples, sample)
	}
	t.recordWaits(at, pods.waiting)
	t.recordLaunches(v.rack.Instances)
	nodes := nodeHealth(v)
	t.nodes.record(sample.At, nodes)
	t.workloads.record(sample.At, workloadHealth(v, pods.runningByOwner))
	t.volumes.record(sample.At, v)
	t.disks.record(sample.At, v, nodes, t.volumes)
	t.switchUse.record(v.rack.Switch)
}

// progressOf leaves out what a launch that is tried and refused again and again would keep changing.
func progressOf(f report.Figures) report.Figures {
	f.Nodes, f.Storage = 0, report.Usage{}
	return f
}

func (t *timeline) recordWaits(at time.Duration, waiting []waitingPod) {
	since := make(map[types.UID]time.Duration, len(waiting))
	for _, w := range waiting {
		began, known := t.waitingSince[w.uid]
		if !known {
			began = at
		}
		since[w.uid] = began
	}
	// A wait that has just ended lasted until now, as far as can be told.
	for _, w := range t.waiting {
		if wait := at - t.waitingSince[w.uid]; wait > t.longestWait {
			t.longestWait, t.longestWaiter = wait, w.name
		}
	}
	t.waiting, t.waitingSince = waiting, since
}

func (t *timeline) recordLaunches(instances []rack.Instance) {
	for _, instance := range instances {
		if instance.Fixed == nil && instance.Sled >= 0 {
			t.launched[instance.ID] = true
		}
	}
}

// allSamples ends with the last view, which may have come too soon after a sample to be one.
func (t *timeline) allSamples() []report.Sample {
	return slices.Compact(append(t.samples, t.latest))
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

func (t *timeline) outcome() outcome {
	return outcome{
		peak: t.peak, final: t.latest.Figures, longestWait: t.longestWait, longestWaiter: t.longestWaiter,
		addresses: t.addresses.all, disks: t.disks.sorted(), volumes: t.volumes.sorted(),
	}
}
