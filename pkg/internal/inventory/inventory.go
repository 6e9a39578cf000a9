// Package inventory is a process's one snapshot of the project.
//
// The rack's API has no watch and no filters, and other tenants share it. If each controller listed for itself, the
// load would grow with every node. So all reads share one Cache for each type of object, and all writes go through
// the Inventory, which puts their outcome into that cache: the process sees its own writes without listing again.
//
// Objects are given to the write methods by ID.
package inventory

import (
	"context"

	"k8s.io/utils/clock"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// Inventory holds the project's objects, ours and others'.
type Inventory struct {
	// Client is for what the snapshot does not hold.
	Client *oxide.Client

	Instances       *Cache[oxide.Instance]
	Disks           *Cache[oxide.Disk]
	FloatingIPs     *Cache[oxide.FloatingIP]
	ExternalSubnets *Cache[oxide.ExternalSubnet]
	Groups          *Cache[oxide.AntiAffinityGroup]

	network *network
	sleds   *sledCalls
}

// New returns an empty inventory. It fills as it is asked.
func New(client *oxide.Client, clk clock.PassiveClock) *Inventory {
	return &Inventory{
		Client:          client,
		Instances:       newCache(client, clk, client.InstanceList, client.InstanceView, func(i oxide.Instance) string { return i.ProjectID }),
		Disks:           newCache(client, clk, client.DiskList, client.DiskView, func(d oxide.Disk) string { return d.ProjectID }),
		FloatingIPs:     newCache(client, clk, client.FloatingIPList, client.FloatingIPView, func(f oxide.FloatingIP) string { return f.ProjectID }),
		ExternalSubnets: newCache(client, clk, client.ExternalSubnetList, client.ExternalSubnetView, func(s oxide.ExternalSubnet) string { return s.ProjectID }),
		Groups:          newCache(client, clk, client.AntiAffinityGroupList, client.AntiAffinityGroupView, func(g oxide.AntiAffinityGroup) string { return g.ProjectID }),
		network:         newNetwork(),
		sleds:           &sledCalls{slow: map[sledCallKey]*slowCall{}},
	}
}

// CreateInstance makes a stopped instance. The reply does not show its disks, so the next list of disks is a fresh one.
func (inv *Inventory) CreateInstance(ctx context.Context, spec oxide.InstanceCreate) (oxide.Instance, error) {
	instance, err := inv.Instances.created(inv.Client.InstanceCreate(ctx, spec))
	if err == nil || oxide.IsRetryLater(err) || oxide.IsExists(err) {
		inv.Disks.markIncomplete()
	}
	return instance, err
}

// StartInstance starts an instance. If the rack places it on a dead sled, that takes a minute or more.
func (inv *Inventory) StartInstance(ctx context.Context, id string) (oxide.Instance, error) {
	instance, err := inv.Client.InstanceStart(ctx, id)
	return inv.Instances.updated(id, instance, err)
}

// TryStartInstance is StartInstance for a loop that has other work. It does not wait for a dead sled: see sledCalls.
func (inv *Inventory) TryStartInstance(ctx context.Context, id string) (oxide.Instance, error) {
	return callSled(ctx, inv.sleds, sledCallKey{"instance_start", id, ""}, instancePatience, func(ctx context.Context) (oxide.Instance, error) {
		return inv.StartInstance(ctx, id)
	})
}

// StopInstance begins to power an instance off. It does not wait for a silent sled: see sledCalls.
func (inv *Inventory) StopInstance(ctx context.Context, id string) (oxide.Instance, error) {
	return callSled(ctx, inv.sleds, sledCallKey{"instance_stop", id, inv.stateOf(id)}, instancePatience, func(ctx context.Context) (oxide.Instance, error) {
		instance, err := inv.Client.InstanceStop(ctx, id)
		return inv.Instances.updated(id, instance, err)
	})
}

// stateOf makes a call a new one once the rack has given up on the instance's sled, and so would answer at once.
func (inv *Inventory) stateOf(instanceID string) string {
	instance, _ := inv.Instances.Peek(instanceID)
	return instanceID + " " + string(instance.State)
}

// RebootInstance resets an instance.
func (inv *Inventory) RebootInstance(ctx context.Context, id string) (oxide.Instance, error) {
	instance, err := inv.Client.InstanceReboot(ctx, id)
	return inv.Instances.updated(id, instance, err)
}

// DeleteInstance deletes an instance that is down, which detaches its disks, floating IPs and external subnets.
// Like every delete here, it succeeds if the object is already gone.
func (inv *Inventory) DeleteInstance(ctx context.Context, id string) error {
	if err := inv.Instances.deleted(id, inv.Client.InstanceDelete(ctx, id)); err != nil {
		return err
	}
	inv.Disks.edit(func(disk *oxide.Disk) bool {
		attached := disk.Status.InstanceID == id
		disk.Status = oxide.DiskStatus{State: oxide.DiskDetached}
		return attached
	})
	inv.FloatingIPs.edit(func(ip *oxide.FloatingIP) bool {
		attached := ip.InstanceID == id
		ip.InstanceID = ""
		return attached
	})
	inv.ExternalSubnets.edit(func(subnet *oxide.ExternalSubnet) bool {
		attached := subnet.InstanceID == id
		subnet.InstanceID = ""
		return attached
	})
	return nil
}

// CreateDisk makes a detached disk.
func (inv *Inventory) CreateDisk(ctx context.Context, spec oxide.DiskCreate) (oxide.Disk, error) {
	return inv.Disks.created(inv.Client.DiskCreate(ctx, spec))
}

// AttachDisk gives a detached disk to a stopped instance.
func (inv *Inventory) AttachDisk(ctx context.Context, diskID, instanceID string) (oxide.Disk, error) {
	disk, err := inv.Client.InstanceDiskAttach(ctx, instanceID, diskID)
	return inv.Disks.updated(diskID, disk, err)
}

// DeleteDisk deletes a detached disk.
func (inv *Inventory) DeleteDisk(ctx context.Context, id string) error {
	return inv.Disks.deleted(id, inv.Client.DiskDelete(ctx, id))
}

// CreateGroup makes an anti-affinity group.
func (inv *Inventory) CreateGroup(ctx context.Context, name, description string, policy oxide.GroupPolicy) (oxide.AntiAffinityGroup, error) {
	return inv.Groups.created(inv.Client.AntiAffinityGroupCreate(ctx, name, description, policy))
}

// DeleteGroup deletes an anti-affinity group, members or not.
func (inv *Inventory) DeleteGroup(ctx context.Context, id string) error {
	return inv.Groups.deleted(id, inv.Client.AntiAffinityGroupDelete(ctx, id))
}
