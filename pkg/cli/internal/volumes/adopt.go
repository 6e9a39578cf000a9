package volumes

import (
	"cmp"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/volumeset"
)

// Adoption is a disk, by name or ID, and the claim that is to have it. The other fields may be empty.
type Adoption struct {
	Disk                      string
	Claim                     types.NamespacedName
	Set, StorageClass, FSType string
}

// Adopt returns a PersistentVolume that keeps its disk, and its claim. Each names the other, so no third can come between.
func (s Session) Adopt(ctx context.Context, a Adoption) (m Manifests, err error) {
	disk, err := s.Rack.DiskView(ctx, a.Disk)
	if oxide.IsGone(err) {
		return m, fmt.Errorf("the project has no disk %q: see `oxide disk list`", a.Disk)
	} else if err != nil {
		return m, err
	}
	if problem := volumeset.Unadoptable(disk, s.ProjectID); problem.Exists() {
		return m, problem
	}
	var existing corev1.PersistentVolumeList
	if err := s.Kube.List(ctx, &existing); err != nil {
		return m, fmt.Errorf("listing PersistentVolumes: %w", err)
	}
	set := cmp.Or(a.Set, volumeset.NewSetName(a.Claim.Name, disk.ID))
	if err := s.checkDevice(ctx, disk, set, existing.Items); err != nil {
		return m, err
	}
	volume := volumeset.NewVolume(freeName(disk.Name, existing.Items), set, disk)
	volume.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "PersistentVolume"}
	volume.Spec.StorageClassName = a.StorageClass
	volume.Spec.ClaimRef = &corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: a.Claim.Namespace, Name: a.Claim.Name}
	if a.FSType != "" {
		volume.Spec.Local.FSType = &a.FSType
	}
	claim := newClaim(a.Claim, a.StorageClass, volume.Spec.AccessModes, volume.Spec.Capacity)
	claim.Spec.VolumeName = volume.Name
	m.objects = []runtime.Object{volume, claim}

	m.notef("Once this is applied, claim %s has disk %s, mounted as %s. Deleting the claim never deletes the disk.", a.Claim, disk.Name, fsTypeOf(volume))
	m.notef("Adopt any other disk of the same pod with --set %s.", set)
	s.warnOfOtherUsers(&m, disk, existing.Items)
	switch err := s.Kube.Get(ctx, a.Claim, &corev1.PersistentVolumeClaim{}); {
	case err == nil:
		m.warnf("claim %s already exists, and its volume cannot be changed: pass another --claim, unless it is being deleted", a.Claim)
	case !apierrors.IsNotFound(err):
		return m, fmt.Errorf("reading claim %s: %w", a.Claim, err)
	}
	return m, nil
}

// checkDevice refuses a disk whose device would be that of another on the set's node. The pod would mount the other.
// A released volume counts, as its disk stays on the node.
func (s Session) checkDevice(ctx context.Context, disk oxide.Disk, set string, existing []corev1.PersistentVolume) error {
	path := volumeset.DevicePath(disk)
	refuse := func(other string) error {
		return fmt.Errorf("a node of volume set %s could not tell disk %s from %s, as both would be %s. Pass another --set, or adopt a copy whose name begins otherwise", set, disk.Name, other, path)
	}
	for i := range existing {
		other := &existing[i]
		if local := other.Spec.Local; volumeset.SetOf(other) == set && local != nil && local.Path == path && volumeset.DiskOf(other) != disk.ID {
			return refuse("that of PersistentVolume " + other.Name)
		}
	}
	var nodes karpv1.NodeClaimList
	if err := s.Kube.List(ctx, &nodes, client.MatchingLabels{volumeset.Label: set}); err != nil && !meta.IsNoMatchError(err) {
		return fmt.Errorf("listing NodeClaims: %w", err)
	}
	disks, err := s.Rack.DiskList(ctx)
	if err != nil {
		return fmt.Errorf("listing disks: %w", err)
	}
	for _, other := range disks {
		for i := range nodes.Items {
			if other.ID != disk.ID && volumeset.DevicePath(other) == path && nodes.Items[i].Status.ProviderID == ownership.ProviderID(other.Status.InstanceID) {
				return refuse("disk " + other.Name + " on NodeClaim " + nodes.Items[i].Name)
			}
		}
	}
	return nil
}

// freeName matters because kubectl apply would merge the new volume into a released one, which never binds again.
func freeName(stem string, existing []corev1.PersistentVolume) string {
	taken := map[string]bool{}
	for i := range existing {
		taken[existing[i].Name] = true
	}
	name := stem
	for n := 2; taken[name]; n++ {
		name = fmt.Sprintf("%s-%d", stem, n)
	}
	return name
}

func (s Session) warnOfOtherUsers(m *Manifests, disk oxide.Disk, existing []corev1.PersistentVolume) {
	if instance := disk.Status.InstanceID; instance != "" {
		m.warnf("disk %s is attached to the instance %s. No pod can have it until that node is removed, or the instance is stopped and the disk detached", disk.Name, instance)
	}
	for i := range existing {
		switch other := &existing[i]; {
		case volumeset.DiskOf(other) != disk.ID:
		case !volumeset.IsReleased(other):
			m.warnf("PersistentVolume %s already has disk %s, and a second one is refused it. Set its reclaim policy to Retain, and only then delete it and its claim", other.Name, disk.Name)
		case other.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete:
			m.warnf("PersistentVolume %s is about to delete disk %s. Set its reclaim policy to Retain now", other.Name, disk.Name)
		}
	}
	if mark, marked := ownership.ParseMark(disk.Description); marked && mark.Cluster != s.ClusterID {
		m.warnf("disk %s keeps the mark of cluster %s, whose reclaim policy or `teardown --delete-volumes` can still delete it", disk.Name, mark.Cluster)
	}
}
