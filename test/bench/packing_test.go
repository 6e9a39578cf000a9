//go:build bench

package bench

import (
	"fmt"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
)

const (
	// consolidationTime is fixed, because Karpenter goes on finding small savings, one node at a time.
	consolidationTime = 10 * time.Minute
	// defaultBudget is Karpenter's.
	defaultBudget = "10%"
)

// usage is what running pods request, in percent of what the rack charges.
type usage struct{ cpus, memory float64 }

func (u usage) worse() float64 { return min(u.cpus, u.memory) }
func (u usage) String() string {
	return fmt.Sprintf("%.1f%% of vCPUs and %.1f%% of memory", u.cpus, u.memory)
}

func (r *rig) usage() usage {
	var cpus, memory float64
	for _, instance := range r.Rack.State().Instances {
		cpus, memory = cpus+float64(instance.CPUs), memory+float64(instance.Memory)
	}
	requestedCPUs, requestedMemory := r.watch.requested()
	return usage{100 * requestedCPUs / cpus, 100 * requestedMemory / memory}
}

// arrival is how pods that were made at once came to run.
type arrival struct {
	usage
	median, last time.Duration
}

func (a arrival) String() string {
	return fmt.Sprintf("%s; half of the pods ran after %.0f s, and all after %.0f s", a.usage, a.median.Seconds(), a.last.Seconds())
}

// arrive makes the Deployments of an empty cluster. It counts every instance, so it waits for any that came too late.
func (r *rig) arrive(deployments []*appsv1.Deployment) arrival {
	began, pods := time.Now(), 0
	for _, d := range deployments {
		r.create(d)
		pods += int(*d.Spec.Replicas)
	}
	r.await("all pods run", func() bool { return len(r.watch.startTimes()) == pods && r.watch.runningPods() == pods })
	r.await("all claims are ready", r.claimsReady)
	started := r.watch.startTimes()
	result := arrival{r.usage(), started[pods/2].Sub(began), started[pods-1].Sub(began)}
	r.t.Logf("%s, on %v", result, r.shapes())
	return result
}

// shapes counts the rack's instances by type.
func (r *rig) shapes() map[string]int {
	shapes := map[string]int{}
	for _, instance := range r.Rack.State().Instances {
		shapes[fmt.Sprintf("%d-%d", instance.CPUs, instance.Memory>>30)]++
	}
	return shapes
}

// packing keeps the cluster of the worst run, and consolidates that.
func (b *bench) packing(t *testing.T) {
	plain := b.start(t, oxideProvider.with(withoutNominations), "packing-plain")
	b.addRow("Packing at once with "+withoutNominations, plain.arrive(smallAndLarge(b.versus)).String(), "", "")
	plain.stop()

	var worst *rig
	var result arrival
	for i := range 3 {
		r := b.start(t, oxideProvider, fmt.Sprint("packing-", i))
		if got := r.arrive(smallAndLarge(b.versus)); worst == nil || got.worse() < result.worse() {
			r, worst, result = worst, r, got
		}
		if r != nil {
			r.stop()
		}
	}
	defer worst.stop()
	b.atLeast(fmt.Sprintf("Packing of %d small and %[1]d large pods that arrive at once, worst of three", b.versus), result.worse(), 92, "%")
	b.note("Time until half of them run", result.median.Seconds(), "s")
	b.note("Time until all run", result.last.Seconds(), "s")

	worst.consolidate(defaultBudget)
	worst.idle(consolidationTime)
	// The last replacement is let end.
	worst.patch(worst.pool, `{"spec": {"disruption": {"consolidateAfter": "Never"}}}`)
	worst.idle(45 * time.Second)
	worst.awaitPods(2 * b.versus)
	t.Logf("%s, on %v", worst.usage(), worst.shapes())
	b.atLeast(fmt.Sprintf("The same after %s of consolidation", consolidationTime), worst.usage().worse(), 95, "%")
	b.note("Evictions that it cost", worst.evictions(), "pods")
}
