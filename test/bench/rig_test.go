//go:build bench

package bench

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

// coreArgs are Karpenter's own settings, the same for both providers. The gates are those that ours has by default.
var coreArgs = []string{
	"--disable-cluster-state-observability",
	"--enable-profiling",
	"--feature-gates=NodeRepair=true,TerminateFirstDrift=true,TerminateFirstRepair=true",
}

// collectorSettings, which both providers get, trade memory for CPU up to the chart's limit.
var collectorSettings = []string{"GOGC=200", memoryLimit(1024)}

// memoryLimit is how the chart tells Go's collector the container's limit.
func memoryLimit(mib int) string { return fmt.Sprint("MEMORY_LIMIT=", mib<<20) }

const (
	// longLease keeps the heartbeats of simulated nodes from taking the machine.
	longLease    = 20 * time.Minute
	patience     = 30 * time.Minute
	pollInterval = 250 * time.Millisecond
)

var quota = rack.Resources{CPUs: 16384, Memory: 128 * rack.TiB, Storage: 1024 * rack.TiB}

// provider is one of the two that are compared, with the settings of one run.
type provider struct {
	name      string
	without   cluster.Part
	args, env []string
	// stock means a kubelet's own lease of 40 s, and Karpenter's default consolidation from the start.
	stock                        bool
	latency                      rack.Latency
	scheduler, controllerManager cluster.Extra
	// install starts what the cluster has not, and makes a NodeClass.
	install func(*rig) karpv1.NodeClassReference
}

func (p provider) with(args ...string) provider {
	p.args = slices.Concat(p.args, args)
	return p
}

var oxideProvider = provider{name: "oxide", install: func(r *rig) karpv1.NodeClassReference {
	r.must(r.Apply(r.ctx, oxideNodeClass))
	return karpv1.NodeClassReference{Group: "karpenter.k8s.oxide", Kind: "OxideNodeClass", Name: "default"}
}}

// rig is a fresh cluster with one provider and a ready NodePool.
type rig struct {
	*cluster.Cluster
	t      *testing.T
	ctx    context.Context
	cancel context.CancelFunc
	watch  *watch
	pool   *karpv1.NodePool
	lease  time.Duration
}

func (b *bench) start(t *testing.T, p provider, name string) *rig {
	config := rack.DefaultConfig()
	if config.Latency = p.latency; !p.stock {
		config.NodeLease = longLease
	}
	config.Quota = quota
	config.Sleds = []rack.SledGroup{{Count: 64, CPUs: 128, Memory: rack.TiB}}
	dir := filepath.Join(b.dir, name)
	c, err := cluster.Start(t.Context(), cluster.Options{
		Dir: dir, Rack: &config, Without: p.without, Scheduler: p.scheduler, ControllerManager: p.controllerManager,
		// The simulator would shorten the interval.
		Provider: cluster.Extra{Args: slices.Concat([]string{"--nodeclass-refresh-interval=1m"}, coreArgs, p.args), Env: slices.Concat(collectorSettings, p.env)},
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Stop)
	r := &rig{Cluster: c, t: t, lease: config.NodeLease}
	r.ctx, r.cancel = context.WithCancel(t.Context())
	r.watch = r.startWatch()
	r.pool = nodePool(p.install(r))
	r.create(r.pool)
	r.await("the NodePool is ready", func() bool {
		r.refresh(r.pool)
		return r.pool.StatusConditions().Root().IsTrue()
	})
	return r
}

func (r *rig) stop() {
	r.saveMetrics()
	r.cancel()
	r.Stop()
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) create(objects ...client.Object) {
	r.t.Helper()
	for _, object := range objects {
		r.must(r.Client.Create(r.ctx, object))
	}
}

func (r *rig) refresh(object client.Object) {
	r.t.Helper()
	r.must(r.Client.Get(r.ctx, client.ObjectKeyFromObject(object), object))
}

func (r *rig) patch(object client.Object, format string, args ...any) {
	r.t.Helper()
	r.must(r.Client.Patch(r.ctx, object, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, format, args...))))
}

func (r *rig) save(name string, data []byte) {
	r.t.Helper()
	r.must(os.WriteFile(filepath.Join(r.Dir, name), data, 0o644))
}

func (r *rig) await(what string, done func() bool) {
	r.t.Helper()
	deadline, progress := time.After(patience), time.Tick(30*time.Second)
	for !done() {
		select {
		case process := <-r.Crashes():
			r.t.Fatal(process.Err())
		case <-deadline:
			r.t.Fatalf("gave up waiting until %s", what)
		case <-progress:
			r.t.Logf("waiting until %s: %d nodes, %d running pods", what, r.watch.nodeCount(), r.watch.runningPods())
		case <-time.After(pollInterval):
		}
	}
}

func (r *rig) awaitPods(count int) {
	r.t.Helper()
	r.await("all pods run", func() bool { return r.watch.runningPods() == count })
}

// consolidate gives the NodePool Karpenter's default policy and wait, within a budget.
func (r *rig) consolidate(budget string) {
	r.patch(r.pool, `{"spec": {"disruption": {"consolidationPolicy": "WhenEmptyOrUnderutilized", "consolidateAfter": "0s", "budgets": [{"nodes": %q}]}}}`, budget)
}

func (r *rig) idle(d time.Duration) {
	r.t.Helper()
	began := time.Now()
	r.await(fmt.Sprint(d, " is over"), func() bool { return time.Since(began) >= d })
}

// isEmpty asks the API server only once the watch shows no Node.
func (r *rig) isEmpty() bool {
	if r.watch.nodeCount() > 0 {
		return false
	}
	var claims karpv1.NodeClaimList
	r.must(r.Client.List(r.ctx, &claims, client.Limit(1)))
	if r.Rack == nil || len(claims.Items) > 0 {
		return len(claims.Items) == 0
	}
	state := r.Rack.State()
	return len(state.Instances)+len(state.Disks) == 0
}

// claimsReady asks the API server only once the watch shows every Node as initialised.
func (r *rig) claimsReady() bool {
	if !r.watch.allNodesLabelled(karpv1.NodeInitializedLabelKey) {
		return false
	}
	var claims karpv1.NodeClaimList
	r.must(r.Client.List(r.ctx, &claims))
	return !slices.ContainsFunc(claims.Items, func(claim karpv1.NodeClaim) bool {
		return !claim.StatusConditions().IsTrue(karpv1.ConditionTypeInitialized)
	})
}
