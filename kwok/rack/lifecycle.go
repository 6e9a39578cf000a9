package rack

import (
	"net/http"
	"time"
)

const stopTimeout = 10 * time.Minute

// lifecycle is the state machine of instances.
//
// A request only begins a change: its reply says starting or stopping, and a timer takes the next step.
//
//	creating -> stopped -> starting -> running -> stopping -> stopped
//	                                   running -> rebooting -> running
//	                                   running -> stopping -> failed -> starting, if it may restart
//	                       starting -> stopped, if it was placed on a dead sled: see blockedStart
//
// Every change goes through setState, which cancels the step that was pending. A step that is due waits while the
// instance is stuck or its sled is silent, and resume takes it once neither holds.
type lifecycle struct {
	latency  Latency
	timers   *timers
	capacity *capacity
	faults   *faults
	watchers *watchers
	random   *random
}

// setState changes the state, which cancels the transition that was under way.
func (l *lifecycle) setState(inst *instance, state RunState) {
	inst.state, inst.stateChanged = state, l.timers.now
	inst.next, inst.stuck = nil, false
	inst.transition++
	if inst.blocked != nil {
		inst.blocked.request.finish(nil, conflict("instance changed state before it could be started"))
		inst.blocked = nil
	}
	switch up := state == Running || state == Migrating; {
	case up && inst.bootID == "":
		transition := inst.transition
		l.timers.schedule(l.latency.Boot, func() {
			if inst.transition == transition {
				l.boot(inst)
			}
		})
	case !up && inst.bootID != "":
		inst.bootID, inst.hung = "", false
		l.watchers.emit(GuestStopped, inst)
	}
}

func (l *lifecycle) boot(inst *instance) {
	inst.bootID = l.random.newID()
	l.watchers.emit(GuestBooted, inst)
	if inst.silent() {
		l.watchers.emit(GuestSilenced, inst)
	}
}

// passThrough enters a state and takes the next step after wait, unless the instance sticks or its sled is silent.
func (l *lifecycle) passThrough(inst *instance, state RunState, wait time.Duration, next func()) {
	l.setState(inst, state)
	inst.next, inst.stuck = next, l.faults.sticks(state, inst.Name)
	l.stepAfter(inst, wait)
}

func (l *lifecycle) stepAfter(inst *instance, wait time.Duration) {
	transition := inst.transition
	inst.overdue = false
	l.timers.schedule(wait, func() {
		if inst.transition == transition {
			inst.overdue = true
			l.resume(inst)
		}
	})
}

// resume takes an overdue step if nothing holds it any more.
func (l *lifecycle) resume(inst *instance) {
	if inst.next != nil && inst.overdue && !inst.stuck && (inst.sled == nil || !inst.sled.Silent) {
		inst.next()
	}
}

func (l *lifecycle) start(inst *instance) error {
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
	if err := l.capacity.reserve(inst, (*sled).inService); err != nil {
		return err
	}
	if !inst.sled.answers() {
		return l.block(inst)
	}
	l.beginStart(inst)
	return nil
}

func (l *lifecycle) beginStart(inst *instance) {
	inst.natLost, inst.console = false, nil
	l.passThrough(inst, Starting, l.latency.Start, func() { l.setState(inst, Running) })
}

func (l *lifecycle) stop(inst *instance) error {
	if inst.state == Creating {
		return stillCreating()
	}
	inst.wantsToRun = false
	switch {
	case inst.state == Failed:
		l.setState(inst, Stopped)
	case inst.sled != nil && !inst.sled.answers():
		return l.timeOut(statusError(http.StatusGatewayTimeout))
	case inst.sled != nil && inst.state != Stopping:
		l.beginStop(inst)
	}
	return nil
}

func (l *lifecycle) beginStop(inst *instance) {
	inst.wantsToRun = false
	l.passThrough(inst, Stopping, l.latency.Stop, func() {
		l.capacity.release(inst)
		l.setState(inst, Stopped)
	})
	if transition := inst.transition; inst.stuck {
		l.timers.schedule(stopTimeout, func() {
			if inst.transition == transition {
				inst.stuck = false
				l.resume(inst)
			}
		})
	}
}

func (l *lifecycle) reboot(inst *instance) error {
	switch {
	case inst.state == Creating:
		return stillCreating()
	case inst.state == Stopped:
		return invalid("cannot reboot an instance in state stopped with no VMM")
	case inst.state == Failed:
		return invalid("instance state cannot be changed from failed")
	case !inst.sled.answers():
		return l.timeOut(statusError(http.StatusGatewayTimeout))
	case inst.state == Running:
		l.passThrough(inst, Rebooting, l.latency.Start, func() { l.setState(inst, Running) })
	}
	return nil
}

func stillCreating() error {
	return invalid("cannot change instance state while it is still being created")
}

func (l *lifecycle) crash(inst *instance) {
	l.passThrough(inst, Stopping, l.latency.Stop, func() { l.fail(inst) })
}

func (l *lifecycle) fail(inst *instance) {
	l.capacity.release(inst)
	l.passThrough(inst, Failed, 0, func() { l.autoRestart(inst) })
}

func (l *lifecycle) autoRestart(inst *instance) {
	if inst.restartPolicy == "never" || !inst.wantsToRun {
		return
	}
	if !l.timers.now.Before(inst.cooldownEnds) {
		_ = l.start(inst) // Nobody is told why a restart was refused.
	}
	if inst.state == Failed {
		l.stepAfter(inst, l.latency.RestartInterval)
		return
	}
	inst.lastRestart, inst.cooldownEnds = l.timers.now, l.timers.now.Add(l.latency.RestartCooldown)
}

// checkStable fails unless the instance's addresses can be changed now. Refusal is a format for its state.
func (l *lifecycle) checkStable(inst *instance, refusal string) error {
	switch {
	case inst.state == Failed, inst.state == Creating:
		return invalid(refusal, inst.state)
	case inst.state == Starting, inst.state == Stopping, inst.state == Migrating:
		return unavailable()
	case inst.sled != nil && inst.sled.Silent:
		return l.timeOut(unavailable())
	}
	return nil
}

// changeSilence makes a change, and tells the guests that it silences or resumes.
func (l *lifecycle) changeSilence(change func(), affected ...*instance) {
	before := convert(affected, (*instance).silent)
	change()
	for i, inst := range affected {
		switch {
		case inst.bootID == "" || inst.silent() == before[i]:
		case inst.silent():
			l.watchers.emit(GuestSilenced, inst)
		default:
			l.watchers.emit(GuestResumed, inst)
		}
	}
}
