package rack

import (
	"net/http"
	"regexp"
	"slices"
)

const (
	maxCPUs              = 254
	maxMemory            = 1536 * GiB
	maxUserData          = 32 << 10
	maxHostnameLength    = 253
	maxDisks             = 12
	maxNICs              = 8
	maxExternalIPs       = 32
	maxSSHKeys           = 100
	maxGroupsPerInstance = 16
)

var hostnamePattern = regexp.MustCompile(`^([a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?)(\.[a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?)*$`)

type instanceCreate struct {
	Name          string             `json:"name" is:"required name"`
	Description   string             `json:"description" is:"required"`
	Hostname      string             `json:"hostname" is:"required"`
	CPUs          uint16             `json:"ncpus" is:"required"`
	Memory        uint64             `json:"memory" is:"required"`
	UserData      []byte             `json:"user_data"`
	BootDisk      *diskAttachment    `json:"boot_disk"`
	Disks         []diskAttachment   `json:"disks"`
	NICs          nicAttachment      `json:"network_interfaces"`
	ExternalIPs   []externalIPCreate `json:"external_ips"`
	SSHKeys       []string           `json:"ssh_public_keys" is:"nullable"`
	Groups        []string           `json:"anti_affinity_groups"`
	RestartPolicy string             `json:"auto_restart_policy" is:"nullable" oneof:"never best_effort"`
	Platform      string             `json:"cpu_platform" is:"nullable" oneof:"amd_milan amd_turin amd_turin_v2"`
	Start         *bool              `json:"start"`
	JumboFrames   bool               `json:"enable_jumbo_frames"`
}

type diskAttachment struct {
	Type        string      `json:"type" is:"required" oneof:"create attach"`
	Name        string      `json:"name" is:"required name"`
	Description *string     `json:"description"`
	Size        uint64      `json:"size"`
	Backend     diskBackend `json:"disk_backend"`
}

func (body instanceCreate) allDisks() []diskAttachment {
	if body.BootDisk == nil {
		return body.Disks
	}
	return append([]diskAttachment{*body.BootDisk}, body.Disks...)
}

func (body instanceCreate) check(jumboAllowed bool) error {
	switch {
	case len(body.Hostname) > maxHostnameLength || !hostnamePattern.MatchString(body.Hostname):
		return badBody("hostname: Hostnames must comply with RFC 1035")
	case len(body.UserData) > maxUserData:
		return badBody("user_data: invalid length %d, expected less than 32 KiB", len(body.UserData))
	case len(body.allDisks()) > maxDisks:
		return invalid("cannot attach more than %d disks to instance", maxDisks)
	case body.CPUs > maxCPUs:
		return invalid("cannot have more than %d vCPUs per instance", maxCPUs)
	case len(body.ExternalIPs) > maxExternalIPs:
		return tooManyExternalIPs()
	case len(body.SSHKeys) > maxSSHKeys:
		return invalid("cannot attach more than %d ssh keys to the instance", maxSSHKeys)
	case body.JumboFrames && !jumboAllowed:
		return invalid("jumbo frames are not enabled for this fleet")
	case body.Memory < uint64(GiB):
		return badValue("size", "memory must be at least 1 GiB")
	case body.Memory%uint64(GiB) != 0:
		return badValue("size", "memory must be divisible by 1 GiB")
	case body.Memory > uint64(maxMemory):
		return badValue("size", "memory must be less than or equal to 1536 GiB")
	}
	return nil
}

func createInstance(c *call) (any, error) {
	from, body, err := creation[instanceCreate](c)
	if err != nil {
		return nil, err
	}
	inst, err := c.buildInstance(from, body)
	if err != nil {
		return nil, err
	}
	newDisks := keep(inst.disks, func(d *disk) bool { return d.state == diskCreating })
	finish := func() {
		if inst.state != Creating {
			return
		}
		c.finishInstance(inst)
		if body.Start == nil || *body.Start {
			_ = c.start(inst) // A real rack only logs this, and answers 201 all the same.
		}
	}
	return c.complete(inst.Name, newDisks, finish, func() any { return inst.view() })
}

// complete ends a create: at once, after the time that its disks take, or not until faults are cleared.
func (r *Rack) complete(name string, newDisks []*disk, finish func(), view func() any) (any, error) {
	wait := r.config.Latency.DiskCreate
	switch {
	case r.sticks(Creating, name):
		r.stuckCreates = append(r.stuckCreates, finish)
		return nil, statusError(http.StatusGatewayTimeout)
	case wait == 0 || len(newDisks) == 0:
		finish()
		return view(), nil
	}
	// A new disk is briefly detached before its instance takes it, which can fool a garbage collector.
	r.schedule(wait-wait/10, func() {
		for _, d := range newDisks {
			d.finishCreating()
		}
	})
	r.schedule(wait, finish)
	return slow{wait, view}, nil
}

// buildInstance makes an instance in the state creating, with all that it asks for or with nothing.
func (r *Rack) buildInstance(from origin, body instanceCreate) (*instance, error) {
	if err := body.check(r.config.JumboFrames); err != nil {
		return nil, err
	}
	id, err := claimName(r, &r.instances, from, body.Name, body.Description)
	if err != nil {
		return nil, err
	}
	inst := &instance{
		identity: id, hostname: body.Hostname, cpus: int(body.CPUs), memory: Bytes(body.Memory), platform: body.Platform,
		restartPolicy: body.RestartPolicy, jumboFrames: body.JumboFrames, userData: string(body.UserData),
		state: Creating, stateChanged: r.now,
	}
	for _, step := range []func() error{
		func() error { return r.addSSHKeys(inst, body.SSHKeys) },
		func() error { return r.joinGroups(inst, body.Groups) },
		func() error { return r.addNICs(inst, body.NICs) },
		func() error { return r.addExternalIPs(inst, body.ExternalIPs) },
		func() error { return r.addDisks(from, inst, body.allDisks()) },
	} {
		if err := step(); err != nil {
			r.undoCreate(inst)
			return nil, err
		}
	}
	if body.BootDisk != nil {
		inst.bootDisk = inst.disks[0]
	}
	r.instances.add(inst)
	return inst, nil
}

func (r *Rack) undoCreate(inst *instance) {
	newDisks := keep(inst.disks, func(d *disk) bool { return d.state == diskCreating })
	r.dismantle(inst)
	for _, d := range newDisks {
		r.dropDisk(d)
	}
}

func (r *Rack) finishInstance(inst *instance) {
	for _, d := range inst.disks {
		d.state = diskAttached
	}
	r.setState(inst, Stopped)
}

// addSSHKeys takes nil, unlike an empty list, to mean every key of the user.
func (r *Rack) addSSHKeys(inst *instance, keys []string) error {
	if keys == nil {
		keys = convert(r.sshKeys.byName, func(key *sshKey) string { return key.ID })
	}
	for _, nameOrID := range keys {
		key, err := r.sshKeys.find("", nameOrID)
		if err != nil {
			return err
		}
		if !slices.Contains(inst.sshKeys, key.PublicKey) {
			inst.sshKeys = append(inst.sshKeys, key.PublicKey)
		}
	}
	return nil
}

func (r *Rack) addDisks(from origin, inst *instance, wanted []diskAttachment) error {
	for _, want := range wanted {
		d, err := r.diskFor(from, want)
		if err != nil {
			return err
		}
		d.instance, inst.disks = inst, append(inst.disks, d)
	}
	return nil
}

func (r *Rack) diskFor(from origin, want diskAttachment) (*disk, error) {
	if want.Type == "create" {
		if want.Description == nil {
			return nil, missingField("description")
		}
		return r.buildDisk(from, diskCreate{want.Name, *want.Description, want.Size, want.Backend})
	}
	d, err := r.disks.find(from.project.ID, want.Name)
	if err == nil && (d.instance != nil || d.state != diskDetached) {
		err = invalid("cannot attach disk: disk is attached to another instance or in state %q", d.state)
	}
	return d, err
}
