package rack

import (
	"fmt"
	"slices"
)

// SetQuota changes the silo's quota. What already runs is not affected.
func (r *Rack) SetQuota(quota Resources) {
	defer r.lock()()
	r.quota = quota
}

// SetOtherUsage changes how much of the quota other tenants hold.
func (r *Rack) SetOtherUsage(usage Resources) {
	defer r.lock()()
	r.otherUsage = usage
}

// PowerOff is a guest shutting itself down. The instance ends stopped and is not restarted.
func (r *Rack) PowerOff(nameOrID string) error {
	return r.withActiveInstance(nameOrID, r.beginStop)
}

// FailInstance crashes an instance's VM. It goes through stopping to failed, and then restarts if its
// policy and the five-minute cooldown allow; [Rack.Stick] with [Failed] keeps it failed.
func (r *Rack) FailInstance(nameOrID string) error {
	return r.withActiveInstance(nameOrID, r.crash)
}

// HangGuest silences a guest, whose instance keeps running, until [Rack.ResumeGuest] or a reboot.
func (r *Rack) HangGuest(nameOrID string) error {
	return r.withActiveInstance(nameOrID, func(inst *instance) { r.changeSilence(func() { inst.hung = true }, inst) })
}

// ResumeGuest undoes [Rack.HangGuest].
func (r *Rack) ResumeGuest(nameOrID string) error {
	return r.withActiveInstance(nameOrID, func(inst *instance) { r.changeSilence(func() { inst.hung = false }, inst) })
}

// ForceState puts an instance in a state, with its sled and quota to match, and leaves it there until
// a request or another call moves it. It fails if the state needs room that the rack lacks.
func (r *Rack) ForceState(nameOrID string, state RunState) error {
	return r.withInstance(nameOrID, func(inst *instance) error {
		switch state {
		case Creating, Stopped, Failed:
			r.release(inst)
		case Starting, Running, Stopping, Rebooting, Migrating:
			if err := r.reserve(inst); err != nil {
				return err
			}
		default:
			return fmt.Errorf("%q is not a run state", state)
		}
		r.setState(inst, state)
		return nil
	})
}

// RebootSled fails every instance on a sled, given by its index, and leaves the sled usable.
func (r *Rack) RebootSled(index int) error {
	return r.withSled(index, func(s *sled) { r.emptySled(s, false) })
}

// LoseSled fails every instance on a sled and takes it out of service until [Rack.RestoreSled].
func (r *Rack) LoseSled(index int) error {
	return r.withSled(index, func(s *sled) { r.emptySled(s, true) })
}

// SilenceSled cuts a sled off. Its instances keep their state, cannot be stopped, and keep their floating IPs.
func (r *Rack) SilenceSled(index int) error {
	return r.withSled(index, func(s *sled) { r.changeSilence(func() { s.Silent = true }, s.instances...) })
}

// RestoreSled brings back a silent or lost sled.
func (r *Rack) RestoreSled(index int) error {
	return r.withSled(index, func(s *sled) {
		r.changeSilence(func() { s.Silent, s.Lost = false, false }, s.instances...)
		for _, inst := range s.instances {
			r.resume(inst)
		}
	})
}

func (r *Rack) emptySled(s *sled, lost bool) {
	s.Silent, s.Lost = false, lost
	for _, inst := range slices.Clone(s.instances) {
		r.fail(inst)
	}
}

// changeSilence makes a change, and tells the guests that it silences or resumes.
func (r *Rack) changeSilence(change func(), affected ...*instance) {
	before := convert(affected, (*instance).silent)
	change()
	for i, inst := range affected {
		switch {
		case inst.bootID == "" || inst.silent() == before[i]:
		case inst.silent():
			r.emit(GuestSilenced, inst)
		default:
			r.emit(GuestResumed, inst)
		}
	}
}

func (r *Rack) withInstance(nameOrID string, do func(*instance) error) error {
	defer r.lock()()
	inst, err := r.instances.find(r.project.ID, nameOrID)
	if err != nil {
		return err
	}
	return do(inst)
}

func (r *Rack) withActiveInstance(nameOrID string, do func(*instance)) error {
	return r.withInstance(nameOrID, func(inst *instance) error {
		if inst.sled == nil {
			return fmt.Errorf("instance %s is %s, so it has no VM", inst.Name, inst.state)
		}
		do(inst)
		return nil
	})
}

func (r *Rack) withSled(index int, do func(*sled)) error {
	defer r.lock()()
	if index < 0 || index >= len(r.sleds) {
		return fmt.Errorf("there is no sled %d: the rack has %d, counted from 0", index, len(r.sleds))
	}
	do(r.sleds[index])
	return nil
}
