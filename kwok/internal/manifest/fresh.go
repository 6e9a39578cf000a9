package manifest

import (
	"cmp"
	"fmt"
	"maps"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/guest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

// assigned lists, by kind, the fields that the cluster an object was exported from filled in.
var assigned = map[string][]string{
	"": {
		"status", "metadata.uid", "metadata.resourceVersion", "metadata.generation", "metadata.creationTimestamp",
		"metadata.managedFields", "metadata.ownerReferences", "metadata.finalizers", "metadata.generateName", "metadata.selfLink",
	},
	"Pod":                   {"spec.nodeName", "spec.priority", "spec.preemptionPolicy", "spec.overhead", "spec.ephemeralContainers"},
	"Service":               {"spec.clusterIP", "spec.clusterIPs", "spec.healthCheckNodePort"},
	"PersistentVolumeClaim": {"spec.volumeName", "metadata.annotations"},
	// The pods of a paused Deployment keep running, but a new cluster would never make them.
	"Deployment": {"spec.paused"},
	"Job":        {"spec.selector", "spec.manualSelector"},
}

// makeFresh turns an exported object back into one that a new cluster accepts.
func (o Object) makeFresh() {
	for _, kind := range []string{"", o.GetKind()} {
		for _, path := range assigned[kind] {
			unstructured.RemoveNestedField(o.Object, strings.Split(path, ".")...)
		}
	}
	if o.GetKind() == "Job" {
		for _, label := range []string{batchv1.ControllerUidLabel, "controller-uid"} {
			unstructured.RemoveNestedField(o.Object, "metadata", "labels", label)
			unstructured.RemoveNestedField(o.Object, "spec", "template", "metadata", "labels", label)
		}
	}
	unstructured.RemoveNestedField(o.Object, "metadata", "annotations", corev1.LastAppliedConfigAnnotation)
	dropNulls(o.Object)
}

// dropNulls removes keys with no value, which templates leave behind and kubectl create ignores.
func dropNulls(value any) {
	switch value := value.(type) {
	case map[string]any:
		maps.DeleteFunc(value, func(_ string, child any) bool { return child == nil })
		for _, child := range value {
			dropNulls(child)
		}
	case []any:
		for _, child := range value {
			dropNulls(child)
		}
	}
}

// standInForJoin lets a NodeClass's nodes join without the user's Secrets, which a run never reads,
// or their own template, which a simulated guest cannot run. It returns a note if it changed anything.
func (o Object) standInForJoin() string {
	needsStandIn := o.text("spec", "bootstrap", "family") == string(v1alpha1.FamilyCustom) ||
		o.text("spec", "bootstrap", "tokenSecretRef", "name") != "" ||
		o.text("spec", "bootstrap", "talosConfigSecretRef", "name") != "" ||
		o.text("spec", "userDataSecretRef", "name") != ""
	if o.GetKind() != "OxideNodeClass" || !needsStandIn {
		return ""
	}
	if o.text("spec", "bootstrap", "family") == string(v1alpha1.FamilyTalos) {
		o.reserveForTalos()
	}
	spec := o.Object["spec"].(map[string]any)
	spec["bootstrap"] = map[string]any{"family": string(v1alpha1.FamilyKubeadm)}
	delete(spec, "userData")
	delete(spec, "userDataSecretRef")
	return fmt.Sprintf("%s needs a Secret or its own template, so its nodes join as plain kubeadm nodes with the same kubelet settings.", o)
}

// reserveForTalos keeps a stand-in node from offering pods more room than a Talos one.
func (o Object) reserveForTalos() {
	for resource, amount := range guest.TalosSystemReserved() {
		path := []string{"spec", "kubelet", "systemReserved", resource}
		if _, given, _ := unstructured.NestedFieldNoCopy(o.Object, path...); !given {
			_ = unstructured.SetNestedField(o.Object, amount, path...) // The API server reports a field of the wrong shape.
		}
	}
}

// ServiceAccount returns the account that the object's pods run as, or "" if it has no pods.
func (o Object) ServiceAccount() string {
	for _, podSpec := range [][]string{{"spec"}, {"spec", "template", "spec"}} {
		if _, isPodSpec, _ := unstructured.NestedFieldNoCopy(o.Object, append(podSpec, "containers")...); isPodSpec {
			return cmp.Or(o.text(append(podSpec, "serviceAccountName")...), o.text(append(podSpec, "serviceAccount")...), "default")
		}
	}
	return ""
}
