package garbagecollection_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/kubetest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide/oxidetest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/pause"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/controllers/nodeclaim/garbagecollection"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instance"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/nodedata"
)

type fixture struct {
	*oxidetest.Env
	t          *testing.T
	kube       client.Client
	events     *kubetest.Recorder
	controller *garbagecollection.Controller
	pause      pause.Pause
	cloned     bool
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{Env: oxidetest.New(t), t: t, kube: kubetest.NewClient(), events: &kubetest.Recorder{}}
	keeper := nodedata.Keeper{
		Inspector: nodedata.Inspector{Kube: f.kube, Inventory: f.Inventory, ClusterID: "ours"},
		Live:      f.kube, Writer: f.kube, Recorder: f.events, Clock: f.Clock,
	}
	terminator := instance.NewTerminator(f.Inventory, f.Clock, nil)
	terminator.Kept = keeper.Kept
	f.controller = garbagecollection.NewController(garbagecollection.Config{
		Settings: garbagecollection.DefaultSettings(), Kube: f.kube, Live: f.kube, Inventory: f.Inventory,
		Terminator: terminator, Recorder: f.events, Clock: f.Clock, ClusterID: "ours", KeepDisks: keeper.KeepDisks,
		Pause:  func(context.Context) (pause.Pause, bool) { return f.pause, f.pause.Active(f.Clock.Now()) },
		Cloned: func() bool { return f.cloned },
	})
	return f
}

func mark(cluster, name string) ownership.Mark {
	return ownership.Mark{Cluster: cluster, Kind: ownership.NodeClaim, Name: name, UID: types.UID(name)}
}

func (f *fixture) launch(name string) oxide.Instance {
	return f.Launch(f.t, oxidetest.Spec(mark("ours", name)))
}

func (f *fixture) create(object client.Object) {
	oxidetest.Must(f.t, f.kube.Create(f.t.Context(), object))
}

func claim(name string) *karpv1.NodeClaim {
	return &karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name)}}
}

func readyNode(name, providerID string) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.NodeSpec{ProviderID: providerID},
		Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	}
}

// run follows the controller's own pace.
func (f *fixture) run(d time.Duration) {
	for end := f.Clock.Now().Add(d); f.Clock.Now().Before(end); {
		result, err := f.controller.Reconcile(f.t.Context())
		oxidetest.Must(f.t, err)
		f.Clock.Step(result.RequeueAfter)
	}
}

func (f *fixture) wantLeft(count int) {
	f.t.Helper()
	if left := f.Rack.Leftovers(); len(left) != count {
		f.t.Fatalf("the rack has %q, want %d things", left, count)
	}
}

func (f *fixture) wantNoWritesFor(d time.Duration) {
	f.t.Helper()
	f.Rack.ResetRequests()
	f.run(d)
	if writes := f.Rack.Requests().Writes(); writes.Total() > 0 {
		f.t.Fatalf("wrote to the rack: %+v", writes)
	}
}

func TestAnOrphanIsCollectedAfterTheGracePeriod(t *testing.T) {
	f := newFixture(t)
	f.launch("orphan")
	f.launch("owned")
	f.create(claim("owned"))
	successor := claim("orphan")
	successor.UID = "another"
	f.create(successor)
	f.wantNoWritesFor(5 * time.Minute)
	f.run(time.Minute)
	f.wantLeft(2)
	f.events.Want(t, "OrphanCollected", "of NodeClaim orphan")
}

func TestADiskLeftByAKillIsCollectedAndAWorkloadsDiskIsNot(t *testing.T) {
	f := newFixture(t)
	_, err := f.Rack.AddDisk(rack.DiskSpec{Name: "pvc-data", Size: rack.GiB})
	oxidetest.Must(t, err)
	created, err := f.Client.InstanceCreate(t.Context(), oxidetest.Spec(mark("ours", "half-gone")))
	oxidetest.Must(t, err)
	oxidetest.Must(t, f.Client.InstanceDelete(t.Context(), created.ID))
	f.run(7 * time.Minute)
	if state := f.Rack.State(); len(state.Disks) != 1 || state.Used.Storage != rack.GiB {
		t.Errorf("got the disks %+v, using %s", state.Disks, state.Used.Storage)
	}
}

func TestOthersThingsAreNeverTouched(t *testing.T) {
	f := newFixture(t)
	f.Launch(t, oxidetest.Spec(mark("theirs", "same-name")))
	namesake := oxidetest.Spec(mark("ours", "same-name"))
	namesake.Description, namesake.BootDisk.Description = "made by hand", ""
	f.Launch(t, namesake)
	_, err := f.Client.AntiAffinityGroupCreate(t.Context(), "pool", ownership.Mark{Cluster: "theirs", Kind: ownership.NodePool, Name: "p", UID: "p"}.String(), oxide.GroupAllow)
	oxidetest.Must(t, err)
	f.wantNoWritesFor(time.Hour)
}

func TestAnInstanceBehindAReadyNodeStays(t *testing.T) {
	f := newFixture(t)
	byID, byName := f.launch("a"), f.launch("b")
	f.create(readyNode("any-name", ownership.ProviderID(byID.ID)))
	f.create(readyNode(byName.Name, ""))
	f.wantNoWritesFor(time.Hour)
	f.events.Want(t, "OrphanBacksNode", byID.Name)
}

func TestAClaimRestoredWithANewUIDKeepsItsInstance(t *testing.T) {
	f := newFixture(t)
	restored := claim("restored")
	restored.UID, restored.Status.ProviderID = "new", ownership.ProviderID(f.launch("restored").ID)
	f.create(restored)
	f.wantNoWritesFor(time.Hour)
}

func TestTheLastCheckAsksTheAPIServerNotTheCache(t *testing.T) {
	f := newFixture(t)
	f.launch("claimed")
	f.controller.Live = kubetest.NewClient(claim("claimed"), readyNode("n", ownership.ProviderID(f.launch("serving").ID)))
	f.wantNoWritesFor(time.Hour)
}

func TestManyRunningOrphansHaltCollection(t *testing.T) {
	f := newFixture(t)
	var ids []string
	for i := range 4 {
		ids = append(ids, f.launch(fmt.Sprintf("restored-%d", i)).ID)
	}
	f.wantNoWritesFor(time.Hour)
	f.events.Want(t, "CollectionHalted", "4 of this cluster's 4 instances")

	oxidetest.Must(t, f.Rack.PowerOff(ids[0]))
	f.wantNoWritesFor(5 * time.Minute)
	f.run(3 * time.Minute)
	f.wantLeft(0)
}

func TestAChangedClusterIDIsNamedAndNothingIsDeleted(t *testing.T) {
	f := newFixture(t)
	f.launch("orphan")
	f.create(readyNode("n", ownership.ProviderID(f.Launch(t, oxidetest.Spec(mark("before", "old"))).ID)))
	f.wantNoWritesFor(time.Hour)
	f.events.Want(t, "ClusterIDMismatch", "OXIDE_CLUSTER_ID=before")
}

func TestReportOnlyDeletesNothing(t *testing.T) {
	f := newFixture(t)
	f.controller.ReportOnly = true
	orphan := f.launch("orphan")
	f.addGroup("gone")
	f.wantNoWritesFor(time.Hour)
	f.events.Want(t, "OrphanFound", orphan.Name)
	f.events.Want(t, "OrphanFound", "group gone")
}

func TestAStuckInstanceIsReportedAndCollectedWhenItCanBe(t *testing.T) {
	f := newFixture(t)
	oxidetest.Must(t, f.Rack.Stick(rack.Stuck{State: rack.Creating, Times: 1}))
	if _, err := f.Client.InstanceCreate(t.Context(), oxidetest.Spec(mark("ours", "a-stuck"))); err == nil {
		t.Fatal("the create did not stick")
	}
	f.launch("b-orphan")
	f.run(15 * time.Minute)
	f.wantLeft(2)
	f.events.Want(t, "ResourceStuck", "instance a-stuck")
	f.Rack.ClearFaults()
	f.run(3 * time.Minute)
	f.wantLeft(0)
}

func TestAFailedListCollectsNothing(t *testing.T) {
	f := newFixture(t)
	f.launch("orphan")
	oxidetest.Must(t, f.Rack.Inject(rack.Fault{Operation: "instance_list", Status: http.StatusServiceUnavailable}))
	f.wantNoWritesFor(time.Hour)
}

func (f *fixture) addGroup(pool string) {
	owner := ownership.Mark{Cluster: "ours", Kind: ownership.NodePool, Name: pool, UID: types.UID(pool)}
	_, err := f.Client.AntiAffinityGroupCreate(f.t.Context(), pool, owner.String(), oxide.GroupAllow)
	oxidetest.Must(f.t, err)
}

func TestAGroupGoesOnceItsNodePoolAndItsMembersHave(t *testing.T) {
	f := newFixture(t)
	for _, pool := range []string{"empty", "live", "occupied"} {
		f.addGroup(pool)
	}
	f.create(&karpv1.NodePool{ObjectMeta: metav1.ObjectMeta{Name: "live", UID: "live"}})
	spec := oxidetest.Spec(mark("theirs", "member"))
	spec.AntiAffinityGroups = []string{"occupied"}
	member := f.Launch(t, spec)
	wantGroups := func(want ...string) {
		t.Helper()
		var got []string
		for _, group := range f.Rack.State().Groups {
			got = append(got, group.Name)
		}
		if !slices.Equal(got, want) {
			t.Fatalf("got the groups %v, want %v", got, want)
		}
	}
	f.run(10 * time.Second)
	wantGroups("live", "occupied")
	oxidetest.Must(t, f.Rack.RemoveInstance(member.ID))
	f.run(2 * time.Minute)
	wantGroups("live")
}

func TestAGroupIsNotDeletedUntilItsMarkIsReadAgain(t *testing.T) {
	f := newFixture(t)
	f.addGroup("empty")
	oxidetest.Must(t, f.Rack.Inject(rack.Fault{Operation: "anti_affinity_group_view", Status: http.StatusServiceUnavailable}))
	f.wantNoWritesFor(time.Minute)
	f.Rack.ClearFaults()
	f.run(3 * time.Minute)
	if groups := f.Rack.State().Groups; len(groups) != 0 {
		t.Errorf("%v are left", groups)
	}
}
