// Package crds holds the CustomResourceDefinitions that the provider needs, its own and Karpenter's, and installs them.
//
// The chart cannot carry them: Karpenter's come from its Go module, and a chart must render from a clone with no step
// before. So the programs embed them. The chart's hook applies them, and the kubectl plugin prints them.
//
// Deleting a CRD deletes its objects, and deleting the NodeClaims deletes every node. So each CRD is marked against
// deletion by Helm and by Argo CD, either of which may remember it as part of an earlier release.
package crds

import (
	"slices"
	"strconv"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	karpenterapis "sigs.k8s.io/karpenter/pkg/apis"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis"
)

// revision orders the CRDs of two builds, which their versions cannot: one may be "dev" or a commit's hash.
// It goes up whenever a schema changes, which a test enforces.
const revision = 3

const revisionAnnotation = "karpenter.k8s.oxide/crd-revision"

func definitions() []*apiextensionsv1.CustomResourceDefinition {
	var all []*apiextensionsv1.CustomResourceDefinition
	for _, embedded := range slices.Concat(karpenterapis.CRDs, apis.CRDs) {
		crd := embedded.DeepCopy()
		metav1.SetMetaDataAnnotation(&crd.ObjectMeta, revisionAnnotation, strconv.Itoa(revision))
		metav1.SetMetaDataAnnotation(&crd.ObjectMeta, "helm.sh/resource-policy", "keep")
		metav1.SetMetaDataAnnotation(&crd.ObjectMeta, "argocd.argoproj.io/sync-options", "Prune=false,Delete=false")
		// Or an Application that once had the CRD would stay OutOfSync for as long as it is not pruned.
		metav1.SetMetaDataAnnotation(&crd.ObjectMeta, "argocd.argoproj.io/compare-options", "IgnoreExtraneous")
		all = append(all, crd)
	}
	return all
}

// Manifests returns every CRD as it is applied.
func Manifests() ([]*unstructured.Unstructured, error) {
	var all []*unstructured.Unstructured
	for _, crd := range definitions() {
		object, err := manifest(crd)
		if err != nil {
			return nil, err
		}
		all = append(all, object)
	}
	return all, nil
}

func manifest(crd *apiextensionsv1.CustomResourceDefinition) (*unstructured.Unstructured, error) {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(crd)
	delete(fields, "status")
	return &unstructured.Unstructured{Object: fields}, err
}
