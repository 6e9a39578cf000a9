// Package v1alpha1 holds the OxideNodeClass resource, and the labels and annotations of its nodes.
//
// +kubebuilder:object:generate=true
// +groupName=karpenter.k8s.oxide
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
)

//go:generate controller-gen object crd paths=. output:crd:dir=../crds
//go:generate go run ../../../hack/crddoc ../crds/karpenter.k8s.oxide_oxidenodeclasses.yaml ../../../docs/reference/nodeclass.md

const (
	// Group is the API group, and the prefix of the provider's labels and annotations.
	Group = "karpenter.k8s.oxide"
	// Kind is the kind of the NodeClass.
	Kind = "OxideNodeClass"
)

// GroupVersion is the API version of the types in this package.
var GroupVersion = schema.GroupVersion{Group: Group, Version: "v1alpha1"}

// Karpenter looks a NodeClass up in client-go's global scheme.
func init() {
	metav1.AddToGroupVersion(scheme.Scheme, GroupVersion)
	scheme.Scheme.AddKnownTypes(GroupVersion, &OxideNodeClass{}, &OxideNodeClassList{})
}
