//go:build bench

package bench

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"
)

const (
	// churnStep scales each of 20 Deployments every 5 minutes, which is how long an autoscaler waits before it scales down.
	churnStep = 15 * time.Second
	// swing is how far a Deployment is scaled from its first size, at most.
	swing = 0.5
)

// arriving keeps the runs that go side by side from starving each other as they begin.
var arriving sync.Mutex

// churned is what churn cost.
type churned struct {
	usage
	evictions float64
	// scaled is the pods that the Deployments added or removed themselves, and pods is how many there were at first.
	scaled, pods int
}

func (c churned) String() string {
	return fmt.Sprintf("%s; %.0f evictions, while %d pods were scaled by %d", c.usage, c.evictions, c.pods, c.scaled)
}

// churnOn sets one Deployment after another to a random size around its first.
func (b *bench) churnOn(t *testing.T, p provider, name string, swing float64) (result churned) {
	const seed, samplesPerStep = 3, 5
	deployments, random := unlike(seed, 2*b.versus), rand.New(rand.NewPCG(seed, 0))
	r := func() *rig {
		arriving.Lock()
		defer arriving.Unlock()
		r := b.start(t, p, name)
		r.arrive(deployments)
		return r
	}()
	defer r.stop()
	r.consolidate(defaultBudget)
	var first []int
	for _, d := range deployments {
		first, result.pods = append(first, int(*d.Spec.Replicas)), result.pods+int(*d.Spec.Replicas)
	}
	series := []byte("requested vCPUs,requested GiB,percent of vCPUs,percent of memory\n")
	steps := int(b.churn / churnStep)
	samples, sample := float64(steps*samplesPerStep), time.Tick(churnStep/samplesPerStep)
	for step := range steps {
		d := deployments[step%len(deployments)]
		replicas := math.Round(float64(first[step%len(first)]) * (1 + swing*(2*random.Float64()-1)))
		result.scaled += int(math.Abs(replicas - float64(*d.Spec.Replicas)))
		r.patch(d, `{"spec": {"replicas": %.0f}}`, replicas)
		for range samplesPerStep {
			<-sample
			now := r.usage()
			cpus, memory := r.watch.requested()
			series = fmt.Appendf(series, "%.0f,%.0f,%.1f,%.1f\n", cpus, memory/(1<<30), now.cpus, now.memory)
			result.cpus, result.memory = result.cpus+now.cpus/samples, result.memory+now.memory/samples
		}
		if step%4 == 3 {
			t.Logf("%s: %s, on %v", name, r.usage(), r.shapes())
		}
	}
	r.save("churn.csv", series)
	result.evictions = r.evictions()
	t.Logf("%s: %s", name, result)
	return result
}

func (b *bench) churning(t *testing.T) {
	rate := func(name, setting string, p provider) subtest {
		return subtest{name, func(t *testing.T) {
			result := b.churnOn(t, p, name, swing)
			b.atLeast(fmt.Sprintf("Packing over %s of churn%s, on average", b.churn, setting), result.worse(), 88, "%")
			b.note(fmt.Sprintf("Evictions that it cost, while %d pods were scaled by %d", result.pods, result.scaled), result.evictions, "pods")
		}}
	}
	sideBySide(t, rate("churn", "", oxideProvider), rate("churn-most-allocated", " with MostAllocated", b.binPacking(t, "churn-most-allocated")))
}

// mostAllocated has the connection too, since a scheduler that is given a file takes that from it.
const mostAllocated = `apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection: {kubeconfig: %q, qps: 1000, burst: 1000}
profiles: [{pluginConfig: [{name: NodeResourcesFit, args: {scoringStrategy: {type: MostAllocated}}}]}]
`

// binPacking gives the cluster of that name a scheduler that prefers the fullest node.
func (b *bench) binPacking(t *testing.T, name string) provider {
	p, config := oxideProvider, filepath.Join(t.TempDir(), "scheduler.yaml")
	p.scheduler.Args = []string{"--config=" + config}
	if err := os.WriteFile(config, fmt.Appendf(nil, mostAllocated, filepath.Join(b.dir, name, "kubeconfig")), 0o644); err != nil {
		t.Fatal(err)
	}
	return p
}

func (b *bench) churningWays(t *testing.T) {
	const deletionCost = "--feature-gates=PodDeletionCostManagement=true"
	way := func(name string, p provider, swing float64) subtest {
		return subtest{name, func(t *testing.T) { b.addRow(name, b.churnOn(t, p, name, swing).String(), "", "") }}
	}
	sideBySide(t,
		way("churn-nothing", oxideProvider.with(withoutNominations), swing),
		way("churn-deletion-cost", oxideProvider.with(deletionCost), swing),
		way("churn-finer-catalogue", oxideProvider.with(finerCatalogue(t)), swing),
		way("churn-both", b.binPacking(t, "churn-both").with(deletionCost), swing),
		way("churn-all-three", b.binPacking(t, "churn-all-three").with(deletionCost, finerCatalogue(t)), swing),
		way("churn-half-the-swing", oxideProvider, swing/2))
}
