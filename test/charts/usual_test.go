package charts

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"sigs.k8s.io/yaml"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/test/internal/helm"
)

// usualValues are what people bring from other Karpenter charts.
const usualValues = `
enabled: true
additionalLabels: {team: a, app.kubernetes.io/name: other}
additionalAnnotations: {owner: "no"}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions: [{key: tier, operator: In, values: [system]}]
        - matchFields: [{key: metadata.name, operator: In, values: [named]}]
  podAntiAffinity:
    requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname}]
topologySpreadConstraints:
  - {maxSkew: 1, topologyKey: sled, whenUnsatisfiable: ScheduleAnyway}
  - {maxSkew: 1, topologyKey: rack, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: {own: selector}}}
extraVolumes: [{name: scratch, emptyDir: {}}]
extraVolumeMounts: [{name: scratch, mountPath: /scratch}]
podSecurityContext: {fsGroup: 7, runAsUser: null}
dnsPolicy: ClusterFirstWithHostNet
dnsConfig: {options: [{name: ndots, value: "1"}]}
hostNetwork: true
imagePullSecrets: [plain, {name: object}]
serviceMonitor: {enabled: true, labels: {team: b}}
alerts: {enabled: true}
`

func TestTheUsualValuesReachThePods(t *testing.T) {
	eachChart(t, func(t *testing.T, chart string) {
		m := release{chart: chart, values: usualValues}.render(t)
		pod, replicas := m.pod(t), m.deployment(t).Spec.Selector
		for name, holds := range map[string]bool{
			"podAntiAffinity":           cmp.Equal(pod.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution[0].LabelSelector, replicas),
			"topologySpreadConstraints": cmp.Equal(pod.TopologySpreadConstraints[0].LabelSelector, replicas),
			"a constraint's selector":   cmp.Equal(pod.TopologySpreadConstraints[1].LabelSelector.MatchLabels, map[string]string{"own": "selector"}),
			"extraVolumes":              pod.Volumes[1].EmptyDir != nil && pod.Containers[0].VolumeMounts[1].MountPath == "/scratch",
			"podSecurityContext":        *pod.SecurityContext.FSGroup == 7 && pod.SecurityContext.RunAsUser == nil && *pod.SecurityContext.RunAsNonRoot,
			"dnsConfig":                 pod.DNSConfig.Options[0].Name == "ndots" && pod.DNSPolicy == corev1.DNSClusterFirstWithHostNet,
			"hostNetwork":               pod.HostNetwork && !release{chart: chart, values: "hostNetwork: false"}.render(t).pod(t).HostNetwork,
			"imagePullSecrets":          slices.Equal(pod.ImagePullSecrets, []corev1.LocalObjectReference{{Name: "plain"}, {Name: "object"}}),
			"the placeholders' Secrets": chart != ccm || slices.Contains(pod.Containers[0].Args, "--placeholder-image-pull-secrets=plain,object"),
			"additionalLabels":          m.deployment(t).Spec.Template.Labels["team"] == "a",
		} {
			if !holds {
				t.Errorf("%s is wrong in %v", name, pod.String())
			}
		}
		for _, object := range m {
			team := map[bool]string{true: "b", false: "a"}[object.GetKind() == "ServiceMonitor"]
			if labels := object.GetLabels(); labels["team"] != team || labels["app.kubernetes.io/name"] != filepath.Base(chart) || object.GetAnnotations()["owner"] != "no" {
				t.Errorf("%s %s has %v and %v", object.GetKind(), object.GetName(), labels, object.GetAnnotations())
			}
		}
	})
}

func TestNoAffinityPutsKarpenterOnItsOwnNodes(t *testing.T) {
	required := nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: release{chart: provider, values: usualValues}.render(t).pod(t)})
	for _, test := range []struct {
		name   string
		labels map[string]string
		want   bool
	}{
		{"any", map[string]string{"tier": "system"}, true},
		{"named", nil, true},
		{"any", nil, false},
		{"any", map[string]string{"tier": "system", "karpenter.sh/nodepool": "default"}, false},
		{"named", map[string]string{"karpenter.sh/nodepool": "default"}, false},
	} {
		if got, err := required.Match(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: test.name, Labels: test.labels}}); got != test.want || err != nil {
			t.Errorf("fits the node %s with %v = %t, %v", test.name, test.labels, got, err)
		}
	}
}

func TestAnUmbrellaChartCanAliasAndDisableEach(t *testing.T) {
	eachChart(t, func(t *testing.T, chart string) {
		umbrella, program := t.TempDir(), filepath.Base(chart)
		must(t, os.CopyFS(filepath.Join(umbrella, "charts", program), os.DirFS(chart)))
		must(t, os.WriteFile(filepath.Join(umbrella, "Chart.yaml"), []byte(
			"{apiVersion: v2, name: platform, version: 1.0.0, dependencies: [{name: "+program+", version: '*', alias: part, condition: part.enabled}]}"), 0o600))
		container := release{chart: umbrella, name: "platform", values: "{part: {enabled: true}, global: {any: thing}}"}.render(t).container(t)
		if container.Name != program || container.Command[0] != "/usr/bin/"+program {
			t.Errorf("the container %s runs %v", container.Name, container.Command)
		}
		if output, err := (release{chart: umbrella, name: "platform", values: "part: {enabled: false}"}).template(t); err != nil || len(output) > 1 {
			t.Errorf("when disabled it renders %s, %v", output, err)
		}
	})
}

// With --reuse-values, Helm takes the defaults of the chart that is being replaced.
func TestTheReleasedDefaultsStillGiveTheSamePods(t *testing.T) {
	eachChart(t, func(t *testing.T, chart string) {
		released, upgraded := helm.Released(t, filepath.Base(chart)), filepath.Join(t.TempDir(), filepath.Base(chart))
		must(t, os.CopyFS(upgraded, os.DirFS(chart)))
		// The version differs by design, so it is taken along with the values.
		for _, name := range []string{"values.yaml", "Chart.yaml"} {
			text, err := os.ReadFile(filepath.Join(released, name))
			must(t, err)
			must(t, os.WriteFile(filepath.Join(upgraded, name), text, 0o600))
		}
		if diff := cmp.Diff(release{chart: released}.render(t).deployment(t), release{chart: upgraded}.render(t).deployment(t)); diff != "" {
			t.Error(diff)
		}
	})
}

func TestTheCCMStartsBeforeTheCNIAndKubeProxy(t *testing.T) {
	const values = "apiServer: {host: localhost, port: 7445}"
	pod := release{chart: ccm, values: values}.render(t).pod(t)
	var taints []corev1.Taint
	must(t, yaml.Unmarshal([]byte(`
- {key: node.cloudprovider.kubernetes.io/uninitialized, value: "true", effect: NoSchedule}
- {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
- {key: node.kubernetes.io/not-ready, effect: NoSchedule}
- {key: node.kubernetes.io/network-unavailable, effect: NoSchedule}
- {key: node.cilium.io/agent-not-ready, effect: NoSchedule}
- {key: node.cilium.io/agent-not-ready, value: "true", effect: NoExecute}`), &taints))
	for _, taint := range taints {
		if !slices.ContainsFunc(pod.Tolerations, func(o corev1.Toleration) bool {
			return o.Key == taint.Key && o.Operator == corev1.TolerationOpExists && (o.Effect == "" || o.Effect == taint.Effect)
		}) {
			t.Errorf("it does not tolerate %s", taint.ToString())
		}
	}
	host, port := corev1.EnvVar{Name: "KUBERNETES_SERVICE_HOST", Value: "localhost"}, corev1.EnvVar{Name: "KUBERNETES_SERVICE_PORT", Value: "7445"}
	if env := pod.Containers[0].Env; !pod.HostNetwork || pod.DNSPolicy != corev1.DNSDefault || !slices.Contains(env, host) || !slices.Contains(env, port) {
		t.Errorf("it needs the pod network: %v", pod.String())
	}
	if slices.Contains(release{chart: provider, values: values}.render(t).container(t).Env, host) {
		t.Error("the provider, on the pod network, is sent to its own loopback")
	}
}
