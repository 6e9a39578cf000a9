package scenario

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// bindClaims does the work of a storage provisioner. Each claim gets a volume that any node can use.
func bindClaims(ctx context.Context, kube client.Client, claims []corev1.PersistentVolumeClaim) error {
	for _, claim := range claims {
		if claim.Spec.VolumeName != "" {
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
		if err := client.IgnoreAlreadyExists(kube.Create(ctx, volume)); err != nil {
			return fmt.Errorf("making a volume for the claim %s/%s: %w", claim.Namespace, claim.Name, err)
		}
	}
	return nil
}

const volumeDriver = "volumes.sim.oxide"

// addVolumeDriver declares that the volumes need no attaching, for which nothing runs here.
func addVolumeDriver(ctx context.Context, kube client.Client) error {
	return kube.Create(ctx, &storagev1.CSIDriver{
		ObjectMeta: metav1.ObjectMeta{Name: volumeDriver}, Spec: storagev1.CSIDriverSpec{AttachRequired: new(false)},
	})
}
