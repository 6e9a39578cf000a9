// Package volumeset decides what becomes of PersistentVolumes that are backed by the rack's disks.
//
// A disk attaches only to a stopped instance, so no CSI driver can bring one to a running node. But every instance is
// stopped once, before its first boot. So the claims that a pod uses form a volume set, and their volumes require a node
// with that set's label. Karpenter adds a volume's affinity to its pod's requirements
// (pkg/controllers/provisioning/scheduling/volumetopology.go), so the NodeClaim that it makes carries the label, and the
// provider attaches the disks before it starts the instance. To move them, the old instance is deleted.
//
// The label proves nothing, as any pod can select it. Only a pod that uses one of the set's claims moves a disk.
//
// The provider acts on these decisions, and the plugin explains them. Nothing here sends a request to the rack.
package volumeset

import (
	"encoding/json"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// These are stored in users' objects, so they never change.
const (
	// Provisioner is that of our StorageClasses.
	Provisioner = "k8s.oxide/disk"
	// Label names a node's volume set. Karpenter gives other nodes of a NodePool that opts in a random number.
	Label = "k8s.oxide/volume-set"
	// AnnotationDisk makes a PersistentVolume ours. Its value is the disk's ID.
	AnnotationDisk = "k8s.oxide/disk-id"
	// SnapshotGroup and SnapshotKind are those of a claim's dataSourceRef that names a snapshot on the rack.
	SnapshotGroup, SnapshotKind = "k8s.oxide", "Snapshot"
	// deviceDirectory is where user data links each disk by its serial.
	deviceDirectory = "/dev/oxide"
)

// The rack's limits.
const (
	maxSize  = 1023 * oxide.GiB
	maxDisks = 12
)

// DiskOf returns the ID of a volume's disk, or nothing if the volume is not ours.
func DiskOf(volume *corev1.PersistentVolume) string { return volume.Annotations[AnnotationDisk] }

// SetOf returns the name of a volume's set, or nothing if its affinity is not as NewVolume writes it.
func SetOf(volume *corev1.PersistentVolume) string {
	affinity := volume.Spec.NodeAffinity
	if affinity == nil || affinity.Required == nil || len(affinity.Required.NodeSelectorTerms) != 1 {
		return ""
	}
	for _, r := range affinity.Required.NodeSelectorTerms[0].MatchExpressions {
		if r.Key == Label && r.Operator == corev1.NodeSelectorOpIn && len(r.Values) == 1 {
			return r.Values[0]
		}
	}
	return ""
}

// DevicePath is where a node has a disk.
func DevicePath(disk oxide.Disk) string {
	return path.Join(deviceDirectory, ownership.DiskSerial(disk.Name))
}

// NewVolume returns a PersistentVolume of a set that keeps its disk. The kubelet formats the disk if it is blank.
func NewVolume(name, set string, disk oxide.Disk) *corev1.PersistentVolume {
	inSet := corev1.NodeSelectorRequirement{Key: Label, Operator: corev1.NodeSelectorOpIn, Values: []string{set}}
	return &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{AnnotationDisk: disk.ID}},
		Spec: corev1.PersistentVolumeSpec{
			Capacity:                      corev1.ResourceList{corev1.ResourceStorage: *resource.NewQuantity(disk.Size, resource.BinarySI)},
			AccessModes:                   []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimRetain,
			PersistentVolumeSource:        corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: DevicePath(disk)}},
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{
				NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{inSet}}},
			}},
		},
	}
}

// OptsIn reports whether a NodePool's nodes get the label.
func OptsIn(pool *karpv1.NodePool) bool {
	template := &pool.Spec.Template
	return template.Labels[Label] != "" || slices.ContainsFunc(template.Spec.Requirements, func(r karpv1.NodeSelectorRequirementWithMinValues) bool {
		return r.Key == Label && r.Operator != corev1.NodeSelectorOpDoesNotExist
	})
}

// decode gives the zero value for an annotation that is missing or damaged.
func decode[T any](object metav1.Object, key string) (value T) {
	if text, found := object.GetAnnotations()[key]; found && json.Unmarshal([]byte(text), &value) != nil {
		return *new(T)
	}
	return value
}
