//go:build bench

package bench

import (
	"fmt"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
)

// consolidationTime is fixed, because Karpenter goes on finding small savings, one node at a time.
const consolidationTime = 10 * time.Minute

func (b *bench) packing(t *testing.T) {
	small := func() *appsv1.Deployment { return deployment("small", b.versus, "900m", "3100Mi") }
	large := func() *appsv1.Deployment { return deployment("large", b.versus, "3500m", "28Gi") }
	b.packInTurn(t, "small", small())
	b.packInTurn(t, "large", large())
	b.packInTurn(t, "large-then-small", large(), small())
	b.packInTurn(t, "small-then-large", small(), large())
	b.packAtOnce(t, small(), large())
}

func (b *bench) packInTurn(t *testing.T, name string, deployments ...*appsv1.Deployment) {
	r := b.start(t, oxideProvider, "packing-"+name)
	defer r.stop()
	for i, d := range deployments {
		r.create(d)
		r.awaitPods((i + 1) * b.versus)
	}
	b.ratePacking(r, "Packing, "+name, deployments...)
}

// packAtOnce lets kube-scheduler bind pods of unlike sizes otherwise than Karpenter planned.
func (b *bench) packAtOnce(t *testing.T, small, large *appsv1.Deployment) {
	r := b.start(t, oxideProvider, "packing-at-once")
	defer r.stop()
	r.create(small, large)
	r.awaitPods(2 * b.versus)
	b.ratePacking(r, "Packing, both at once", small, large)
	r.consolidate()
	r.awaitPods(2 * b.versus)
	b.ratePacking(r, fmt.Sprintf("The same after %s of consolidation", consolidationTime), small, large)
}

// consolidate gives the NodePool Karpenter's default disruption settings for a while, and lets the last replacement end.
func (r *rig) consolidate() {
	r.patch(r.pool, `{"spec": {"disruption": {"consolidationPolicy": "WhenEmptyOrUnderutilized", "consolidateAfter": "0s", "budgets": [{"nodes": "10%%"}]}}}`)
	r.idle(consolidationTime)
	r.patch(r.pool, `{"spec": {"disruption": {"consolidateAfter": "Never"}}}`)
	r.idle(45 * time.Second)
}

// shapes counts the rack's instances by type.
func (r *rig) shapes() map[string]int {
	shapes := map[string]int{}
	for _, instance := range r.Rack.State().Instances {
		shapes[fmt.Sprintf("%d-%d", instance.CPUs, instance.Memory>>30)]++
	}
	return shapes
}

func (b *bench) ratePacking(r *rig, measure string, deployments ...*appsv1.Deployment) {
	var requestedCPU, requestedMemory, cpus, memory float64
	for _, d := range deployments {
		requests, pods := d.Spec.Template.Spec.Containers[0].Resources.Requests, float64(*d.Spec.Replicas)
		requestedCPU += pods * requests.Cpu().AsApproximateFloat64()
		requestedMemory += pods * requests.Memory().AsApproximateFloat64()
	}
	for _, instance := range r.Rack.State().Instances {
		cpus, memory = cpus+float64(instance.CPUs), memory+float64(instance.Memory)
	}
	r.t.Logf("%s: %.1f%% of vCPUs and %.1f%% of memory on %v", measure, 100*requestedCPU/cpus, 100*requestedMemory/memory, r.shapes())
	b.atLeast(measure+": vCPUs", 100*requestedCPU/cpus, 90, "%")
	b.atLeast(measure+": memory", 100*requestedMemory/memory, 90, "%")
}
