package faulttest_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clocktesting "k8s.io/utils/clock/testing"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/inventory"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/kubetest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide/oxidetest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/pause"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/bootstrap"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/cloudprovider"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/controllers/nodeclaim/garbagecollection"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/controllers/nodeclaim/health"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/controllers/nodeclaim/start"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/controllers/volume"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instance"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instancetype"
)

const (
	clusterID = "ours"
	sleds     = 3
)

// boundary is a place where a process can die: before or after the rack works on a call.
type boundary struct {
	operation string
	done      bool
}

// world is one history's rack, cluster and provider process.
type world struct {
	t         *testing.T
	seed      uint64
	random    *rand.Rand
	clock     *clocktesting.FakeClock
	rack      *rack.Rack
	cluster   *cluster
	catalogue *instancetype.Catalogue
	process   process
	// dies decides, at each boundary, whether the process is killed there.
	dies func(boundary) bool

	story              []string
	claimsMade         int
	launches, removals int
	// disksOf holds, by NodeClaim name, the IDs of the disks that it was launched with.
	disksOf    map[string][]string
	data       dataJudge
	volumes    volumeJudge
	pause      pause.Pause
	updateEnds time.Time
}

type process struct {
	ctx       context.Context
	kill      context.CancelFunc
	provider  *cloudprovider.CloudProvider
	collector *garbagecollection.Controller
	healer    *health.Controller
	starter   *start.Controller
	volumes   volume.Controllers
}

type fixedUserData struct{}

func (fixedUserData) UserData(context.Context, *v1alpha1.OxideNodeClass, *karpv1.NodeClaim, bootstrap.Node) ([]byte, error) {
	return []byte("#cloud-config\n"), nil
}

func newWorld(t *testing.T, seed uint64, catalogue *instancetype.Catalogue) *world {
	w := &world{
		t: t, seed: seed, random: rand.New(rand.NewPCG(seed, 0)), catalogue: catalogue,
		clock: clocktesting.NewFakeClock(time.Unix(1e9, 0)), disksOf: map[string][]string{}, data: newDataJudge(),
		dies: func(boundary) bool { return false },
	}
	cfg := rack.DefaultConfig()
	cfg.Seed = seed
	cfg.Quota.CPUs = 40
	cfg.Sleds = []rack.SledGroup{{Count: sleds, CPUs: 16, Memory: 256 * rack.GiB}}
	cfg.Latency.Start = pick(w, 0, 3*time.Second)
	cfg.Latency.Stop = pick(w, 0, 40*time.Second)
	var err error
	w.rack, err = rack.New(cfg, w.clock)
	oxidetest.Must(t, err)
	w.addForeigners()
	w.cluster = &cluster{clock: w.clock, pools: []karpv1.NodePool{{ObjectMeta: metav1.ObjectMeta{Name: "pool", UID: "pool"}}}}
	w.start()
	w.resolveNodeClass()
	w.rack.SetHook(func(call rack.Call) error {
		if w.process.ctx.Err() == nil && w.dies(boundary{call.Operation, call.Done}) {
			w.note("killed at %s, done %t", call.Operation, call.Done)
			w.process.kill()
		}
		if w.process.ctx.Err() != nil {
			return errors.New("the process is dead")
		}
		return nil
	})
	return w
}

// start begins a process that remembers nothing.
func (w *world) start() {
	client, err := oxide.New(oxide.Config{Host: "http://127.0.0.1", Token: oxide.Token(w.rack.Token()), Project: w.rack.Project()},
		oxide.WithTransport(w.rack), oxide.WithReadRetries(0))
	oxidetest.Must(w.t, err)
	inv, events := inventory.New(client, w.clock), &kubetest.Recorder{}
	p := process{provider: cloudprovider.New(cloudprovider.Config{
		Settings: instance.DefaultSettings(), Kube: w.cluster, Inventory: inv, Catalogue: w.catalogue,
		UserData: fixedUserData{}, Recorder: events, Clock: w.clock, ClusterID: clusterID,
	})}
	paused := func(context.Context) (pause.Pause, bool) { return w.pause, w.pause.Active(w.clock.Now()) }
	p.healer = health.NewController(health.Config{
		Settings: health.DefaultSettings(), Kube: w.cluster, Live: w.cluster, Inventory: inv, Recorder: events, Clock: w.clock, ClusterID: clusterID,
		Quota: p.provider.Quota, Pause: paused,
	})
	p.collector = garbagecollection.NewController(garbagecollection.Config{
		Settings: garbagecollection.DefaultSettings(), Kube: w.cluster, Live: w.cluster, Inventory: inv,
		Terminator: p.provider.Terminator, Recorder: events, Clock: w.clock, ClusterID: clusterID,
		KeepDisks: p.healer.Keeper.KeepDisks, Pause: paused, Cloned: func() bool { return false },
	})
	p.starter = start.NewController(start.Config{Kube: w.cluster, Launcher: p.provider.Launcher, Offerings: p.provider.Offerings, Recorder: events, ClusterID: clusterID})
	p.volumes = volume.NewControllers(volume.Config{
		Kube: w.cluster, Live: w.cluster, Inventory: inv, Quota: p.provider.Quota, Approve: p.healer.Approve,
		Pause: paused, Cloned: func() bool { return false }, Recorder: events, Clock: w.clock, ClusterID: clusterID,
	})
	p.provider.Terminator.Kept = p.healer.Keeper.Kept
	p.ctx, p.kill = context.WithCancel(context.Background())
	w.process = p
}

// forget removes a claim from the cluster, in the sight of the process that runs now.
func (w *world) forget(name string) {
	if claim := find(w.cluster.claims, name); claim != nil {
		w.process.collector.ClaimDeleted(claim)
	}
	w.cluster.forget(name)
}

// survived reports whether the process lived to act on what it just did, and starts a new one if not.
func (w *world) survived() bool {
	if w.process.ctx.Err() == nil {
		return true
	}
	w.start()
	return false
}

func (w *world) resolveNodeClass() {
	nodeClass := &w.cluster.nodeClass
	nodeClass.Name = "default"
	nodeClass.Spec.BootDisk.Size = resource.MustParse("20Gi")
	nodeClass.Status.Image = &v1alpha1.ResolvedImage{ID: w.rack.State().Images[0].ID}
	nodeClass.Status.Subnets = []v1alpha1.ResolvedSubnet{{ID: "subnet", VPC: "default", Name: "default"}}
	if pick(w, true, true, false) {
		nodeClass.Spec.DataDisks = []v1alpha1.DataDisk{{
			Name: "data", Size: resource.MustParse("5Gi"), Type: pick(w, v1alpha1.DiskLocal, v1alpha1.DiskDistributed), Scratch: pick(w, false, false, false, true),
		}}
		nodeClass.Status.DataDisks = []v1alpha1.ResolvedDataDisk{{Name: "data"}}
	}
	conditions := nodeClass.StatusConditions()
	for _, condition := range conditions.List() {
		conditions.SetTrue(condition.Type)
	}
}

// addForeigners adds look-alikes: another cluster's things for equal claims, and namesakes with no mark.
func (w *world) addForeigners() {
	twin := ownerOf(1)
	twin.Cluster = "theirs"
	for _, spec := range []rack.InstanceSpec{
		{Name: twin.InstanceName(), Description: twin.String(), CPUs: 2},
		{Name: ownerOf(3).InstanceName(), Description: "made by hand", Stopped: true},
	} {
		_, err := w.rack.AddInstance(spec)
		oxidetest.Must(w.t, err)
	}
	for _, spec := range []rack.DiskSpec{
		{Name: twin.DataDiskName(0), Description: twin.String(), Size: rack.GiB},
		{Name: ownerOf(5).BootDiskName(), Description: "a workload's", Size: rack.GiB},
	} {
		_, err := w.rack.AddDisk(spec)
		oxidetest.Must(w.t, err)
	}
}

func pick[T any](w *world, choices ...T) T { return choices[w.random.IntN(len(choices))] }

func (w *world) note(format string, args ...any) {
	w.story = append(w.story, w.clock.Now().UTC().Format("15:04:05 ")+fmt.Sprintf(format, args...))
}

func (w *world) fail(format string, args ...any) {
	w.t.Helper()
	w.t.Fatalf("seed %d: %s\n%s", w.seed, fmt.Sprintf(format, args...), strings.Join(w.story, "\n"))
}
