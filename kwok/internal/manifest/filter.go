package manifest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

type kind struct {
	group, version, name string
	namespaced           bool
}

// kinds are those that bear on capacity, in the order in which they are applied.
var kinds = []kind{
	{"", "v1", "Namespace", false},
	{"scheduling.k8s.io", "v1", "PriorityClass", false},
	{"node.k8s.io", "v1", "RuntimeClass", false},
	{"storage.k8s.io", "v1", "StorageClass", false},
	{"", "v1", "ConfigMap", true},
	{"", "v1", "LimitRange", true},
	{"", "v1", "ResourceQuota", true},
	{"policy", "v1", "PodDisruptionBudget", true},
	{"", "v1", "PersistentVolumeClaim", true},
	{"apps", "v1", "DaemonSet", true},
	{v1alpha1.Group, "v1alpha1", "OxideNodeClass", false},
	{"karpenter.sh", "v1alpha1", "NodeOverlay", false},
	{"karpenter.sh", "v1", "NodePool", false},
	{"", "v1", "PodTemplate", true},
	{"autoscaling.x-k8s.io", "v1beta1", "CapacityBuffer", true},
	{"apps", "v1", "Deployment", true},
	{"apps", "v1", "ReplicaSet", true},
	{"apps", "v1", "StatefulSet", true},
	{"batch", "v1", "Job", true},
	{"", "v1", "Pod", true},
	{"", "v1", "Service", true},
}

// pauseName is the one ConfigMap that is applied. It pauses the deletion of nodes.
const pauseName = "oxide-pause"

// reasons explains the skipped kinds that a user might expect to matter.
var reasons = map[string]string{
	"HorizontalPodAutoscaler": "there are no metrics: use a scale step",
	"CronJob":                 "schedules do not run: apply a Job in a step",
	"ReplicationController":   "not simulated: use a Deployment",
	"Node":                    "declare fixed nodes in the rack file",
	"NodeClaim":               "Karpenter makes its own",
	"PersistentVolume":        "every claim gets a volume of its own",
	"StorageClass":            "its provisioner does not run here: every claim gets a volume of its own",
}

// applyOrder returns the index of the object's kind in kinds, or -1 if it is not applied.
func (o Object) applyOrder() int {
	gvk := o.GroupVersionKind()
	if gvk.Kind == "ConfigMap" && o.GetName() != pauseName || gvk.Kind == "StorageClass" && !isDiskClass(o) {
		return -1
	}
	return slices.IndexFunc(kinds, func(k kind) bool { return k.group == gvk.Group && k.name == gvk.Kind })
}

// filter keeps the objects that bear on capacity, and makes them ready to apply.
func filter(all []Object) (Set, error) {
	present := map[string]bool{}
	for i, o := range all {
		if err := o.identify(i); err != nil {
			return Set{}, fmt.Errorf("%s: %w", o.Source, err)
		}
		present[o.String()] = o.applyOrder() >= 0
	}
	var set Set
	all, set.Notes = provisionAfresh(all)
	sources := map[string]string{}
	for _, o := range all {
		if reason := o.whySkipped(present); reason != "" {
			set.Skipped = append(set.Skipped, Skip{o.GetKind(), o.GetName(), reason})
			continue
		}
		if earlier, repeated := sources[o.String()]; repeated {
			set.Notes = append(set.Notes, fmt.Sprintf("%s counts once: the one at %s replaces the one at %s.", o, o.Source, earlier))
		}
		sources[o.String()] = o.Source
		sanitize(o)
		if err := o.resolveVersion(); err != nil {
			return Set{}, fmt.Errorf("%s: %w", o.Source, err)
		}
		if err := o.checkRunTime(); err != nil {
			return Set{}, fmt.Errorf("%s: %s: %w", o.Source, o, err)
		}
		set.Notes = append(set.Notes, o.substitute()...)
		set.Objects = append(set.Objects, o)
	}
	set.Minimums = minimums(all, set.Objects)
	for _, m := range set.Minimums {
		set.Notes = append(set.Notes, fmt.Sprintf("%s is raised to %d pods, the minimum of its autoscaler.", m.Workload, m.Replicas))
	}
	slices.SortStableFunc(set.Objects, func(a, b Object) int { return cmp.Compare(a.applyOrder(), b.applyOrder()) })
	return set, nil
}

// checkSpelling refuses a near miss of a kind that matters, which would otherwise be skipped as unknown.
func checkSpelling(gvk schema.GroupVersionKind) error {
	for _, k := range kinds {
		if k.name != "ConfigMap" && gvk.Kind != "StorageClass" && strings.EqualFold(k.name, gvk.Kind) && (k.group == gvk.Group || !strings.Contains(gvk.Group, ".")) {
			return fmt.Errorf("%s %s is not a kind: it is %s, in the API group %q", gvk.GroupVersion(), gvk.Kind, k.name, k.group)
		}
	}
	groupMatters := slices.ContainsFunc(kinds, func(k kind) bool { return k.group == gvk.Group })
	if groupMatters && reasons[gvk.Kind] == "" && !scheme.Scheme.Recognizes(gvk) {
		return fmt.Errorf("%s has no kind %q", gvk.GroupVersion(), gvk.Kind)
	}
	return nil
}

// identify fills in the name and namespace of an object that will be applied. Its position keeps generated names apart.
func (o Object) identify(position int) error {
	gvk := o.GroupVersionKind()
	if o.applyOrder() < 0 {
		return checkSpelling(gvk)
	}
	if o.GetName() == "" && o.GetGenerateName() != "" {
		o.SetName(fmt.Sprint(o.GetGenerateName(), position))
	}
	if o.GetName() == "" {
		return fmt.Errorf("the %s has no metadata.name, or one that is not text", gvk.Kind)
	}
	namespace := cmp.Or(o.GetNamespace(), metav1.NamespaceDefault)
	if !kinds[o.applyOrder()].namespaced {
		namespace = ""
	}
	o.SetNamespace(namespace)
	return nil
}

// resolveVersion refuses an API version that the cluster would not serve, before one is started.
func (o Object) resolveVersion() error {
	// Many charts fall back to this version when helm template has no cluster to ask.
	if o.GetAPIVersion() == "policy/v1beta1" {
		o.SetAPIVersion("policy/v1")
		// An empty selector matched no pod then, and matches all now.
		if selector, _, _ := unstructured.NestedMap(o.Object, "spec", "selector"); len(selector) == 0 {
			unstructured.RemoveNestedField(o.Object, "spec", "selector")
		}
	}
	k := kinds[o.applyOrder()]
	if served := (schema.GroupVersion{Group: k.group, Version: k.version}).String(); o.GetAPIVersion() != served {
		return fmt.Errorf("%s: %s is not served: use %s", o, o.GetAPIVersion(), served)
	}
	return nil
}

func (o Object) whySkipped(present map[string]bool) string {
	switch {
	case o.applyOrder() < 0 && scheme.Scheme.Recognizes(o.GroupVersionKind()):
		return cmp.Or(reasons[o.GetKind()], "no bearing on capacity")
	case o.applyOrder() < 0:
		return cmp.Or(reasons[o.GetKind()], "nothing here acts on "+o.GetAPIVersion())
	case o.GetKind() == "Service" && o.text("spec", "type") != string(corev1.ServiceTypeLoadBalancer):
		return "not a load balancer"
	case o.GetKind() == "PriorityClass" && strings.HasPrefix(o.GetName(), "system-"):
		return "built in"
	case o.isTransientHook():
		return "a Helm hook"
	case o.text("metadata", "annotations", corev1.MirrorPodAnnotationKey) != "":
		return "a static pod"
	case o.GetLabels()["k8s.oxide/placeholder-port"] != "":
		return "the cloud controller manager makes its own"
	case o.finished():
		return "already finished"
	case o.madeByOneOf(present):
		return "its owner makes it"
	}
	return ""
}

// isTransientHook tells a Helm hook that runs and ends from one that only orders the installation, such as a NodePool
// that must come after its CRD.
func (o Object) isTransientHook() bool {
	hook := o.text("metadata", "annotations", "helm.sh/hook")
	stays := strings.Contains(hook, "-install") && o.GetKind() != "Job" && o.GetKind() != "Pod" &&
		!strings.Contains(o.text("metadata", "annotations", "helm.sh/hook-delete-policy"), "hook-succeeded")
	return hook != "" && !stays
}

func (o Object) finished() bool {
	// A Job that failed has no completion time.
	conditions, _, _ := unstructured.NestedSlice(o.Object, "status", "conditions")
	failed := o.GetKind() == "Job" && slices.ContainsFunc(conditions, func(item any) bool {
		condition, _ := item.(map[string]any)
		return condition["type"] == string(batchv1.JobFailed) && condition["status"] == string(corev1.ConditionTrue)
	})
	phase := corev1.PodPhase(o.text("status", "phase"))
	return o.GetDeletionTimestamp() != nil || phase == corev1.PodSucceeded || phase == corev1.PodFailed ||
		o.text("status", "completionTime") != "" || failed
}

func (o Object) madeByOneOf(present map[string]bool) bool {
	owner := metav1.GetControllerOf(o)
	if owner == nil {
		return false
	}
	// An export of Deployments and pods often lacks the ReplicaSets in between.
	deployment, viaDeployment := strings.CutSuffix(owner.Name, "-"+o.GetLabels()[appsv1.DefaultDeploymentUniqueLabelKey])
	return present[owner.Kind+" "+o.GetNamespace()+"/"+owner.Name] ||
		viaDeployment && present["Deployment "+o.GetNamespace()+"/"+deployment]
}
