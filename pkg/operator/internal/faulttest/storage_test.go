package faulttest_test

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// storage is the API server's part in volumes, with Kubernetes' PersistentVolume controller.
type storage struct {
	class   storagev1.StorageClass
	claims  []corev1.PersistentVolumeClaim
	volumes []corev1.PersistentVolume
	pods    []corev1.Pod
	// beforeWrite may kill the process.
	beforeWrite func()
}

func (s *storage) list(list client.ObjectList, opts []client.ListOption) {
	switch into := list.(type) {
	case *storagev1.StorageClassList:
		into.Items = []storagev1.StorageClass{s.class}
	case *corev1.PersistentVolumeClaimList:
		into.Items = slices.Clone(s.claims)
	case *corev1.PersistentVolumeList:
		into.Items = slices.Clone(s.volumes)
	case *corev1.PodList:
		selector := new(client.ListOptions).ApplyOptions(opts).FieldSelector
		into.Items = slices.DeleteFunc(slices.Clone(s.pods), func(pod corev1.Pod) bool {
			return selector != nil && !selector.Matches(fields.Set{"spec.nodeName": pod.Spec.NodeName})
		})
	}
}

func (s *storage) patch(ctx context.Context, object client.Object) {
	if s.beforeWrite(); ctx.Err() != nil {
		return
	}
	switch changed := object.(type) {
	case *corev1.PersistentVolumeClaim:
		changed.DeepCopyInto(find(s.claims, changed.Name))
	case *corev1.PersistentVolume:
		changed.DeepCopyInto(find(s.volumes, changed.Name))
	}
}

func (s *storage) create(ctx context.Context, volume *corev1.PersistentVolume) error {
	if s.beforeWrite(); ctx.Err() != nil {
		return ctx.Err()
	}
	if find(s.volumes, volume.Name) != nil {
		return apierrors.NewAlreadyExists(schema.GroupResource{}, volume.Name)
	}
	volume.UID = types.UID("uid-" + volume.Name)
	s.volumes = append(s.volumes, *volume.DeepCopy())
	return nil
}

// bind binds and releases volumes, and removes what is deleted and has no finalizer left.
func (s *storage) bind() {
	s.claims = slices.DeleteFunc(s.claims, func(c corev1.PersistentVolumeClaim) bool { return c.DeletionTimestamp != nil && len(c.Finalizers) == 0 })
	for i := range s.volumes {
		volume := &s.volumes[i]
		volume.Status.Phase = corev1.VolumeReleased
		if claim := find(s.claims, volume.Spec.ClaimRef.Name); claim != nil {
			volume.Status.Phase, claim.Spec.VolumeName = corev1.VolumeBound, volume.Name
		}
	}
	s.volumes = slices.DeleteFunc(s.volumes, func(v corev1.PersistentVolume) bool {
		return v.DeletionTimestamp != nil && len(v.Finalizers) == 0 && v.Status.Phase != corev1.VolumeBound
	})
}

// volumesOf returns those of a pod's claims, if all are bound.
func (s *storage) volumesOf(pod *corev1.Pod) (volumes []*corev1.PersistentVolume) {
	for _, mount := range pod.Spec.Volumes {
		volume := find(s.volumes, find(s.claims, mount.PersistentVolumeClaim.ClaimName).Spec.VolumeName)
		if volume == nil {
			return nil
		}
		volumes = append(volumes, volume)
	}
	return volumes
}
