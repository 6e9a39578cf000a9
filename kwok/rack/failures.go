package rack

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"
)

// SetQuota changes the silo's quota. What already runs is not affected.
func (r *Rack) SetQuota(quota Resources) {
	defer r.lock()()
	r.nexus.capacity.quota = quota
}

// SetOtherUsage changes how much of the quota other tenants hold.
func (r *Rack) SetOtherUsage(usage Resources) {
	defer r.lock()()
	r.nexus.capacity.otherUsage = usage
}

// SetOtherSwitchEntries changes how much of the switch's tables other tenants hold. Their entries come first.
func (r *Rack) SetOtherSwitchEntries(entries SwitchEntries) {
	defer r.lock()()
	r.nexus.rackSwitch.others = entries
}

// PowerOff is a guest shutting itself down. The instance ends stopped and is not restarted.
func (r *Rack) PowerOff(nameOrID string) error {
	return r.withActiveInstance(nameOrID, r.nexus.lifecycle.beginStop)
}

// FailInstance crashes an instance's VM. It goes through stopping to failed, and then restarts if its
// policy and the five-minute cooldown allow; [Rack.Stick] with [Failed] keeps it failed.
func (r *Rack) FailInstance(nameOrID string) error {
	return r.withActiveInstance(nameOrID, r.nexus.lifecycle.crash)
}

// HangGuest silences a guest, whose instance keeps running, until [Rack.ResumeGuest] or a reboot.
func (r *Rack) HangGuest(nameOrID string) error {
	return r.withActiveInstance(nameOrID, func(inst *instance) { r.nexus.lifecycle.changeSilence(func() { inst.hung = true }, inst) })
}

// ResumeGuest undoes [Rack.HangGuest].
func (r *Rack) ResumeGuest(nameOrID string) error {
	return r.withActiveInstance(nameOrID, func(inst *instance) { r.nexus.lifecycle.changeSilence(func() { inst.hung = false }, inst) })
}

// ForceState puts an instance in a state, with its sled and quota to match, and leaves it there until
// a request or another call moves it. It fails if the state needs room that the rack lacks.
func (r *Rack) ForceState(nameOrID string, state RunState) error {
	return r.withInstance(nameOrID, func(inst *instance) error {
		switch state {
		case Creating, Stopped, Failed:
			r.nexus.capacity.release(inst)
		case Starting, Running, Stopping, Rebooting, Migrating:
			if inst.blocked != nil {
				return fmt.Errorf("instance %s waits for a sled that does not answer", inst.Name)
			}
			if err := r.nexus.capacity.reserve(inst, (*sled).answers); err != nil {
				return err
			}
		default:
			return fmt.Errorf("%q is not a run state", state)
		}
		r.nexus.lifecycle.setState(inst, state)
		return nil
	})
}

// RebootSled fails every instance on a sled, given by its index, and leaves the sled usable.
func (r *Rack) RebootSled(index int) error { return r.withSled(index, r.nexus.lifecycle.rebootSled) }

// LoseSled fails every instance on a sled and leaves it off until [Rack.RestoreSled]. Starts are still placed on it.
// They fail after [Latency.SledTimeout], or with a local disk wait until it is restored or expunged.
func (r *Rack) LoseSled(index int) error { return r.withSled(index, r.nexus.lifecycle.loseSled) }

// SilenceSled cuts a sled off. Its instances keep their state, cannot be stopped, and keep their addresses.
// Starts fare as on a lost sled.
func (r *Rack) SilenceSled(index int) error { return r.withSled(index, r.nexus.lifecycle.silenceSled) }

// RestoreSled brings back a silent or lost sled, unless it was expunged.
func (r *Rack) RestoreSled(index int) error { return r.withSled(index, r.nexus.lifecycle.restoreSled) }

// ExpungeSled is an operator giving a sled up for good. Its instances fail, nothing more is placed on it,
// and its local disks are [Disk.Lost], so that an instance with one can never start again.
func (r *Rack) ExpungeSled(index int) error { return r.withSled(index, r.nexus.lifecycle.expungeSled) }

// UpdateSleds begins an update, which goes on by the rack's clock, and returns how long it will take.
func (r *Rack) UpdateSleds(update Update) (time.Duration, error) {
	defer r.lock()()
	return r.nexus.updateSleds(update)
}

// SetHook has hook called before and after the work of every API request; nil removes it. The hook may call
// the rack. If it returns an error the connection is closed, so that the request or its reply is lost.
func (r *Rack) SetHook(hook func(Call) error) {
	defer r.lock()()
	r.nexus.faults.hook = hook
}

// Inject adds a fault. It fails if the fault matches no operation or does nothing.
func (r *Rack) Inject(fault Fault) error {
	if !slices.ContainsFunc(routes, func(rt route) bool { return matches(fault.Operation, rt.operation) }) {
		return fmt.Errorf("no operation matches %q", fault.Operation)
	}
	if fault.Status != 0 && (fault.Status < http.StatusBadRequest || fault.Status > 599) {
		return fmt.Errorf("status %d is not an error status", fault.Status)
	}
	if fault.Skip < 0 || fault.Times < 0 || fault.Delay < 0 || fault.Late < 0 {
		return errors.New("skip, times, delay and late cannot be negative")
	}
	if !fault.failsRequest() && fault.Delay == 0 {
		return errors.New("a fault needs one of status, delay, drop, loseReply and late")
	}
	defer r.lock()()
	r.nexus.faults.injected = append(r.nexus.faults.injected, &fault)
	return nil
}

// Stick makes instances get stuck.
func (r *Rack) Stick(stuck Stuck) error {
	if !slices.Contains([]RunState{Creating, Starting, Stopping, Rebooting, Failed}, stuck.State) {
		return fmt.Errorf("state %q is not one of creating, starting, stopping, rebooting and failed", stuck.State)
	}
	defer r.lock()()
	r.nexus.faults.sticky = append(r.nexus.faults.sticky, &stuck)
	return nil
}

// ClearFaults undoes every [Rack.Inject] and [Rack.Stick], and lets what is stuck move on.
func (r *Rack) ClearFaults() {
	defer r.lock()()
	r.nexus.faults.injected, r.nexus.faults.sticky = nil, nil
	for _, finish := range r.nexus.faults.stuckCreates {
		finish()
	}
	r.nexus.faults.stuckCreates = nil
	for _, inst := range r.nexus.instances.byName {
		inst.stuck = false
		r.nexus.lifecycle.resume(inst)
	}
}

func (r *Rack) withInstance(nameOrID string, do func(*instance) error) error {
	defer r.lock()()
	inst, err := r.nexus.instances.find(r.nexus.project.ID, nameOrID)
	if err != nil {
		return err
	}
	return do(inst)
}

func (r *Rack) withActiveInstance(nameOrID string, do func(*instance)) error {
	return r.withInstance(nameOrID, func(inst *instance) error {
		if inst.sled == nil || inst.blocked != nil {
			return fmt.Errorf("instance %s is %s, so it has no VM", inst.Name, inst.state)
		}
		do(inst)
		return nil
	})
}

func (r *Rack) withSled(index int, do func(*sled)) error {
	defer r.lock()()
	if index < 0 || index >= len(r.nexus.capacity.sleds) {
		return fmt.Errorf("there is no sled %d: the rack has %d, counted from 0", index, len(r.nexus.capacity.sleds))
	}
	do(r.nexus.capacity.sleds[index])
	return nil
}
