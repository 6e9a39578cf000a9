package bootstrap

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/yaml"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

const (
	testKey   = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIHKZxJqhwh4Qm1NaMbcvLs3mQ/HnmyKtVGvHpYSNosrb"
	testToken = "abcdef.0123456789abcdef"
)

// tester is what testing.T and rapid.T have in common.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
}

func check(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func testdata(t tester, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name))
	check(t, err)
	return data
}

func testClaim() *karpv1.NodeClaim {
	return &karpv1.NodeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: "web-x7k2p", UID: "7d1c5a0e-1111-4222-8333-444455556666", Labels: map[string]string{
			"karpenter.sh/nodepool":               "web",
			"node-role.kubernetes.io/web":         "",
			"node-restriction.kubernetes.io/tier": "gold",
			"public":                              "no",
		}},
		Spec: karpv1.NodeClaimSpec{
			Taints:        []corev1.Taint{{Key: "team", Value: "1e3", Effect: corev1.TaintEffectNoSchedule}},
			StartupTaints: []corev1.Taint{{Key: "node.cilium.io/agent-not-ready", Effect: corev1.TaintEffectNoExecute}},
		},
	}
}

// fullJoin sets every setting that the family takes.
func fullJoin(t tester, family v1alpha1.BootstrapFamily) join {
	t.Helper()
	spec := &v1alpha1.OxideNodeClassSpec{
		SSHKeys: []v1alpha1.SSHKey{{Name: "by-name"}, {PublicKey: testKey + " ops\n"}},
		DataDisks: []v1alpha1.DataDisk{
			{Name: "cache", MountPath: "/var/mnt/cache", Filesystem: v1alpha1.FilesystemXFS},
			{Name: "raw"},
			{Name: "kubelet", KubeletStorage: true},
		},
	}
	j, err := newJoin(spec, testClaim(), Node{
		Name:        "web-x7k2p-0a1b2c3d",
		Labels:      map[string]string{corev1.LabelInstanceTypeStable: "4-16"},
		DiskSerials: []string{"data0-0a1b2c3d-web-x", "data1-0a1b2c3d-web-x", "data2-0a1b2c3d-web-x"},
		Kubelet: v1alpha1.Kubelet{
			MaxPods:                     new(int32(64)),
			PodsPerCore:                 new(int32(20)),
			KubeReserved:                corev1.ResourceList{"cpu": resource.MustParse("80m"), "memory": resource.MustParse("1Gi")},
			SystemReserved:              corev1.ResourceList{"memory": resource.MustParse("100Mi")},
			EvictionHard:                map[string]v1alpha1.Threshold{"memory.available": "100Mi", "nodefs.available": "10%"},
			EvictionSoft:                map[string]v1alpha1.Threshold{"memory.available": "500Mi"},
			EvictionSoftGracePeriod:     map[string]metav1.Duration{"memory.available": {Duration: 90 * time.Second}},
			EvictionMaxPodGracePeriod:   new(int32(60)),
			ClusterDNS:                  []string{"10.96.0.10", "fd00::10"},
			ImageGCHighThresholdPercent: new(int32(70)),
			ImageGCLowThresholdPercent:  new(int32(0)),
			CPUCFSQuota:                 new(false),
		},
	})
	check(t, err)
	j.token, j.server = testToken, server{endpoint: "https://api.example:6443", ca: testdata(t, "ca.crt")}
	switch family {
	case v1alpha1.FamilyRKE2:
		j.endpoint = withPort(j.endpoint, rke2SupervisorPort)
	case v1alpha1.FamilyTalos:
		j.base, j.sshKeys, j.server = testdata(t, "talos-worker.yaml"), nil, server{}
	case v1alpha1.FamilyCustom:
		j.base = testdata(t, "custom.tmpl")
	}
	return j
}

// talosFields are the fields of a machine config's main document that we write.
type talosFields struct {
	Machine struct {
		Kubelet struct {
			ExtraArgs   map[string]string
			ExtraConfig talosKubelet
		}
	}
	Cluster struct {
		Token        string
		ControlPlane struct{ Endpoint string }
		CA           struct {
			Certificate []byte `json:"crt"`
		}
	}
}

func mustRender(t tester, family v1alpha1.BootstrapFamily, j join) []byte {
	t.Helper()
	data, err := render(family, j, 0)
	check(t, err)
	return data
}

func readCloudConfig(t tester, data []byte) cloudConfig {
	t.Helper()
	var config cloudConfig
	check(t, yaml.UnmarshalStrict(data, &config))
	return config
}

func (c cloudConfig) content(path string) []byte {
	for _, f := range c.Files {
		if f.Path == path {
			return []byte(f.Content)
		}
	}
	return nil
}

// script turns commands into shell as cloud-init does.
func script(commands []command) string {
	lines := []string{"#!/bin/sh"}
	for _, c := range commands {
		words, isList := c.([]any)
		if !isList {
			lines = append(lines, c.(string))
			continue
		}
		line := ""
		for _, word := range words {
			line += "'" + strings.ReplaceAll(word.(string), "'", `'\''`) + "' "
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "\n") + "\n"
}

func wantInvalid(t *testing.T, err error, reason, message string) {
	t.Helper()
	got, ok := errors.AsType[*InvalidError](err)
	if !ok || got.Reason != reason || !strings.Contains(got.Message, message) {
		t.Fatalf("got %#v, want %s with %q", err, reason, message)
	}
	if strings.Contains(got.Message, "hunter2") {
		t.Errorf("the message quotes a secret: %s", got.Message)
	}
}

// program finds another project's program in bin/ or on the PATH. CI must have them all.
func program(t *testing.T, name string) string {
	t.Helper()
	for _, candidate := range []string{filepath.Join("../../../../bin", name), name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	if os.Getenv("CI") == "true" {
		t.Fatalf("%s is not installed", name)
	}
	t.Skipf("%s is not installed", name)
	return ""
}

func tempFile(t *testing.T, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	check(t, os.WriteFile(path, content, 0o600))
	return path
}
