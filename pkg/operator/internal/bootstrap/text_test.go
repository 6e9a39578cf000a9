package bootstrap

import (
	"errors"
	"flag"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/yaml"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

func TestMain(m *testing.M) {
	if flag.Set("rapid.seed", "1") != nil || flag.Set("rapid.nofailfile", "true") != nil {
		os.Exit(2)
	}
	os.Exit(m.Run())
}

var (
	// yamlLookalikes are valid in a label, and mean something else as bare YAML.
	yamlLookalikes = rapid.SampledFrom([]string{"no", "on", "y", "null", "true", "1e3", "0x1F", "0o7", "010", "1_000", "1.10", "2026-01-02", "NaN"})
	labelText      = rapid.OneOf(yamlLookalikes, rapid.StringMatching(`[a-z0-9]([a-zA-Z0-9_.-]{0,8}[a-z0-9])?`))
	awkwardText    = rapid.Custom(func(t *rapid.T) string {
		pieces := rapid.SampledFrom([]string{
			"'", `"`, "`echo x`", "$(echo x)", "$HOME", `\`, ";", ",", "=", ": ", " #", "- ", "{{", "}", "*", "&a", "!", "%s", "|", "\n", " ", "é", "x",
		})
		return strings.Join(rapid.SliceOfN(pieces, 1, 6).Draw(t, "pieces"), "")
	})
)

// registration reads back the labels and taints with which a kubelet would register.
func registration(t tester, family v1alpha1.BootstrapFamily, data []byte) (labels, taints []string) {
	switch family {
	case v1alpha1.FamilyKubeadm:
		var config joinConfiguration
		check(t, yaml.UnmarshalStrict(readCloudConfig(t, data).content(kubeadmConfigPath), &config))
		return strings.Split(config.NodeRegistration.KubeletExtraArgs[1].Value, ","), join{taints: config.NodeRegistration.Taints}.taintList()
	case v1alpha1.FamilyTalos:
		var config talosFields
		check(t, yaml.Unmarshal(data, &config))
		kubelet := config.Machine.Kubelet
		return strings.Split(kubelet.ExtraArgs["node-labels"], ",")[1:], join{taints: kubelet.ExtraConfig.RegisterWithTaints}.taintList()
	default:
		var config agentConfig
		check(t, yaml.UnmarshalStrict([]byte(readCloudConfig(t, data).Files[0].Content), &config))
		return config.Labels, config.Taints
	}
}

func TestEveryFamilyRegistersAllTaintsAndOnlyTheLabelsAKubeletMaySet(t *testing.T) {
	wantLabels := []string{"karpenter.sh/do-not-sync-taints=true", "karpenter.sh/nodepool=web", "node.kubernetes.io/instance-type=4-16", "public=no"}
	wantTaints := []string{"team=1e3:NoSchedule", "node.cilium.io/agent-not-ready:NoExecute", "karpenter.sh/unregistered:NoExecute"}
	for _, family := range append(cloudInitFamilies, v1alpha1.FamilyTalos) {
		labels, taints := registration(t, family, mustRender(t, family, fullJoin(t, family)))
		if diff := cmp.Diff(wantLabels, labels) + cmp.Diff(wantTaints, taints); diff != "" {
			t.Errorf("%s: %s", family, diff)
		}
	}
}

func TestTaintsAreToldApartByKeyAndEffect(t *testing.T) {
	claim := &karpv1.NodeClaim{Spec: karpv1.NodeClaimSpec{
		Taints:        []corev1.Taint{{Key: "a", Effect: "NoSchedule"}, {Key: "a", Effect: "NoExecute"}},
		StartupTaints: []corev1.Taint{{Key: "a", Value: "again", Effect: "NoSchedule"}, karpv1.UnregisteredNoExecuteTaint},
	}}
	taints, err := allTaints(claim)
	check(t, err)
	if diff := cmp.Diff([]string{"a:NoSchedule", "a:NoExecute", "karpenter.sh/unregistered:NoExecute"}, join{taints: taints}.taintList()); diff != "" {
		t.Error(diff)
	}
}

func TestLabelsAndTaintsArriveUnchangedOrAreRefused(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		family := rapid.SampledFrom(append(cloudInitFamilies, v1alpha1.FamilyTalos)).Draw(t, "family")
		texts := rapid.SliceOfN(labelText, 4, 4).Draw(t, "texts")
		spoiled := rapid.Bool().Draw(t, "spoiled")
		if spoiled {
			texts[rapid.IntRange(0, 3).Draw(t, "which")] += awkwardText.Draw(t, "awkward")
		}
		claim := &karpv1.NodeClaim{Spec: karpv1.NodeClaimSpec{Taints: []corev1.Taint{{Key: texts[2], Value: texts[3], Effect: "NoSchedule"}}}}
		claim.Labels = map[string]string{texts[0]: texts[1]}
		drawn, err := newJoin(&v1alpha1.OxideNodeClassSpec{}, claim, Node{})
		if _, refused := errors.AsType[*InvalidError](err); refused && spoiled {
			return
		}
		check(t, err)

		j := fullJoin(t, family)
		j.labels, j.taints = drawn.labels, drawn.taints
		labels, taints := registration(t, family, mustRender(t, family, j))
		if len(labels) != 2 || !slices.Contains(labels, texts[0]+"="+texts[1]) || len(taints) != 2 || taints[0] != texts[2]+"="+texts[3]+":NoSchedule" {
			t.Fatalf("%q became the labels %q and the taints %q", texts, labels, taints)
		}
	})
}

func TestOtherTextStaysTextInTheCloudConfig(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.OneOf(awkwardText, yamlLookalikes).Draw(t, "text")
		j := fullJoin(t, v1alpha1.FamilyK3s)
		j.nodeName, j.endpoint, j.sshKeys = text, text, []string{text}
		j.disks = []disk{{Serial: text, Filesystem: "ext4", MountPath: text}}
		config := readCloudConfig(t, mustRender(t, v1alpha1.FamilyK3s, j))

		var agent agentConfig
		check(t, yaml.UnmarshalStrict([]byte(config.Files[0].Content), &agent))
		got := []command{agent.NodeName, agent.Server, config.SSHKeys[0], config.Bootcmd[2]}
		if diff := cmp.Diff([]command{text, text, text, []any{"mount_disk", text, "ext4", text}}, got); diff != "" {
			t.Fatal(diff)
		}
	})
}

func TestTemplateHelpersKeepTextAsText(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := awkwardText.Draw(t, "text")
		shell := mustRender(t, v1alpha1.FamilyCustom, join{nodeName: text, base: []byte(`printf '<%s>' {{ shellQuote .NodeName }}`)})
		if out, err := exec.Command("/bin/sh", "-c", string(shell)).CombinedOutput(); err != nil || string(out) != "<"+text+">" {
			t.Fatalf("%s printed %q (%v)", shell, out, err)
		}

		var got map[string]string
		config := mustRender(t, v1alpha1.FamilyCustom, join{nodeName: text, base: []byte("#cloud-config\nname: {{ toJSON .NodeName }}\n")})
		check(t, yaml.UnmarshalStrict(config, &got))
		if !maps.Equal(got, map[string]string{"name": text}) {
			t.Fatalf("%s reads as %q", config, got)
		}
	})
}
