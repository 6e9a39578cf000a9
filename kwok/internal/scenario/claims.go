package scenario

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// storageClasses are those of a scenario whose volumes are not free and everywhere.
type storageClasses struct {
	local []string
	// disk are those that the provider serves, with the rack's disks.
	disk          []string
	diskIsDefault bool
}

func storageClassesOf(s *Scenario) storageClasses {
	classes := storageClasses{local: s.LocalStorageClasses}
	for _, set := range s.manifestSets() {
		names, hasDefault := set.DiskClasses()
		classes.disk, classes.diskIsDefault = append(classes.disk, names...), classes.diskIsDefault || hasDefault
	}
	slices.Sort(classes.disk)
	classes.disk = slices.Compact(classes.disk)
	return classes
}

// getsDisk is also true of a claim to which Kubernetes has yet to give the default class.
func (c storageClasses) getsDisk(claim corev1.PersistentVolumeClaim) bool {
	if claim.Spec.StorageClassName == nil {
		return c.diskIsDefault
	}
	return slices.Contains(c.disk, *claim.Spec.StorageClassName)
}

// bindClaims does the work of other storage provisioners. Each claim gets a volume that any node can use, or in a local
// class one that is tied to the node that the scheduler has chosen.
func bindClaims(ctx context.Context, kube client.Client, claims []corev1.PersistentVolumeClaim, classes storageClasses) error {
	for _, claim := range claims {
		local, node := slices.Contains(classes.local, ptr.Deref(claim.Spec.StorageClassName, "")), claim.Annotations[selectedNodeAnnotation]
		if claim.Spec.VolumeName != "" || local && node == "" || classes.getsDisk(claim) {
			continue
		}
		claim := claim.DeepCopy()
		volume := &corev1.PersistentVolume{
			ObjectMeta: metav1.ObjectMeta{Name: "pvc-" + string(claim.UID)},
			Spec: corev1.PersistentVolumeSpec{
				ClaimRef:                  &corev1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID},
				Capacity:                  claim.Spec.Resources.Requests,
				AccessModes:               claim.Spec.AccessModes,
				VolumeMode:                claim.Spec.VolumeMode,
				StorageClassName:          ptr.Deref(claim.Spec.StorageClassName, ""),
				VolumeAttributesClassName: claim.Spec.VolumeAttributesClassName,
				PersistentVolumeSource:    corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: volumeDriver, VolumeHandle: string(claim.UID)}},
			},
		}
		if local {
			tie(volume, node)
		}
		if err := client.IgnoreAlreadyExists(kube.Create(ctx, volume)); err != nil {
			return fmt.Errorf("making a volume for the claim %s/%s: %w", claim.Namespace, claim.Name, err)
		}
	}
	return nil
}

func tie(volume *corev1.PersistentVolume, node string) {
	volume.Spec.PersistentVolumeSource = corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: "/var/lib/volumes/" + volume.Name}}
	volume.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
		MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{node}}},
	}}}}
}

const (
	volumeDriver           = "volumes.sim.oxide"
	selectedNodeAnnotation = "volume.kubernetes.io/selected-node"
)

// addStorage declares the local classes, and that volumes need no attaching, for which nothing runs here.
func addStorage(ctx context.Context, kube client.Client, localClasses []string) error {
	for _, name := range localClasses {
		if err := client.IgnoreAlreadyExists(kube.Create(ctx, &storagev1.StorageClass{
			ObjectMeta: metav1.ObjectMeta{Name: name}, Provisioner: volumeDriver, VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
		})); err != nil {
			return err
		}
	}
	return kube.Create(ctx, &storagev1.CSIDriver{
		ObjectMeta: metav1.ObjectMeta{Name: volumeDriver}, Spec: storagev1.CSIDriverSpec{AttachRequired: new(false)},
	})
}
