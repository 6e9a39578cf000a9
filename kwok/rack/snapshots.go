package rack

import (
	"cmp"
	"net/http"
)

type snapshot struct {
	identity
	ProjectID string `json:"project_id"`
	DiskID    string `json:"disk_id"`
	Size      Bytes  `json:"size"`
	State     string `json:"state"`
	blockSize int
}

// Copy is the moment at which a snapshot takes a disk's content, or a new disk a snapshot's.
type Copy struct {
	// From and To are IDs. InstanceID is that of the instance which runs with the disk From, if any.
	From, To, InstanceID string
}

// copyContent gives back the storage that has been charged, if it fails.
func (nx *nexus) copyContent(c Copy, charged Bytes) error {
	if nx.copier != nil && nx.copier(c) != nil {
		nx.capacity.used.Storage -= charged
		return statusError(http.StatusInternalServerError)
	}
	return nil
}

func (s *snapshot) export() DiskSnapshot {
	return DiskSnapshot{ID: s.ID, Name: s.Name, Description: s.Description, Project: s.project.Name, Size: s.Size, DiskID: s.DiskID}
}

func (s *snapshot) view() snapshot { return *s }

func listSnapshots(c *call) (any, error) { return listInProject(c, &c.snapshots, (*snapshot).view) }

func viewSnapshot(c *call) (any, error) {
	return viewTarget(c, &c.snapshots, "snapshot", (*snapshot).view)
}

func (nx *nexus) fillFromSnapshot(from origin, d *disk, id string) error {
	s, err := nx.snapshots.find("", id)
	switch {
	case err != nil:
		return err
	case s.project != from.project:
		return invalid("snapshot does not belong to this project")
	case d.readOnly && d.size != s.Size:
		return invalid("read-only disk size %d must be equal to source snapshot size %d", d.size, s.Size)
	case d.size < s.Size:
		return invalid("disk size %d must be greater than or equal to snapshot size %d", d.size, s.Size)
	}
	d.snapshotID, d.blockSize = s.ID, s.blockSize
	return nil
}

func (nx *nexus) addSnapshot(spec Snapshot) error {
	id, err := declare(nx, &nx.snapshots, nx.project, spec.ID, spec.Name)
	if err != nil {
		return err
	}
	s := &snapshot{id, nx.project.ID, nx.random.newID(), cmp.Or(spec.Size, 10*GiB), "ready", imageBlockSize}
	nx.snapshots.add(s)
	nx.capacity.used.Storage += s.Size
	return nil
}

func createSnapshot(c *call) (any, error) {
	from, body, err := creation[struct {
		Name        string `json:"name" is:"required name"`
		Description string `json:"description" is:"required"`
		Disk        string `json:"disk" is:"required"`
	}](c)
	if err != nil {
		return nil, err
	}
	c.need = Viewer // The disk is only read.
	d, err := visible(c, &c.disks, from.project.ID, body.Disk)
	switch {
	case err != nil:
		return nil, err
	case d.project != from.project:
		return nil, invalid("can't create a snapshot of a disk in a different project")
	case d.local:
		return nil, invalid("can't create a snapshot of a local storage disk")
	case d.readOnly:
		return nil, invalid("can't create a snapshot of a read-only disk")
	case d.state == diskCreating:
		return nil, unavailable()
	}
	content := Copy{From: d.ID}
	// The sled takes the snapshot of a disk that is in use.
	if inst := d.instance; inst != nil && inst.sled != nil {
		if !inst.sled.answers() {
			return nil, c.lifecycle.timeOut(statusError(http.StatusInternalServerError))
		}
		content.InstanceID = inst.ID
	}
	id, err := claimName(c.nexus, &c.snapshots, from, body.Name, body.Description)
	if err != nil {
		return nil, err
	}
	if err := c.chargeStorage(d.size); err != nil {
		return nil, err
	}
	content.To = id.ID
	if err := c.copyContent(content, d.size); err != nil {
		return nil, err
	}
	s := &snapshot{id, from.project.ID, d.ID, d.size, "ready", d.blockSize}
	c.snapshots.add(s)
	return s.view(), nil
}

// deleteSnapshot leaves the disks that were made from it whole.
func deleteSnapshot(c *call) error {
	s, err := target(c, &c.snapshots, "snapshot")
	if err != nil {
		return err
	}
	c.snapshots.remove(s)
	c.capacity.used.Storage -= s.Size
	return nil
}
