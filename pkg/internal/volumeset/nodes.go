package volumeset

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/conditions"
)

const (
	// AnnotationAwaitsDisks is on a NodeClaim whose instance must not start yet.
	AnnotationAwaitsDisks = v1alpha1.Group + "/awaits-disks"
	// annotationAttachment then takes its place, with an Attachment as JSON.
	annotationAttachment = v1alpha1.Group + "/attached-disks"
)

// unmountTime is how long a drained node keeps running. A stop is a cut of the power, and the kubelet unmounts a local
// volume's device, which writes out what its pod did not sync, only after the pod is gone. It reports that nowhere.
const unmountTime = 15 * time.Second

// Attachment is what a node was given before it started. It never changes.
type Attachment struct {
	Disks []string  `json:"disks"`
	Time  time.Time `json:"time"`
}

// AwaitsDisks reports whether a NodeClaim's instance is kept stopped for the disks of its set.
func AwaitsDisks(claim *karpv1.NodeClaim) bool {
	return claim.Annotations[AnnotationAwaitsDisks] != "" && claim.Annotations[annotationAttachment] == ""
}

// AttachmentOf is zero for a NodeClaim that has no volumes.
func AttachmentOf(claim *karpv1.NodeClaim) Attachment {
	return decode[Attachment](claim, annotationAttachment)
}

// RecordAttachment ends a NodeClaim's wait.
func RecordAttachment(claim *karpv1.NodeClaim, attachment Attachment) {
	text, _ := json.Marshal(attachment) // Strings and a time always encode.
	metav1.SetMetaDataAnnotation(&claim.ObjectMeta, annotationAttachment, string(text))
	delete(claim.Annotations, AnnotationAwaitsDisks)
}

// IsUnmounting reports whether a node with volumes was drained too short a time ago to be stopped.
func IsUnmounting(claim *karpv1.NodeClaim, now time.Time) bool {
	since, drained := conditions.TrueSince(claim, karpv1.ConditionTypeDrained)
	return drained && now.Sub(since) < unmountTime && len(AttachmentOf(claim).Disks) > 0
}

// VolumesOf returns the volumes of the set that a NodeClaim's label names. An ordinary node has none.
func VolumesOf(ctx context.Context, kube client.Reader, claim *karpv1.NodeClaim) ([]corev1.PersistentVolume, error) {
	name := claim.Labels[Label]
	if name == "" {
		return nil, nil
	}
	var volumes corev1.PersistentVolumeList
	if err := list(ctx, kube, &volumes); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(volumes.Items, func(volume corev1.PersistentVolume) bool { return DiskOf(&volume) == "" || SetOf(&volume) != name }), nil
}

// IsDrifted reports whether a node lacks a disk of its set, or only has disks that no claim needs any more. Disks
// change hands in no other way than by a new node. One that is spare is left for as long as the others are in use.
func IsDrifted(claim *karpv1.NodeClaim, volumes []corev1.PersistentVolume) bool {
	if !hasBooted(claim) {
		return false
	}
	attached, needed := AttachmentOf(claim).Disks, false
	for i := range volumes {
		volume := &volumes[i]
		if isUsable(volume) && !slices.Contains(attached, DiskOf(volume)) {
			return true
		}
		needed = needed || !IsReleased(volume) && slices.Contains(attached, DiskOf(volume))
	}
	return len(attached) > 0 && !needed
}

// IsReleased reports whether a volume's claim is gone. It is Failed if Kubernetes then looked for a way to delete it.
func IsReleased(volume *corev1.PersistentVolume) bool {
	return volume.Status.Phase == corev1.VolumeReleased || volume.Status.Phase == corev1.VolumeFailed
}

func isUsable(volume *corev1.PersistentVolume) bool {
	return volume.Status.Phase == corev1.VolumeBound && !StoredProblem(volume).Exists()
}

// hasBooted reports whether a claim is past the only time at which it can be given disks.
func hasBooted(claim *karpv1.NodeClaim) bool {
	return claim.Status.ProviderID != "" && !AwaitsDisks(claim)
}
