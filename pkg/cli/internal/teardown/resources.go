package teardown

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/output"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/project"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// Kind is the kind of an Item.
type Kind string

// The kinds, in the order in which they go. A Disk is a node's own, and a Volume a claim's.
const (
	Service          Kind = "Service"
	Companion        Kind = "companion"
	NodePool         Kind = "NodePool"
	NodeClaim        Kind = "NodeClaim"
	PersistentVolume Kind = "PersistentVolume"
	Address          Kind = "address"
	Rule             Kind = "rule"
	Instance         Kind = "instance"
	Disk             Kind = "disk"
	Volume           Kind = "volume"
	Snapshot         Kind = "snapshot"
	Group            Kind = "group"
	Pause            Kind = "pause"
)

var kinds = []Kind{Service, Companion, NodePool, NodeClaim, PersistentVolume, Address, Rule, Instance, Disk, Volume, Snapshot, Group, Pause}

// ownerKinds says which kind of owner a mark must name to count on each kind of resource.
var ownerKinds = map[Kind]ownership.Kind{
	Address: ownership.Service, Rule: ownership.Service,
	Instance: ownership.NodeClaim, Disk: ownership.NodeClaim,
	Volume: ownership.PersistentVolumeClaim, Snapshot: ownership.Snapshot,
	Group: ownership.NodePool,
}

// counts reports whether a mark is one that a controller puts on this kind of resource.
func (k Kind) counts(mark ownership.Mark) bool {
	return mark.Kind == ownerKinds[k] || (k == Group && mark.Kind == ownership.Probe)
}

// Item is an object in the cluster or a resource on the rack.
type Item struct {
	Kind Kind   `json:"kind"`
	Name string `json:"name"`
	// ID is an object's UID or a resource's ID. A rule has none that lasts.
	ID  string `json:"id,omitempty"`
	VPC string `json:"vpc,omitempty"`
	// Owner is the object that a resource's mark names.
	Owner  string `json:"owner,omitempty"`
	Detail string `json:"detail,omitempty"`
	// InUse is set on an instance that runs, and on an address that one holds.
	InUse bool `json:"inUse,omitempty"`
	// Routed is set on an address that is an external subnet.
	Routed bool `json:"routed,omitempty"`
	// Data is set on a disk other than a boot disk.
	Data bool `json:"data,omitempty"`
	// Reason says why the item stays, or what blocks it.
	Reason string `json:"reason,omitempty"`

	mark ownership.Mark
	// follows is set if the reason is only that something else goes first.
	follows bool
}

func (i Item) key() string { return cmp.Or(i.ID, i.VPC+"/"+i.Name) }

func (i Item) because(reason string) Item {
	i.Reason = reason
	return i
}

// marked lists the project's marked resources, of every cluster.
func marked(inventory project.Inventory) []Item {
	var items []Item
	add := func(item Item, description string) {
		if mark, ok := ownership.ParseMark(description); ok && item.Kind.counts(mark) {
			item.mark, item.Owner = mark, cluster.OwnerName(mark)
			if item.Data = item.isDataDisk(); item.Data {
				item.Detail += " data disk"
			}
			items = append(items, item)
		}
	}
	for _, address := range inventory.Addresses() {
		add(addressItem(inventory, address), address.Description)
	}
	for _, vpc := range slices.Sorted(maps.Keys(inventory.Rules)) {
		for _, rule := range inventory.Rules[vpc] {
			add(Item{Kind: Rule, Name: rule.Name, VPC: vpc, Detail: "in VPC " + vpc}, rule.Description)
		}
	}
	for _, i := range inventory.Instances {
		add(Item{Kind: Instance, Name: i.Name, ID: i.ID, Detail: fmt.Sprintf("%s, %s", i.Type(), i.State), InUse: runs(i)}, i.Description)
	}
	for _, disk := range inventory.Disks {
		add(Item{Kind: Disk, Name: disk.Name, ID: disk.ID, Detail: output.Size(disk.Size)}, disk.Description)
		add(Item{Kind: Volume, Name: disk.Name, ID: disk.ID, Detail: output.Size(disk.Size)}, disk.Description)
	}
	for _, snapshot := range inventory.Snapshots {
		add(Item{Kind: Snapshot, Name: snapshot.Name, ID: snapshot.ID, Detail: output.Size(snapshot.Size)}, snapshot.Description)
	}
	for _, group := range inventory.Groups {
		add(Item{Kind: Group, Name: group.Name, ID: group.ID}, group.Description)
	}
	return items
}

func addressItem(inventory project.Inventory, address project.Address) Item {
	item := Item{Kind: Address, Name: address.Name, ID: address.ID, Detail: address.IP.String(), Routed: address.Routed}
	if address.Routed {
		item.Detail += " (routed)"
	}
	if holder, held := inventory.Instance(address.InstanceID); held {
		item.Detail += " on " + holder.Name
		item.InUse = runs(holder)
	}
	return item
}

// runs reports whether an instance may be doing someone's work.
func runs(instance oxide.Instance) bool {
	return !instance.State.IsDown() && instance.State != oxide.Stopping && instance.State != oxide.Creating
}

// resourcesOf splits one cluster's resources into those that go and those that are kept.
func resourcesOf(inventory project.Inventory, clusterID string) (goes, kept []Item) {
	for _, item := range marked(inventory) {
		switch {
		case item.mark.Cluster != clusterID:
		case item.mark.Keep:
			kept = append(kept, item)
		default:
			goes = append(goes, item)
		}
	}
	return goes, kept
}

func only(items []Item, kind Kind) []Item {
	return slices.DeleteFunc(slices.Clone(items), func(item Item) bool { return item.Kind != kind })
}
