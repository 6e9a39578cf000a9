//go:build bench

package bench

import (
	"fmt"
	"maps"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
)

func (b *bench) smallPods() *appsv1.Deployment {
	return deployment("small", b.versus, "900m", "3100Mi")
}
func (b *bench) largePods() *appsv1.Deployment { return deployment("large", b.versus, "3500m", "28Gi") }

func (b *bench) packing(t *testing.T) {
	for _, d := range []*appsv1.Deployment{b.smallPods(), b.largePods()} {
		r := b.start(t, oxideProvider, "packing-"+d.Name)
		r.create(d)
		r.await("all pods run", func() bool { return r.watch.runningPods() == b.versus })
		b.ratePacking(r, fmt.Sprintf("Packing of %d %s pods", b.versus, d.Name), d)
		r.stop()
	}
}

// mixedPacking is rated twice, because kube-scheduler does not put mixed pods where Karpenter planned them.
func (b *bench) mixedPacking(t *testing.T) {
	const calm = 90 * time.Second
	small, large := b.smallPods(), b.largePods()
	r := b.start(t, oxideProvider, "packing-mixed")
	defer r.stop()
	allRun := func() bool { return r.watch.runningPods() == 2*b.versus }
	r.create(small, large)
	r.await("all pods run", allRun)
	b.ratePacking(r, "Packing of both together, when all first run", small, large)

	r.patch(r.pool, `{"spec": {"disruption": {"consolidationPolicy": "WhenEmptyOrUnderutilized", "consolidateAfter": "0s"}}}`)
	shapes, changed := r.shapes(), time.Now()
	r.await("consolidation has ended", func() bool {
		if now := r.shapes(); !maps.Equal(now, shapes) || !allRun() {
			shapes, changed = now, time.Now()
		}
		return time.Since(changed) > calm
	})
	b.ratePacking(r, "Packing of both together, once consolidated", small, large)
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
