package rack

// attachment resolves the instance in the path and the disk in the body.
func attachment(c *call) (*instance, *disk, error) {
	body, err := decode[struct {
		Disk string `json:"disk" is:"required"`
	}](c)
	if err != nil {
		return nil, nil, err
	}
	inst, err := c.instance()
	if err != nil {
		return nil, nil, err
	}
	d, err := visible(c, &c.disks, inst.parent, body.Disk)
	if err == nil && !d.viaAPI {
		c.tampered = append(c.tampered, c.operation+" "+d.Name)
	}
	return inst, d, err
}

// attachDisk is what keeps two instances from one disk. A rack has no hot attach.
func attachDisk(c *call) (any, error) {
	inst, d, err := attachment(c)
	switch {
	case err != nil:
		return nil, err
	case d.project != inst.project:
		return nil, invalid("disk must be in the same project as the instance")
	case d.instance == inst:
		return d.view(), nil
	case d.instance != nil:
		return nil, invalid("cannot attach disk %q: disk is attached to another instance", d.Name)
	case inst.sled != nil:
		return nil, invalid("cannot attach disk: instance is not fully stopped")
	case inst.state == Failed:
		return nil, invalid("cannot attach disk to instance in %s state", inst.state)
	case len(inst.disks) == maxDisks:
		return nil, invalid("cannot attach more than %d disks to instance", maxDisks)
	}
	d.state, d.instance, inst.disks = diskAttached, inst, append(inst.disks, d)
	return d.view(), nil
}

// detachDisk, unlike attachDisk, also takes a failed instance.
func detachDisk(c *call) (any, error) {
	inst, d, err := attachment(c)
	switch {
	case err != nil:
		return nil, err
	case d.state == diskDetached:
		return d.view(), nil
	case d.state != diskAttached:
		return nil, invalid("cannot detach disk %q: invalid state %s", d.Name, d.state)
	case d.instance != inst:
		return nil, invalid("cannot detach disk %q: disk is attached to another instance", d.Name)
	case inst.sled != nil:
		return nil, invalid("cannot detach disk: instance is not fully stopped")
	case d == inst.bootDisk && inst.state == Failed:
		return nil, invalid("cannot detach disk from instance in %s state", inst.state)
	case d == inst.bootDisk:
		return nil, conflict("boot disk cannot be detached")
	}
	d.state, d.instance, inst.disks = diskDetached, nil, without(inst.disks, d)
	return d.view(), nil
}
