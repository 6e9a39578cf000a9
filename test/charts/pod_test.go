package charts

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
)

func TestPodsAreLockedDown(t *testing.T) {
	eachChart(t, func(t *testing.T, chart string) {
		pod := release{chart: chart}.render(t).pod(t)
		if !*pod.SecurityContext.RunAsNonRoot || *pod.SecurityContext.RunAsUser == 0 {
			t.Errorf("may run as root: %v", pod.SecurityContext)
		}
		want := &corev1.SecurityContext{
			AllowPrivilegeEscalation: new(false),
			ReadOnlyRootFilesystem:   new(true),
			Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		}
		if diff := cmp.Diff(want, pod.Containers[0].SecurityContext); diff != "" {
			t.Error(diff)
		}
	})
}

func TestTwoReplicasAreProbedAndDrainedOneAtATime(t *testing.T) {
	eachChart(t, func(t *testing.T, chart string) {
		m := release{chart: chart}.render(t)
		deployment, container := m.deployment(t), m.container(t)
		if *deployment.Spec.Replicas != 2 || container.LivenessProbe == nil || container.ReadinessProbe == nil {
			t.Errorf("want two probed replicas, got %v", deployment.Spec)
		}
		budget := one[policyv1.PodDisruptionBudget](t, m, "PodDisruptionBudget").Spec
		if budget.MaxUnavailable.IntValue() != 1 || !cmp.Equal(budget.Selector, deployment.Spec.Selector) {
			t.Errorf("the budget is %v", budget)
		}
	})
}

func TestTheTokenIsAFileThatTheKubeletRefreshes(t *testing.T) {
	eachChart(t, func(t *testing.T, chart string) {
		pod := release{chart: chart, values: "oxide: {secretName: mine}"}.render(t).pod(t)
		mount, secret := pod.Containers[0].VolumeMounts[0], pod.Volumes[0].Projected.Sources[0].Secret
		if mount.SubPath != "" || secret.Name != "mine" || secret.Items[0].Key != "oxide-token" {
			t.Errorf("mounts %v from %v", mount, secret)
		}
		env := pod.Containers[0].Env
		if !slices.Contains(env, corev1.EnvVar{Name: "OXIDE_TOKEN_FILE", Value: mount.MountPath + "/" + secret.Items[0].Path}) ||
			slices.ContainsFunc(env, func(v corev1.EnvVar) bool { return v.Name == "OXIDE_TOKEN" }) {
			t.Errorf("the environment is %v", env)
		}
	})
}

func TestAPrivateCAIsMountedAndAChangeRollsThePods(t *testing.T) {
	eachChart(t, func(t *testing.T, chart string) {
		m := release{chart: chart, values: `oxide: {caBundle: "-----BEGIN CERTIFICATE-----\r\nAA==\r\n"}`}.render(t)
		files := one[corev1.ConfigMap](t, m, "ConfigMap")
		if got := files.Data["ca.crt"]; got != "-----BEGIN CERTIFICATE-----\r\nAA==\r\n" {
			t.Errorf("ca.crt is %q", got)
		}
		if m.pod(t).Volumes[0].Projected.Sources[1].ConfigMap.Name != files.Name ||
			!slices.Contains(m.container(t).Env, corev1.EnvVar{Name: "OXIDE_CA_FILE", Value: "/etc/oxide/ca.crt"}) {
			t.Errorf("the pod does not use it: %v", m.pod(t))
		}
		without := release{chart: chart}.render(t)
		if cmp.Equal(m.deployment(t).Spec.Template.Annotations, without.deployment(t).Spec.Template.Annotations) {
			t.Error("the pods' annotations do not follow the CA")
		}
	})
}

func TestKarpenterStaysOffItsOwnNodes(t *testing.T) {
	pod := release{chart: provider, values: "nodeSelector: {tier: system}"}.render(t).pod(t)
	required := nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: pod})
	for want, labels := range map[bool]map[string]string{
		true:  {"tier": "system"},
		false: {"tier": "system", "karpenter.sh/nodepool": "default"},
	} {
		if got, err := required.Match(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: labels}}); got != want || err != nil {
			t.Errorf("fits a node with %v = %t, %v", labels, got, err)
		}
	}
}

func TestEveryImageComesFromTheRegistry(t *testing.T) {
	digest := "sha256:" + strings.Repeat("a", 64)
	eachChart(t, func(t *testing.T, chart string) {
		for values, want := range map[string]string{
			"deployment: {image: {tag: v1}}":                                             "karpenter-provider-oxide:v1",
			"{registry: 'mirror.example:5000/k8s/', deployment: {image: {tag: v1}}}":     "mirror.example:5000/k8s/karpenter-provider-oxide:v1",
			"deployment: {image: {name: team/oxide, tag: v1, digest: '" + digest + "'}}": "team/oxide:v1@" + digest,
		} {
			container := release{chart: chart, values: values}.render(t).container(t)
			if container.Image != want || (chart == ccm && !slices.Contains(container.Args, "--placeholder-image="+want)) {
				t.Errorf("%s: want %s, got %s with %v", values, want, container.Image, container.Args)
			}
		}
	})
}
