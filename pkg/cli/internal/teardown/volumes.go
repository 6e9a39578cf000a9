package teardown

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/output"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/volumeset"
)

// pvProtection keeps a PersistentVolume while it has a claim, and teardown deletes no claim.
const pvProtection = "kubernetes.io/pv-protection"

// isVolumeData reports whether a kind is deleted only with DeleteVolumes.
func (k Kind) isVolumeData() bool { return k == Volume || k == Snapshot }

// readVolumes lists the PersistentVolumes that name a disk.
func readVolumes(ctx context.Context, kube client.Reader) ([]corev1.PersistentVolume, error) {
	var volumes corev1.PersistentVolumeList
	if err := kube.List(ctx, &volumes); err != nil {
		return nil, fmt.Errorf("listing PersistentVolumes: %w", err)
	}
	return slices.DeleteFunc(volumes.Items, func(volume corev1.PersistentVolume) bool { return volumeset.DiskOf(&volume) == "" }), nil
}

// ReadAdopted returns the PersistentVolumes of the cluster in the kubeconfig. An adopted disk keeps its first mark, so
// these are the only sign of its new owner while it is detached. A cluster that answers but will not tell is a refusal.
// Any other error may be from the cluster that is gone.
func ReadAdopted(ctx context.Context, kube client.Reader) ([]corev1.PersistentVolume, error) {
	volumes, err := readVolumes(ctx, kube)
	if _, answered := errors.AsType[*apierrors.StatusError](err); answered {
		return nil, Refuse("the cluster in your kubeconfig may have adopted these disks, and does not say (%v). Use a kubeconfig that may list PersistentVolumes", err)
	}
	return volumes, err
}

// volumesOf returns the volumes' disks and the snapshots that carry a cluster's mark.
func volumesOf(now snapshot, clusterID string) []Item {
	goes, _ := resourcesOf(now.inventory, clusterID)
	return slices.DeleteFunc(goes, func(item Item) bool { return !item.Kind.isVolumeData() })
}

// planVolumes adds the volumes and snapshots to a plan.
func planVolumes(t *Teardown, now snapshot, plan *Plan) {
	var goes []Item
	ours := volumesOf(now, t.ClusterID)
	for _, item := range ours {
		switch user := otherUser(t, now, item); {
		case user != "":
			plan.Stay = append(plan.Stay, item.because(user))
		case !t.DeleteVolumes:
			plan.Stay = append(plan.Stay, item.because("of claim "+item.mark.Name+"; --delete-volumes deletes it"))
		default:
			goes = append(goes, item)
		}
	}
	plan.Delete = slices.Concat(plan.Delete, volumesNaming(now, goes), goes)
	for _, disk := range now.inventory.Disks {
		if volume := naming(now.volumes, disk.ID); volume != "" && !slices.ContainsFunc(ours, func(item Item) bool { return item.ID == disk.ID }) {
			adopted := Item{Kind: Volume, Name: disk.Name, ID: disk.ID, Detail: output.Size(disk.Size)}
			// A node's own disk goes with its node, whatever names it.
			if !volumeset.Unadoptable(disk, disk.ProjectID).Exists() {
				plan.Stay = append(plan.Stay, adopted.because("adopted by PersistentVolume "+volume+", and has no mark of this cluster's"))
			}
		}
	}
}

func naming(volumes []corev1.PersistentVolume, diskID string) string {
	if i := slices.IndexFunc(volumes, func(volume corev1.PersistentVolume) bool { return volumeset.DiskOf(&volume) == diskID }); i >= 0 {
		return volumes[i].Name
	}
	return ""
}

// otherUser says who has taken a disk over since it was marked, or returns "".
func otherUser(t *Teardown, now snapshot, item Item) string {
	if volume := naming(t.Adopted, item.ID); volume != "" {
		return "adopted by PersistentVolume " + volume + " of the cluster in your kubeconfig"
	}
	for _, disk := range now.inventory.Disks {
		if disk.ID != item.ID {
			continue
		}
		if holder, held := now.inventory.Instance(disk.Status.InstanceID); held && !(sweeper{clusterID: t.ClusterID}).mayDelete(Instance, holder.Description) {
			return "attached to " + holder.Name + ", which is not this cluster's"
		}
	}
	return ""
}

// remainingVolumes is what is left of the volumes and snapshots that are to go.
func remainingVolumes(t *Teardown, now snapshot, plan Plan) []Item {
	if !t.DeleteVolumes {
		return nil
	}
	goes := slices.DeleteFunc(volumesOf(now, t.ClusterID), plan.keeps)
	return append(volumesNaming(now, goes), goes...)
}

// volumesNaming lists the PersistentVolumes of some disks. One that only another's finalizer keeps counts as gone.
func volumesNaming(now snapshot, disks []Item) (items []Item) {
	for i := range now.volumes {
		volume := &now.volumes[i]
		at := slices.IndexFunc(disks, func(disk Item) bool { return disk.ID == volumeset.DiskOf(volume) })
		if at >= 0 && (volume.DeletionTimestamp == nil || dropFinalizers(volume.DeepCopy())) {
			item := objectItem(PersistentVolume, volume)
			item.Detail = "of " + disks[at].Name
			items = append(items, item)
		}
	}
	return items
}

func dropFinalizers(volume *corev1.PersistentVolume) (changed bool) {
	ours, protection := controllerutil.RemoveFinalizer(volume, volumeset.Finalizer), controllerutil.RemoveFinalizer(volume, pvProtection)
	return ours || protection
}

// deleteVolumes removes PersistentVolumes before their disks, whose marks then still tell a later run what is left.
func deleteVolumes(ctx context.Context, t *Teardown, now snapshot, items []Item) error {
	for i := range now.volumes {
		volume := &now.volumes[i]
		if !slices.ContainsFunc(items, func(item Item) bool { return item.ID == string(volume.UID) }) {
			continue
		}
		// Kubernetes would put its finalizer back on a volume that is not yet being deleted.
		err := t.delete(ctx, PersistentVolume, volume)
		if err == nil {
			err = t.Kube.Get(ctx, client.ObjectKeyFromObject(volume), volume)
		}
		if before := volume.DeepCopy(); err == nil && volume.DeletionTimestamp != nil && dropFinalizers(volume) {
			err = t.Kube.Patch(ctx, volume, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
		}
		if client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("removing PersistentVolume %s: %w", volume.Name, err)
		}
	}
	return nil
}

func (s sweeper) removeSnapshot(ctx context.Context, id string) error {
	snapshot, err := s.rack.SnapshotView(ctx, id)
	if err != nil || !s.mayDelete(Snapshot, snapshot.Description) {
		return err
	}
	return s.rack.SnapshotDelete(ctx, id)
}

// volumeData counts the volumes and snapshots among some items, or returns "".
func volumeData(items []Item) string {
	if data := slices.Concat(only(items, Volume), only(items, Snapshot)); len(data) > 0 {
		return Summary(data)
	}
	return ""
}
