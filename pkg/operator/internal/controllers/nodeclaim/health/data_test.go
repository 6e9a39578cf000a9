package health_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/awslabs/operatorpkg/status"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpcloud "sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/hold"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/keptdisks"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide/oxidetest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/corepatch"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instance"
)

// dataNodes are Ready, have a Local data disk each, and have run for a while.
func (f *fixture) dataNodes(count int) []string {
	f.dataDisks = []oxide.DiskCreate{{Size: 10 * oxide.GiB, Local: true}}
	return f.readyNodes(count)
}

func (f *fixture) readyNodes(count int) []string {
	ids := f.nodes(count)
	for i := range ids {
		claim := f.claim(i)
		claim.StatusConditions(status.WithClock(f.Clock)).SetTrue(karpv1.ConditionTypeInitialized)
		oxidetest.Must(f.t, f.kube.Update(f.t.Context(), claim))
		f.setReady(i, corev1.ConditionTrue)
	}
	f.run(time.Minute)
	return ids
}

func (f *fixture) claim(i int) *karpv1.NodeClaim {
	claim := &karpv1.NodeClaim{}
	oxidetest.Must(f.t, f.kube.Get(f.t.Context(), client.ObjectKey{Name: fmt.Sprint("node-", i)}, claim))
	return claim
}

func (f *fixture) node(i int) *corev1.Node {
	node := &corev1.Node{}
	oxidetest.Must(f.t, f.kube.Get(f.t.Context(), client.ObjectKey{Name: fmt.Sprint("node-", i)}, node))
	return node
}

func (f *fixture) setReady(i int, ready corev1.ConditionStatus) {
	node := f.node(i)
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: ready}}
	oxidetest.Must(f.t, f.kube.Status().Update(f.t.Context(), node))
}

// skip lets a long time pass with no pass in it, and restarts the provider.
func (f *fixture) skip(d time.Duration) {
	f.Clock.Step(d)
	f.restart()
	f.run(5 * time.Second)
}

func (f *fixture) wantHold(i int, want hold.Reason) {
	f.t.Helper()
	if got, _ := hold.Of(f.claim(i)); got.Reason != want {
		f.t.Fatalf("the hold is %+v, want %q", got, want)
	}
	annotations := f.node(i).Annotations
	disrupt, repair := annotations[karpv1.DoNotDisruptAnnotationKey] == "true", annotations[karpv1.DoNotRepairAnnotationKey] == "true"
	if disrupt != (want != "") || repair != (want != "" && want != hold.LocalVolume) {
		f.t.Fatalf("under the hold %q the Node has the annotations %v", want, annotations)
	}
}

func (f *fixture) wantState(id string, want rack.RunState) {
	f.t.Helper()
	if got, _ := f.Rack.Instance(id); got.State != want {
		f.t.Fatalf("the instance is %s, want %s", got.State, want)
	}
}

func (f *fixture) wantTainted(i int, want bool) {
	f.t.Helper()
	if taints := f.node(i).Spec.Taints; (len(taints) > 0) != want {
		f.t.Fatalf("the Node has the taints %v", taints)
	}
}

func (f *fixture) wantApproved(i int, cause corepatch.Cause, want bool) {
	f.t.Helper()
	if err := f.controller.Approve(f.t.Context(), f.claim(i), cause); (err == nil) != want || !want && !errors.Is(err, corepatch.ErrHeld) {
		f.t.Fatalf("%s: got %v, want approval: %t", cause, err, want)
	}
}

type terminating struct {
	karpcloud.CloudProvider
	terminator *instance.Terminator
}

func (p terminating) Delete(ctx context.Context, claim *karpv1.NodeClaim) error {
	id, _ := ownership.InstanceID(claim.Status.ProviderID)
	_, err := p.terminator.Terminate(ctx, ownership.Mark{Cluster: "ours", Kind: ownership.NodeClaim, Name: claim.Name, UID: claim.UID}, id)
	return err
}

// wantDisksAfterTermination plays Karpenter's termination of the only node.
func (f *fixture) wantDisksAfterTermination(want int) {
	f.t.Helper()
	terminator := instance.NewTerminator(f.Inventory, f.Clock, nil)
	terminator.Kept = f.controller.Keeper.Kept
	provider, claim := f.controller.Keeper.Decorate(terminating{terminator: terminator}), f.claim(0)
	for range 5 {
		oxidetest.Must(f.t, provider.Delete(f.t.Context(), claim))
		claim.StatusConditions().SetTrue(karpv1.ConditionTypeInstanceTerminating)
		f.Clock.Step(time.Minute)
	}
	kept, err := keptdisks.Read(f.t.Context(), f.kube)
	oxidetest.Must(f.t, err)
	if state := f.Rack.State(); len(state.Instances) > 0 || len(state.Disks) != want || len(kept) != want {
		f.t.Fatalf("%d instances and %d disks are left, and %v are on record; want %d disks", len(state.Instances), len(state.Disks), kept, want)
	}
}

func TestDataNodesLiveThroughSledsThatRebootInTurn(t *testing.T) {
	for _, away := range []time.Duration{3 * time.Minute, 32 * time.Minute} {
		for _, deadAfter := range []time.Duration{0, 2 * time.Minute} {
			t.Run(fmt.Sprint(away, "/", deadAfter), func(t *testing.T) {
				f := newFixture(t)
				f.settings.DeadAfter = deadAfter
				f.restart()
				for i, id := range f.dataNodes(3) {
					found, _ := f.Rack.Instance(id)
					oxidetest.Must(t, f.Rack.LoseSled(found.Sled))
					f.setReady(i, corev1.ConditionUnknown)
					f.run(away)
					f.wantHold(i, hold.DataNodeDown)
					f.wantTainted(i, true)
					f.wantApproved(i, corepatch.CauseRepair, false)

					oxidetest.Must(t, f.Rack.RestoreSled(found.Sled))
					f.run(3 * time.Minute)
					f.wantState(id, rack.Running)
					f.wantTainted(i, false)
					f.setReady(i, corev1.ConditionTrue)
					f.run(5 * time.Second)
					f.wantHold(i, hold.DataNodeReturned)
				}
				f.skip(55 * time.Minute)
				f.wantApproved(2, corepatch.CauseExpiry, false)
				f.skip(5 * time.Minute)
				f.wantHold(2, "")
				f.wantApproved(2, corepatch.CauseExpiry, true)
				f.wantDeleted()
			})
		}
	}
}

func TestAFailedDataNodeIsStoppedBeforeItsPodsGoAndIsStartedAgain(t *testing.T) {
	f := newFixture(t)
	id := f.dataNodes(1)[0]
	f.refuseStarts()
	oxidetest.Must(t, f.Rack.ForceState(id, rack.Failed))
	f.run(115 * time.Second)
	f.wantHold(0, hold.DataNodeDown)
	f.wantTainted(0, false)
	f.run(10 * time.Second)
	f.wantState(id, rack.Stopped)
	f.wantTainted(0, true)

	f.skip(time.Hour)
	f.Rack.ResetRequests()
	f.run(20 * time.Minute)
	if tries := f.Rack.Requests().Of("instance_start").Total(); tries != 10 {
		t.Errorf("%d starts in 20 minutes, want 10", tries)
	}
	f.Rack.ClearFaults()
	f.run(3 * time.Minute)
	f.wantState(id, rack.Running)
	f.wantTainted(0, false)

	// What a person stops afterwards stays stopped.
	oxidetest.Must(t, f.Rack.PowerOff(id))
	f.run(10 * time.Minute)
	f.wantState(id, rack.Stopped)
	f.events.Want(t, "DeadNodeHeld", "will not start it")
}

func TestNoLaunchCanTakeTheQuotaThatADataNodeNeedsToReturn(t *testing.T) {
	f := newFixture(t)
	id := f.dataNodes(1)[0]
	free := func() oxide.Resources {
		f.quota.Refresh(t.Context(), 0)
		return f.quota.Headroom().Free
	}
	before := free()
	f.refuseStarts()
	oxidetest.Must(t, f.Rack.ForceState(id, rack.Failed))
	f.run(5 * time.Minute)
	during := free()
	f.Rack.ClearFaults()
	f.run(3 * time.Minute)
	if after := free(); during != before || after != before {
		t.Errorf("%v were free before, %v during and %v after", before, during, after)
	}
}

func TestWhatTheFailoverStoppedIsStartedWithDataOrWithout(t *testing.T) {
	for name, nodes := range map[string]func(*fixture, int) []string{"data": (*fixture).dataNodes, "none": (*fixture).readyNodes} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			id := nodes(f, 1)[0]
			oxidetest.Must(t, f.Rack.ForceState(id, rack.Failed))
			failed, err := f.Inventory.Instances.Read(t.Context(), id)
			oxidetest.Must(t, err)
			f.patchNode(fmt.Sprintf(`{"metadata":{"annotations":{%q:%q}}}`, ownership.StoppedByController, ownership.StopNote(failed, f.Clock.Now())))
			f.Clock.Step(5 * time.Second)
			_, err = f.Inventory.StopInstance(t.Context(), id)
			oxidetest.Must(t, err)
			f.run(10 * time.Minute)
			f.wantState(id, rack.Running)
			f.wantDeleted()
			if note := f.node(0).Annotations[ownership.StoppedByController]; note != "" {
				t.Errorf("the note %q is left", note)
			}
		})
	}
}

func TestAStartLeavesTimeForEitherKindOfAddressToFailOver(t *testing.T) {
	for name, attach := range map[string]func(*rack.Rack, string) error{
		"floating": func(r *rack.Rack, id string) error {
			_, err := r.AddFloatingIP(rack.Address{Name: "web", Instance: id})
			return err
		},
		"routed": func(r *rack.Rack, id string) error {
			_, err := r.AddExternalSubnet(rack.ExternalSubnetSpec{Name: "web", Instance: id})
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			id := f.dataNodes(1)[0]
			oxidetest.Must(t, attach(f.Rack, id))
			f.run(time.Minute)
			oxidetest.Must(t, f.Rack.ForceState(id, rack.Failed))
			f.run(55 * time.Second)
			f.wantState(id, rack.Failed)
			f.run(time.Minute)
			f.wantState(id, rack.Running)
		})
	}
}

func TestDoNotRepairLeavesAFailedInstanceToTheRack(t *testing.T) {
	for key, want := range map[string]rack.RunState{karpv1.DoNotRepairAnnotationKey: rack.Failed, karpv1.DoNotDisruptAnnotationKey: rack.Running} {
		f := newFixture(t)
		id := f.dataNodes(1)[0]
		f.patchNode(fmt.Sprintf(`{"metadata":{"annotations":{%q:"true"}}}`, key))
		oxidetest.Must(t, f.Rack.ForceState(id, rack.Failed))
		f.run(5 * time.Minute)
		f.wantState(id, want)
		oxidetest.Must(t, f.Rack.ForceState(id, rack.Running))
		f.run(time.Minute)
		f.skip(2 * time.Hour)
		if got := f.node(0).Annotations; len(got) != 1 || got[key] != "true" {
			t.Errorf("got %v, want the person's annotation alone", got)
		}
	}
}

func TestDoNotRepairDoesNotStrandADataNodeThatTheRackWillNotRestart(t *testing.T) {
	f := newFixture(t)
	f.autoRestart = oxide.RestartNever
	id := f.dataNodes(1)[0]
	f.patchNode(`{"metadata":{"annotations":{"karpenter.sh/do-not-repair":"true"}}}`)
	oxidetest.Must(t, f.Rack.FailInstance(id))
	f.run(2 * time.Minute)
	f.wantState(id, rack.Running)
}

func TestAfterADayTheNodeGoesAndItsDataDiskStays(t *testing.T) {
	f := newFixture(t)
	oxidetest.Must(t, f.Rack.PowerOff(f.dataNodes(1)[0]))
	f.run(time.Minute)
	f.skip(23*time.Hour + 58*time.Minute)
	f.wantDeleted()
	f.run(time.Minute)
	f.wantDeleted("node-0")
	f.wantDisksAfterTermination(1)
	f.events.Want(t, "DisksKept", "data0-")

	oxidetest.Must(t, f.Inventory.Client.DiskDelete(t.Context(), f.Rack.State().Disks[0].ID))
	f.run(3 * time.Minute)
	if kept, err := keptdisks.Read(t.Context(), f.kube); err != nil || len(kept) > 0 {
		t.Errorf("got %v, %v after a person deleted the disk", kept, err)
	}
}

func TestWithReplacingOffADataNodeIsWaitedForForGood(t *testing.T) {
	f := newFixture(t)
	f.settings.DeadAfter = 0
	oxidetest.Must(t, f.Rack.PowerOff(f.dataNodes(1)[0]))
	f.skip(time.Minute)
	f.skip(48 * time.Hour)
	f.wantDeleted()
}

func TestWhichDeletionsKeepTheDataDisk(t *testing.T) {
	remove := func(f *fixture) { oxidetest.Must(f.t, f.kube.Delete(f.t.Context(), f.claim(0))) }
	approved := func(f *fixture, cause corepatch.Cause) { f.wantApproved(0, cause, true); remove(f) }
	for name, tc := range map[string]struct {
		story func(f *fixture, id string)
		kept  int
	}{
		"a healthy node drifts": {func(f *fixture, _ string) { approved(f, corepatch.CauseDisruption) }, 0},
		"a pause begins during its drain": {func(f *fixture, _ string) {
			approved(f, corepatch.CauseDisruption)
			f.pause.Until = f.Clock.Now().Add(time.Hour)
		}, 1},
		"another node with data is down": {func(f *fixture, _ string) {
			peer := &karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{Name: "peer", Annotations: map[string]string{
				hold.Annotation: fmt.Sprintf(`{"reason": %q}`, hold.DataNodeDown),
			}}}
			oxidetest.Must(f.t, f.kube.Create(f.t.Context(), peer))
			approved(f, corepatch.CauseExpiry)
		}, 1},
		"a damaged node": {func(f *fixture, _ string) { approved(f, corepatch.CauseRepair) }, 1},
		"a person gives up a dead node": {func(f *fixture, id string) {
			_ = f.Rack.PowerOff(id)
			f.run(time.Minute)
			remove(f)
			f.run(3 * time.Minute)
			f.wantReleased("node-0", id)
		}, 0},
		"a healthy Node is deleted": {func(f *fixture, _ string) { approved(f, corepatch.CauseNodeDeleted) }, 0},
		"a dead Node is tidied away": {func(f *fixture, id string) {
			_ = f.Rack.PowerOff(id)
			f.run(time.Minute)
			approved(f, corepatch.CauseNodeDeleted)
		}, 1},
		"it dies at the end of its drain": {func(f *fixture, id string) {
			approved(f, corepatch.CauseExpiry)
			_ = f.Rack.PowerOff(id)
		}, 1},
		"it is restarted during its drain": {func(f *fixture, id string) {
			approved(f, corepatch.CauseExpiry)
			_ = f.Rack.PowerOff(id)
			f.run(30 * time.Second)
			_ = f.Rack.ForceState(id, rack.Running)
		}, 1},
		"its instance is deleted on the rack": {func(f *fixture, id string) {
			_ = f.Rack.RemoveInstance(id)
			f.run(30 * time.Second)
			remove(f)
		}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			tc.story(f, f.dataNodes(1)[0])
			f.wantDisksAfterTermination(tc.kept)
		})
	}
}

func TestADeletionIsRefusedBeforeAnyPassHasSeenTheDeath(t *testing.T) {
	for _, state := range []rack.RunState{rack.Failed, rack.Stopping, rack.Starting, rack.Running} {
		f := newFixture(t)
		id := f.dataNodes(1)[0]
		oxidetest.Must(t, f.Rack.ForceState(id, rack.Failed))
		oxidetest.Must(t, f.Rack.ForceState(id, state))
		f.wantApproved(0, corepatch.CauseDisruption, false)
		f.events.Want(t, "DeletionRefused", "holds data")
	}
}

func TestAVolumeHoldsItsNodeAndKeepsItsBootDisk(t *testing.T) {
	f := newFixture(t)
	f.readyNodes(1)
	volume := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "db"}, Status: corev1.PersistentVolumeStatus{Phase: corev1.VolumeBound}}
	volume.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
		MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{"node-0"}}},
	}}}}
	oxidetest.Must(t, f.kube.Create(t.Context(), volume))
	for _, cause := range []corepatch.Cause{corepatch.CauseDisruption, corepatch.CauseExpiry, corepatch.CauseScaleDown} {
		f.wantApproved(0, cause, false)
	}
	f.run(5 * time.Second)
	f.wantHold(0, hold.LocalVolume)
	f.events.Want(t, "NodeHeld", "PersistentVolume db")
	f.wantApproved(0, corepatch.CauseRepair, true)
	f.wantDisksAfterTermination(1)
}

func TestASilentDataNodeIsRebootedOnceAndKept(t *testing.T) {
	f := newFixture(t)
	f.dataNodes(1)
	f.setReady(0, corev1.ConditionUnknown)
	f.run(45 * time.Minute)
	f.wantHold(0, hold.DataNodeDown)
	f.wantTainted(0, false)
	if reboots := f.Rack.Requests().Of("instance_reboot").Total(); reboots != 1 {
		t.Errorf("%d reboots, want 1", reboots)
	}
}

func TestAClaimWhoseNodeWasRemovedIsReplacedOrBroughtBack(t *testing.T) {
	f := newFixture(t)
	f.readyNodes(1)
	oxidetest.Must(t, f.kube.Delete(t.Context(), f.node(0)))
	f.run(time.Minute)
	f.wantDeleted()
	f.run(90 * time.Second)
	f.wantDeleted("node-0")

	f = newFixture(t)
	f.dataNodes(1)
	oxidetest.Must(t, f.kube.Delete(t.Context(), f.node(0)))
	f.run(3 * time.Minute)
	f.events.Want(t, "InstanceRebooted", "holds data")
	oxidetest.Must(t, f.kube.Create(t.Context(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "node-0", CreationTimestamp: metav1.NewTime(f.Clock.Now())},
		Spec:       corev1.NodeSpec{ProviderID: f.claim(0).Status.ProviderID, Taints: []corev1.Taint{karpv1.UnregisteredNoExecuteTaint}},
	}))
	f.run(5 * time.Second)
	f.wantDeleted()
	f.wantTainted(0, false)
	if node := f.node(0); len(node.Finalizers) != 1 || node.Labels[karpv1.NodeInitializedLabelKey] != "true" {
		t.Errorf("Karpenter would not manage %+v", node.ObjectMeta)
	}
}
