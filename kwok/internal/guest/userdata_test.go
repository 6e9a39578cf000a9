package guest

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

const instanceID = "7a3c0f0e-0000-4000-8000-000000000001"

func newInstance(userData string) rack.Instance {
	return rack.Instance{
		ID: instanceID, Hostname: "host", CPUs: 2, Memory: 8 * rack.GiB, UserData: userData,
		Disks: []rack.Disk{{Name: "boot", Size: 41 * rack.GiB}, {Name: "data-0123456789abcdefghij", Size: 100 * rack.GiB}},
	}
}

// start returns what a guest would ask of the cluster, and its console.
func start(t *testing.T, userData string) (request *joinRequest, console string, err error) {
	instance := newInstance(userData)
	request, err = newMachine(instance, func(line string) { console += line + "\n" }).readUserData(t.Context())
	if err == nil {
		err = request.kubelet.validate(instance)
	}
	return request, console, err
}

func k3sScript(settings string) string {
	return "#!/bin/sh\ncat >/etc/rancher/k3s/config.yaml <<'END'\nserver: https://server:6443\ntoken: secret\n" + settings +
		"\nEND\nsystemctl enable --now k3s-agent\n"
}

const kubeadmCloudConfig = `#cloud-config
bootcmd:
- [mount_disk, data-0123456789abcde, ext4, /data]
- [move_to_disk, /data, /var/lib/kubelet]
write_files:
- path: /etc/join.yaml
  content: |
    apiVersion: kubeadm.k8s.io/v1beta4
    kind: JoinConfiguration
    discovery: {bootstrapToken: {apiServerEndpoint: "server:6443", token: secret, caCertHashes: ["sha256:00"]}}
    nodeRegistration:
      name: node
      taints: [{key: k, value: v, effect: NoSchedule}]
      kubeletExtraArgs: [{name: node-labels, value: a=b}, {name: cloud-provider, value: external}]
    patches: {directory: /etc/patches}
- {path: /etc/patches/kubeletconfiguration0+merge.yaml, content: "maxPods: 50"}
- {path: /etc/systemd/system/join.service, content: "ExecStart=/bin/sh /etc/join.sh"}
- path: /etc/join.sh
  content: |
    set -e
    cloud-init status
    echo "providerID: oxide://$(cat /var/lib/cloud/data/instance-id)" >/etc/patches/kubeletconfiguration1+merge.yaml
    kubeadm join --config /etc/join.yaml
runcmd:
- [systemctl, start, --no-block, join.service]
`

const rke2CloudConfig = `#cloud-config
write_files:
- path: /etc/rancher/rke2/config.yaml
  content: "{node-label: [a=b], node-name: replaced, server: 'https://server:6443'}"
- path: /etc/rancher/rke2/config.yaml.d/50.yaml
  content: |
    token: K10ff::node:secret
    node-name: node
    node-label+: []
    node-taint+: k=v:NoSchedule
    kubelet-arg+: [cloud-provider=external, max-pods=50, v=2]
runcmd: [systemctl enable --now rke2-agent.service]
`

const talosConfig = `version: v1alpha1
machine:
  type: worker
  kubelet:
    extraArgs: {cloud-provider: external, node-labels: a=b}
    extraConfig: {maxPods: 50, registerWithTaints: [{key: k, value: v, effect: NoSchedule}]}
cluster: {token: secret, controlPlane: {endpoint: "https://server:6443"}, ca: {crt: Q0E=}}
---
{apiVersion: v1alpha1, kind: VolumeConfig, name: EPHEMERAL, provisioning: {diskSelector: {match: 'disk.serial == "data-0123456789abcde"'}}}
`

// talosDocuments is in the form of Talos 1.14.
const talosDocuments = `version: v1alpha1
machine: {type: worker}
cluster: {token: secret}
---
{apiVersion: v1alpha1, kind: KubeClusterConfig, endpoint: "https://server:6443"}
---
{apiVersion: v1alpha1, kind: KubeAPIServerCAConfig, acceptedCAs: [CA]}
---
# Nothing.
---
{apiVersion: v1alpha1, kind: ExtensionServiceConfig, name: other, config: [of another shape]}
---
apiVersion: v1alpha1
kind: KubeletConfig
extraArgs: {cloud-provider: external, node-labels: [a=b], rotate-server-certificates: true}
config: {maxPods: 50, registerWithTaints: [{key: k, value: v, effect: NoSchedule}]}
`

func TestEachFamilyRegistersWhatItsUserDataSays(t *testing.T) {
	for family, test := range map[string]struct{ userData, name, providerID, disk string }{
		"kubeadm": {kubeadmCloudConfig, "node", "oxide://" + instanceID, "100Gi"},
		"rke2":    {rke2CloudConfig, "node", "", "0"},
		"k3s":     {k3sScript("node-label: a=b\nnode-taint: [k=v:NoSchedule]\nkubelet-arg: [--cloud-provider=external, max-pods=50]"), "host", "", "0"},
		"talos":   {talosConfig, "host", "", "100Gi"},
		"talos14": {talosDocuments, "host", "", "0"},
	} {
		t.Run(family, func(t *testing.T) {
			request, console, err := start(t, test.userData)
			if err != nil {
				t.Fatalf("%v\n%s", err, console)
			}
			node := newNode(request.kubelet, newInstance(""), "v1")
			got := []string{request.server, request.token, node.Name, node.Status.Capacity.Pods().String(), request.kubelet.disk.Size.String()}
			if diff := cmp.Diff([]string{"https://server:6443", "secret", test.name, "50", test.disk}, got); diff != "" {
				t.Error(diff)
			}
			labels := map[string]string{"a": "b", "kubernetes.io/hostname": test.name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
			spec := corev1.NodeSpec{ProviderID: test.providerID, Taints: []corev1.Taint{
				{Key: "k", Value: "v", Effect: "NoSchedule"},
				{Key: "node.cloudprovider.kubernetes.io/uninitialized", Value: "true", Effect: "NoSchedule"},
			}}
			if diff := cmp.Diff(labels, node.Labels) + cmp.Diff(spec, node.Spec); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestTalosTrustsItsCAAndReservesMemoryInEitherForm(t *testing.T) {
	for _, config := range []string{talosConfig, talosDocuments} {
		request, _, err := start(t, config)
		if err != nil {
			t.Fatal(err)
		}
		if ca, reserved := string(request.ca), request.kubelet.SystemReserved["memory"]; ca != "CA" || reserved != "384Mi" {
			t.Errorf("the CA is %q, and %q is reserved", ca, reserved)
		}
	}
}

func TestTalosRefusesASettingInTwoPlaces(t *testing.T) {
	for document, message := range map[string]string{
		"kind: KubeletConfig":                   "also set",
		"kind: KubeClusterConfig":               "also set",
		"kind: KubeAPIServerCAConfig":           "also set",
		"{kind: VolumeConfig, name: EPHEMERAL}": "twice",
	} {
		if _, _, err := start(t, talosConfig+"---\n"+document); err == nil || !strings.Contains(err.Error(), message) {
			t.Errorf("%s: got %v, want %q", document, err, message)
		}
	}
}

func TestScriptWithoutAnInterpreterStopsTheJoin(t *testing.T) {
	userData := strings.Replace(multipart("echo hello", "", kubeadmCloudConfig), "--b\r\n", "--b\r\nContent-Type: text/x-shellscript\r\n", 1)
	if _, console, err := start(t, userData); err == nil || !strings.Contains(console, "exec format error") {
		t.Errorf("got %v\n%s", err, console)
	}
}

func TestRefusesWhatAKubeletWould(t *testing.T) {
	for settings, message := range map[string]string{
		"node-label: node-role.kubernetes.io/worker=": "reserved for Kubernetes",
		"node-label: a=not valid":                     "Invalid value",
		"node-taint: no-effect":                       "invalid taint spec",
		"kubelet-arg: cloud-provider=oxide":           "unknown cloud provider",
		"kubelet-arg: max-pods=many":                  "max-pods",
		"kubelet-arg: kube-reserved=gpu=1":            "cannot reserve",
		"kubelet-arg: kube-reserved=memory=8Gi":       "more memory is reserved",
		"kubelet-arg: eviction-hard=memory.free<1Gi":  "invalid eviction threshold",
		"kubelet-arg: eviction-soft=pid.available<5%": "no grace period",
		"kubelet-arg: image-gc-high-threshold=50":     "must be less than",
		"node-label: [unclosed":                       "not valid YAML",
	} {
		if _, _, err := start(t, k3sScript(settings)); err == nil || !strings.Contains(err.Error(), message) {
			t.Errorf("%s: got %v, want %q", settings, err, message)
		}
	}
}

func multipart(first, mergeType, last string) string {
	return fmt.Sprintf("MIME-Version: 1.0\r\nContent-Type: multipart/mixed; boundary=b\r\n\r\n"+
		"--b\r\nContent-Transfer-Encoding: base64\r\n\r\n%s\r\n--b\r\nContent-Type: text/cloud-config\r\nMerge-Type: %s\r\n\r\n%s\r\n--b--\r\n",
		base64.StdEncoding.EncodeToString([]byte(first)), mergeType, last)
}

func TestUsersOwnStepsDecideWhetherTheJoinRuns(t *testing.T) {
	const keep, replace = "list(append)+dict(recurse_list)", ""
	for name, test := range map[string]struct {
		own, mergeType string
		joins          bool
	}{
		"a script that succeeds":        {"#!/bin/sh\necho hello", keep, true},
		"a script that fails":           {"#!/bin/sh\nexit 3", keep, false},
		"a script that does not parse":  {"#!/bin/sh\nif", keep, false},
		"a failed runcmd":               {"#cloud-config\nruncmd: [exit 1]", keep, false},
		"a runcmd that the merge drops": {"#cloud-config\nruncmd: [exit 1]", replace, true},
		"a failure that a VM might not have": {
			"#!/bin/bash\nset -e\n[ \"$(uname)\" = Linux ]", keep, true,
		},
		"a script that never ends": {"#!/bin/sh\nwhile true; do sleep 1; done", keep, true},
		"another language":         {"#!/usr/bin/python3\nprint((1))", keep, true},
	} {
		if _, console, err := start(t, multipart(test.own, test.mergeType, kubeadmCloudConfig)); (err == nil) != test.joins {
			t.Errorf("%s: got %v\n%s", name, err, console)
		}
	}
}

func TestScriptsNeverTouchTheHost(t *testing.T) {
	dir := t.TempDir()
	existing := filepath.Join(dir, "existing")
	if err := os.WriteFile(existing, []byte("host's text"), 0o600); err != nil {
		t.Fatal(err)
	}
	_, console, _ := start(t, fmt.Sprintf("#!/bin/sh\ncat %[1]s; rm %[1]s; echo x >%[2]s/written; /usr/bin/touch %[2]s/touched; echo done", existing, dir))
	if entries, _ := os.ReadDir(dir); len(entries) != 1 || entries[0].Name() != "existing" || console != "done\n" {
		t.Errorf("the directory holds %v, and the console %q", entries, console)
	}
}
