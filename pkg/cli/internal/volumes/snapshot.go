package volumes

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/output"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/volumeset"
)

// Snapshot takes a snapshot of a claim's disk, and returns a new claim that starts from it. The name may be empty.
func (s Session) Snapshot(ctx context.Context, key types.NamespacedName, name string, now time.Time) (m Manifests, err error) {
	state, err := volumeset.Read(ctx, s.Kube)
	if err != nil {
		return m, err
	}
	claim, disk, err := s.diskOf(ctx, state, key)
	if err != nil {
		return m, err
	}
	mark := ownership.Mark{Cluster: s.ClusterID, Kind: ownership.Snapshot, Name: key.String(), UID: claim.UID}
	name = cmp.Or(name, mark.SnapshotName(now))
	snapshot, isNew, err := s.take(ctx, name, mark, disk)
	switch {
	case err != nil:
		return m, err
	case !mark.Owns(snapshot.Description) || snapshot.DiskID != disk.ID:
		return m, fmt.Errorf("the project already has a snapshot called %s, which is not of claim %s: pass another --name", name, key)
	case snapshot.State != "ready" && snapshot.State != "creating":
		return m, fmt.Errorf("snapshot %s is %s: delete it with `%s`, and take another", name, snapshot.State, DeleteSnapshotCommand(snapshot))
	case isNew:
		m.notef("Took snapshot %s of claim %s (disk %s, %s).", name, key, disk.Name, output.Size(snapshot.Size))
	default:
		m.notef("Snapshot %s of claim %s was already taken at %s. No new one was taken.", name, key, output.When(snapshot.Created, now))
	}
	m.notef("A snapshot of a running disk is only crash-consistent, as after a power cut, and is of this one disk alone.")
	m.notef("It counts against the storage quota until you run: %s", DeleteSnapshotCommand(snapshot))
	if snapshot.State != "ready" {
		m.warnf("the rack is still creating the snapshot, and a claim that starts from it waits for that")
	}
	class, found := classFor(state, claim)
	if !found {
		m.warnf("no StorageClass of the provisioner %s has this volume's file system, %s: create one, and name it in the new claim", volumeset.Provisioner, fsTypeOf(claim.Volume))
	}
	m.objects = append(m.objects, restored(claim, class, snapshot))
	return m, nil
}

// DeleteSnapshotCommand is for the Oxide CLI.
func DeleteSnapshotCommand(snapshot oxide.Snapshot) string {
	return "oxide snapshot delete --snapshot " + snapshot.ID
}

func (s Session) diskOf(ctx context.Context, state *volumeset.State, key types.NamespacedName) (*volumeset.Claim, oxide.Disk, error) {
	claim := state.Claim(key)
	if claim == nil {
		if err := s.Kube.Get(ctx, key, &corev1.PersistentVolumeClaim{}); err != nil {
			return nil, oxide.Disk{}, fmt.Errorf("in namespace %s: %w", key.Namespace, err)
		}
		return nil, oxide.Disk{}, fmt.Errorf("claim %s is not on one of the rack's disks", key)
	}
	if claim.Volume == nil {
		return nil, oxide.Disk{}, fmt.Errorf("claim %s has no disk yet: see `kubectl oxide explain pvc/%s -n %s`", key, key.Name, key.Namespace)
	}
	disk, err := s.Rack.DiskView(ctx, volumeset.DiskOf(claim.Volume))
	if err != nil {
		return nil, disk, fmt.Errorf("reading the disk of claim %s: %w", key, err)
	}
	// The mark would let the claim's namespace read a disk that the provider refuses it.
	if problem := volumeset.Unadoptable(disk, s.ProjectID); problem.Exists() || disk.ID != volumeset.DiskOf(claim.Volume) {
		return nil, disk, fmt.Errorf("claim %s cannot have its disk: %s", key, cmp.Or(problem.Message, "its PersistentVolume does not name it by its ID"))
	}
	return claim, disk, nil
}

// take returns the snapshot that has the name, whoever took it. It looks first, as the rack may refuse a repeat for
// another reason than its name.
func (s Session) take(ctx context.Context, name string, mark ownership.Mark, disk oxide.Disk) (snapshot oxide.Snapshot, isNew bool, err error) {
	if snapshot, err = s.Rack.SnapshotView(ctx, name); !oxide.IsGone(err) {
		return snapshot, false, err
	}
	snapshot, err = s.Rack.SnapshotCreate(ctx, name, mark.String(), disk.ID)
	switch oxide.ClassOf(err) {
	case oxide.Exists, oxide.RetryLater:
		if found, viewErr := s.Rack.SnapshotView(ctx, name); viewErr == nil {
			return found, oxide.IsRetryLater(err), nil
		}
		err = fmt.Errorf("%w\nThe snapshot may have been taken all the same. To take no second one, try again with --name %s", err, name)
	case oxide.Quota:
		err = fmt.Errorf("the silo's storage quota has no room for a snapshot of %s: %w", output.Size(disk.Size), err)
	}
	return snapshot, true, err
}

func fsTypeOf(volume *corev1.PersistentVolume) string {
	return cmp.Or(ptr.Deref(ptr.Deref(volume.Spec.Local, corev1.LocalVolumeSource{}).FSType, ""), defaultFSType)
}

// defaultFSType is the kubelet's.
const defaultFSType = "ext4"

// classFor is the claim's own class, unless that can make no disk, as with most adopted ones.
func classFor(state *volumeset.State, claim *volumeset.Claim) (name string, found bool) {
	mounts := func(class storagev1.StorageClass) bool {
		return cmp.Or(class.Parameters[volumeset.ParameterFSType], defaultFSType) == fsTypeOf(claim.Volume) ||
			ptr.Deref(claim.Spec.VolumeMode, "") == corev1.PersistentVolumeBlock
	}
	if claim.Class != nil && mounts(*claim.Class) {
		return claim.Class.Name, true
	}
	if i := slices.IndexFunc(state.Classes, mounts); i >= 0 {
		return state.Classes[i].Name, true
	}
	return "", false
}

func restored(claim *volumeset.Claim, class string, snapshot oxide.Snapshot) *corev1.PersistentVolumeClaim {
	const suffix = "-restored"
	key, size := claim.Key(), *claim.Spec.Resources.Requests.Storage()
	key.Name = strings.TrimRight(key.Name[:min(len(key.Name), validation.DNS1123SubdomainMaxLength-len(suffix))], ".") + suffix
	// A claim may ask for less than its volume has.
	if claim.Size() < snapshot.Size {
		size = *resource.NewQuantity(snapshot.Size, resource.BinarySI)
	}
	next := newClaim(key, class, claim.Spec.AccessModes, corev1.ResourceList{corev1.ResourceStorage: size})
	next.Spec.VolumeMode = claim.Spec.VolumeMode
	next.Spec.DataSourceRef = &corev1.TypedObjectReference{APIGroup: ptr.To(volumeset.SnapshotGroup), Kind: volumeset.SnapshotKind, Name: snapshot.Name}
	return next
}
