//go:build guest && linux

package guest

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

// vm is a QEMU process with the hardware that an Oxide instance sees.
type vm struct {
	*lab
	process *cluster.Process
	dir     string
}

func (l *lab) boot(instance rack.Instance) *vm {
	v := &vm{lab: l, dir: l.t.TempDir()}
	image, err := filepath.Abs(imageDirectory)
	l.must(err)
	qemu, err := exec.LookPath("qemu-system-x86_64")
	l.must(err)
	args := []string{
		"-nodefaults", "-display", "none", "-accel", "tcg", "-machine", "pc",
		"-smp", fmt.Sprint(instance.CPUs), "-m", fmt.Sprintf("%dB", int64(instance.Memory)),
		"-smbios", fmt.Sprintf("type=1,manufacturer=Oxide,product=OxVM,serial=%s,uuid=%[1]s", instance.ID),
		"-kernel", image + "/vmlinuz", "-initrd", image + "/initrd.img", "-append", "root=LABEL=root console=ttyS0 quiet",
		"-serial", "file:" + v.consolePath(), "-monitor", "unix:" + v.dir + "/monitor,server,nowait",
		"-nic", "user,model=virtio-net-pci,ipv6=off",
		"-drive", "if=virtio,format=raw,readonly=on,file=" + v.cidata(instance),
	}
	v.process, err = l.Run(cluster.Command{Name: "qemu", Path: qemu, Args: append(args, v.disks(instance, image+"/root.img")...)})
	l.must(err)
	l.t.Cleanup(func() {
		v.process.Kill()
		if l.t.Failed() {
			l.t.Logf("the console:\n%s", v.console())
		}
	})
	return v
}

// cidata makes the NoCloud volume as the rack does: FAT12, with just two files.
func (v *vm) cidata(instance rack.Instance) string {
	metaData, err := json.Marshal(struct {
		ID       string   `json:"instance-id"`
		Hostname string   `json:"local-hostname"`
		Keys     []string `json:"public-keys"`
	}{instance.ID, instance.Hostname, append([]string{}, instance.SSHKeys...)})
	v.must(err)
	v.must(os.WriteFile(v.dir+"/meta-data", metaData, 0o600))
	v.must(os.WriteFile(v.dir+"/user-data", []byte(instance.UserData), 0o600))
	volume := v.dir + "/cidata.img"
	v.run("mkfs.vfat", "-C", "-F", "12", "-n", "cidata", volume, "256")
	v.run("mcopy", "-i", volume, v.dir+"/meta-data", v.dir+"/user-data", "::")
	return volume
}

// disks attaches the instance's disks backwards, so that nothing can depend on their order.
func (v *vm) disks(instance rack.Instance, rootImage string) (args []string) {
	for i, disk := range slices.Backward(instance.Disks) {
		file := filepath.Join(v.dir, disk.Name)
		create := []string{"create", "-q", "-f", "qcow2"}
		if i == 0 {
			create = append(create, "-F", "raw", "-b", rootImage)
		}
		v.run("qemu-img", append(create, file, fmt.Sprint(int64(disk.Size)))...)
		args = append(args,
			"-drive", fmt.Sprintf("if=none,cache=unsafe,id=disk%d,file=%s", i, file),
			"-device", fmt.Sprintf("nvme,drive=disk%d,serial=%.20s", i, disk.Name))
	}
	return args
}

// powerCycle shuts the VM down cleanly and starts it again, with an empty console.
func (v *vm) powerCycle() {
	monitor, err := net.Dial("unix", v.dir+"/monitor")
	v.must(err)
	defer monitor.Close()
	_, err = fmt.Fprintln(monitor, "system_powerdown")
	v.must(err)
	select {
	case ended := <-v.Crashes():
		if ended != v.process {
			v.t.Fatal(ended.Err())
		}
	case <-time.After(patience):
		v.t.Fatal("the VM did not shut down")
	}
	v.must(v.process.Restart())
}

func (v *vm) consolePath() string { return filepath.Join(v.Dir, "console.log") }

func (v *vm) console() string {
	text, _ := os.ReadFile(v.consolePath())
	return strings.ReplaceAll(string(text), "\r", "")
}

func (v *vm) wantOnConsole(texts ...string) {
	v.t.Helper()
	for _, text := range texts {
		if !strings.Contains(v.console(), text) {
			v.t.Errorf("the console does not show %q", text)
		}
	}
}
