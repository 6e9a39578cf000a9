// Package project reads what the plugin needs to know about an Oxide project.
//
// The rack has no tags to filter by, so this lists everything, whoever owns it, and callers go by the ownership marks.
// A list that failed is an error and never an empty list, which would read as "nothing is left".
package project

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// Inventory is all that a project has of the kinds that a cluster can own, whoever owns it. Lists are sorted by name.
type Inventory struct {
	Instances       []oxide.Instance
	Disks           []oxide.Disk
	Snapshots       []oxide.Snapshot
	FloatingIPs     []oxide.FloatingIP
	ExternalSubnets []oxide.ExternalSubnet
	Groups          []oxide.AntiAffinityGroup
	// Rules holds the firewall rules by the name of their VPC.
	Rules map[string][]oxide.FirewallRule
}

// ReadInventory lists everything, or fails.
func ReadInventory(ctx context.Context, rack *oxide.Client) (Inventory, error) {
	var (
		inv Inventory
		err error
	)
	if inv.Instances, err = byName(rack.InstanceList(ctx)); err != nil {
		return Inventory{}, fmt.Errorf("listing instances: %w", err)
	}
	if inv.Disks, err = byName(rack.DiskList(ctx)); err != nil {
		return Inventory{}, fmt.Errorf("listing disks: %w", err)
	}
	if inv.Snapshots, err = byName(rack.SnapshotList(ctx)); err != nil {
		return Inventory{}, fmt.Errorf("listing snapshots: %w", err)
	}
	if err = inv.readAddresses(ctx, rack); err != nil {
		return Inventory{}, err
	}
	if inv.Groups, err = byName(rack.AntiAffinityGroupList(ctx)); err != nil {
		return Inventory{}, fmt.Errorf("listing anti-affinity groups: %w", err)
	}
	vpcs, err := rack.VPCList(ctx)
	if err != nil {
		return Inventory{}, fmt.Errorf("listing VPCs: %w", err)
	}
	inv.Rules = map[string][]oxide.FirewallRule{}
	for _, vpc := range vpcs {
		if inv.Rules[vpc.Name], err = rack.VPCFirewallRulesView(ctx, vpc.ID); err != nil {
			return Inventory{}, fmt.Errorf("reading the firewall of VPC %s: %w", vpc.Name, err)
		}
	}
	return inv, nil
}

// Instance finds an instance by ID.
func (inv Inventory) Instance(id string) (oxide.Instance, bool) {
	return find(inv.Instances, func(i oxide.Instance) bool { return i.ID == id })
}

// InstanceOfNode finds the instance behind a Node: by provider ID, or by name if it has none yet.
func (inv Inventory) InstanceOfNode(nodeName, providerID string) (oxide.Instance, bool) {
	if providerID == "" {
		return find(inv.Instances, func(i oxide.Instance) bool { return i.Name == nodeName })
	}
	id, err := ownership.InstanceID(providerID)
	if err != nil {
		return oxide.Instance{}, false
	}
	return inv.Instance(id)
}

// BootDisk finds an instance's boot disk.
func (inv Inventory) BootDisk(instance oxide.Instance) (oxide.Disk, bool) {
	return find(inv.Disks, func(d oxide.Disk) bool { return d.ID == instance.BootDiskID })
}

// Usage sums the quota taken by a cluster's marked instances and disks, its volumes' included, and by other instances with their disks.
func (inv Inventory) Usage(clusterID string, others []oxide.Instance) oxide.Resources {
	counted := map[string]bool{}
	for _, instance := range others {
		counted[instance.ID] = true
	}
	var used oxide.Resources
	for _, instance := range inv.Instances {
		_, ours := ownership.Ours(instance.Description, clusterID, ownership.NodeClaim)
		if (ours || counted[instance.ID]) && !instance.State.IsDown() && instance.State != oxide.Creating {
			used.CPUs += instance.CPUs
			used.Memory += instance.Memory
		}
	}
	for _, disk := range inv.Disks {
		_, ofNode := ownership.Ours(disk.Description, clusterID, ownership.NodeClaim)
		if _, ofClaim := ownership.Ours(disk.Description, clusterID, ownership.PersistentVolumeClaim); ofNode || ofClaim || counted[disk.Status.InstanceID] {
			used.Storage += disk.Size
		}
	}
	return used
}

// Minus returns what is left of a after b, and never less than nothing.
func Minus(a, b oxide.Resources) oxide.Resources {
	return oxide.Resources{CPUs: max(a.CPUs-b.CPUs, 0), Memory: max(a.Memory-b.Memory, 0), Storage: max(a.Storage-b.Storage, 0)}
}

func find[T any](items []T, match func(T) bool) (T, bool) {
	if i := slices.IndexFunc(items, match); i >= 0 {
		return items[i], true
	}
	var none T
	return none, false
}

func byName[T interface{ Metadata() oxide.Meta }](items []T, err error) ([]T, error) {
	slices.SortFunc(items, func(a, b T) int { return cmp.Compare(a.Metadata().Name, b.Metadata().Name) })
	return items, err
}
