package volumeset

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Reason is the kind of a Problem, and the reason of its Event.
type Reason string

// The reasons why a claim, a volume or a pod is not served.
const (
	AccessModeUnsupported Reason = "AccessModeUnsupported"
	TooLarge              Reason = "VolumeTooLarge"
	TooMany               Reason = "TooManyVolumes"
	ResizeUnsupported     Reason = "ResizeUnsupported"
	// Unsupported is any other field of a claim or a StorageClass that would have no effect.
	Unsupported Reason = "VolumeUnsupported"
	NoNodePool  Reason = "NoNodePoolForVolumes"
	// FamilyUnsupported is a NodeClass whose user data cannot name a disk's device.
	FamilyUnsupported Reason = "FamilyUnsupported"
	// SetsConflict is a pod whose claims belong to different sets, and so to different nodes.
	SetsConflict Reason = "VolumeSetsConflict"
	// InUse is a pod that does not fit the node which has its volumes, and must keep them.
	InUse Reason = "VolumeInUse"
	// SetSelected is a pod that selects the label of a set whose claims it does not use.
	SetSelected Reason = "VolumeSetSelected"
	// AwaitsNewNode is a pod on a node that booted before one of its volumes existed.
	AwaitsNewNode Reason = "VolumeAwaitsNewNode"

	// The provider finds the rest on the rack, and stores them.

	QuotaExceeded      Reason = "QuotaExceeded"
	SnapshotUnusable   Reason = "SnapshotUnusable"
	ProvisioningFailed Reason = "ProvisioningFailed"
	DiskUnusable       Reason = "DiskUnusable"
)

// Problem is why something is not served. The zero value is none.
type Problem struct {
	Reason Reason `json:"reason"`
	// Message is a clause, and Fix a sentence.
	Message string `json:"message"`
	Fix     string `json:"fix"`
}

// Exists reports whether there is a problem.
func (p Problem) Exists() bool { return p.Reason != "" }

func (p Problem) Error() string { return p.Message + ". " + p.Fix }

// annotationProblem holds, as JSON, what the provider has found on the rack about a claim or a volume.
const annotationProblem = "k8s.oxide/problem"

// StoredProblem returns what StoreProblem has written.
func StoredProblem(object metav1.Object) Problem { return decode[Problem](object, annotationProblem) }

// StoreProblem writes a problem into an object, or with the zero value removes it.
func StoreProblem(meta *metav1.ObjectMeta, p Problem) {
	delete(meta.Annotations, annotationProblem)
	if p.Exists() {
		text, _ := json.Marshal(p) // Strings always encode.
		metav1.SetMetaDataAnnotation(meta, annotationProblem, string(text))
	}
}
