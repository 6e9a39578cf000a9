package bootstrap

import (
	"bytes"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	kubeletv1beta1 "k8s.io/kubelet/config/v1beta1"
	"sigs.k8s.io/yaml"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

var update = flag.Bool("update", false, "rewrite the golden files")

var cloudInitFamilies = []v1alpha1.BootstrapFamily{v1alpha1.FamilyKubeadm, v1alpha1.FamilyRKE2, v1alpha1.FamilyK3s}

func goldenName(family v1alpha1.BootstrapFamily) string {
	return strings.ToLower(string(family)) + ".golden"
}

func golden(t *testing.T, family v1alpha1.BootstrapFamily) []byte {
	t.Helper()
	return testdata(t, goldenName(family))
}

func TestGoldenFiles(t *testing.T) {
	for family := range families {
		t.Run(string(family), func(t *testing.T) {
			got := mustRender(t, family, fullJoin(t, family))
			if *update {
				check(t, os.WriteFile(filepath.Join("testdata", goldenName(family)), got, 0o644))
			}
			if diff := cmp.Diff(string(golden(t, family)), string(got)); diff != "" {
				t.Errorf("if this change is meant, run with -update (-golden +rendered):\n%s", diff)
			}
		})
	}
}

// judge runs a checker on good, which must pass, and on bad, which shows that the checker looks.
func judge(t *testing.T, good, bad []byte, name string, args ...string) {
	t.Helper()
	path := program(t, name)
	if out, err := exec.Command(path, append(args, tempFile(t, good))...).CombinedOutput(); err != nil {
		t.Errorf("%s: %v\n%s", name, err, out)
	}
	if exec.Command(path, append(args, tempFile(t, bad))...).Run() == nil {
		t.Errorf("%s accepts a file that was broken on purpose", name)
	}
}

func TestCloudInitAcceptsTheGoldenFiles(t *testing.T) {
	for _, family := range cloudInitFamilies {
		data := golden(t, family)
		judge(t, data, bytes.Replace(data, []byte("  path:"), []byte("  pth:"), 1), "cloud-init", "schema", "--config-file")
	}
}

func TestKubeadmAcceptsTheJoinConfiguration(t *testing.T) {
	config := readCloudConfig(t, golden(t, v1alpha1.FamilyKubeadm))
	// kubeadm checks that the discovery file exists.
	discovery := tempFile(t, config.content(kubeadmDiscoveryPath))
	data := bytes.ReplaceAll(config.content(kubeadmConfigPath), []byte(kubeadmDiscoveryPath), []byte(discovery))
	judge(t, data, bytes.Replace(data, []byte("taints:"), []byte("taint:"), 1), "kubeadm", "config", "validate", "--config")
}

func TestShellcheckAcceptsEveryScript(t *testing.T) {
	scripts := []string{string(golden(t, v1alpha1.FamilyCustom))}
	for _, family := range cloudInitFamilies {
		config := readCloudConfig(t, golden(t, family))
		scripts = append(scripts, script(config.Bootcmd), script(config.Commands), string(config.content(configDirectory+"/join.sh")))
	}
	for _, text := range scripts {
		judge(t, []byte(text), []byte(text+"rm $1\n"), "shellcheck")
	}
}

func TestKubeletPatchUsesOnlyTheKubeletsOwnFields(t *testing.T) {
	patch := readCloudConfig(t, golden(t, v1alpha1.FamilyKubeadm)).content(kubeadmPatches + "/kubeletconfiguration0+merge.yaml")
	var config kubeletv1beta1.KubeletConfiguration
	check(t, yaml.UnmarshalStrict(patch, &config))
	if config.MaxPods != 64 || config.KubeReserved["memory"] != "1Gi" || config.EvictionSoftGracePeriod["memory.available"] != "1m30s" {
		t.Errorf("the kubelet would read %+v", config)
	}
}

func TestEveryKubeletSettingHasAFlag(t *testing.T) {
	flags := kubeletFlags(fullJoin(t, v1alpha1.FamilyK3s).kubelet)
	if want := reflect.TypeFor[v1alpha1.Kubelet]().NumField(); len(flags) != want {
		t.Errorf("%d settings give the %d flags %v", want, len(flags), flags)
	}
}
