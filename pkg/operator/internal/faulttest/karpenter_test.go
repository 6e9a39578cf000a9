package faulttest_test

import (
	"fmt"
	"slices"
	"time"

	"github.com/awslabs/operatorpkg/status"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpcloud "sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeclaim/lifecycle"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
)

// This file plays Karpenter's core and the kubelets, and checks each of the provider's answers against the rack.

// launchTTL is when the core drops a claim that has not launched, without a Delete.
const launchTTL = 5 * time.Minute

func ownerOf(n int) ownership.Mark {
	name := fmt.Sprintf("pool-%d", n)
	return ownership.Mark{Cluster: clusterID, Kind: ownership.NodeClaim, Name: name, UID: types.UID("uid-" + name)}
}

func (w *world) addClaim() {
	w.claimsMade++
	owner, shape := ownerOf(w.claimsMade), pick(w, "2-8", "4-16", "8-32", "16-64")
	w.note("%s wants %s", owner.Name, shape)
	w.cluster.claims = append(w.cluster.claims, karpv1.NodeClaim{
		ObjectMeta: metav1.ObjectMeta{
			Name: owner.Name, UID: owner.UID, CreationTimestamp: metav1.NewTime(w.clock.Now()),
			Labels:          map[string]string{karpv1.NodePoolLabelKey: "pool"},
			OwnerReferences: []metav1.OwnerReference{{Kind: "NodePool", Name: "pool", UID: "pool"}},
		},
		Spec: karpv1.NodeClaimSpec{
			NodeClassRef: &karpv1.NodeClassReference{Name: "default"},
			Requirements: []karpv1.NodeSelectorRequirementWithMinValues{
				{Key: corev1.LabelInstanceTypeStable, Operator: corev1.NodeSelectorOpIn, Values: []string{shape}},
			},
		},
	})
}

func (w *world) reconcileAll() {
	if w.cluster.storage != nil {
		w.reconcileVolumes()
	}
	for _, claim := range slices.Clone(w.cluster.claims) {
		w.reconcile(find(w.cluster.claims, claim.Name))
	}
}

func (w *world) reconcile(claim *karpv1.NodeClaim) {
	_, _ = w.process.starter.Reconcile(w.process.ctx, claim.DeepCopy())
	w.survived()
	launched, deleted := claim.Status.ProviderID != "", !claim.DeletionTimestamp.IsZero()
	switch {
	case !launched && (deleted || w.clock.Since(claim.CreationTimestamp.Time) > launchTTL):
		w.note("%s is dropped", claim.Name)
		w.forget(claim.Name)
	case !launched:
		w.create(claim)
	case deleted:
		w.delete(claim)
	default:
		w.heartbeat(claim)
	}
}

func (w *world) create(claim *karpv1.NodeClaim) {
	created, err := w.process.provider.Create(w.process.ctx, claim.DeepCopy())
	w.note("Create %s: %v", claim.Name, err)
	switch {
	case !w.survived():
	case karpcloud.IsInsufficientCapacityError(err):
		w.forget(claim.Name)
	case err == nil:
		lifecycle.PopulateNodeClaimDetails(claim, created)
		instance, exists := w.instanceOf(claim)
		if mark, _ := ownership.Ours(instance.Description, clusterID, ownership.NodeClaim); !exists || mark.UID != claim.UID {
			w.fail("%s was given an instance that is not its own: %+v", claim.Name, instance)
		}
		for _, disk := range instance.Disks {
			w.disksOf[claim.Name] = append(w.disksOf[claim.Name], disk.ID)
		}
		w.launches++
	}
}

func (w *world) delete(claim *karpv1.NodeClaim) {
	w.beforeTermination(claim)
	err := w.process.healer.Keeper.Decorate(w.process.provider).Delete(w.process.ctx, claim.DeepCopy())
	w.note("Delete %s: %v", claim.Name, err)
	if !w.survived() || karpcloud.IgnoreNodeClaimNotFoundError(err) != nil {
		return
	}
	claim.StatusConditions(status.WithClock(w.clock)).SetTrue(karpv1.ConditionTypeInstanceTerminating)
	if err == nil {
		return
	}
	kept := w.keptDisks()
	_, left := w.instanceOf(claim)
	for _, disk := range w.rack.State().Disks {
		left = left || slices.Contains(w.disksOf[claim.Name], disk.ID) && !kept.Has(disk.ID)
	}
	if left {
		w.fail("%s was reported gone while its instance or a disk remained", claim.Name)
	}
	w.forget(claim.Name)
	w.removals++
}

func (w *world) heartbeat(claim *karpv1.NodeClaim) {
	instance, exists := w.instanceOf(claim)
	if !exists {
		w.fail("the instance of the live claim %s was deleted", claim.Name)
	}
	ready := corev1.ConditionUnknown
	if instance.State == rack.Running && !instance.Silent {
		ready = corev1.ConditionTrue
	}
	if claim.Status.NodeName == "" && ready == corev1.ConditionTrue {
		claim.Status.NodeName = claim.Name
		claim.StatusConditions(status.WithClock(w.clock)).SetTrue(karpv1.ConditionTypeRegistered)
		claim.StatusConditions(status.WithClock(w.clock)).SetTrue(karpv1.ConditionTypeInitialized)
		w.joined(claim, instance)
		w.cluster.nodes = append(w.cluster.nodes, corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: claim.Name}, Spec: corev1.NodeSpec{ProviderID: claim.Status.ProviderID},
		})
	}
	if node := find(w.cluster.nodes, claim.Name); node != nil {
		node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: ready}}
	}
}

// askWhatExists is the core's garbage collection, which removes whatever Get or List calls gone.
func (w *world) askWhatExists() {
	listed, listErr := w.process.provider.List(w.process.ctx)
	for i := range w.cluster.claims {
		claim := &w.cluster.claims[i]
		if _, exists := w.instanceOf(claim); !exists {
			continue
		}
		isListed := slices.ContainsFunc(listed, func(c *karpv1.NodeClaim) bool { return c.Status.ProviderID == claim.Status.ProviderID })
		_, getErr := w.process.provider.Get(w.process.ctx, claim.Status.ProviderID)
		if karpcloud.IsNodeClaimNotFoundError(getErr) || (listErr == nil && !isListed) {
			w.fail("the live instance of %s was reported gone: listed %t, Get %v", claim.Name, isListed, getErr)
		}
	}
	w.survived()
}

func (w *world) instanceOf(claim *karpv1.NodeClaim) (rack.Instance, bool) {
	id, err := ownership.InstanceID(claim.Status.ProviderID)
	if err != nil {
		return rack.Instance{}, false
	}
	return w.rack.Instance(id)
}

// runControllers ignores their errors, as they do: they keep their pace through them.
func (w *world) runControllers() {
	_ = w.process.healer.Check(w.process.ctx)
	w.checkDeletions()
	w.survived()
	_, _ = w.process.collector.Collect(w.process.ctx)
	w.survived()
}
