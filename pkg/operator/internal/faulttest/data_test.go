package faulttest_test

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/conditions"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/keptdisks"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide/oxidetest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/corepatch"
)

// This file judges "data outlives nodes", from the rack and from what the history did.
//
// Once a node has joined, its data disk may hold the only copy of something. Only two things free the provider to
// delete it: a person deletes the claim, or Karpenter drains the node while it serves, so that the data can move.

// dataWait is the least time for which a node with data is waited for.
const dataWait = 24 * time.Hour

type dataJudge struct {
	// precious holds, by NodeClaim name, the ID of a disk that must not be deleted.
	precious map[string]string
	// judged are the claims whose deletion was a person's, or has been checked. Draining are those of healthy nodes.
	judged, draining map[string]bool
	// waits counts the passes that left a data node down, and kept the disks that outlived their node.
	waits, kept int
}

func newDataJudge() dataJudge {
	return dataJudge{precious: map[string]string{}, judged: map[string]bool{}, draining: map[string]bool{}}
}

func (w *world) joined(claim *karpv1.NodeClaim, instance rack.Instance) {
	if disks := w.cluster.nodeClass.Spec.DataDisks; len(disks) > 0 && !disks[0].Scratch {
		w.data.precious[claim.Name] = instance.Disks[1].ID
	}
}

// deleteByHand changes nothing about a claim that is already being deleted.
func (w *world) deleteByHand(claim *karpv1.NodeClaim) {
	if claim.DeletionTimestamp.IsZero() {
		w.data.judged[claim.Name] = true
		delete(w.data.precious, claim.Name)
		oxidetest.Must(w.t, w.cluster.Delete(w.t.Context(), claim))
	}
}

// disrupt is Karpenter at its worst: it ignores every annotation, as expiry and a command that was decided do.
func (w *world) disrupt(claim *karpv1.NodeClaim) {
	if claim.Status.NodeName == "" || !claim.DeletionTimestamp.IsZero() {
		return
	}
	cause := pick(w, corepatch.CauseDisruption, corepatch.CauseExpiry, corepatch.CauseRepair)
	err := w.process.healer.Approve(w.process.ctx, claim.DeepCopy(), cause)
	w.note("%s of %s: %v", cause, claim.Name, err)
	if w.survived() && err == nil {
		w.data.draining[claim.Name] = cause != corepatch.CauseRepair
		oxidetest.Must(w.t, w.cluster.Delete(w.t.Context(), claim))
		w.checkDeletions()
	}
}

func (w *world) serves(claim *karpv1.NodeClaim) bool {
	instance, _ := w.instanceOf(claim)
	node := find(w.cluster.nodes, claim.Name)
	return instance.State == rack.Running && node != nil && conditions.IsReady(node)
}

func (w *world) beforeTermination(claim *karpv1.NodeClaim) {
	if w.data.draining[claim.Name] && w.serves(claim) {
		delete(w.data.precious, claim.Name)
	}
}

// checkDeletions looks at the claims that the provider has just deleted, or let Karpenter delete.
func (w *world) checkDeletions() {
	for i := range w.cluster.claims {
		claim := &w.cluster.claims[i]
		_, holdsData := w.data.precious[claim.Name]
		if claim.DeletionTimestamp.IsZero() {
			if holdsData && !w.serves(claim) {
				w.data.waits++
			}
			continue
		}
		if claim.Status.NodeName == "" || w.data.judged[claim.Name] {
			continue
		}
		w.data.judged[claim.Name] = true
		if w.pause.Active(w.clock.Now()) {
			w.fail("%s was deleted during a pause", claim.Name)
		}
		if holdsData && !w.serves(claim) && w.clock.Since(claim.CreationTimestamp.Time) < dataWait {
			w.fail("%s holds data and is down, and was not waited for", claim.Name)
		}
	}
}

// checkNodesAreBack is for when the faults have long stopped.
func (w *world) checkNodesAreBack() {
	for i := range w.cluster.claims {
		claim := &w.cluster.claims[i]
		node := find(w.cluster.nodes, claim.Name)
		if w.serves(claim) && slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeOutOfService }) {
			w.fail("%s is back, and still out of service", claim.Name)
		}
	}
}

func (w *world) keptDisks() keptdisks.Set {
	kept, err := keptdisks.Read(w.t.Context(), w.cluster)
	oxidetest.Must(w.t, err)
	return kept
}

func (w *world) checkNoDataIsLost() {
	disks := w.rack.State().Disks
	for claim, id := range w.data.precious {
		if !slices.ContainsFunc(disks, func(disk rack.Disk) bool { return disk.ID == id }) {
			w.fail("the data disk of %s was deleted", claim)
		}
	}
}

// deleteKeptDisks is the person's last chore. Whatever is left after it is a leak.
func (w *world) deleteKeptDisks() {
	for _, id := range slices.Sorted(maps.Keys(w.keptDisks())) {
		oxidetest.Must(w.t, oxidetest.Client(w.t, w.rack).DiskDelete(w.t.Context(), id))
		w.data.kept++
	}
}
