package realguest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/moby/sys/capability"
	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

// spec describes one boot to runc.
func (m *machine) spec(instance rack.Instance, disks []disk, network, terminal string) specs.Spec {
	var devices []specs.LinuxDevice
	for _, d := range disks {
		devices = append(devices, specs.LinuxDevice{Path: d.device, Type: "b", Major: int64(d.major), Minor: int64(d.minor)})
	}
	granted := capabilities()
	return specs.Spec{
		Version:  "1.0.2",
		Root:     &specs.Root{Path: "root"},
		Hostname: instance.Hostname,
		Process: &specs.Process{
			Args: []string{"/usr/sbin/oxide-sim-init"}, Cwd: "/",
			Env:          []string{"PATH=/usr/sbin:/usr/bin", "container=oci"},
			Capabilities: &specs.LinuxCapabilities{Bounding: granted, Effective: granted, Permitted: granted},
		},
		Mounts: []specs.Mount{
			{Destination: "/proc", Type: "proc", Source: "proc"},
			{Destination: "/sys", Type: "sysfs", Source: "sysfs", Options: []string{"ro"}},
			{Destination: "/sys/fs/cgroup", Type: "cgroup", Source: "cgroup"},
			{Destination: "/dev", Type: "tmpfs", Source: "tmpfs", Options: []string{"mode=755"}},
			{Destination: "/dev/pts", Type: "devpts", Source: "devpts", Options: []string{"newinstance", "ptmxmode=0666"}},
			{Destination: "/dev/console", Type: "bind", Source: terminal, Options: []string{"bind"}},
			{Destination: "/run", Type: "tmpfs", Source: "tmpfs", Options: []string{"mode=755"}},
			{Destination: "/run/hardware", Type: "bind", Source: m.path("hardware"), Options: []string{"bind"}},
		},
		Linux: &specs.Linux{
			// A relative path keeps the guest under whatever limits the simulator has.
			CgroupsPath: fmt.Sprintf("%s-%s", m.CgroupPrefix, instance.ID),
			Devices:     devices,
			// A privileged pod asks for every device, and would not start if its node were allowed fewer.
			Resources: &specs.LinuxResources{Devices: []specs.LinuxDeviceCgroup{{Allow: true, Access: "rwm"}}},
			Namespaces: []specs.LinuxNamespace{
				{Type: specs.NetworkNamespace, Path: network},
				{Type: specs.PIDNamespace}, {Type: specs.MountNamespace}, {Type: specs.UTSNamespace},
				{Type: specs.IPCNamespace}, {Type: specs.CgroupNamespace},
			},
		},
	}
}

// capabilities are the simulator's own, less those that act only on the kernel or the clock, which are the machine's.
func capabilities() (names []string) {
	withheld := []capability.Cap{
		capability.CAP_SYS_MODULE, capability.CAP_SYS_TIME, capability.CAP_SYS_RAWIO, capability.CAP_SYSLOG,
		capability.CAP_AUDIT_CONTROL, capability.CAP_AUDIT_READ, capability.CAP_MAC_ADMIN,
	}
	for _, c := range capability.ListKnown() {
		if held, _ := capability.GetBound(c); held && !slices.Contains(withheld, c) {
			names = append(names, "CAP_"+strings.ToUpper(c.String()))
		}
	}
	return names
}
