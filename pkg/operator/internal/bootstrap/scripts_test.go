package bootstrap

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

const testInstanceID = "11111111-2222-4333-8444-555555555555"

// guest is a directory that stands for a node's root. Its PATH holds a few harmless programs,
// and stand-ins for all others.
type guest struct {
	t    *testing.T
	root string
}

func newGuest(t *testing.T) guest {
	g := guest{t: t, root: t.TempDir()}
	g.write("/var/lib/cloud/data/instance-id", testInstanceID+"\n")
	for _, name := range []string{"kubeadm", "mount", "mkfs.ext4", "mkfs.xfs"} {
		g.standIn(name, "record")
	}
	g.standIn("systemctl", `[ "$2" != is-active ] || { [ "$3" = containerd ]; exit; }; record`)
	for _, name := range []string{"cloud-init", "udevadm", "sleep"} {
		g.standIn(name, "true")
	}
	g.standIn("mountpoint", "false")
	g.standIn("blkid", "exit 2")
	g.standIn("lsblk", `case $2 in
NAME,SERIAL) printf '%s\n' 'nvme0 data2-0a1b2c3d-web-x' 'nvme1 boot-0a1b2c3d-web-x7' 'nvme2 data0-0a1b2c3d-web-x' 'nvme3 data1-0a1b2c3d-web-x' vda ;;
*) cat "$ROOT/volumes-$5" 2>/dev/null ;;
esac`)
	for _, name := range []string{"awk", "cat", "cp", "mkdir", "mv", "seq"} {
		path, err := exec.LookPath(name)
		check(t, err)
		check(t, os.Symlink(path, g.root+"/bin/"+name))
	}
	return g
}

func (g guest) write(path, content string) {
	check(g.t, os.MkdirAll(filepath.Dir(g.root+path), 0o700))
	check(g.t, os.WriteFile(g.root+path, []byte(content), 0o700))
}

func (g guest) read(path string) string {
	content, _ := os.ReadFile(g.root + path)
	return strings.ReplaceAll(string(content), g.root, "")
}

// standIn makes a program. In its body, record notes the call.
func (g guest) standIn(name, body string) {
	g.write("/bin/"+name, "#!/bin/sh\ncall=\""+name+" $*\"\nrecord() { printf '%s\\n' \"$call\" >>\"$ROOT/calls\"; }\n"+body+"\n")
}

var absolutePath = regexp.MustCompile(`([ >'])/(etc|var)/`)

// run moves a script's paths under the root, runs it, and returns the calls that it made.
func (g guest) run(text string) (calls []string, output string, err error) {
	shell := exec.Command("/bin/sh", "-c", absolutePath.ReplaceAllString(text, "${1}"+g.root+"/${2}/"))
	shell.Dir, shell.Env = g.root, []string{"PATH=" + g.root + "/bin", "ROOT=" + g.root}
	out, err := shell.CombinedOutput()
	for line := range strings.Lines(g.read("/calls")) {
		calls = append(calls, strings.TrimSpace(line))
	}
	return calls, string(out), err
}

func (g guest) join(family v1alpha1.BootstrapFamily) (calls []string, output string, err error) {
	config := readCloudConfig(g.t, mustRender(g.t, family, fullJoin(g.t, family)))
	for _, f := range config.Files {
		g.write(f.Path, f.Content)
	}
	return g.run(string(config.content(configDirectory + "/join.sh")))
}

func TestJoinScriptSetsTheProviderIDAndJoins(t *testing.T) {
	agentFile := "kubelet-arg+: ['provider-id=oxide://" + testInstanceID + "']\n"
	for family, want := range map[v1alpha1.BootstrapFamily]struct {
		path, content string
		calls         []string
	}{
		v1alpha1.FamilyKubeadm: {
			kubeadmPatches + "/kubeletconfiguration1+merge.yaml", "providerID: oxide://" + testInstanceID + "\n",
			[]string{"systemctl enable kubelet", "kubeadm join --config /etc/karpenter-oxide/kubeadm.yaml"},
		},
		v1alpha1.FamilyRKE2: {"/etc/rancher/rke2/config.yaml.d/51-karpenter-provider-id.yaml", agentFile, []string{"systemctl enable --now rke2-agent"}},
		v1alpha1.FamilyK3s:  {"/etc/rancher/k3s/config.yaml.d/51-karpenter-provider-id.yaml", agentFile, []string{"systemctl enable --now k3s-agent"}},
	} {
		t.Run(string(family), func(t *testing.T) {
			g := newGuest(t)
			calls, output, err := g.join(family)
			if diff := cmp.Diff(want.calls, calls); err != nil || diff != "" {
				t.Errorf("%v\n%s%s", err, output, diff)
			}
			if got := g.read(want.path); got != want.content {
				t.Errorf("%s holds %q", want.path, got)
			}
		})
	}
}

func TestJoinWaitsOnCloudInitsVerdict(t *testing.T) {
	for status, joins := range map[string]bool{"0": true, "1": false, "2": true, "127": false} {
		g := newGuest(t)
		g.standIn("cloud-init", "exit "+status)
		calls, output, err := g.join(v1alpha1.FamilyKubeadm)
		if (err == nil) != joins || (len(calls) > 0) != joins || strings.Contains(output, "not joining") == joins {
			t.Errorf("status %s: error %v, calls %q, output %q", status, err, calls, output)
		}
	}
}

func (g guest) boot(disks ...disk) (calls []string, output string, err error) {
	j := fullJoin(g.t, v1alpha1.FamilyK3s)
	j.disks = disks
	return g.run(script(readCloudConfig(g.t, mustRender(g.t, v1alpha1.FamilyK3s, j)).Bootcmd))
}

func TestDisksAreFoundBySerialAndFormattedOnlyWhenBlank(t *testing.T) {
	const serial = "data0-0a1b2c3d-web-x"
	for name, test := range map[string]struct {
		serial, filesystem, probe, volumes, failure string
		want                                        []string
	}{
		"blank, as ext4":     {serial: serial, filesystem: "ext4", probe: "2", want: []string{"mkfs.ext4 -q -E nodiscard nvme2", "mount nvme2 /var/data"}},
		"blank, as xfs":      {serial: serial, filesystem: "xfs", probe: "2", want: []string{"mkfs.xfs -q -K nvme2", "mount nvme2 /var/data"}},
		"with a file system": {serial: serial, filesystem: "ext4", probe: "0", volumes: "nvme2 xfs\n", want: []string{"mount nvme2 /var/data"}},
		"partitioned":        {serial: serial, filesystem: "ext4", probe: "0", volumes: "nvme2p2 vfat\nnvme2p1 ext4\nnvme2\n", want: []string{"mount nvme2p1 /var/data"}},
		"unreadable":         {serial: serial, filesystem: "ext4", probe: "4", failure: "cannot probe nvme2"},
		"missing":            {serial: "data0", filesystem: "ext4", probe: "2", failure: "no disk has the serial data0"},
	} {
		t.Run(name, func(t *testing.T) {
			g := newGuest(t)
			g.standIn("blkid", "exit "+test.probe)
			g.write("/volumes-nvme2", test.volumes)
			calls, output, err := g.boot(disk{Serial: test.serial, Filesystem: test.filesystem, MountPath: "/var/data"})
			if diff := cmp.Diff(test.want, calls); diff != "" || (err != nil) != (test.failure != "") || !strings.Contains(output, test.failure) {
				t.Errorf("%v\n%s%s", err, output, diff)
			}
		})
	}
}

func TestANodeWithVolumesNamesEachDiskBySerial(t *testing.T) {
	for _, family := range cloudInitFamilies {
		for volumes, want := range map[bool][]string{
			false: nil,
			true:  {"mkdir -p /dev/oxide", "ln -sf nvme0 /dev/oxide/boot-0a1b2c3d-db", "ln -sf nvme2 /dev/oxide/vol-0a1b2c3d-default"},
		} {
			g, j := newGuest(t), fullJoin(t, family)
			check(t, os.Remove(g.root+"/bin/mkdir"))
			g.standIn("mkdir", "record")
			g.standIn("ln", "record")
			g.standIn("lsblk", `printf '%s\n' 'nvme0 boot-0a1b2c3d-db' vda 'sda ../sdb' 'nvme2 vol-0a1b2c3d-default'`)
			j.disks, j.volumes, j.userData = nil, volumes, nil
			calls, output, err := g.run(script(readCloudConfig(t, mustRender(t, family, j)).Bootcmd))
			if diff := cmp.Diff(want, calls); err != nil || diff != "" {
				t.Errorf("%s: %v\n%s%s", family, err, output, diff)
			}
		}
	}
}

func TestKubeletDiskKeepsTheImagesData(t *testing.T) {
	g := newGuest(t)
	g.write("/var/lib/rancher/images.tar", "preloaded")
	storage := disk{Serial: "data2-0a1b2c3d-web-x", Filesystem: "ext4", MountPath: "/var/d", KubeletStorage: true}
	calls, output, err := g.boot(storage)
	want := []string{
		"mkfs.ext4 -q -E nodiscard nvme0", "mount nvme0 /var/d", "systemctl stop containerd",
		"mount --bind /var/d/var/lib/kubelet /var/lib/kubelet", "mount --bind /var/d/var/log/pods /var/log/pods",
		"mount --bind /var/d/var/lib/rancher /var/lib/rancher", "systemctl --no-block start containerd",
	}
	if diff := cmp.Diff(want, calls); err != nil || diff != "" {
		t.Fatalf("%v\n%s%s", err, output, diff)
	}

	g.write("/var/lib/rancher/images.tar", "hidden under the mount")
	_, _, err = g.boot(storage)
	if got := g.read("/var/d" + g.root + "/var/lib/rancher/images.tar"); err != nil || got != "preloaded" {
		t.Errorf("after a second boot (%v) the disk holds %q", err, got)
	}
}
