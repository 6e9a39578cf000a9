package volume

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/volumeset"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/controllers/periodic"
)

// annotationOriginal holds a provisioned volume's own UID. Kubernetes releases a copy that is applied without its
// claim, as from a backup, at once. With this it can be told from the original, and keeps its disk.
const annotationOriginal = "k8s.oxide/provisioned-uid"

// Reclaimer looks at all volumes together, because two may name one disk.
type Reclaimer struct {
	*Config
	metrics *metrics
	// resting holds the UIDs of the volumes whose disk has a problem, which takes requests to confirm.
	resting *cache.Expiring
}

// Register adds the controller to the manager.
func (r *Reclaimer) Register(_ context.Context, m manager.Manager) error {
	return periodic.Controller(m, "oxide.volume.reclaimer").Complete(periodic.Every(interval, "checking volumes", r.Reclaim))
}

// Reclaim makes one pass over the volumes.
func (r *Reclaimer) Reclaim(ctx context.Context) error {
	state, err := volumeset.Read(ctx, r.Kube)
	if err != nil {
		return err
	}
	var errs []error
	for _, volume := range state.Volumes {
		if _, resting := r.resting.Get(volume.UID); !resting {
			if err := ignoreStale(r.reconcile(ctx, state, volume)); err != nil {
				r.resting.Set(volume.UID, nil, retryAfter)
				errs = append(errs, fmt.Errorf("PersistentVolume %s: %w", volume.Name, err))
			}
		}
	}
	return errors.Join(errs...)
}

// isProvisioned reports whether a volume is the very one that was made for the claim which it names.
func isProvisioned(volume *corev1.PersistentVolume) bool {
	ref, original := volume.Spec.ClaimRef, volume.Annotations[annotationOriginal]
	return ref != nil && volume.Name == volumeName(ref) && (original == "" || original == string(volume.UID)) &&
		volume.Annotations[storagehelpers.AnnDynamicallyProvisioned] == volumeset.Provisioner
}

func isDeleting(volume *corev1.PersistentVolume) bool {
	return volume.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete && volume.Status.Phase == corev1.VolumeReleased
}

func (r *Reclaimer) reconcile(ctx context.Context, state *volumeset.State, volume *corev1.PersistentVolume) (err error) {
	switch {
	case !isProvisioned(volume):
		volume, err = r.retain(ctx, volume, "it was not made for its claim by this cluster")
	case isDeleting(volume):
		return r.delete(ctx, volume)
	default:
		volume, err = patch(ctx, r.Kube, volume, func(v *corev1.PersistentVolume) {
			metav1.SetMetaDataAnnotation(&v.ObjectMeta, annotationOriginal, string(v.UID))
			if !v.DeletionTimestamp.IsZero() && v.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete {
				controllerutil.RemoveFinalizer(v, volumeset.Finalizer)
			}
		})
	}
	if err != nil || volumeset.IsReleased(volume) {
		return err
	}
	return r.check(ctx, state, volume)
}

// retain makes sure that a volume never deletes its disk, and that it says so.
func (r *Reclaimer) retain(ctx context.Context, volume *corev1.PersistentVolume, why string) (*corev1.PersistentVolume, error) {
	if volume.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain {
		r.publish(volume, corev1.EventTypeWarning, "AlwaysRetained", "The reclaim policy is set to Retain, because "+why+".")
	}
	return patch(ctx, r.Kube, volume, func(v *corev1.PersistentVolume) {
		v.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
		controllerutil.RemoveFinalizer(v, volumeset.Finalizer)
	})
}

// check stores on a volume what is wrong with its disk, if anything.
func (r *Reclaimer) check(ctx context.Context, state *volumeset.State, volume *corev1.PersistentVolume) error {
	disk, problem, err := r.inspect(ctx, state, volume, r.recent)
	if problem.Exists() && disk.ID != "" {
		_, problem, err = r.inspect(ctx, state, volume, r.Inventory.Disks.Read)
	}
	if err != nil {
		return err
	}
	if _, err := patch(ctx, r.Kube, volume, func(v *corev1.PersistentVolume) { volumeset.StoreProblem(&v.ObjectMeta, problem) }); err != nil {
		return err
	}
	if problem.Exists() {
		r.resting.Set(volume.UID, nil, retryAfter)
		r.warn(volume, problem)
	}
	return nil
}

func (r *Reclaimer) recent(ctx context.Context, id string) (oxide.Disk, error) {
	return r.Inventory.Disks.Get(ctx, id, snapshotAge)
}

// inspect returns a volume's disk, and why the volume cannot have it.
func (c *Config) inspect(ctx context.Context, state *volumeset.State, volume *corev1.PersistentVolume, read func(context.Context, string) (oxide.Disk, error),
) (disk oxide.Disk, problem volumeset.Problem, err error) {
	id := volumeset.DiskOf(volume)
	// A name can pass to another disk.
	if !oxide.IsID(id) {
		return disk, volumeset.Problem{Reason: volumeset.DiskUnusable, Message: "the annotation " + volumeset.AnnotationDisk + " of PersistentVolume " + volume.Name + " is not an ID",
			Fix: "Set it to the disk's ID, and not its name."}, nil
	}
	identity, err := c.Inventory.Client.Identity(ctx)
	if err != nil {
		return disk, problem, fmt.Errorf("reading the project: %w", err)
	}
	switch disk, err = read(ctx, id); {
	case oxide.IsGone(err):
		return disk, volumeset.Problem{Reason: volumeset.DiskUnusable, Message: "disk " + id + " of PersistentVolume " + volume.Name + " does not exist",
			Fix: "Delete the claim, and start a new one from a snapshot."}, nil
	case err != nil:
		return disk, problem, fmt.Errorf("reading disk %s: %w", id, err)
	}
	return disk, volumeset.DiskProblem(state, volume, disk, identity.Project.ID), nil
}

// delete carries out the reclaim policy Delete: first the disk, and then the volume, which is the disk's only record.
func (r *Reclaimer) delete(ctx context.Context, volume *corev1.PersistentVolume) error {
	disk, err := r.recent(ctx, volumeset.DiskOf(volume))
	switch owner := (ownership.Mark{Cluster: r.ClusterID, Kind: ownership.PersistentVolumeClaim, UID: volume.Spec.ClaimRef.UID}); {
	case oxide.IsGone(err):
	case err != nil:
		return fmt.Errorf("reading its disk: %w", err)
	case !owner.Owns(disk.Description):
		_, err := r.retain(ctx, volume, "disk "+disk.Name+" does not carry the mark of its claim")
		return err
	case !disk.IsDeletable():
		r.publish(volume, corev1.EventTypeNormal, "AwaitsDetach", "Disk "+disk.Name+" is deleted once its node has gone. That node is replaced when none of its volumes has a claim.")
		return nil
	default:
		if deleted, err := r.deleteDisk(ctx, volume, disk); !deleted {
			return err
		}
	}
	if _, err := patch(ctx, r.Kube, volume, func(v *corev1.PersistentVolume) { controllerutil.RemoveFinalizer(v, volumeset.Finalizer) }); err != nil {
		return err
	}
	return r.Kube.Delete(ctx, volume.DeepCopy(), client.Preconditions{UID: &volume.UID})
}

func (r *Reclaimer) deleteDisk(ctx context.Context, volume *corev1.PersistentVolume, disk oxide.Disk) (deleted bool, err error) {
	if _, paused := r.Pause(ctx); paused || r.Cloned() {
		r.resting.Set(volume.UID, nil, retryAfter)
		r.publish(volume, corev1.EventTypeNormal, "DeletionPaused", "Disk "+disk.Name+" is not deleted during a pause, or while another live cluster may have this one's ID.")
		return false, nil
	}
	if confirmed, err := r.confirm(ctx, volume); !confirmed {
		return false, err
	}
	if err := r.Inventory.DeleteDisk(ctx, disk.ID); err != nil {
		r.publish(volume, corev1.EventTypeWarning, "VolumeFailedDelete", err.Error())
		return false, fmt.Errorf("deleting disk %s: %w", disk.Name, err)
	}
	r.metrics.deleted.Inc()
	return true, nil
}

// confirm asks the API server itself, since a person may just have changed the policy or adopted the disk.
func (r *Reclaimer) confirm(ctx context.Context, volume *corev1.PersistentVolume) (bool, error) {
	ref, claim := volume.Spec.ClaimRef, &corev1.PersistentVolumeClaim{}
	if err := r.Live.Get(ctx, client.ObjectKey{Namespace: ref.Namespace, Name: ref.Name}, claim); err != nil && !apierrors.IsNotFound(err) {
		return false, fmt.Errorf("reading its claim: %w", err)
	}
	if claim.UID == ref.UID && (claim.Spec.VolumeName == "" || claim.Spec.VolumeName == volume.Name) {
		return false, nil
	}
	var volumes corev1.PersistentVolumeList
	if err := r.Live.List(ctx, &volumes); err != nil {
		return false, fmt.Errorf("listing PersistentVolumes: %w", err)
	}
	confirmed := false
	for i := range volumes.Items {
		switch other := &volumes.Items[i]; {
		case other.UID == volume.UID:
			confirmed = isDeleting(other) && isProvisioned(other) && volumeset.DiskOf(other) == volumeset.DiskOf(volume)
		case volumeset.DiskOf(other) == volumeset.DiskOf(volume):
			_, err := r.retain(ctx, volume, "PersistentVolume "+other.Name+" has the same disk")
			return false, err
		}
	}
	return confirmed, nil
}
