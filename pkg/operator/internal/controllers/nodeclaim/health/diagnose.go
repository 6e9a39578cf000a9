package health

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/hold"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

const (
	// firstGo is how long the rack's own restart, which it tries at once, has an instance to itself.
	firstGo = 20 * time.Second
	// failoverTime is for the CCM, because an address cannot leave an instance that is starting.
	failoverTime = time.Minute
	// deadSledTime is how long a start can take to fail on a sled that does not answer.
	deadSledTime = 65 * time.Second
	minBackoff   = 15 * time.Second
	maxBackoff   = 2 * time.Minute
	// bootTime is Karpenter's patience with a Node that is not Ready.
	bootTime = 10 * time.Minute
)

// action is the one thing that a pass does about a machine, beside holding it.
type action int

const (
	wait action = iota
	dropLaunch
	start
	reboot
	releasePods
	replace
)

// situation is all that a verdict depends on, other than the machine.
type situation struct {
	Settings
	now    time.Time
	paused hold.Hold
	halt   halt
}

type verdict struct {
	machine
	action action
	hold   hold.Hold
	halt   halt
	// nextNote is what the machine's stopNote should be.
	nextNote string
}

// diagnose decides what to do. A joined node whose instance is deleted is Karpenter's to remove.
func diagnose(m machine, s situation) verdict {
	if !m.joined {
		if m.gone() || m.off() && s.overdue(m, firstGo) {
			return verdict{machine: m, action: dropLaunch}
		}
		return verdict{machine: m}
	}
	if m.deleting() {
		// Deleting a claim is the way past every wait and breaker. Its drain would otherwise hang on a PDB.
		if m.off() && m.keptBy == "" && s.DeadAfter > 0 && s.overdue(m, s.DeadAfter) {
			return verdict{machine: m, action: replace}
		}
		return verdict{machine: m}
	}
	halted := m.down() && (s.halt != halt{} || s.paused.Reason != "")
	// The wait starts again once the alarm is over, so that the last instances get time to be started too.
	if m.outage.Halted && !halted && !m.outage.Waiting.IsZero() {
		m.outage.Waiting = s.now
	}
	m.outage.Halted = halted
	return verdict{
		machine: m, action: s.actionFor(m), hold: s.holdFor(m), halt: s.halt,
		nextNote: ownership.NextStopNote(m.stopNote(), m.instance, s.now),
	}
}

// overdue gives a start all its time, however long the instance was down before.
func (s situation) overdue(m machine, patience time.Duration) bool {
	since := m.outage.Waiting
	if m.instance.State == oxide.Starting {
		since, patience = latest(since, m.instance.StateChanged), s.StuckAfter
	}
	return !m.outage.Waiting.IsZero() && patience > 0 && s.now.Sub(since) >= patience
}

// givenUp reports that the wait for a node with data is over.
func (s situation) givenUp(m machine) bool {
	return s.DataAfter > 0 && s.now.Sub(m.outage.Began) >= s.DataAfter
}

func (s situation) actionFor(m machine) action {
	switch {
	case !m.down(), m.instance.State == oxide.Stopping:
	case s.replaces(m):
		return replace
	case s.releases(m):
		return releasePods
	case s.starts(m):
		return start
	case s.reboots(m):
		return reboot
	}
	return wait
}

func (s situation) replaces(m machine) bool {
	switch {
	case m.outage.Halted, m.keptBy != "", repairVeto.byPerson(m):
		return false
	case m.data:
		return s.givenUp(m) && s.now.Sub(latest(m.outage.Waiting, m.instance.StateChanged)) >= s.DeadAfter
	}
	return s.DeadAfter > 0 && s.overdue(m, s.DeadAfter)
}

// releases frees the pods of a node that is waited for. While many are down at once it spares those without data:
// their pods would make Karpenter launch the cluster a second time.
func (s situation) releases(m machine) bool {
	if !m.off() || m.node == nil || isReleased(m.node) || m.keptBy != "" {
		return false
	}
	manyAtOnce := s.halt.breaker == inNodePool || s.halt.breaker == inCluster
	if !m.data && (!m.outage.Halted || manyAtOnce || s.DeadAfter <= 0) {
		return false
	}
	since := m.outage.Waiting
	if m.instance.State == oxide.Starting {
		since = latest(since, m.instance.StateChanged)
	}
	return s.now.Sub(since) >= cmp.Or(max(s.DeadAfter, 0), DefaultSettings().DeadAfter)
}

// starts goes on under every breaker and pause, because a start destroys nothing.
func (s situation) starts(m machine) bool {
	// Do-not-repair leaves a failed instance to the rack. But one with a Local disk is launched for us to restart.
	oursAlone := m.data && m.instance.AutoRestartPolicy == oxide.RestartNever
	if !m.owedStart() || m.instance.State == oxide.Failed && repairVeto.byPerson(m) && !oursAlone {
		return false
	}
	quiet := firstGo
	if m.holdsAddress {
		quiet = failoverTime
	}
	if s.now.Sub(m.outage.Began) < quiet || s.now.Sub(m.instance.StateChanged) < firstGo || !s.backedOff(m) {
		return false
	}
	// A second try that hung would delay the replacement.
	awaited := m.data || m.outage.Halted || m.keptBy != "" || s.DeadAfter <= 0
	return awaited || m.outage.Tried.IsZero() || s.now.Add(deadSledTime).Before(m.outage.Waiting.Add(s.DeadAfter))
}

// reboots stands in for Karpenter's repair, which a node with data is held from. It also makes a kubelet register again.
func (s situation) reboots(m machine) bool {
	if !m.data || m.instance.State != oxide.Running || m.outage.Rebooted || m.outage.Halted || repairVeto.byPerson(m) {
		return false
	}
	patience := bootTime
	if m.nodeless() {
		patience = cmp.Or(max(s.DeadAfter, 0), bootTime)
	}
	return s.now.Sub(latest(m.outage.Began, m.instance.StateChanged)) >= patience && s.backedOff(m)
}

// backedOff waits a quarter of the outage so far, which needs no count of tries.
func (s situation) backedOff(m machine) bool {
	return s.now.Sub(m.outage.Tried) >= min(max(s.now.Sub(m.outage.Began)/4, minBackoff), maxBackoff)
}

func (s situation) holdFor(m machine) hold.Hold {
	_, wasHeld := hold.Of(m.claim)
	switch open := m.outage.open() && !m.gone(); {
	case m.keptBy != "":
		return hold.Hold{Reason: hold.Annotated, Message: "The node is down, but is kept because of " + m.keptBy + ". Start the instance or remove the annotation."}
	case open && m.data && (!m.outage.Halted || !s.givenUp(m)):
		return s.dataNodeDown(m)
	case s.paused.Reason != "":
		return s.paused
	case s.halt != halt{}:
		return hold.Hold{Reason: hold.Halted, Message: s.halt.message()}
	case !m.outage.Ended.IsZero() && s.now.Sub(m.outage.Ended) < s.HoldReturned:
		return hold.Hold{
			Reason: hold.DataNodeReturned, Until: stamp(m.outage.Ended.Add(s.HoldReturned)),
			Message: "The node holds data and has just come back, so it is kept while its pods return and its replicas catch up.",
		}
	// Its Node has been silent for so long that Karpenter would repair it at once.
	case open && wasHeld && (m.off() && s.DeadAfter > 0 || !m.off() && s.now.Sub(m.instance.StateChanged) < bootTime):
		return hold.Hold{Reason: hold.Returning, Message: "The node was held while it was down, and is given time to come back."}
	case len(m.volumes) > 0:
		return localVolume(m.volumes)
	}
	return hold.Hold{}
}

func (s situation) dataNodeDown(m machine) hold.Hold {
	h := hold.Hold{Reason: hold.DataNodeDown, Message: "The node is down and holds data, so it is kept with its disks. "}
	if m.instance.State == oxide.Stopped && !m.owedStart() {
		h.Message += "A person or its guest stopped the instance, so the provider will not start it. "
	}
	if s.DataAfter > 0 {
		h.Until = stamp(m.outage.Began.Add(s.DataAfter))
		h.Message += fmt.Sprintf("If it is not back by %s, it is replaced and its data disks stay. ", h.Until.Format(time.RFC3339))
	}
	h.Message += "To give up the node and its disks now, delete its NodeClaim."
	return h
}

func localVolume(volumes []string) hold.Hold {
	const shown = 3
	names := strings.Join(volumes[:min(len(volumes), shown)], ", ")
	if len(volumes) > shown {
		names += fmt.Sprintf(" and %d more", len(volumes)-shown)
	}
	return hold.Hold{Reason: hold.LocalVolume, Message: "No other node can serve the PersistentVolume " + names +
		", so drift, expiry and consolidation leave this one. Move the data and delete the PersistentVolumeClaim, " +
		"or delete the NodeClaim to give up the node and its disks."}
}

func (h halt) message() string {
	return h.count + ", which looks like a fault or an update of the rack, so none is replaced. " +
		"Those that failed are started again. Start any that were stopped, or delete the NodeClaims that will not come back."
}

func stamp(t time.Time) time.Time { return t.UTC().Truncate(time.Second) }
