package health_test

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/awslabs/operatorpkg/status"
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
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/capacity"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/controllers/nodeclaim/health"
)

type fixture struct {
	*oxidetest.Env
	t          *testing.T
	kube       client.Client
	events     *kubetest.Recorder
	controller *health.Controller
	settings   health.Settings
	quota      *capacity.QuotaTracker
	pause      pause.Pause
	cloned     bool
	unsynced   bool
	// These are those of the nodes that are launched next.
	pool        string
	dataDisks   []oxide.DiskCreate
	autoRestart oxide.AutoRestartPolicy
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{
		Env: oxidetest.New(t), t: t, kube: kubetest.NewClient(), events: &kubetest.Recorder{},
		settings: health.DefaultSettings(), pool: "default",
	}
	f.restart()
	return f
}

// restart begins a controller that remembers nothing.
func (f *fixture) restart() {
	f.quota = capacity.NewQuotaTracker(f.Inventory.Client, f.Clock, 0, nil)
	f.controller = health.NewController(health.Config{
		Quota:    f.quota,
		Settings: f.settings, Kube: f.kube, Live: f.kube, Inventory: f.Inventory, Recorder: f.events, Clock: f.Clock, ClusterID: "ours",
		Pause:  func(context.Context) (pause.Pause, bool) { return f.pause, f.pause.Active(f.Clock.Now()) },
		Cloned: func() bool { return f.cloned }, Synced: func() bool { return !f.unsynced },
	})
}

// launch adds a claim and its instance, and returns the instance's ID.
func (f *fixture) launch(name, cluster string, joined bool) string {
	owner := ownership.Mark{Cluster: cluster, Kind: ownership.NodeClaim, Name: name, UID: types.UID(name)}
	spec := oxidetest.Spec(owner)
	spec.AutoRestartPolicy = cmp.Or(f.autoRestart, oxide.RestartBestEffort)
	for i, disk := range f.dataDisks {
		disk.Name, disk.Description = owner.DataDiskName(i), owner.String()
		spec.DataDisks = append(spec.DataDisks, disk)
	}
	id := f.Launch(f.t, spec).ID
	claim := &karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{
		Name: name, UID: types.UID(name), Finalizers: []string{karpv1.TerminationFinalizer},
		Labels: map[string]string{karpv1.NodePoolLabelKey: f.pool},
	}}
	claim.Status.ProviderID = ownership.ProviderID(id)
	if joined {
		claim.Status.NodeName = name
		claim.StatusConditions(status.WithClock(f.Clock)).SetTrue(karpv1.ConditionTypeRegistered)
		oxidetest.Must(f.t, f.kube.Create(f.t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}))
	}
	oxidetest.Must(f.t, f.kube.Create(f.t.Context(), claim))
	return id
}

func (f *fixture) nodes(count int) []string {
	var ids []string
	for i := range count {
		ids = append(ids, f.launch(fmt.Sprintf("node-%d", i), "ours", true))
	}
	return ids
}

// run ignores errors, as the controller does: it keeps its pace through them.
func (f *fixture) run(d time.Duration) {
	for end := f.Clock.Now().Add(d); f.Clock.Now().Before(end); {
		f.Clock.Step(5 * time.Second)
		_ = f.controller.Check(f.t.Context())
	}
}

func (f *fixture) refuseStarts() {
	oxidetest.Must(f.t, f.Rack.Inject(rack.Fault{Operation: "instance_start", Status: http.StatusInternalServerError}))
}

func (f *fixture) wantDeleted(want ...string) {
	f.t.Helper()
	var claims karpv1.NodeClaimList
	oxidetest.Must(f.t, f.kube.List(f.t.Context(), &claims))
	var got []string
	for _, claim := range claims.Items {
		if !claim.DeletionTimestamp.IsZero() {
			got = append(got, claim.Name)
		}
	}
	if !slices.Equal(got, want) {
		f.t.Fatalf("deleted %v, want %v", got, want)
	}
}

func (f *fixture) wantReleased(name, instanceID string) {
	f.t.Helper()
	node, claim := &corev1.Node{}, &karpv1.NodeClaim{}
	oxidetest.Must(f.t, f.kube.Get(f.t.Context(), client.ObjectKey{Name: name}, node))
	oxidetest.Must(f.t, f.kube.Get(f.t.Context(), client.ObjectKey{Name: name}, claim))
	if len(node.Spec.Taints) != 1 || node.Spec.Taints[0].Key != corev1.TaintNodeOutOfService {
		f.t.Errorf("got the taints %v", node.Spec.Taints)
	}
	if claim.Annotations[karpv1.NodeClaimTerminationTimestampAnnotationKey] == "" {
		f.t.Error("the drain has no end")
	}
	if instance, _ := f.Rack.Instance(instanceID); instance.State != rack.Stopped {
		f.t.Errorf("the instance is %s, so it could come back", instance.State)
	}
}

func TestADeadNodeIsFencedAndReplacedAfterTwoMinutes(t *testing.T) {
	for _, state := range []rack.RunState{rack.Stopped, rack.Failed} {
		t.Run(string(state), func(t *testing.T) {
			f := newFixture(t)
			ids := f.nodes(3)
			f.run(time.Minute)
			f.refuseStarts()
			oxidetest.Must(t, f.Rack.ForceState(ids[1], state))
			f.run(115 * time.Second)
			f.wantDeleted()
			f.run(5 * time.Second)
			f.wantDeleted("node-1")
			f.wantReleased("node-1", ids[1])
			f.events.Want(t, "DeadNodeReplaced", ids[1])
		})
	}
}

func TestANodeThatComesBackAtTheLastMomentStays(t *testing.T) {
	f := newFixture(t)
	id := f.nodes(1)[0]
	f.run(time.Minute)
	f.refuseStarts()
	oxidetest.Must(t, f.Rack.ForceState(id, rack.Failed))
	f.run(115 * time.Second)
	_, err := f.Inventory.Instances.List(t.Context(), 0)
	oxidetest.Must(t, err)
	oxidetest.Must(t, f.Rack.ForceState(id, rack.Running))
	f.run(10 * time.Minute)
	f.wantDeleted()
}

func TestADrainThatHangsOnADeadNodeIsEnded(t *testing.T) {
	f := newFixture(t)
	id := f.nodes(1)[0]
	oxidetest.Must(t, f.kube.Delete(t.Context(), &karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{Name: "node-0"}}))
	oxidetest.Must(t, f.Rack.PowerOff(id))
	f.run(3 * time.Minute)
	f.wantReleased("node-0", id)
}

func TestAnnotationsHoldADeadNode(t *testing.T) {
	annotate := func(object client.Object, key string) func(*fixture) error {
		return func(f *fixture) error {
			object.SetName("node-0")
			patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:"true"}}}`, key)
			return f.kube.Patch(f.t.Context(), object, client.RawPatch(types.MergePatchType, patch))
		}
	}
	for name, hold := range map[string]func(*fixture) error{
		"do-not-repair on the Node":  annotate(&corev1.Node{}, karpv1.DoNotRepairAnnotationKey),
		"do-not-disrupt on the Node": annotate(&corev1.Node{}, karpv1.DoNotDisruptAnnotationKey),
		"do-not-repair on the claim": annotate(&karpv1.NodeClaim{}, karpv1.DoNotRepairAnnotationKey),
		"do-not-disrupt on a pod": func(f *fixture) error {
			return f.kube.Create(f.t.Context(), &corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "db", Annotations: map[string]string{karpv1.DoNotDisruptAnnotationKey: "true"}},
				Spec:       corev1.PodSpec{NodeName: "node-0"},
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			oxidetest.Must(t, f.Rack.PowerOff(f.nodes(1)[0]))
			oxidetest.Must(t, hold(f))
			f.Rack.ResetRequests()
			f.run(10 * time.Minute)
			f.wantDeleted()
			f.events.Want(t, "DeadNodeHeld", "karpenter.sh/do-not-")
			f.wantVeto(true)
			if writes := f.Rack.Requests().Writes(); writes.Total() > 0 {
				t.Errorf("wrote to the rack: %v", writes)
			}
		})
	}
}

func (f *fixture) patchNode(patch string) {
	f.t.Helper()
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node-0"}}
	oxidetest.Must(f.t, f.kube.Patch(f.t.Context(), node, client.RawPatch(types.MergePatchType, []byte(patch))))
}

// wantVeto checks the one annotation that Karpenter's own repair heeds.
func (f *fixture) wantVeto(want bool) {
	f.t.Helper()
	node := &corev1.Node{}
	oxidetest.Must(f.t, f.kube.Get(f.t.Context(), client.ObjectKey{Name: "node-0"}, node))
	if got := node.Annotations[karpv1.DoNotRepairAnnotationKey] == "true"; got != want {
		f.t.Errorf("the Node has do-not-repair: %t, want %t", got, want)
	}
}

// heldNode has been stopped for an hour, and has just lost the annotation that held it.
func heldNode(t *testing.T) (*fixture, string) {
	f := newFixture(t)
	id := f.nodes(1)[0]
	f.patchNode(`{"metadata":{"annotations":{"karpenter.sh/do-not-disrupt":"true"}}}`)
	oxidetest.Must(t, f.Rack.PowerOff(id))
	f.run(time.Hour)
	f.patchNode(`{"metadata":{"annotations":{"karpenter.sh/do-not-disrupt":null}}}`)
	return f, id
}

func TestANodeIsReplacedOnceItsHoldEnds(t *testing.T) {
	f, _ := heldNode(t)
	f.run(5 * time.Second)
	f.wantDeleted("node-0")
}

func TestAHeldNodeThatIsStartedGetsTimeToComeBack(t *testing.T) {
	f, id := heldNode(t)
	oxidetest.Must(t, f.Rack.ForceState(id, rack.Starting))
	f.run(time.Minute)
	oxidetest.Must(t, f.Rack.ForceState(id, rack.Running))
	f.run(time.Minute)
	f.wantDeleted()
	f.wantVeto(true)

	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node-0"}}
	ready := []byte(`{"status":{"conditions":[{"type":"Ready","status":"True"}]}}`)
	oxidetest.Must(t, f.kube.Status().Patch(t.Context(), node, client.RawPatch(types.MergePatchType, ready)))
	f.run(5 * time.Second)
	f.wantVeto(false)
}

func TestPastAFifthOfAPoolNothingIsReplaced(t *testing.T) {
	f := newFixture(t)
	ids := f.nodes(10)
	for _, id := range ids[:3] {
		oxidetest.Must(t, f.Rack.PowerOff(id))
	}
	f.run(time.Hour)
	f.wantDeleted()
	f.events.Want(t, "HealingHalted", "3 of the 10 nodes")

	oxidetest.Must(t, f.Rack.ForceState(ids[0], rack.Running))
	f.setReady(0, corev1.ConditionTrue)
	f.run(time.Minute)
	f.wantDeleted()
	f.run(90 * time.Second)
	f.wantDeleted("node-1", "node-2")
}

func TestInstancesStuckStartingGetTheirWholeWaitAfterAHalt(t *testing.T) {
	f := newFixture(t)
	ids := f.nodes(10)
	f.run(time.Minute)
	for _, id := range ids[:3] {
		oxidetest.Must(t, f.Rack.ForceState(id, rack.Starting))
	}
	f.run(time.Hour)
	oxidetest.Must(t, f.Rack.ForceState(ids[0], rack.Running))
	f.setReady(0, corev1.ConditionTrue)
	f.run(4 * time.Minute)
	f.wantDeleted()
	f.run(2 * time.Minute)
	f.wantDeleted("node-1", "node-2")
}

func TestDeletingAClaimGetsPastTheBreaker(t *testing.T) {
	f := newFixture(t)
	ids := f.nodes(3)
	for _, id := range ids {
		oxidetest.Must(t, f.Rack.PowerOff(id))
	}
	f.run(10 * time.Minute)
	oxidetest.Must(t, f.kube.Delete(t.Context(), &karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{Name: "node-0"}}))
	f.run(3 * time.Minute)
	f.wantReleased("node-0", ids[0])
	f.wantDeleted("node-0")
}

func TestANewProcessWaitsBeforeItReplacesANodeThatWasAlreadyDown(t *testing.T) {
	f := newFixture(t)
	oxidetest.Must(t, f.Rack.PowerOff(f.nodes(1)[0]))
	f.Clock.Step(time.Hour)
	f.run(time.Minute)
	f.wantDeleted()
	f.run(90 * time.Second)
	f.wantDeleted("node-0")
}

func TestVanishedInstancesCostNoRequestsOfTheirOwn(t *testing.T) {
	f := newFixture(t)
	for _, id := range f.nodes(20) {
		oxidetest.Must(t, f.Rack.RemoveInstance(id))
	}
	f.Rack.ResetRequests()
	f.run(time.Minute)
	if requests := f.Rack.Requests(); requests.Total() != requests.Of("instance_list").Total() {
		t.Errorf("got %v, want only lists", requests)
	}
}

func TestNodesThatJoinBeforeTheSnapshotSeesThemRunAreNotDown(t *testing.T) {
	f := newFixture(t)
	for _, id := range f.nodes(2) {
		oxidetest.Must(t, f.Rack.ForceState(id, rack.Starting))
	}
	f.run(5 * time.Second)
	if got := f.events.Messages("HealingHalted"); len(got) > 0 {
		t.Errorf("got %q", got)
	}
}

func TestANodeWhoseRestartSticksIsReplaced(t *testing.T) {
	f := newFixture(t)
	id := f.nodes(1)[0]
	f.run(time.Hour)
	oxidetest.Must(t, f.Rack.ForceState(id, rack.Starting))
	f.run(6 * time.Minute)
	f.wantDeleted("node-0")
	f.wantReleased("node-0", id)
}

func TestALaunchThatDiesIsReplacedEarly(t *testing.T) {
	f := newFixture(t)
	oxidetest.Must(t, f.Rack.PowerOff(f.launch("a-stopped", "ours", false)))
	oxidetest.Must(t, f.Rack.RemoveInstance(f.launch("b-deleted", "ours", false)))
	oxidetest.Must(t, f.Rack.ForceState(f.launch("c-stuck", "ours", false), rack.Starting))
	f.launch("d-booting", "ours", false)
	f.run(time.Minute)
	f.wantDeleted("a-stopped", "b-deleted")
	f.run(10 * time.Minute)
	f.wantDeleted("a-stopped", "b-deleted", "c-stuck")
	f.events.Want(t, "InstanceStuck", "starting for 5m")
}

func TestTroubleWithTheAPIDeletesNothing(t *testing.T) {
	for name, trouble := range map[string]func(*rack.Rack){
		"outage":        func(r *rack.Rack) { _ = r.Inject(rack.Fault{Status: http.StatusServiceUnavailable}) },
		"revoked token": func(r *rack.Rack) { _ = r.RevokeToken(r.Token()) },
		"lost access":   func(r *rack.Rack) { r.SetProjectAccess(false) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.launch("booting", "ours", false)
			oxidetest.Must(t, f.Rack.PowerOff(f.nodes(1)[0]))
			f.run(time.Minute)
			trouble(f.Rack)
			f.run(time.Hour)
			f.wantDeleted()
		})
	}
}

func TestAnotherClustersInstanceIsLeftAlone(t *testing.T) {
	f := newFixture(t)
	oxidetest.Must(t, f.Rack.ForceState(f.launch("restored", "theirs", true), rack.Failed))
	f.run(time.Hour)
	f.wantDeleted()
}
