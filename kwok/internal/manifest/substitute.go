package manifest

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/guest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

// substitute changes what depends on a part of the user's cluster that a run lacks, and returns notes on what matters.
func (o Object) substitute() []string {
	notes := []string{o.substituteJoin(), o.substituteAgents(), o.substituteScheduler(), o.substituteRunTime(), substituteSnapshots(o)}
	o.substituteServers()
	return slices.DeleteFunc(notes, func(note string) bool { return note == "" })
}

// substituteJoin lets a NodeClass's nodes join without the user's Secrets, which a run never reads,
// or their own template, which a simulated guest cannot run. It returns a note if it changed anything.
func (o Object) substituteJoin() string {
	needed := o.text("spec", "bootstrap", "family") == string(v1alpha1.FamilyCustom) ||
		o.text("spec", "bootstrap", "tokenSecretRef", "name") != "" ||
		o.text("spec", "bootstrap", "talosConfigSecretRef", "name") != "" ||
		o.text("spec", "userDataSecretRef", "name") != ""
	if o.GetKind() != "OxideNodeClass" || !needed {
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

// reserveForTalos keeps a kubeadm node from offering pods more resources than a Talos one.
func (o Object) reserveForTalos() {
	for resource, amount := range guest.TalosSystemReserved() {
		path := []string{"spec", "kubelet", "systemReserved", resource}
		if _, given, _ := unstructured.NestedFieldNoCopy(o.Object, path...); !given {
			_ = unstructured.SetNestedField(o.Object, amount, path...) // The API server reports a field of the wrong shape.
		}
	}
}

// substituteServers gives RKE2 and K3s an endpoint, since an API server on loopback cannot publish one to discover.
// A simulated guest never dials it.
func (o Object) substituteServers() {
	family := v1alpha1.BootstrapFamily(o.text("spec", "bootstrap", "family"))
	if (family == v1alpha1.FamilyRKE2 || family == v1alpha1.FamilyK3s) && o.text("spec", "bootstrap", "endpoint") == "" {
		_ = unstructured.SetNestedField(o.Object, "https://servers.invalid", "spec", "bootstrap", "endpoint") // The family was read from this map.
	}
}

// substituteAgents drops a NodePool's startup taints. The agents that would lift them, such as a CNI's, run no code here.
func (o Object) substituteAgents() string {
	path := []string{"spec", "template", "spec", "startupTaints"}
	if taints, _, _ := unstructured.NestedSlice(o.Object, path...); o.GetKind() != "NodePool" || len(taints) == 0 {
		return ""
	}
	unstructured.RemoveNestedField(o.Object, path...)
	return fmt.Sprintf("The startup taints of %s are lifted at once. Add the time that your agents take to the rack's boot latency.", o)
}

func (o Object) substituteScheduler() string {
	spec := o.podSpec()
	name, _ := spec["schedulerName"].(string)
	if name == "" || name == corev1.DefaultSchedulerName {
		return ""
	}
	delete(spec, "schedulerName")
	return fmt.Sprintf("%s is placed by the default scheduler, since %s does not run here.", o, name)
}

// substituteRunTime keeps a Job running unless it says how long it takes. A guest would end it within a second,
// and the run would then claim that work fits for which it never had to find room.
func (o Object) substituteRunTime() string {
	path := o.runTimePath()
	if _, given, _ := unstructured.NestedFieldNoCopy(o.Object, path...); o.GetKind() != "Job" || o.podSpec() == nil || given {
		return ""
	}
	_ = unstructured.SetNestedField(o.Object, guest.RunsForever, path...) // The API server reports a field of the wrong shape.
	return fmt.Sprintf("The pods of %s never finish. To say how long they run, annotate its pod template with %s.", o, guest.RunTimeAnnotation)
}

func (o Object) checkRunTime() error {
	value, given, _ := unstructured.NestedFieldNoCopy(o.Object, o.runTimePath()...)
	if !given {
		return nil
	}
	_, _, err := guest.ParseRunTime(fmt.Sprint(value))
	return err
}

func (o Object) runTimePath() []string {
	if o.GetKind() == "Job" {
		return []string{"spec", "template", "metadata", "annotations", guest.RunTimeAnnotation}
	}
	return []string{"metadata", "annotations", guest.RunTimeAnnotation}
}
