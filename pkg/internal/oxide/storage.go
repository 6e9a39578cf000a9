package oxide

import (
	"context"
	"net/http"
	"net/url"
)

// DiskState is the state of a disk.
type DiskState string

// The disk states that this project acts on.
const (
	DiskCreating DiskState = "creating"
	DiskDetached DiskState = "detached"
	DiskAttached DiskState = "attached"
	DiskFaulted  DiskState = "faulted"
)

// DiskStatus is a disk's state and the instance, if any, that has it.
type DiskStatus struct {
	State      DiskState `json:"state"`
	InstanceID string    `json:"instance"`
}

// Disk is a block device. It outlives its instance.
type Disk struct {
	Meta
	ProjectID string     `json:"project_id"`
	Size      int64      `json:"size"`
	ImageID   string     `json:"image_id"`
	Status    DiskStatus `json:"state"`
	// Type is "distributed" or "local".
	Type string `json:"disk_type"`
}

// IsLocal reports whether the disk is on one sled, and so ties its instance to that.
func (d Disk) IsLocal() bool { return d.Type == "local" }

// IsDeletable reports whether the disk's state allows a delete.
func (d Disk) IsDeletable() bool {
	return d.Status.State == DiskDetached || d.Status.State == DiskFaulted
}

// Image is what a boot disk is made from.
type Image struct {
	Meta
	// ProjectID is empty for a silo image.
	ProjectID string `json:"project_id"`
	OS        string `json:"os"`
	Version   string `json:"version"`
	Size      int64  `json:"size"`
}

// Snapshot is a copy of a disk.
type Snapshot struct {
	Meta
	ProjectID string `json:"project_id"`
	Size      int64  `json:"size"`
	// State is "ready" once a disk can be made from it.
	State string `json:"state"`
}

// ImageScope says where an image is kept.
type ImageScope string

// The scopes are listed apart, and the silo's needs a role on the silo.
const (
	SiloImages    ImageScope = "silo"
	ProjectImages ImageScope = "project"
)

var (
	disks     = collection{"/v1/disks", "disk"}
	images    = collection{path: "/v1/images"}
	snapshots = collection{path: "/v1/snapshots"}
)

// DiskList lists the project's disks.
func (c *Client) DiskList(ctx context.Context) ([]Disk, error) {
	return list[Disk](ctx, c, c.all(disks, "disk_list"))
}

// DiskView reads a disk.
func (c *Client) DiskView(ctx context.Context, nameOrID string) (Disk, error) {
	return call[Disk](ctx, c, c.on(disks, nameOrID, "disk_view", http.MethodGet, ""))
}

// DiskDelete deletes a detached disk and returns its storage to the quota.
func (c *Client) DiskDelete(ctx context.Context, nameOrID string) error {
	return c.delete(ctx, disks, nameOrID, "disk_delete")
}

// ImageList lists the images of one scope.
func (c *Client) ImageList(ctx context.Context, scope ImageScope) ([]Image, error) {
	r := c.all(images, "image_list")
	if scope == SiloImages {
		r.query = url.Values{}
	}
	return list[Image](ctx, c, r)
}

// SnapshotList lists the project's snapshots.
func (c *Client) SnapshotList(ctx context.Context) ([]Snapshot, error) {
	return list[Snapshot](ctx, c, c.all(snapshots, "snapshot_list"))
}
