package plan

import (
	"maps"
	"slices"
	"time"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/placement"
)

// proxyLag is how long kube-proxy may take to act on a status: its least sync period of 1 s, and a margin.
const proxyLag = 1250 * time.Millisecond

// Move is the state machine that brings a Frontend's addresses to its target, or off every node if it has none.
//
// The rack cannot move an address in one step: it is detached, and then attached. And kube-proxy catches the traffic on
// the new holder only once the status lists that node's private IP, up to a second later (its --iptables-min-sync-period).
// So while the old holder carries traffic, the target is announced first, and only the rack's two calls are an outage:
//
//	planned move:  Idle, Announcing, Announced, Switching, Attached, Idle
//	failover:      Idle, Switching, Attached, Idle
//
// Every sync starts with the event Planned, which works the phase out again from the rack and the status. So a
// move can change its target or be called off in any phase, and a restart costs at most another announcement.
type Move struct {
	Phase Phase
	// announced is the next holder that the status lists, or is about to. kube-proxy has caught up at readyAt.
	announced string
	readyAt   time.Time
	// began is when the addresses were first found away from a target.
	began time.Time
	// refused and movedToDrifted are those of placement.Frontend. The map is replaced, never changed.
	refused        map[string]time.Time
	movedToDrifted bool
}

// Phase is how far a Move has come.
type Phase int

const (
	// Idle has no step under way.
	Idle Phase = iota
	// Announcing has to list the target in the status, beside the holder.
	Announcing
	// Announced waits for kube-proxy, until ResumeAt.
	Announced
	// Switching has to detach the misplaced addresses, and attach them if the target can serve.
	Switching
	// Blocked was refused a detach, or may not ask for one. The next sync tries again.
	Blocked
	// Attached has the addresses on the target, and has to make the status say so.
	Attached
)

// Event is something that a sync has found or done.
type Event int

const (
	// Planned is a new plan for the Frontend.
	Planned Event = iota
	// StatusWritten means that the status is what Frontend.Publish returned.
	StatusWritten
	// StatusFailed means that it may not be.
	StatusFailed
	// DetachFailed leaves an address on its holder.
	DetachFailed
	// AttachFailed leaves an address on no node.
	AttachFailed
	// Withheld calls the move off, for the reason in Frontend.Withheld.
	Withheld
	// Switched means that no address is misplaced any more.
	Switched
)

// Next is the transition function. The Frontend shows the addresses as they are after the event.
func (m Move) Next(event Event, f *Frontend, now time.Time) Move {
	switch {
	case event == Planned:
		return m.replan(f, now)
	case event == StatusWritten && m.Phase == Announcing:
		m.Phase, m.readyAt = Announced, now.Add(proxyLag)
	case event == StatusWritten && f.IsInPlace():
		if _, moved := m.Arrival(f); moved {
			m.movedToDrifted = f.Decision.Cause == placement.BeingRemoved && f.Target.Drifted
		}
		m.Phase, m.began, m.refused = Idle, time.Time{}, maps.Clone(m.refused)
		delete(m.refused, f.Target.Name)
	case event == StatusFailed:
		if m.announced = ""; m.Phase == Announcing || m.Phase == Announced {
			m.Phase = Idle
		}
	case event == DetachFailed:
		m.Phase = Blocked
	case event == Withheld:
		m.Phase, m.announced = Blocked, ""
	case event == AttachFailed:
		refused := map[string]time.Time{}
		maps.Copy(refused, m.refused)
		m.Phase, m.announced, m.refused, refused[f.Target.Name] = Idle, "", refused, now
	case event == Switched && f.IsInPlace():
		m.Phase, m.announced = Attached, ""
	case event == Switched:
		m.Phase, m.announced = Idle, ""
	}
	return m
}

// replan is Next for the event Planned.
func (m Move) replan(f *Frontend, now time.Time) Move {
	misplaced := slices.ContainsFunc(f.Assignment.Serving, f.IsMisplaced)
	if misplaced && f.Target != nil && m.began.IsZero() {
		m.began = now
	}
	switch {
	case !misplaced && f.IsInPlace() && !f.isListed(f.Target):
		m.Phase, m.announced = Attached, ""
	case !misplaced:
		m.Phase, m.announced, m.began = Idle, "", time.Time{}
	case !f.Graceful || f.Target == nil || f.Target == f.Holder:
		m.Phase, m.announced = Switching, ""
	case m.announced != f.Target.Name:
		m.Phase, m.announced = Announcing, f.Target.Name
	case now.Before(m.readyAt):
		m.Phase = Announced
	default:
		m.Phase = Switching
	}
	return m
}

// ResumeAt is when the move can go on by itself, or zero if it waits for no time.
func (m Move) ResumeAt() time.Time {
	if m.Phase != Announced {
		return time.Time{}
	}
	return m.readyAt
}

// MoveKind is why addresses changed holder. It is the label of a metric.
type MoveKind string

const (
	// PlannedMove leaves a holder that still serves.
	PlannedMove MoveKind = "planned"
	// Failover leaves one that does not.
	Failover MoveKind = "failover"
	// Repair attaches addresses that had lost their holder.
	Repair MoveKind = "repair"
)

// Arrival describes a move that is over.
type Arrival struct {
	Kind  MoveKind
	Why   string
	Began time.Time
}

// Arrival returns the move that ends when the status of a Frontend that is in place is written.
// A Frontend's first holder is no move.
func (m Move) Arrival(f *Frontend) (Arrival, bool) {
	if m.began.IsZero() || !f.isShown(f.Assignment.All()) || (f.Holder == f.Target && f.isListed(f.Target)) {
		return Arrival{}, false
	}
	if f.Holder == nil || f.Holder == f.Target {
		return Arrival{Repair, "it had no holder", m.began}, true
	}
	arrival := Arrival{Failover, "node " + f.Holder.Name + " was " + f.Decision.Cause.String(), m.began}
	if f.Graceful {
		arrival.Kind = PlannedMove
	}
	return arrival, true
}
