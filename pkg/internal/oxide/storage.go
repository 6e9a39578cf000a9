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
	Type     string `json:"disk_type"`
	ReadOnly bool   `json:"read_only"`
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
	DiskID    string `json:"disk_id"`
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
	snapshots = collection{"/v1/snapshots", "snapshot"}
)

// DiskList lists the project's disks.
func (c *Client) DiskList(ctx context.Context) ([]Disk, error) {
	return list[Disk](ctx, c, c.all(disks, "disk_list"))
}

// DiskView reads a disk.
func (c *Client) DiskView(ctx context.Context, nameOrID string) (Disk, error) {
	return call[Disk](ctx, c, c.on(disks, nameOrID, "disk_view", http.MethodGet, ""))
}

// DiskCreate makes a detached disk.
func (c *Client) DiskCreate(ctx context.Context, spec DiskCreate) (Disk, error) {
	body := spec.body()
	body.Type = ""
	r := c.all(disks, "disk_create").with(http.MethodPost, body)
	r.timeout = createTimeoutFactor * c.config.Timeout
	return call[Disk](ctx, c, r)
}

// InstanceDiskAttach gives a detached disk to a stopped instance. For a disk that the instance has, it does nothing.
func (c *Client) InstanceDiskAttach(ctx context.Context, instanceID, diskID string) (Disk, error) {
	r := c.on(instances, instanceID, "instance_disk_attach", http.MethodPost, "/disks/attach")
	// It answers with the disk, so only the disk's absence is Gone.
	r.subject = disks.subject
	return call[Disk](ctx, c, r.with(http.MethodPost, struct {
		Disk string `json:"disk"`
	}{diskID}))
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

// SnapshotView reads a snapshot.
func (c *Client) SnapshotView(ctx context.Context, nameOrID string) (Snapshot, error) {
	return call[Snapshot](ctx, c, c.on(snapshots, nameOrID, "snapshot_view", http.MethodGet, ""))
}

// SnapshotCreate copies a distributed disk as it is now, attached or not. The copy counts against the storage quota.
func (c *Client) SnapshotCreate(ctx context.Context, name, description, diskID string) (Snapshot, error) {
	return call[Snapshot](ctx, c, c.all(snapshots, "snapshot_create").toSled(c).with(http.MethodPost, struct {
		Name        string `json:"name"`
		Description string `json:"description"`
		Disk        string `json:"disk"`
	}{name, description, diskID}))
}

// SnapshotDelete deletes a snapshot. Disks that were made from it stay whole.
func (c *Client) SnapshotDelete(ctx context.Context, nameOrID string) error {
	return c.delete(ctx, snapshots, nameOrID, "snapshot_delete")
}
