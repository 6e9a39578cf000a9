package guest

import (
	"encoding/json"
	"fmt"
	"os"
	"testing"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

func TestADiskHasItsNameOnlyInTheBootsThatGiveIt(t *testing.T) {
	const link = "/dev/oxide/data-0123456789abcde"
	script, err := os.ReadFile("../../../pkg/operator/internal/bootstrap/scripts/name-disks.sh")
	if err != nil {
		t.Fatal(err)
	}
	quoted, _ := json.Marshal("set -e\n" + string(script))
	const unit = "write_files: [{path: /name.sh, content: %s}, {path: /etc/systemd/system/name.service, content: 'ExecStart=/bin/sh /name.sh'}]\n"
	for name, test := range map[string]struct {
		config       string
		first, later bool
	}{
		"bootcmd":             {"bootcmd: [%s]", true, true},
		"runcmd":              {"runcmd: [%s]", true, false},
		"a per-boot script":   {"write_files: [{path: /var/lib/cloud/scripts/per-boot/name, content: %s}]", true, true},
		"an enabled unit":     {unit + "runcmd: [systemctl enable --now name]", true, true},
		"a started unit":      {unit + "runcmd: [systemctl start name]", true, false},
		"a file never run":    {unit, false, false},
		"after a failed step": {"bootcmd: [exit 1, %s]", false, false},
	} {
		t.Run(name, func(t *testing.T) {
			instance := newInstance("#cloud-config\n" + fmt.Sprintf(test.config, quoted))
			m := newMachine(instance, func(line string) { t.Log(line) })
			if err := m.runCloudInit(t.Context()); err != nil || test.first && m.failed {
				t.Fatalf("cloud-init failed: %v", err)
			}
			if got := m.devices[link] == instance.Disks[1]; got != test.first || m.hasLinks() != test.first {
				t.Errorf("in the first boot /dev holds %v", m.devices)
			}
			g := guest{machine: m}
			instance.BootID = "second"
			if found := g.devicesIn(t.Context(), instance); (found[link] == instance.Disks[1]) != test.later {
				t.Errorf("in the second boot /dev holds %v", found)
			}
			instance.BootID, instance.Disks = "third", instance.Disks[:1]
			if found := g.devicesIn(t.Context(), instance); found[link] != (rack.Disk{}) {
				t.Errorf("without the disk /dev holds %v", found)
			}
		})
	}
}
