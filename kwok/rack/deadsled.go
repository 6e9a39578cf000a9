package rack

import (
	"context"
	"net/http"
	"slices"
	"time"
)

// sledPoll is how often a held request looks whether its sled has answered or its client has gone.
const sledPoll = 100 * time.Millisecond

// unanswered is the error of a handler whose request waits for a sled. The request is held until done is set, and is
// then answered with err, or with body if there is none. A nil body and err drop the connection.
type unanswered struct {
	done bool
	err  error
	body any
}

func (*unanswered) Error() string { return "the sled does not answer" }

func (u *unanswered) finish(body any, err error) {
	if !u.done {
		u.done, u.body, u.err = true, body, err
	}
}

// await sleeps in small steps, which both moves a fake clock and lets a client give up. The rack goes on without it.
func (u *unanswered) await(ctx context.Context, r *Rack) (any, error) {
	for ctx.Err() == nil {
		unlock := r.lock()
		now := *u
		unlock()
		if now.done {
			return now.body, now.err
		}
		r.clock.Sleep(sledPoll)
	}
	return nil, nil
}

// blockedStart is a start that was placed on a sled that is lost or silent.
//
// Placement reads only the database, in which a sled is in service until an operator expunges it. The instance then
// reads starting, and is charged no quota, while Nexus tries to reach the sled. Without a local disk it tries once, and
// the start is undone: 500, and stopped, even if it was an auto-restart, which is not tried again. With a local disk
// it tries until the sled is back or expunged. See nexus/src/app/sagas/instance_start.rs in oxidecomputer/omicron.
type blockedStart struct {
	request *unanswered
	// stateChanged is from before the start. Undoing one puts the old record back, with its time.
	stateChanged time.Time
}

// timeOut fails a request that needs a dead sled, once Nexus has given up on it.
func (l *lifecycle) timeOut(err error) error {
	request := &unanswered{}
	l.timers.schedule(l.latency.SledTimeout, func() { request.finish(nil, err) })
	return request
}

func (l *lifecycle) block(inst *instance) error {
	start := &blockedStart{&unanswered{}, inst.stateChanged}
	l.setState(inst, Starting)
	inst.blocked = start
	if slices.ContainsFunc(inst.disks, func(d *disk) bool { return d.local }) {
		// A real rack holds the request for good. On a fake clock that would never return.
		l.timers.schedule(2*l.latency.SledTimeout, func() { start.request.finish(nil, nil) })
		return start.request
	}
	l.timers.schedule(l.latency.SledTimeout, func() {
		if inst.blocked == start {
			l.unwind(inst, statusError(http.StatusInternalServerError))
		}
	})
	return start.request
}

func (l *lifecycle) unwind(inst *instance, err error) {
	start := inst.blocked
	start.request.finish(nil, err)
	l.capacity.release(inst)
	l.setState(inst, Stopped)
	inst.stateChanged = start.stateChanged
}

// unblock goes on with a start whose sled is back.
func (l *lifecycle) unblock(inst *instance) {
	if err := l.capacity.checkQuota(inst); err != nil {
		l.unwind(inst, err)
		return
	}
	l.capacity.chargeQuota(inst)
	inst.blocked.request.finish(inst.view(), nil)
	l.beginStart(inst)
}

// loseSled cuts a sled's power, which fails the VMs on it.
func (l *lifecycle) loseSled(s *sled) {
	s.Silent, s.Lost = false, true
	for _, inst := range slices.Clone(s.instances) {
		if inst.blocked == nil {
			l.fail(inst)
		}
	}
}

func (l *lifecycle) silenceSled(s *sled) {
	l.changeSilence(func() { s.Silent = !s.Lost }, s.instances...)
}

func (l *lifecycle) restoreSled(s *sled) {
	if s.Expunged {
		return
	}
	l.changeSilence(func() { s.Silent, s.Lost = false, false }, s.instances...)
	for _, inst := range slices.Clone(s.instances) {
		if inst.blocked != nil {
			l.unblock(inst)
		} else {
			l.resume(inst)
		}
	}
}

func (l *lifecycle) rebootSled(s *sled) {
	l.loseSled(s)
	l.restoreSled(s)
}

func (l *lifecycle) expungeSled(s *sled) {
	l.loseSled(s)
	s.Expunged = true
	for _, inst := range slices.Clone(s.instances) {
		l.unwind(inst, statusError(http.StatusInternalServerError))
	}
}
