package rack

import "cmp"

type snapshot struct {
	identity
	ProjectID string `json:"project_id"`
	DiskID    string `json:"disk_id"`
	Size      Bytes  `json:"size"`
	State     string `json:"state"`
}

func (s *snapshot) view() snapshot { return *s }

func listSnapshots(c *call) (any, error) { return listInProject(c, &c.snapshots, (*snapshot).view) }

func viewSnapshot(c *call) (any, error) {
	return viewTarget(c, &c.snapshots, "snapshot", (*snapshot).view)
}

func (nx *nexus) fillFromSnapshot(d *disk, id string) error {
	s, err := nx.snapshots.find("", id)
	if err != nil {
		return err
	}
	if d.size < s.Size {
		return invalid("disk size %d must be greater than or equal to snapshot size %d", d.size, s.Size)
	}
	d.snapshotID = s.ID
	return nil
}

func (nx *nexus) addSnapshot(spec Snapshot) error {
	id, err := declare(nx, &nx.snapshots, nx.project, spec.ID, spec.Name)
	if err != nil {
		return err
	}
	s := &snapshot{id, nx.project.ID, nx.random.newID(), cmp.Or(spec.Size, 10*GiB), "ready"}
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
	// The sled takes the snapshot of a disk that is in use.
	case d.instance != nil && d.instance.sled != nil && !d.instance.sled.answers():
		return nil, c.lifecycle.timeOut(unavailable())
	}
	id, err := claimName(c.nexus, &c.snapshots, from, body.Name, body.Description)
	if err != nil {
		return nil, err
	}
	if err := c.chargeStorage(d.size); err != nil {
		return nil, err
	}
	s := &snapshot{id, from.project.ID, d.ID, d.size, "ready"}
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
