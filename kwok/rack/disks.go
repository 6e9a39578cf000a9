package rack

import "slices"

const (
	diskCreating = "creating"
	diskDetached = "detached"
	diskAttached = "attached"

	maxDistributedDisk = 1023 * GiB
	imageBlockSize     = 512
	localBlockSize     = 4096
)

type disk struct {
	identity
	size            Bytes
	blockSize       int
	local, readOnly bool
	image           *image
	snapshotID      string
	state           string
	// instance is set from the moment that a create asks for the disk, before the state reads attached.
	instance *instance
	// sled and drive are where a local disk has been since its first start.
	sled  *sled
	drive int
}

type diskCreate struct {
	Name        string      `json:"name" is:"required name"`
	Description string      `json:"description" is:"required"`
	Size        uint64      `json:"size" is:"required"`
	Backend     diskBackend `json:"disk_backend" is:"required"`
}

type diskBackend struct {
	Type   string     `json:"type" is:"required" oneof:"local distributed"`
	Source diskSource `json:"disk_source"`
}

type diskSource struct {
	Type       string `json:"type" is:"required" oneof:"blank image snapshot"`
	BlockSize  int    `json:"block_size"`
	ImageID    string `json:"image_id" is:"id"`
	SnapshotID string `json:"snapshot_id" is:"id"`
	ReadOnly   bool   `json:"read_only"`
}

type diskView struct {
	identity
	ProjectID  string  `json:"project_id"`
	Size       Bytes   `json:"size"`
	BlockSize  int     `json:"block_size"`
	Type       string  `json:"disk_type"`
	ReadOnly   bool    `json:"read_only"`
	ImageID    *string `json:"image_id"`
	SnapshotID *string `json:"snapshot_id"`
	DevicePath string  `json:"device_path"`
	State      struct {
		State    string `json:"state"`
		Instance string `json:"instance,omitempty"`
	} `json:"state"`
}

func (d *disk) view() diskView {
	state := d.export()
	view := diskView{
		identity: d.identity, ProjectID: d.parent, Size: d.size, BlockSize: d.blockSize, Type: "distributed", ReadOnly: d.readOnly,
		ImageID: optional(state.ImageID), SnapshotID: optional(d.snapshotID), DevicePath: "/mnt/" + d.Name,
	}
	view.State.State, view.State.Instance = d.state, state.InstanceID
	if d.local {
		view.Type = "local"
	}
	return view
}

func (d *disk) export() Disk {
	out := Disk{
		ID: d.ID, Name: d.Name, Description: d.Description, Project: d.project.Name,
		Size: d.size, State: d.state, Local: d.local, SnapshotID: d.snapshotID, Lost: d.sled != nil && d.sled.Expunged,
	}
	if d.state == diskAttached {
		out.InstanceID = d.instance.ID
	}
	if d.image != nil {
		out.ImageID = d.image.ID
	}
	return out
}

func listDisks(c *call) (any, error) { return listInProject(c, &c.disks, (*disk).view) }

func viewDisk(c *call) (any, error) { return viewTarget(c, &c.disks, "disk", (*disk).view) }

func createDisk(c *call) (any, error) {
	from, body, err := creation[diskCreate](c)
	if err != nil {
		return nil, err
	}
	d, err := c.buildDisk(from, body)
	if err != nil {
		return nil, err
	}
	return c.complete(d.Name, []*disk{d}, d.finishCreating, func() any { return d.view() })
}

func (d *disk) finishCreating() {
	if d.state == diskCreating {
		d.state = diskDetached
	}
}

func deleteDisk(c *call) error {
	d, err := target(c, &c.disks, "disk")
	if err != nil {
		return err
	}
	if d.state != diskDetached {
		return invalid("disk cannot be deleted in state %q", d.state)
	}
	c.dropDisk(d)
	return nil
}

func (nx *nexus) dropDisk(d *disk) {
	nx.disks.remove(d)
	nx.capacity.used.Storage -= d.size
	if d.sled != nil {
		d.sled.freeOnDrive[d.drive] += d.size
	}
	// A disk deleted just before its instance took it leaves that instance without it.
	if inst := d.instance; inst != nil {
		inst.disks = without(inst.disks, d)
		if inst.bootDisk == d {
			inst.bootDisk = nil
		}
	}
}

func (nx *nexus) buildDisk(from origin, body diskCreate) (*disk, error) {
	d := &disk{size: Bytes(body.Size), state: diskCreating, local: body.Backend.Type == "local", blockSize: localBlockSize}
	if body.Backend.Type == "" {
		return nil, missingField("disk_backend")
	}
	var err error
	if !d.local {
		if err = nx.fillDisk(from, d, body.Backend.Source); err != nil {
			return nil, err
		}
	}
	if err = nx.checkDiskSize(d); err != nil {
		return nil, err
	}
	if d.identity, err = claimName(nx, &nx.disks, from, body.Name, body.Description); err != nil {
		return nil, err
	}
	if err := nx.chargeStorage(d.size); err != nil {
		return nil, err
	}
	if d.snapshotID != "" {
		if err := nx.copyContent(Copy{From: d.snapshotID, To: d.ID}, d.size); err != nil {
			return nil, err
		}
	}
	nx.disks.add(d)
	return d, nil
}

func (nx *nexus) chargeStorage(size Bytes) error {
	if nx.capacity.provisioned().Storage+size > nx.capacity.quota.Storage {
		return overQuota("Storage", "storage", "remove unneeded disks and snapshots")
	}
	nx.capacity.used.Storage += size
	return nil
}

func (nx *nexus) checkDiskSize(d *disk) error {
	switch {
	case d.size < GiB:
		return badValue("size", "total size must be at least 1 GiB")
	case d.size%GiB != 0:
		return badValue("size", "total size must be a multiple of 1 GiB")
	case !d.local && d.size > maxDistributedDisk:
		return badValue("size", "total size must be less than 1023 GiB")
	case d.local && !slices.ContainsFunc(nx.capacity.sleds, func(s *sled) bool { return s.driveSize >= d.size }):
		return badValue("size", "requested size is too large to fit on any physical disk")
	}
	return nil
}

func (nx *nexus) fillDisk(from origin, d *disk, source diskSource) error {
	d.blockSize, d.readOnly = imageBlockSize, source.ReadOnly
	switch {
	case source.Type == "blank" && slices.Contains([]int{512, 2048, 4096}, source.BlockSize):
		d.blockSize, d.readOnly = source.BlockSize, false
		return nil
	case source.Type == "image" && source.ImageID != "":
		return nx.fillFromImage(from, d, source.ImageID)
	case source.Type == "snapshot" && source.SnapshotID != "":
		return nx.fillFromSnapshot(from, d, source.SnapshotID)
	}
	return badBody("disk_source needs a block_size of 512, 2048 or 4096, an image_id or a snapshot_id")
}
