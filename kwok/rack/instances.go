package rack

import (
	"cmp"
	"net/netip"
	"slices"
	"time"
)

type instance struct {
	identity
	hostname, platform, restartPolicy string
	cpus                              int
	memory                            Bytes
	jumboFrames                       bool
	userData                          string
	sshKeys                           []string
	fixed                             *FixedNode

	state                                   RunState
	stateChanged, lastRestart, cooldownEnds time.Time
	// wantsToRun is the last intent, which auto-restart follows.
	wantsToRun bool
	// transition counts state changes, so that a scheduled step can tell that it is out of date.
	transition int
	// next is the step that ends the present state. It is overdue once its time has come.
	next           func()
	overdue, stuck bool

	sled *sled
	// charged is set while it holds vCPUs and memory of the quota, and blocked while its start waits for its sled.
	charged bool
	blocked *blockedStart

	bootID        string
	hung, natLost bool
	console       []byte

	bootDisk  *disk
	disks     []*disk
	nics      []*nic
	snat      *snatSlice
	ephemeral []externalIP
	floating  []*floatingIP
	subnets   []*externalSubnet
	groups    []*group

	rackSwitch *rackSwitch
	// arrival is when it last got a sled, by the switch's count.
	arrival int
}

type instanceView struct {
	identity
	ProjectID       string     `json:"project_id"`
	Hostname        string     `json:"hostname"`
	CPUs            int        `json:"ncpus"`
	Memory          Bytes      `json:"memory"`
	State           RunState   `json:"run_state"`
	StateChanged    time.Time  `json:"time_run_state_updated"`
	BootDiskID      *string    `json:"boot_disk_id"`
	Platform        *string    `json:"cpu_platform"`
	JumboFrames     bool       `json:"enable_jumbo_frames"`
	RestartEnabled  bool       `json:"auto_restart_enabled"`
	RestartPolicy   *string    `json:"auto_restart_policy"`
	RestartCooldown *time.Time `json:"auto_restart_cooldown_expiration"`
	LastRestart     *time.Time `json:"time_last_auto_restarted"`
}

func (inst *instance) view() instanceView {
	view := instanceView{
		identity: inst.identity, ProjectID: inst.parent, Hostname: inst.hostname, CPUs: inst.cpus, Memory: inst.memory,
		State: inst.state, StateChanged: inst.stateChanged, Platform: optional(inst.platform), JumboFrames: inst.jumboFrames,
		RestartEnabled: inst.restartPolicy != "never", RestartPolicy: optional(inst.restartPolicy),
		LastRestart: optionalTime(inst.lastRestart), RestartCooldown: optionalTime(inst.cooldownEnds),
	}
	if inst.bootDisk != nil && inst.state != Creating {
		view.BootDiskID = new(inst.bootDisk.ID)
	}
	return view
}

func (inst *instance) export() Instance {
	out := Instance{
		ID: inst.ID, Name: inst.Name, Description: inst.Description, Project: inst.project.Name, Hostname: inst.hostname,
		CPUs: inst.cpus, Memory: inst.memory, State: inst.state, CPUPlatform: inst.platform, AutoRestart: inst.restartPolicy,
		JumboFrames: inst.jumboFrames, UserData: inst.userData, SSHKeys: slices.Clone(inst.sshKeys), Sled: -1,
		NICs: convert(inst.nics, (*nic).export), Disks: convert(inst.disks, (*disk).export),
		EphemeralIPs:    convert(inst.ephemeral, func(e externalIP) netip.Addr { return e.ip }),
		FloatingIPs:     convert(inst.floating, func(f *floatingIP) netip.Addr { return f.ip }),
		ExternalSubnets: convert(inst.subnets, func(s *externalSubnet) netip.Prefix { return s.prefix }),
		Groups:          convert(inst.groups, func(g *group) string { return g.Name }),
		BootID:          inst.bootID, Silent: inst.silent(), NATLost: inst.natLost, Fixed: inst.fixed,
	}
	if inst.sled != nil {
		out.Sled = inst.sled.index
	}
	if inst.snat != nil {
		out.SNAT = inst.snat.ip
	}
	if inst.bootDisk != nil && inst.bootDisk.image != nil {
		out.Image = inst.bootDisk.image.spec
	}
	return out
}

func (inst *instance) silent() bool { return inst.hung || (inst.sled != nil && inst.sled.Silent) }

func (inst *instance) hasIPVersion(version string) bool {
	if len(inst.nics) == 0 {
		return false
	}
	if version == "v4" {
		return inst.nics[0].v4.IP.IsValid()
	}
	return inst.nics[0].v6.IP.IsValid()
}

func (inst *instance) checkIPVersion(kind, version string) error {
	if inst.hasIPVersion(version) {
		return nil
	}
	return invalid("The %s external IP is an IP%s address, but the instance with ID %s does not have a primary network "+
		"interface with a VPC-private IP%[2]s address", kind, version, inst.ID)
}

func (inst *instance) unplacedDisks() []*disk {
	var unplaced []*disk
	for _, d := range inst.disks {
		if d.local && d.sled == nil {
			unplaced = append(unplaced, d)
		}
	}
	return unplaced
}

func (c *call) instance() (*instance, error) { return target(c, &c.instances, "instance") }

func listInstances(c *call) (any, error) { return listInProject(c, &c.instances, (*instance).view) }

func viewInstance(c *call) (any, error) {
	return viewTarget(c, &c.instances, "instance", (*instance).view)
}

func deleteInstance(c *call) error {
	inst, err := c.instance()
	if err != nil {
		return err
	}
	return c.destroy(inst)
}

func instanceAction(action func(*lifecycle, *instance) error) func(*call) (any, error) {
	return func(c *call) (any, error) {
		inst, err := c.instance()
		if err != nil {
			return nil, err
		}
		if err := action(c.lifecycle, inst); err != nil {
			return nil, err
		}
		return inst.view(), nil
	}
}

func listInstanceDisks(c *call) (any, error) {
	inst, err := c.instance()
	if err != nil {
		return nil, err
	}
	return list(c, tableOf(inst.disks), func(d *disk) bool { return d.state == diskAttached }, (*disk).view)
}

func viewConsole(c *call) (any, error) {
	inst, err := c.instance()
	if err != nil {
		return nil, err
	}
	first, last, err := c.consoleRange(len(inst.console))
	switch {
	case err != nil:
		return nil, err
	case inst.sled == nil || inst.state == Starting || inst.state == Stopping:
		return nil, invalid("cannot connect to serial console of instance in state %q", inst.state)
	case inst.sled.Silent:
		return nil, unavailable()
	}
	return struct {
		Data       []int `json:"data"`
		LastOffset int   `json:"last_byte_offset"`
	}{convert(inst.console[first:last], func(b byte) int { return int(b) }), last}, nil
}

func (c *call) consoleRange(size int) (first, last int, err error) {
	if c.query.Has("from_start") == c.query.Has("most_recent") {
		return 0, 0, invalid("exactly one of 'from_start' or 'most_recent' must be specified")
	}
	fromStart, startErr := c.number("from_start", 0)
	mostRecent, recentErr := c.number("most_recent", size)
	maxBytes, maxErr := c.number("max_bytes", size)
	first = min(size, max(fromStart, size-mostRecent))
	return first, min(size, first+maxBytes), cmp.Or(startErr, recentErr, maxErr)
}

// destroy does its damage before it checks the state, as a real rack does.
func (nx *nexus) destroy(inst *instance) error {
	inst.wantsToRun = false
	if inst.state == Creating {
		return invalid(`instance cannot be deleted in state "creating"`)
	}
	if inst.sled != nil {
		inst.natLost = true
		return invalid("cannot delete instance: instance is running or has not yet fully stopped")
	}
	nx.lifecycle.setState(inst, Stopped)
	nx.watchers.emit(GuestDeleted, inst)
	nx.dismantle(inst)
	nx.instances.remove(inst)
	return nil
}

// dismantle gives back all that an instance holds. Its disks, floating IPs and external subnets are detached and kept.
func (nx *nexus) dismantle(inst *instance) {
	for _, d := range inst.disks {
		d.state, d.instance = diskDetached, nil
	}
	for _, n := range inst.nics {
		n.releaseAddresses()
		nx.nics.remove(n)
	}
	for _, address := range inst.ephemeral {
		address.pool.addresses.release(address.ip)
	}
	if inst.snat != nil {
		inst.snat.release()
	}
	for _, f := range inst.floating {
		f.instance = nil
	}
	for _, s := range inst.subnets {
		s.instance = nil
	}
	for _, g := range inst.groups {
		g.members = without(g.members, inst)
	}
}
