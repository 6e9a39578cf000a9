package realguest

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/guest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

// hardware returns what oxide-sim-init, in the node image, mounts over the machine's own description of itself.
func hardware(instance rack.Instance, disks []disk) map[string][]byte {
	cpus := fmt.Appendf(nil, "0-%d\n", instance.CPUs-1)
	files := map[string][]byte{
		"meminfo": fmt.Appendf(nil, "MemTotal: %[1]d kB\nMemFree: %[1]d kB\nMemAvailable: %[1]d kB\nSwapTotal: 0 kB\nSwapFree: 0 kB\n",
			guest.Memory(instance)>>10),
		"boot_id":      []byte(instance.BootID + "\n"),
		"product_uuid": []byte(instance.ID + "\n"),
		"cpu/online":   cpus, "cpu/possible": cpus, "cpu/present": cpus,
	}
	for cpu := range instance.CPUs {
		files[fmt.Sprintf("cpu/cpu%d/topology/core_id", cpu)] = fmt.Appendln(nil, cpu)
		files[fmt.Sprintf("cpu/cpu%d/topology/physical_package_id", cpu)] = []byte("0\n")
	}
	for _, d := range disks {
		files[fmt.Sprintf("udev/b%d:%d", d.major, d.minor)] = fmt.Appendf(nil, "I:1\nE:ID_SERIAL_SHORT=%s\n", d.serial)
	}
	return files
}

// metaData is all that a rack tells a guest beside its user data.
type metaData struct {
	InstanceID string   `json:"instance-id"`
	Hostname   string   `json:"local-hostname"`
	PublicKeys []string `json:"public-keys"`
}

const cniConfig = `{"cniVersion": "0.4.0", "name": "pods", "plugins": [
  {"type": "ptp", "ipam": {"type": "host-local", "dataDir": "/run/cni", "ranges": [%s], "routes": [%s]}},
  {"type": "portmap", "capabilities": {"portMappings": true}}
]}
`

func cniConfigFor(pods []netip.Prefix) []byte {
	var ranges, routes []string
	for _, prefix := range pods {
		ranges = append(ranges, fmt.Sprintf(`[{"subnet": %q}]`, prefix))
		routes = append(routes, fmt.Sprintf(`{"dst": %q}`, netip.PrefixFrom(prefix.Addr(), 0).Masked()))
	}
	return fmt.Appendf(nil, cniConfig, strings.Join(ranges, ", "), strings.Join(routes, ", "))
}

// bootFiles returns what is written to the guest's file system before each boot.
func bootFiles(instance rack.Instance, pods []netip.Prefix) map[string][]byte {
	meta, _ := json.Marshal(metaData{instance.ID, instance.Hostname, append([]string{}, instance.SSHKeys...)}) // Strings always encode.
	return map[string][]byte{
		"/var/lib/cloud/seed/nocloud/meta-data": meta,
		"/var/lib/cloud/seed/nocloud/user-data": []byte(instance.UserData),
		// In a VM, systemd makes this from the instance's UUID.
		"/etc/machine-id":                 []byte(strings.ReplaceAll(instance.ID, "-", "") + "\n"),
		"/etc/cni/net.d/10-pods.conflist": cniConfigFor(pods),
	}
}
