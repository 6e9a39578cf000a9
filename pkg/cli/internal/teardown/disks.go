package teardown

import (
	"cmp"
	"slices"
)

// isDataDisk goes by the name, which is all that the rack has.
func (i Item) isDataDisk() bool { return i.Kind == Disk && i.Name != i.mark.BootDiskName() }

// whyKept says why a disk needs a flag of its own to be deleted, or returns "".
func (t *Teardown) whyKept(now snapshot, disk Item, resources []Item) string {
	if origin, kept := now.Kept[disk.ID]; kept {
		return "kept from node " + cmp.Or(origin.Node, disk.mark.Name)
	}
	// The record went with the cluster. A kept disk is then known by having no instance. It may be a boot disk with a volume on it.
	if t.Kube == nil && disk.Kind == Disk && !slices.ContainsFunc(resources, func(other Item) bool { return other.mark.UID == disk.mark.UID && other.Kind == Instance }) {
		return "has outlived its node"
	}
	return ""
}
