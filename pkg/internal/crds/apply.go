package crds

import (
	"context"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	fieldOwner   = client.FieldOwner("karpenter-provider-oxide")
	pollInterval = 250 * time.Millisecond
	wayForward   = "Use a newer image, or set crds.install=false to keep the cluster's CRDs. To replace them all the same, " +
		"run `kubectl oxide crds | kubectl apply --server-side --force-conflicts -f -` with the plugin of this version"
)

// Apply installs or upgrades the CRDs, waits until they are established, and writes a line about each to log.
// If it must refuse one, it changes none.
func Apply(ctx context.Context, kube client.Client, log io.Writer) error {
	var outdated []*apiextensionsv1.CustomResourceDefinition
	for _, crd := range definitions() {
		var live apiextensionsv1.CustomResourceDefinition
		if err := kube.Get(ctx, client.ObjectKeyFromObject(crd), &live); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("reading the CRD %s: %w", crd.Name, err)
		}
		if live.DeletionTimestamp != nil {
			return fmt.Errorf("the CRD %s is being deleted, and cannot be installed again until its objects are gone", crd.Name)
		}
		switch replace, err := mayReplace(&live, crd); {
		case err != nil:
			return fmt.Errorf("no CRD was changed, as the cluster's %s %w. %s", crd.Name, err, wayForward)
		case replace:
			outdated = append(outdated, crd)
		default:
			fmt.Fprintf(log, "%s kept: the cluster has revision %s, newer than this image's %d\n", crd.Name, live.Annotations[revisionAnnotation], revision)
		}
	}
	for _, crd := range outdated {
		object, err := manifest(crd)
		if err != nil {
			return err
		}
		if err := kube.Apply(ctx, client.ApplyConfigurationFromUnstructured(object), fieldOwner, client.ForceOwnership); err != nil {
			return fmt.Errorf("applying the CRD %s: %w", crd.Name, err)
		}
		fmt.Fprintf(log, "%s applied at revision %d\n", crd.Name, revision)
	}
	for _, crd := range definitions() {
		if err := awaitEstablished(ctx, kube, crd.Name); err != nil {
			return err
		}
	}
	return nil
}

// mayReplace decides between the cluster's CRD, which is empty if there is none, and ours.
//
// A rollback under Argo CD or Flux runs an older image against newer CRDs. Its schema would make the API server drop the
// newer fields from stored objects, and failing would block the rollback. So the newer CRD stays, as long as it serves the
// versions that this image uses. A CRD with no revision was installed some other way, and its age is unknown: it is
// replaced only if no field would be lost.
func mayReplace(live, ours *apiextensionsv1.CustomResourceDefinition) (bool, error) {
	liveRevision, err := strconv.Atoi(live.Annotations[revisionAnnotation])
	if err != nil {
		if lost := sets.List(fieldPaths(live).Difference(fieldPaths(ours))); len(lost) > 0 {
			return false, fmt.Errorf("has fields that this image's lacks, such as %s", strings.Join(lost[:min(len(lost), 3)], ", "))
		}
		return true, nil
	}
	if liveRevision <= revision {
		return true, nil
	}
	for _, version := range ours.Spec.Versions {
		if version.Served && !apihelpers.HasServedCRDVersion(live, version.Name) {
			return false, fmt.Errorf("is newer than this image's and no longer serves %s", version.Name)
		}
	}
	return false, nil
}

// fieldPaths lists a CRD's versions and their fields, such as v1.spec.weight.
func fieldPaths(crd *apiextensionsv1.CustomResourceDefinition) sets.Set[string] {
	paths := sets.New[string]()
	var walk func(path string, schema *apiextensionsv1.JSONSchemaProps)
	walk = func(path string, schema *apiextensionsv1.JSONSchemaProps) {
		if schema == nil {
			return
		}
		paths.Insert(path)
		for name, property := range schema.Properties {
			walk(path+"."+name, &property)
		}
		if schema.Items != nil {
			walk(path, schema.Items.Schema)
		}
		if schema.AdditionalProperties != nil {
			walk(path, schema.AdditionalProperties.Schema)
		}
	}
	for _, version := range crd.Spec.Versions {
		if version.Schema != nil {
			walk(version.Name, version.Schema.OpenAPIV3Schema)
		}
	}
	return paths
}

func awaitEstablished(ctx context.Context, kube client.Client, name string) error {
	var live apiextensionsv1.CustomResourceDefinition
	err := wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
		if err := kube.Get(ctx, client.ObjectKey{Name: name}, &live); err != nil {
			return false, err
		}
		if names := apihelpers.FindCRDCondition(&live, apiextensionsv1.NamesAccepted); names != nil && names.Status == apiextensionsv1.ConditionFalse {
			return false, fmt.Errorf("its names are refused: %s", names.Message)
		}
		return apihelpers.IsCRDConditionTrue(&live, apiextensionsv1.Established), nil
	})
	if err != nil {
		return fmt.Errorf("waiting for the CRD %s to be established: %w", name, err)
	}
	return nil
}
