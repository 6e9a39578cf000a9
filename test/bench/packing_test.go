//go:build bench

package bench

import (
	"fmt"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
)

func (b *bench) packing(t *testing.T) {
	small := func() *appsv1.Deployment { return deployment("small", b.versus, "900m", "3100Mi") }
	large := func() *appsv1.Deployment { return deployment("large", b.versus, "3500m", "28Gi") }
	b.pack(t, "small", small())
	b.pack(t, "large", large())
	b.pack(t, "mixed", small(), large())
}

func (b *bench) pack(t *testing.T, name string, deployments ...*appsv1.Deployment) {
	r := b.start(t, oxideProvider, "packing-"+name)
	defer r.stop()
	for _, d := range deployments {
		r.create(d)
	}
	pods := len(deployments) * b.versus
	r.await("all pods run", func() bool { return r.watch.runningPods() == pods })
	b.ratePacking(r, fmt.Sprintf("Packing of %d %s pods", pods, name), deployments...)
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
