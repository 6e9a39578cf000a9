package scenario

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/guest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/manifest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/report"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

// volumes follows, by the disk's ID, each PersistentVolume that is one of the rack's disks.
//
// It outlasts the PersistentVolume, so that a disk cannot be lost unseen by losing its record first.
type volumes map[string]*volume

type volume struct {
	report.Volume
	claimUID types.UID
	// owed is set while the disk must exist: while its claim does, and for ever under the policy Retain.
	owed bool
	// instanceID is where a pod last ran with it.
	instanceID string
	// waiting is set if, at the time seenAt, it had a pod but none that ran.
	waiting bool
	seenAt  report.Seconds
}

// use is what the pods do with a claim.
type use struct {
	// hasPod counts one that is pending or terminating. node is where one runs, or nil.
	hasPod bool
	node   *corev1.Node
}

func (t volumes) record(at report.Seconds, v *view) {
	t.discover(v)
	if len(t) == 0 {
		return
	}
	onRack, uses, claims := map[string]rack.Disk{}, claimUses(v), map[types.UID]*corev1.PersistentVolumeClaim{}
	for _, disk := range v.rack.Disks {
		onRack[disk.ID] = disk
	}
	for i := range v.volumeClaims.Items {
		claims[v.volumeClaims.Items[i].UID] = &v.volumeClaims.Items[i]
	}
	for id, vol := range t {
		var used use
		claim := claims[vol.claimUID]
		if claim != nil {
			used = uses[vol.Claim]
		}
		// The view may still show a deleted claim when its disk has rightly gone.
		claimed := claim != nil && (claim.DeletionTimestamp == nil || used.hasPod)
		vol.owed = claimed || vol.ReclaimPolicy == string(corev1.PersistentVolumeReclaimRetain)
		disk, present := onRack[id]
		vol.recordFate(at, disk, present, claimed)
		vol.recordUse(at, used)
	}
}

func (t volumes) discover(v *view) {
	for i := range v.volumes.Items {
		pv := &v.volumes.Items[i]
		id, claim := pv.Annotations[manifest.DiskAnnotation], pv.Spec.ClaimRef
		if id == "" || claim == nil {
			continue
		}
		if t[id] == nil {
			t[id] = &volume{Volume: report.Volume{Name: pv.Name, SizeGiB: pv.Spec.Capacity.Storage().Value() / int64(rack.GiB)}}
		}
		t[id].Claim, t[id].claimUID, t[id].ReclaimPolicy = claim.Namespace+"/"+claim.Name, claim.UID, string(pv.Spec.PersistentVolumeReclaimPolicy)
	}
}

func (vol *volume) recordFate(at report.Seconds, disk rack.Disk, present, claimed bool) {
	switch {
	case vol.Fate == report.DiskLost:
	case present && disk.InstanceID != "":
		vol.Disk, vol.Fate = disk.Name, report.DiskAttached
	case present:
		vol.Disk, vol.Fate = disk.Name, report.DiskKept
	case claimed:
		vol.Fate, vol.LostAt, vol.Cause = report.DiskLost, at, "its disk went while its claim existed"
	case vol.owed:
		vol.Fate, vol.LostAt, vol.Cause = report.DiskLost, at, "its disk went despite the policy Retain"
	default:
		vol.Fate = report.DiskDeleted
	}
}

// recordUse counts no time during which there is no pod, as when a workload is scaled to zero.
func (vol *volume) recordUse(at report.Seconds, used use) {
	if vol.waiting {
		vol.PodWaiting = report.Span{From: vol.seenAt, To: at + vol.PodWaiting}.Length()
	}
	vol.waiting, vol.seenAt = used.hasPod && used.node == nil, at
	if used.node == nil {
		return
	}
	if id := instanceID(used.node); id != vol.instanceID {
		if vol.instanceID != "" {
			vol.Moves = append(vol.Moves, report.Move{At: at, From: vol.Node, To: used.node.Name, PodDown: vol.PodWaiting})
		}
		vol.instanceID, vol.Node = id, used.node.Name
	}
	vol.PodWaiting = 0
}

// claimUses is by namespace/name.
func claimUses(v *view) map[string]use {
	live, uses := v.liveNodes(), map[string]use{}
	for i := range v.pods.Items {
		pod := &v.pods.Items[i]
		if pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
			continue
		}
		for _, name := range guest.ClaimNames(pod) {
			key := pod.Namespace + "/" + name
			used := use{hasPod: true, node: uses[key].node}
			if hasStarted(pod) && pod.DeletionTimestamp == nil {
				used.node = cmp.Or(used.node, live[pod.Spec.NodeName])
			}
			uses[key] = used
		}
	}
	return uses
}

func (t volumes) sorted() report.Volumes {
	var all report.Volumes
	for _, vol := range t {
		all = append(all, vol.Volume)
	}
	slices.SortFunc(all, func(a, b report.Volume) int {
		return cmp.Or(cmp.Compare(a.Claim, b.Claim), cmp.Compare(a.Name, b.Name))
	})
	return all
}

// noVolumeLost names a check that needs no expectation: no scenario asks to lose a volume.
const noVolumeLost = "noVolumeLost"

func (t volumes) checks() []report.Check {
	if len(t) == 0 {
		return nil
	}
	lost := len(t.sorted().With(report.DiskLost))
	return []report.Check{{Name: noVolumeLost, Want: "true", Got: fmt.Sprintf("%d of %d volumes lost", lost, len(t)), Met: lost == 0}}
}
