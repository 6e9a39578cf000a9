package bootstrap

import (
	"bytes"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

const ephemeralVolume = "---\napiVersion: v1alpha1\nkind: VolumeConfig\nname: EPHEMERAL\n"

func TestADataDiskMergesIntoTheConfigsOwnVolume(t *testing.T) {
	const provisioning = `provisioning: {diskSelector: {match: 'disk.serial == "data2-0a1b2c3d-web-x"'}, grow: true, minSize: 512MiB}` + "\n"
	for name, test := range map[string]struct{ given, kept string }{
		"as Talos 1.14 generates it": {"mount: {secure: true}\n", "mount: {secure: true}\n"},
		"sized for the system disk":  {"provisioning: {maxSize: 20GiB, grow: false}\nencryption: {provider: luks2}\n", "encryption: {provider: luks2}\n"},
		"with an empty selector":     {"provisioning: {diskSelector: {}}\n", ""},
		"with a bare key":            {"provisioning:\n", ""},
	} {
		j := fullJoin(t, v1alpha1.FamilyTalos)
		j.base = append(testdata(t, "talos-documents.yaml"), ephemeralVolume+test.given...)
		volumes := slices.DeleteFunc(strings.Split(string(mustRender(t, v1alpha1.FamilyTalos, j)), "---\n"), func(d string) bool { return !strings.Contains(d, "EPHEMERAL") })
		var got, want map[string]any
		check(t, yaml.UnmarshalStrict([]byte(volumes[0]), &got))
		check(t, yaml.Unmarshal([]byte(ephemeralVolume+provisioning+test.kept), &want))
		if diff := cmp.Diff(want, got); diff != "" || len(volumes) != 1 {
			t.Errorf("%s: %d volumes, and the first differs: %s", name, len(volumes), diff)
		}
	}
}

func TestTalosctlAcceptsWhatWeMakeOfItsConfig(t *testing.T) {
	generate := exec.Command(program(t, "talosctl"), "gen", "config", "demo", "https://talos.example:6443", "--output-types", "worker", "--output", "-")
	generate.Env = []string{"HOME=" + t.TempDir()}
	generated, err := generate.Output()
	check(t, err)
	for name, change := range map[string]func(*join){
		"as generated":            func(*join) {},
		"another endpoint and CA": func(j *join) { j.server = server{endpoint: "https://other.example:6443", ca: testdata(t, "ca.crt")} },
		"its own EPHEMERAL": func(j *join) {
			if !bytes.Contains(generated, []byte("\nname: EPHEMERAL")) {
				j.base = slices.Concat(generated, []byte(ephemeralVolume+"provisioning: {maxSize: 100MiB}\nencryption: {provider: luks2, keys: [{slot: 0, nodeID: {}}]}\n"))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			j := fullJoin(t, v1alpha1.FamilyTalos)
			j.base = generated
			change(&j)
			config := mustRender(t, v1alpha1.FamilyTalos, j)
			judge(t, config, bytes.Replace(config, []byte("disk.serial"), []byte("disk.cereal"), 1), "talosctl", "validate", "--strict", "--mode", "cloud", "--config")
		})
	}
}
