package rack

import (
	"cmp"
	"fmt"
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
			_ = c.lifecycle.start(inst) // A real rack only logs this, and answers 201 all the same.
		}
	}
	return c.complete(inst.Name, newDisks, finish, func() any { return inst.view() })
}

// complete ends a create: at once, after the time that its disks take, or not until faults are cleared.
func (nx *nexus) complete(name string, newDisks []*disk, finish func(), view func() any) (any, error) {
	wait := nx.config.Latency.DiskCreate
	switch {
	case nx.faults.sticks(Creating, name):
		nx.faults.stuckCreates = append(nx.faults.stuckCreates, finish)
		return nil, statusError(http.StatusGatewayTimeout)
	case wait == 0 || len(newDisks) == 0:
		finish()
		return view(), nil
	}
	// A new disk is briefly detached before its instance takes it, which can fool a garbage collector.
	nx.timers.schedule(wait-wait/10, func() {
		for _, d := range newDisks {
			d.finishCreating()
		}
	})
	nx.timers.schedule(wait, finish)
	return slow{wait, view}, nil
}

// buildInstance makes an instance in the state creating, with all that it asks for or with nothing.
func (nx *nexus) buildInstance(from origin, body instanceCreate) (*instance, error) {
	if err := body.check(nx.config.JumboFrames); err != nil {
		return nil, err
	}
	id, err := claimName(nx, &nx.instances, from, body.Name, body.Description)
	if err != nil {
		return nil, err
	}
	inst := &instance{
		identity: id, hostname: body.Hostname, cpus: int(body.CPUs), memory: Bytes(body.Memory), platform: body.Platform,
		restartPolicy: body.RestartPolicy, jumboFrames: body.JumboFrames, userData: string(body.UserData),
		state: Creating, stateChanged: nx.timers.now, rackSwitch: nx.rackSwitch,
	}
	for _, step := range []func() error{
		func() error { return nx.addSSHKeys(inst, body.SSHKeys) },
		func() error { return nx.joinGroups(inst, body.Groups) },
		func() error { return nx.addNICs(inst, body.NICs) },
		func() error { return nx.addExternalIPs(inst, body.ExternalIPs) },
		func() error { return nx.addDisks(from, inst, body.allDisks()) },
	} {
		if err := step(); err != nil {
			nx.undoCreate(inst)
			return nil, err
		}
	}
	if body.BootDisk != nil {
		inst.bootDisk = inst.disks[0]
	}
	nx.instances.add(inst)
	return inst, nil
}

func (nx *nexus) undoCreate(inst *instance) {
	newDisks := keep(inst.disks, func(d *disk) bool { return d.state == diskCreating })
	nx.dismantle(inst)
	for _, d := range newDisks {
		nx.dropDisk(d)
	}
}

func (nx *nexus) finishInstance(inst *instance) {
	for _, d := range inst.disks {
		d.state = diskAttached
	}
	nx.lifecycle.setState(inst, Stopped)
}

// addSSHKeys takes nil, unlike an empty list, to mean every key of the user.
func (nx *nexus) addSSHKeys(inst *instance, keys []string) error {
	if keys == nil {
		keys = convert(nx.sshKeys.byName, func(key *sshKey) string { return key.ID })
	}
	for _, nameOrID := range keys {
		key, err := nx.sshKeys.find("", nameOrID)
		if err != nil {
			return err
		}
		if !slices.Contains(inst.sshKeys, key.PublicKey) {
			inst.sshKeys = append(inst.sshKeys, key.PublicKey)
		}
	}
	return nil
}

func (nx *nexus) addDisks(from origin, inst *instance, wanted []diskAttachment) error {
	for _, want := range wanted {
		d, err := nx.diskFor(from, want)
		if err != nil {
			return err
		}
		d.instance, inst.disks = inst, append(inst.disks, d)
	}
	return nil
}

func (nx *nexus) diskFor(from origin, want diskAttachment) (*disk, error) {
	if want.Type == "create" {
		if want.Description == nil {
			return nil, missingField("description")
		}
		return nx.buildDisk(from, diskCreate{want.Name, *want.Description, want.Size, want.Backend})
	}
	d, err := nx.disks.find(from.project.ID, want.Name)
	if err == nil && (d.instance != nil || d.state != diskDetached) {
		err = invalid("cannot attach disk: disk is attached to another instance or in state %q", d.state)
	}
	return d, err
}

func (nx *nexus) addInstance(spec InstanceSpec, fixed *FixedNode) (*instance, error) {
	p, err := nx.ensureProject(spec.Project)
	if err != nil {
		return nil, err
	}
	if spec.Subnet == "" && p == nx.project && len(nx.config.Subnets) > 0 {
		spec.Subnet = cmp.Or(nx.config.Subnets[0].VPC, "default") + "/" + nx.config.Subnets[0].Name
	}
	inst, err := nx.buildInstance(origin{project: p}, spec.body())
	if err != nil {
		return nil, err
	}
	if !spec.Stopped {
		if err := nx.capacity.reserve(inst, (*sled).answers); err != nil {
			nx.undoCreate(inst)
			nx.instances.remove(inst)
			return nil, err
		}
	}
	inst.fixed = fixed
	nx.finishInstance(inst)
	if !spec.Stopped {
		inst.state, inst.wantsToRun = Running, true
		nx.lifecycle.boot(inst)
	}
	return inst, nil
}

func (nx *nexus) addFixedNodes(spec FixedNode) error {
	if err := spec.check(); err != nil {
		return err
	}
	for i := range max(spec.Count, 1) {
		name := spec.Name
		if spec.Count > 1 {
			name = fmt.Sprintf("%s-%d", spec.Name, i+1)
		}
		if _, err := nx.addInstance(InstanceSpec{
			Name: name, CPUs: cmp.Or(spec.CPUs, 4), Memory: cmp.Or(spec.Memory, 16*GiB),
			BootDisk: cmp.Or(spec.BootDisk, 40*GiB), Subnet: spec.Subnet, DualStack: spec.DualStack,
		}, &spec); err != nil {
			return err
		}
	}
	return nil
}
