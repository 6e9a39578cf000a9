package v1alpha1

import "k8s.io/apimachinery/pkg/api/resource"

// BootDisk is the disk that a node boots from.
type BootDisk struct {
	// The size in whole `Gi`, at least the image's and at most 1023Gi.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=16
	// +kubebuilder:validation:XValidation:rule="self.matches('^[1-9][0-9]{0,3}Gi$') && !quantity(self).isGreaterThan(quantity('1023Gi'))",message="must be a whole number of Gi from 1Gi to 1023Gi"
	Size resource.Quantity `json:"size"`
}

// DataDisk is a disk beside the boot disk.
//
// +kubebuilder:validation:XValidation:rule="!(has(self.image) && has(self.snapshot))",message="set image or snapshot, not both"
// +kubebuilder:validation:XValidation:rule="self.type != 'Local' || !(has(self.image) || has(self.snapshot))",message="a Local disk is always blank"
// +kubebuilder:validation:XValidation:rule="self.type == 'Local' || !self.size.matches('^[0-9]+[GT]i$') || !quantity(self.size).isGreaterThan(quantity('1023Gi'))",message="a Distributed disk holds 1023Gi at most"
type DataDisk struct {
	// Tells the disk from the NodeClass's others.
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:Pattern=`^[a-z]([a-z0-9-]*[a-z0-9])?$`
	Name string `json:"name"`
	// The size in whole `Gi` or `Ti`.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=16
	// +kubebuilder:validation:XValidation:rule="self.matches('^[1-9][0-9]{0,4}[GT]i$')",message="must be a whole number of Gi or Ti"
	Size resource.Quantity `json:"size"`
	// `Distributed` disks are replicated over the rack. `Local` ones are faster, and are on the node's sled.
	// +kubebuilder:default=Distributed
	Type DiskType `json:"type,omitempty"`
	// The name or ID of an image to fill the disk from. The project's is preferred to the silo's.
	Image nameOrID `json:"image,omitempty"`
	// The name or ID of a snapshot to fill the disk from.
	Snapshot nameOrID `json:"snapshot,omitempty"`
	// The file system to make, if the disk is mounted and has none.
	// +kubebuilder:default=ext4
	Filesystem Filesystem `json:"filesystem,omitempty"`
	// Where to mount the disk. With neither this nor kubeletStorage, the disk is left as it is.
	// +kubebuilder:validation:MaxLength=128
	// +kubebuilder:validation:Pattern=`^(/[A-Za-z0-9_][A-Za-z0-9_.-]*)+$`
	MountPath string `json:"mountPath,omitempty"`
	// Keeps the kubelet's and the container runtime's data on this disk, which then gives the node's
	// ephemeral storage.
	KubeletStorage bool `json:"kubeletStorage,omitempty"`
	// Declares that nothing on the disk is worth keeping, as with a cache. A dead node whose data disks are all
	// scratch is replaced within minutes, and any other is waited for. A kubeletStorage disk is always scratch.
	// Changing this replaces no node.
	Scratch bool `json:"scratch,omitempty"`
}

// DiskType is where a disk's blocks are kept.
// +kubebuilder:validation:Enum=Distributed;Local
type DiskType string

// The types of disk. Empty means DiskDistributed.
const (
	DiskDistributed DiskType = "Distributed"
	DiskLocal       DiskType = "Local"
)

// Filesystem is a kind of file system.
// +kubebuilder:validation:Enum=ext4;xfs
type Filesystem string

// The file systems. Empty means FilesystemExt4.
const (
	FilesystemExt4 Filesystem = "ext4"
	FilesystemXFS  Filesystem = "xfs"
)
