package charts

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// identity is what an upgrade from Oxide's chart must not change.
type identity struct {
	Deployment, ServiceAccount, Container, Program, Binding, Secret string
	Role                                                            rbacv1.RoleRef
	Selector                                                        *metav1.LabelSelector
	Tolerations                                                     map[corev1.Toleration]bool
}

func (m manifest) identity(t *testing.T) identity {
	pod, binding := m.pod(t), one[rbacv1.ClusterRoleBinding](t, m, "ClusterRoleBinding")
	container := pod.Containers[0]
	host := container.Env[slices.IndexFunc(container.Env, func(v corev1.EnvVar) bool { return v.Name == "OXIDE_HOST" })]
	tolerations := map[corev1.Toleration]bool{}
	for _, toleration := range pod.Tolerations {
		tolerations[toleration] = true
	}
	return identity{
		Deployment: m.deployment(t).Name, ServiceAccount: pod.ServiceAccountName, Container: container.Name, Program: container.Command[0],
		Binding: binding.Name, Role: binding.RoleRef, Secret: host.ValueFrom.SecretKeyRef.Name + "/" + host.ValueFrom.SecretKeyRef.Key,
		Selector: m.deployment(t).Spec.Selector, Tolerations: tolerations,
	}
}

func TestNamesMatchOxidesChart(t *testing.T) {
	for _, test := range []struct{ release, values, want string }{
		{"oxide-cloud-controller-manager", "", "oxide-cloud-controller-manager"},
		{"ccm", "", "ccm-oxide-cloud-controller-manager"},
		{"prod", "name: cloud", "prod-cloud"},
		{strings.Repeat("a", 50), "", strings.Repeat("a", 50) + "-oxide-cloud"},
	} {
		theirs := release{chart: oxides, name: test.release, values: test.values}.render(t).identity(t)
		ours := release{chart: ccm, name: test.release, values: test.values}.render(t).identity(t)
		// Ours tolerates more.
		maps.DeleteFunc(ours.Tolerations, func(toleration corev1.Toleration, _ bool) bool { return !theirs.Tolerations[toleration] })
		if diff := cmp.Diff(theirs, ours); diff != "" || ours.Deployment != test.want {
			t.Errorf("want %s, got %s: %s", test.want, ours.Deployment, diff)
		}
	}
}

func TestOxidesValuesKeepWorking(t *testing.T) {
	m := release{chart: ccm, values: "deployment: {replicas: 3, imagePullPolicy: Always, image: {name: mirror.example/ours, tag: v2}}"}.render(t)
	replicas, container := *m.deployment(t).Spec.Replicas, m.container(t)
	if replicas != 3 || container.ImagePullPolicy != corev1.PullAlways || container.Image != "mirror.example/ours:v2" {
		t.Errorf("%d replicas of %s, pulled %s", replicas, container.Image, container.ImagePullPolicy)
	}
}

func TestOxidesImageFailsTheRender(t *testing.T) {
	for _, image := range []string{"registry.example/oxidecomputer/oxide-cloud-controller-manager", "oxide-cloud-controller-manager"} {
		_, err := release{chart: ccm, values: "deployment: {image: {name: " + image + "}}"}.template(t)
		if err == nil || !strings.Contains(err.Error(), "Oxide's own image") {
			t.Errorf("%s: got %v", image, err)
		}
	}
}
