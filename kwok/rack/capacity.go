package rack

import "cmp"

// capacity decides whether an instance may run.
//
// Two limits apply, and clients tell them apart only by the text of the error: the silo's quota, and the free vCPUs and
// memory of each sled. As on a real rack, vCPUs and memory are charged from start to stop, not from create to
// delete, so a stopped instance may be unable to start again. Storage is charged for as long as a disk exists.
type capacity struct {
	quota, used, otherUsage Resources
	sleds                   []*sled
	random                  *random
}

func (c *capacity) provisioned() Resources {
	return Resources{c.used.CPUs + c.otherUsage.CPUs, c.used.Memory + c.otherUsage.Memory, c.used.Storage + c.otherUsage.Storage}
}

// reserve gives an instance one of the eligible sleds, and charges the quota if that sled answers. The sled comes
// first, so its refusal hides the quota's.
func (c *capacity) reserve(inst *instance, eligible func(*sled) bool) error {
	if inst.sled != nil {
		return nil
	}
	s, err := c.chooseSled(inst, eligible)
	if err != nil {
		return err
	}
	if s.answers() {
		if err := c.checkQuota(inst); err != nil {
			return err
		}
		c.chargeQuota(inst)
	}
	inst.sled, inst.arrival, s.instances = s, inst.rackSwitch.next(), append(s.instances, inst)
	s.UsedCPUs, s.UsedMemory = s.UsedCPUs+inst.cpus, s.UsedMemory+inst.memory
	for d, drive := range s.planDrives(inst) {
		d.sled, d.drive = s, drive
		s.freeOnDrive[drive] -= d.size
	}
	return nil
}

func (c *capacity) checkQuota(inst *instance) error {
	const remedy = "stop unused instances"
	if c.provisioned().CPUs+inst.cpus > c.quota.CPUs {
		return overQuota("vCPU", "vCPUs", remedy)
	}
	if c.provisioned().Memory+inst.memory > c.quota.Memory {
		return overQuota("Memory", "memory", remedy)
	}
	return nil
}

func (c *capacity) chargeQuota(inst *instance) {
	c.used.CPUs, c.used.Memory, inst.charged = c.used.CPUs+inst.cpus, c.used.Memory+inst.memory, true
}

func (c *capacity) release(inst *instance) {
	if inst.charged {
		c.used.CPUs, c.used.Memory, inst.charged = c.used.CPUs-inst.cpus, c.used.Memory-inst.memory, false
	}
	if s := inst.sled; s != nil {
		s.UsedCPUs, s.UsedMemory = s.UsedCPUs-inst.cpus, s.UsedMemory-inst.memory
		inst.sled, s.instances = nil, without(s.instances, inst)
	}
}

// chooseSled picks at random among the sleds that fit, preferring those with no member of its anti-affinity groups.
func (c *capacity) chooseSled(inst *instance, eligible func(*sled) bool) (*sled, error) {
	var pinned *sled
	for _, d := range inst.disks {
		if d.sled != nil && pinned != nil && d.sled != pinned {
			return nil, conflict("the instance's local disks are on different sleds")
		}
		pinned = cmp.Or(pinned, d.sled)
	}
	fitting := keep(c.sleds, func(s *sled) bool {
		return (pinned == nil || s == pinned) && eligible(s) && s.fits(inst) && !s.hostsGroupMember(inst, "fail")
	})
	if apart := keep(fitting, func(s *sled) bool { return !s.hostsGroupMember(inst, "allow") }); len(apart) > 0 {
		fitting = apart
	}
	if len(fitting) == 0 {
		return nil, noCapacity("no-sled", "Failed to place instance: Could not find any valid sled on which this instance can be placed")
	}
	return fitting[c.random.IntN(len(fitting))], nil
}
