// Package volumes takes snapshots of claims' disks, and turns existing disks into volumes.
//
// Both end in manifests that are printed and never applied, so that a person or a GitOps tool decides what the cluster gets.
package volumes

import (
	"fmt"
	"io"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/output"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// Session is a cluster and the project that it is in.
type Session struct {
	Rack                 *oxide.Client
	Kube                 client.Reader
	ClusterID, ProjectID string
}

// Manifests are objects to apply, and what a person should know first.
type Manifests struct {
	Notes, Warnings []string
	objects         []runtime.Object
}

func (m *Manifests) notef(format string, args ...any) {
	m.Notes = append(m.Notes, fmt.Sprintf(format, args...))
}

func (m *Manifests) warnf(format string, args ...any) {
	m.Warnings = append(m.Warnings, fmt.Sprintf(format, args...))
}

// Write prints the objects alone.
func (m Manifests) Write(w io.Writer, format output.Format) error {
	var items []*unstructured.Unstructured
	for _, object := range m.objects {
		fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
		if err != nil {
			return err
		}
		delete(fields, "status")
		items = append(items, &unstructured.Unstructured{Object: fields})
	}
	if len(items) == 1 {
		return format.Encode(w, items[0])
	}
	return format.WriteObjects(w, items)
}

// newClaim always names a class, if only the empty one, as Kubernetes would otherwise fill in its default.
func newClaim(key types.NamespacedName, class string, modes []corev1.PersistentVolumeAccessMode, size corev1.ResourceList) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "PersistentVolumeClaim"},
		ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name},
		Spec: corev1.PersistentVolumeClaimSpec{
			StorageClassName: &class, AccessModes: slices.Clone(modes), Resources: corev1.VolumeResourceRequirements{Requests: size},
		},
	}
}
