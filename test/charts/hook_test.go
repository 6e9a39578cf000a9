package charts

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	karpenterapis "sigs.k8s.io/karpenter/pkg/apis"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis"
)

func (m manifest) hooks() manifest {
	return slices.DeleteFunc(slices.Clone(m), func(o unstructured.Unstructured) bool {
		return o.GetAnnotations()["helm.sh/hook"] != "pre-install,pre-upgrade"
	})
}

func TestTheHookMayTouchOurCRDsAndNothingElse(t *testing.T) {
	hooks := release{chart: provider, name: strings.Repeat("a", 53)}.render(t).hooks()
	var names []string
	for _, crd := range slices.Concat(karpenterapis.CRDs, apis.CRDs) {
		names = append(names, crd.Name)
	}
	slices.Sort(names)
	want := []rbacv1.PolicyRule{{
		APIGroups: []string{"apiextensions.k8s.io"}, Resources: []string{"customresourcedefinitions"}, ResourceNames: names, Verbs: []string{"get", "create", "patch"},
	}}
	if diff := cmp.Diff(want, one[rbacv1.ClusterRole](t, hooks, "ClusterRole").Rules); diff != "" {
		t.Error(diff)
	}
	job, account := one[batchv1.Job](t, hooks, "Job"), one[corev1.ServiceAccount](t, hooks, "ServiceAccount")
	pod, subject := job.Spec.Template.Spec, one[rbacv1.ClusterRoleBinding](t, hooks, "ClusterRoleBinding").Subjects[0]
	if pod.ServiceAccountName != account.Name || subject.Name != account.Name || len(job.Name) > 63 {
		t.Errorf("the Job %s runs as %s, and the role is bound to %s", job.Name, pod.ServiceAccountName, subject.Name)
	}
	if len(pod.Volumes)+len(pod.Containers[0].Env) > 0 {
		t.Errorf("it is given %v and %v", pod.Volumes, pod.Containers[0].Env)
	}
}

func TestTheHookRunsWhereAndAsTheProviderDoes(t *testing.T) {
	m := release{chart: provider, values: usualValues + "nodeSelector: {tier: system}\ntolerations: [{key: own, operator: Exists}]"}.render(t)
	template, replica := one[batchv1.Job](t, m, "Job").Spec.Template, m.pod(t)
	if labels.SelectorFromSet(m.deployment(t).Spec.Selector.MatchLabels).Matches(labels.Set(template.Labels)) {
		t.Errorf("its pod counts as a replica: %v", template.Labels)
	}
	shared := func(p corev1.PodSpec) corev1.PodSpec {
		return corev1.PodSpec{
			NodeSelector: p.NodeSelector, Tolerations: p.Tolerations[:1], Affinity: &corev1.Affinity{NodeAffinity: p.Affinity.NodeAffinity},
			PriorityClassName: p.PriorityClassName, HostNetwork: p.HostNetwork, DNSConfig: p.DNSConfig, ImagePullSecrets: p.ImagePullSecrets,
			SecurityContext: p.SecurityContext,
			Containers:      []corev1.Container{{Image: p.Containers[0].Image, Command: p.Containers[0].Command, SecurityContext: p.Containers[0].SecurityContext}},
		}
	}
	if diff := cmp.Diff(shared(replica), shared(template.Spec)); diff != "" {
		t.Error(diff)
	}
	if template.Spec.Affinity.PodAntiAffinity != nil {
		t.Error("it keeps away from the replicas, which may be on every node that it can use")
	}
}

func TestTheHookCanBeTurnedOff(t *testing.T) {
	if hooks := (release{chart: provider, values: "crds: {install: false}"}).render(t).hooks(); len(hooks) > 0 {
		t.Errorf("rendered %v", hooks)
	}
}
