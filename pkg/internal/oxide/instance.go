package oxide

import (
	"context"
	"net/http"
	"strconv"
	"time"
)

// The API's limits for one instance.
const (
	MaxCPUs        = 254
	MaxMemoryGiB   = 1536
	MaxExternalIPs = 32
)

// RunState is an instance's state. Running says nothing about the guest.
type RunState string

// The states of an instance.
const (
	Creating  RunState = "creating"
	Starting  RunState = "starting"
	Running   RunState = "running"
	Stopping  RunState = "stopping"
	Stopped   RunState = "stopped"
	Rebooting RunState = "rebooting"
	Migrating RunState = "migrating"
	Repairing RunState = "repairing"
	Failed    RunState = "failed"
	Destroyed RunState = "destroyed"
)

// IsDown reports whether the instance has no VM: it takes no vCPU or memory, and can be deleted.
func (s RunState) IsDown() bool { return s == Stopped || s == Failed }

// IsUp reports whether the guest may be serving, or will be again in a moment.
func (s RunState) IsUp() bool { return s == Running || s == Rebooting || s == Migrating }

// CPUPlatform is the kind of processor that an instance requires. Empty means any.
type CPUPlatform string

// AutoRestartPolicy says whether the rack restarts a failed instance.
type AutoRestartPolicy string

// The restart policies.
const (
	RestartNever      AutoRestartPolicy = "never"
	RestartBestEffort AutoRestartPolicy = "best_effort"
)

// Instance is a virtual machine.
type Instance struct {
	Meta
	ProjectID         string            `json:"project_id"`
	Hostname          string            `json:"hostname"`
	CPUs              int64             `json:"ncpus"`
	Memory            int64             `json:"memory"`
	State             RunState          `json:"run_state"`
	StateChanged      time.Time         `json:"time_run_state_updated"`
	BootDiskID        string            `json:"boot_disk_id"`
	CPUPlatform       CPUPlatform       `json:"cpu_platform"`
	AutoRestartPolicy AutoRestartPolicy `json:"auto_restart_policy"`
	LastAutoRestarted time.Time         `json:"time_last_auto_restarted"`
}

// Type is the instance type's name, <vCPU>-<GiB>.
func (i Instance) Type() string { return InstanceType(i.CPUs, i.Memory/GiB) }

// InstanceType names a shape. Both binaries must give a node the same name, or Karpenter sees drift.
func InstanceType(cpus, memoryGiB int64) string {
	return strconv.FormatInt(cpus, 10) + "-" + strconv.FormatInt(memoryGiB, 10)
}

var instances = collection{"/v1/instances", "instance"}

// InstanceList lists the project's instances.
func (c *Client) InstanceList(ctx context.Context) ([]Instance, error) {
	return list[Instance](ctx, c, c.all(instances, "instance_list"))
}

// InstanceView reads an instance. By ID it may be another project's.
func (c *Client) InstanceView(ctx context.Context, nameOrID string) (Instance, error) {
	return call[Instance](ctx, c, c.on(instances, nameOrID, "instance_view", http.MethodGet, ""))
}

// InstanceStart places an instance on a sled and charges the quota.
func (c *Client) InstanceStart(ctx context.Context, nameOrID string) (Instance, error) {
	return call[Instance](ctx, c, c.on(instances, nameOrID, "instance_start", http.MethodPost, "/start").toSled(c))
}

// InstanceStop begins a hard power-off.
func (c *Client) InstanceStop(ctx context.Context, nameOrID string) (Instance, error) {
	return call[Instance](ctx, c, c.on(instances, nameOrID, "instance_stop", http.MethodPost, "/stop").toSled(c))
}

// InstanceReboot resets a running instance.
func (c *Client) InstanceReboot(ctx context.Context, nameOrID string) (Instance, error) {
	return call[Instance](ctx, c, c.on(instances, nameOrID, "instance_reboot", http.MethodPost, "/reboot").toSled(c))
}

// InstanceDelete deletes an instance that is down, and leaves its disks. Never send it for a running one:
// the rack refuses, but only after cutting the instance's external network.
func (c *Client) InstanceDelete(ctx context.Context, nameOrID string) error {
	return c.delete(ctx, instances, nameOrID, "instance_delete")
}

// InstanceSerialConsole returns up to the last maxBytes that the guest printed.
func (c *Client) InstanceSerialConsole(ctx context.Context, nameOrID string, maxBytes int) ([]byte, error) {
	r := c.on(instances, nameOrID, "instance_serial_console", http.MethodGet, "/serial-console")
	r.query.Set("most_recent", strconv.Itoa(maxBytes))
	r.query.Set("max_bytes", strconv.Itoa(maxBytes))
	console, err := call[struct {
		Data []byte `json:"data"`
	}](ctx, c, r)
	return console.Data, err
}
