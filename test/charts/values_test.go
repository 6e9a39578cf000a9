package charts

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
)

func TestAWrongValueIsNamed(t *testing.T) {
	eachChart(t, func(t *testing.T, chart string) {
		for values, want := range map[string]string{
			"replicas: 3":                              "replicas",
			"oxide: {token: secret}":                   "token",
			"oxide: {zone: 'rack one'}":                "zone",
			"oxide: {caBundle: /path/to/ca.pem}":       "caBundle",
			"registry: https://mirror.example":         "registry",
			"flags: {--oxide-qps: 5}":                  "--oxide-qps",
			"deployment: {image: {tag: 1.10}}":         "tag",
			"flags: {bogus: 1}":                        "flags.bogus is not a flag",
			"flags: {version: true}":                   "flags.version is not a flag",
			"featureGates: {Bogus: true}":              map[string]string{provider: "Bogus is not a feature gate", ccm: "featureGates"}[chart],
			"flags: {feature-gates: 'Bogus=true'}":     "Bogus is not a feature gate",
			"affinity: {nodeAfinity: {}}":              "nodeAfinity",
			"apiServer: {host: 'https://api.example'}": "host",
			"apiServer: {host: 'api.example:6443'}":    "host",
		} {
			if _, err := (release{chart: chart, values: values}).template(t); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: want an error that names %s, got %v", values, want, err)
			}
		}
	})
}

func TestFlagsArriveAsWritten(t *testing.T) {
	eachChart(t, func(t *testing.T, chart string) {
		args := release{chart: chart, values: `flags: {gc-report-only: false, kubeconfig: "x: #y\n- $(HOME)", oxide-burst: 1000000, oxide-qps: 0.5}`}.render(t).container(t).Args
		// The kubelet turns $$ back into $.
		want := []string{"--gc-report-only=false", "--kubeconfig=x: #y\n- $$(HOME)", "--oxide-burst=1000000", "--oxide-qps=0.5"}
		if diff := cmp.Diff(want, args[len(args)-len(want):]); diff != "" {
			t.Error(diff)
		}
	})
}

func TestTheLibrariesFlagsAndGatesAreAccepted(t *testing.T) {
	for _, test := range []struct{ chart, values, want string }{
		{provider, "flags: {batch-idle-duration: 2s}", "--batch-idle-duration=2s"},
		{provider, "featureGates: {NodeOverlay: true}", "NodeOverlay=true"},
		{provider, "flags: {feature-gates: 'NodeOverlay=true, StaticCapacity=true'}", "StaticCapacity=true"},
		{ccm, "flags: {v: 4}", "--v=4"},
		{ccm, "flags: {allow-untagged-cloud: true}", "--allow-untagged-cloud=true"},
		{ccm, "flags: {feature-gates: 'AllBeta=true,ContextualLogging=true,RetryGenerateName=true'}", "AllBeta=true"},
	} {
		if args := (release{chart: test.chart, values: test.values}).render(t).container(t).Args; !strings.Contains(strings.Join(args, " "), test.want) {
			t.Errorf("%s gives %v", test.values, args)
		}
	}
}

func TestOneValuesFileGivesBothProgramsOneIdentity(t *testing.T) {
	eachChart(t, func(t *testing.T, chart string) {
		env := release{chart: chart, values: "oxide: {clusterID: '007', region: west, zone: 'no'}"}.render(t).container(t).Env
		for name, value := range map[string]string{"OXIDE_CLUSTER_ID": "007", "OXIDE_REGION": "west", "OXIDE_ZONE": "no"} {
			if !slices.Contains(env, corev1.EnvVar{Name: name, Value: value}) {
				t.Errorf("no %s=%s in %v", name, value, env)
			}
		}
	})
}

func TestPodLabelsCannotBreakTheSelector(t *testing.T) {
	eachChart(t, func(t *testing.T, chart string) {
		spec := release{chart: chart, values: "podLabels: {team: a, app.kubernetes.io/name: other}"}.render(t).deployment(t).Spec
		const name = "app.kubernetes.io/name"
		if labels := spec.Template.Labels; labels["team"] != "a" || labels[name] != spec.Selector.MatchLabels[name] {
			t.Errorf("the pods' labels are %v", labels)
		}
	})
}

func TestACatalogueIsMountedWhereTheFlagPoints(t *testing.T) {
	m := release{chart: provider, values: `instanceTypes: '[{"name": "4-16"}]'`}.render(t)
	if got := one[corev1.ConfigMap](t, m, "ConfigMap").Data["instance-types.json"]; got != `[{"name": "4-16"}]` {
		t.Errorf("the catalogue is %q", got)
	}
	if args := m.container(t).Args; !slices.Contains(args, "--instance-types-file-path=/etc/oxide/instance-types.json") {
		t.Errorf("the arguments are %v", args)
	}
}

func TestTheInstallPagePushesTheTagThatTheChartsPull(t *testing.T) {
	page, err := os.ReadFile("../../docs/install.md")
	must(t, err)
	eachChart(t, func(t *testing.T, chart string) {
		_, tag, _ := strings.Cut(release{chart: chart}.render(t).container(t).Image, ":")
		if !strings.Contains(string(page), "make push VERSION="+tag+" ") {
			t.Errorf("the page does not push %s", tag)
		}
	})
}
