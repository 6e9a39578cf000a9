package rack

import (
	"cmp"
	"fmt"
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

func (s *sled) inService() bool { return !s.Expunged }

func (s *sled) answers() bool { return !s.Silent && !s.Lost }

func (s *sled) fits(inst *instance) bool {
	needsTurin := inst.platform == "amd_turin" || inst.platform == "amd_turin_v2"
	return (!needsTurin || s.CPUPlatform == "amd_turin") &&
		s.UsedCPUs+inst.cpus <= s.CPUs && s.UsedMemory+inst.memory <= s.Memory &&
		len(s.planDrives(inst)) == len(inst.unplacedDisks())
}

func (s *sled) hostsGroupMember(inst *instance, policy string) bool {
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
		if emptiest := slices.Index(free, slices.Max(free)); free[emptiest] >= d.size {
			plan[d], free[emptiest] = emptiest, 0
		}
	}
	return plan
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
	return listByID(c, keep(c.capacity.sleds, (*sled).inService), func(s *sled) sledView {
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
	i := slices.IndexFunc(c.capacity.sleds, func(s *sled) bool { return s.ID == c.param })
	if i < 0 || !c.user.roles.FleetViewer {
		return nil, notFound("sled", c.param)
	}
	return listByID(c, c.capacity.sleds[i].instances, func(inst *instance) sledInstanceView {
		return sledInstanceView{
			inst.ID, inst.Name, c.param, c.config.Silo, inst.project.Name,
			inst.cpus, inst.memory, inst.state, inst.TimeCreated, inst.TimeModified,
		}
	})
}

func (nx *nexus) addSleds(spec SledGroup) error {
	if spec.Count > maxSleds-len(nx.capacity.sleds) || spec.Drives > maxDrives {
		return fmt.Errorf("a simulated rack has at most %d sleds, of %d drives each", maxSleds, maxDrives)
	}
	if err := checkChoice("cpuPlatform", spec.CPUPlatform, "amd_milan", "amd_turin"); err != nil {
		return err
	}
	driveSize := cmp.Or(spec.DriveSize, 2*TiB)
	for range cmp.Or(spec.Count, 1) {
		s := &sled{
			index: len(nx.capacity.sleds), record: nx.newIdentity(nil, "", ""), driveSize: driveSize,
			freeOnDrive: slices.Repeat([]Bytes{driveSize}, cmp.Or(spec.Drives, 10)),
		}
		s.Sled = Sled{
			ID: s.record.ID, Serial: fmt.Sprintf("SIM%05d", s.index), CPUPlatform: cmp.Or(spec.CPUPlatform, "amd_milan"),
			CPUs: cmp.Or(spec.CPUs, 128), Memory: cmp.Or(spec.Memory, 800*GiB),
		}
		nx.capacity.sleds = append(nx.capacity.sleds, s)
	}
	return nil
}
