package rack

import (
	"net/http"
	"time"
)

const (
	restartCooldown = 5 * time.Minute
	restartInterval = time.Minute
	stopTimeout     = 10 * time.Minute
)

// setState changes the state, which cancels the transition that was under way.
func (r *Rack) setState(inst *instance, state RunState) {
	inst.state, inst.stateChanged = state, r.now
	inst.next, inst.stuck = nil, false
	inst.transition++
	switch up := state == Running || state == Migrating; {
	case up && inst.bootID == "":
		transition := inst.transition
		r.schedule(r.config.Latency.Boot, func() {
			if inst.transition == transition {
				r.boot(inst)
			}
		})
	case !up && inst.bootID != "":
		inst.bootID, inst.hung = "", false
		r.emit(GuestStopped, inst)
	}
}

func (r *Rack) boot(inst *instance) {
	inst.bootID = r.newID()
	r.emit(GuestBooted, inst)
	if inst.silent() {
		r.emit(GuestSilenced, inst)
	}
}

// passThrough enters a state and takes the next step after wait, unless the instance sticks or its sled is silent.
func (r *Rack) passThrough(inst *instance, state RunState, wait time.Duration, next func()) {
	r.setState(inst, state)
	inst.next, inst.stuck = next, r.sticks(state, inst.Name)
	r.stepAfter(inst, wait)
}

func (r *Rack) stepAfter(inst *instance, wait time.Duration) {
	transition := inst.transition
	inst.overdue = false
	r.schedule(wait, func() {
		if inst.transition == transition {
			inst.overdue = true
			r.resume(inst)
		}
	})
}

// resume takes an overdue step if nothing holds it any more.
func (r *Rack) resume(inst *instance) {
	if inst.next != nil && inst.overdue && !inst.stuck && (inst.sled == nil || !inst.sled.Silent) {
		inst.next()
	}
}

func (r *Rack) start(inst *instance) error {
	switch inst.state {
	case Creating:
		return conflict("instance is in state creating but it must be stopped to be started")
	case Stopping:
		return conflict("instance must finish stopping before it can be started")
	case Starting, Running, Rebooting, Migrating:
		inst.wantsToRun = true
		return nil
	case Stopped, Failed:
	}
	inst.wantsToRun = true
	if err := r.reserve(inst); err != nil {
		return err
	}
	inst.natLost, inst.console = false, nil
	r.passThrough(inst, Starting, r.config.Latency.Start, func() { r.setState(inst, Running) })
	return nil
}

func (r *Rack) stop(inst *instance) error {
	if inst.state == Creating {
		return stillCreating()
	}
	inst.wantsToRun = false
	switch {
	case inst.state == Failed:
		r.setState(inst, Stopped)
	case inst.sled != nil && inst.sled.Silent:
		return statusError(http.StatusBadGateway)
	case inst.sled != nil && inst.state != Stopping:
		r.beginStop(inst)
	}
	return nil
}

func (r *Rack) beginStop(inst *instance) {
	inst.wantsToRun = false
	r.passThrough(inst, Stopping, r.config.Latency.Stop, func() {
		r.release(inst)
		r.setState(inst, Stopped)
	})
	if transition := inst.transition; inst.stuck {
		r.schedule(stopTimeout, func() {
			if inst.transition == transition {
				inst.stuck = false
				r.resume(inst)
			}
		})
	}
}

func (r *Rack) reboot(inst *instance) error {
	switch {
	case inst.state == Creating:
		return stillCreating()
	case inst.state == Stopped:
		return invalid("cannot reboot an instance in state stopped with no VMM")
	case inst.state == Failed:
		return invalid("instance state cannot be changed from failed")
	case inst.sled.Silent:
		return statusError(http.StatusBadGateway)
	case inst.state == Running:
		r.passThrough(inst, Rebooting, r.config.Latency.Start, func() { r.setState(inst, Running) })
	}
	return nil
}

func stillCreating() error {
	return invalid("cannot change instance state while it is still being created")
}

func (r *Rack) crash(inst *instance) {
	r.passThrough(inst, Stopping, r.config.Latency.Stop, func() { r.fail(inst) })
}

func (r *Rack) fail(inst *instance) {
	r.release(inst)
	r.passThrough(inst, Failed, 0, func() { r.autoRestart(inst) })
}

func (r *Rack) autoRestart(inst *instance) {
	if inst.restartPolicy == "never" || !inst.wantsToRun {
		return
	}
	if r.now.Before(inst.lastRestart.Add(restartCooldown)) || r.start(inst) != nil {
		r.stepAfter(inst, restartInterval)
		return
	}
	inst.lastRestart = r.now
}

// destroy does its damage before it checks the state, as a real rack does.
func (r *Rack) destroy(inst *instance) error {
	inst.wantsToRun = false
	if inst.state == Creating {
		return invalid(`instance cannot be deleted in state "creating"`)
	}
	if inst.sled != nil {
		inst.natLost = true
		return invalid("cannot delete instance: instance is running or has not yet fully stopped")
	}
	r.setState(inst, Stopped)
	r.emit(GuestDeleted, inst)
	r.dismantle(inst)
	r.instances.remove(inst)
	return nil
}

// dismantle gives back all that an instance holds. Its disks and floating IPs are detached and kept.
func (r *Rack) dismantle(inst *instance) {
	for _, d := range inst.disks {
		d.state, d.instance = diskDetached, nil
	}
	for _, n := range inst.nics {
		n.releaseAddresses()
		r.nics.remove(n)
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
	for _, g := range inst.groups {
		g.members = without(g.members, inst)
	}
}
