package rack

import (
	"cmp"
	"slices"
	"time"
)

type sled struct {
	Sled
	index     int
	record    identity
	instances []*instance
	// freeOnDrive holds the room left for local disks on each drive.
	freeOnDrive []Bytes
	driveSize   Bytes
}

func (s *sled) ident() *identity { return &s.record }

// reserve gives an instance a sled and charges the quota. The sled comes first, so its refusal hides the quota's.
func (r *Rack) reserve(inst *instance) error {
	if inst.sled != nil {
		return nil
	}
	s, err := r.chooseSled(inst)
	if err != nil {
		return err
	}
	const remedy = "stop unused instances"
	if r.provisioned().CPUs+inst.cpus > r.quota.CPUs {
		return overQuota("vCPU", "vCPUs", remedy)
	}
	if r.provisioned().Memory+inst.memory > r.quota.Memory {
		return overQuota("Memory", "memory", remedy)
	}
	inst.sled, s.instances = s, append(s.instances, inst)
	r.charge(inst, 1)
	for d, drive := range s.planDrives(inst) {
		d.sled, d.drive = s, drive
		s.freeOnDrive[drive] -= d.size
	}
	return nil
}

func (r *Rack) release(inst *instance) {
	if inst.sled != nil {
		r.charge(inst, -1)
		inst.sled.instances = without(inst.sled.instances, inst)
		inst.sled = nil
	}
}

func (r *Rack) charge(inst *instance, sign int) {
	cpus, memory := sign*inst.cpus, Bytes(sign)*inst.memory
	r.used.CPUs += cpus
	r.used.Memory += memory
	inst.sled.UsedCPUs += cpus
	inst.sled.UsedMemory += memory
}

// chooseSled picks at random among the sleds that fit, preferring those without a fellow group member.
func (r *Rack) chooseSled(inst *instance) (*sled, error) {
	var pinned *sled
	for _, d := range inst.disks {
		if d.sled != nil && pinned != nil && d.sled != pinned {
			return nil, conflict("the instance's local disks are on different sleds")
		}
		pinned = cmp.Or(pinned, d.sled)
	}
	fitting := keep(r.sleds, func(s *sled) bool {
		return (pinned == nil || s == pinned) && s.fits(inst) && !s.hostsFellowOf(inst, "fail")
	})
	if apart := keep(fitting, func(s *sled) bool { return !s.hostsFellowOf(inst, "allow") }); len(apart) > 0 {
		fitting = apart
	}
	if len(fitting) == 0 {
		return nil, noCapacity("no-sled", "Failed to place instance: Could not find any valid sled on which this instance can be placed")
	}
	return fitting[r.random.IntN(len(fitting))], nil
}

func (s *sled) fits(inst *instance) bool {
	needsTurin := inst.platform == "amd_turin" || inst.platform == "amd_turin_v2"
	return !s.Silent && !s.Lost && (!needsTurin || s.CPUPlatform == "amd_turin") &&
		s.UsedCPUs+inst.cpus <= s.CPUs && s.UsedMemory+inst.memory <= s.Memory &&
		len(s.planDrives(inst)) == len(inst.unplacedDisks())
}

func (s *sled) hostsFellowOf(inst *instance, policy string) bool {
	return slices.ContainsFunc(inst.groups, func(g *group) bool {
		return g.policy == policy && slices.ContainsFunc(g.members, func(member *instance) bool { return member.sled == s })
	})
}

// planDrives finds a drive of its own for as many as it can of the local disks that have none yet.
func (s *sled) planDrives(inst *instance) map[*disk]int {
	unplaced := inst.unplacedDisks()
	if len(unplaced) == 0 {
		return nil
	}
	free, plan := slices.Clone(s.freeOnDrive), map[*disk]int{}
	for _, d := range inst.disks {
		if d.sled == s {
			free[d.drive] = 0
		}
	}
	slices.SortFunc(unplaced, func(a, b *disk) int { return cmp.Compare(b.size, a.size) })
	for _, d := range unplaced {
		if roomiest := slices.Index(free, slices.Max(free)); free[roomiest] >= d.size {
			plan[d], free[roomiest] = roomiest, 0
		}
	}
	return plan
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

type sledView struct {
	ID        string `json:"id"`
	RackID    string `json:"rack_id"`
	Baseboard struct {
		Part     string `json:"part"`
		Revision int    `json:"revision"`
		Serial   string `json:"serial"`
	} `json:"baseboard"`
	Policy struct {
		Kind      string `json:"kind"`
		Provision string `json:"provision_policy"`
	} `json:"policy"`
	State        string    `json:"state"`
	Threads      int       `json:"usable_hardware_threads"`
	RAM          Bytes     `json:"usable_physical_ram"`
	TimeCreated  time.Time `json:"time_created"`
	TimeModified time.Time `json:"time_modified"`
}

func listSleds(c *call) (any, error) {
	if err := forbidUnless(c.user.roles.FleetViewer); err != nil {
		return nil, err
	}
	return listByID(c, keep(c.sleds, func(s *sled) bool { return !s.Lost }), func(s *sled) sledView {
		view := sledView{
			ID: s.ID, RackID: c.rackID, State: "active", Threads: s.CPUs, RAM: s.Memory,
			TimeCreated: s.record.TimeCreated, TimeModified: s.record.TimeModified,
		}
		view.Baseboard.Part, view.Baseboard.Revision, view.Baseboard.Serial = "simulated", 1, s.Serial
		view.Policy.Kind, view.Policy.Provision = "in_service", "provisionable"
		return view
	})
}

type sledInstanceView struct {
	ID           string    `json:"id"`
	Name         string    `json:"name"`
	SledID       string    `json:"active_sled_id"`
	Silo         string    `json:"silo_name"`
	Project      string    `json:"project_name"`
	CPUs         int       `json:"ncpus"`
	Memory       Bytes     `json:"memory"`
	State        RunState  `json:"state"`
	TimeCreated  time.Time `json:"time_created"`
	TimeModified time.Time `json:"time_modified"`
}

func listSledInstances(c *call) (any, error) {
	i := slices.IndexFunc(c.sleds, func(s *sled) bool { return s.ID == c.param })
	if i < 0 || !c.user.roles.FleetViewer {
		return nil, notFound("sled", c.param)
	}
	return listByID(c, c.sleds[i].instances, func(inst *instance) sledInstanceView {
		return sledInstanceView{
			inst.ID, inst.Name, c.param, c.config.Silo, inst.project.Name,
			inst.cpus, inst.memory, inst.state, inst.TimeCreated, inst.TimeModified,
		}
	})
}
