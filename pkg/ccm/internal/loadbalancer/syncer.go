package loadbalancer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/ipam"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/plan"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// syncer carries out one plan for one Frontend, as far as it can without waiting.
// It keeps the Frontend up to date with what it does, so that the status that it writes is the truth.
type syncer struct {
	f         *plan.Frontend
	clock     clock.PassiveClock
	addresses ipam.Client
	metrics   *metrics
	events    events
	allocator allocator
	detacher  detacher
	rules     rules
	publisher *publisher
}

// sync gets the addresses, opens the firewall, moves the addresses, writes the status, and closes the firewall behind
// them. A step that fails holds up no later one, as any of those may be a failover. A step that outdates the plan ends the sync.
func (s *syncer) sync(ctx context.Context) result {
	f := s.f
	if f.Withheld != "" {
		return s.withhold(ctx)
	}
	if s.allocator.recheckProblem(ctx) {
		return result{resumeAt: s.clock.Now()}
	}
	s.reportMistakes()
	problem := s.events.warnIf(plan.ReasonNoAddress, f.Assignment.Problem)
	acquired, addressErr := s.allocator.acquire(ctx)
	if acquired {
		return result{resumeAt: s.clock.Now()}
	}
	_ = s.events.warnIf(plan.ReasonNoAddress, addressErr)

	companionErr := s.publisher.prepare(ctx)
	firewallErr := s.rules.open(ctx, f.Holder, f.Target)
	moveErr := s.move(ctx)
	if errors.Is(moveErr, ipam.ErrStale) {
		return result{resumeAt: s.clock.Now()}
	}
	if f.IsInPlace() {
		var err error
		f.Assignment.Surplus, err = s.allocator.release(ctx, f.Assignment.Surplus)
		addressErr = errors.Join(addressErr, err)
	}
	s.allocator.rememberBorrowed()
	if err := s.writeStatus(ctx, plan.Faults{Address: cmp.Or(problem, addressErr), Move: moveErr}); err != nil {
		return result{err: err, retry: true, urgent: true}
	}

	if f.State.Move.ResumeAt().IsZero() && moveErr == nil && f.Holder != f.Target {
		firewallErr = s.rules.open(ctx, f.Target)
	}
	if firewallErr == nil && f.IsInPlace() {
		s.rules.advise(ctx)
	}
	if err := errors.Join(moveErr, addressErr, firewallErr, companionErr, s.publisher.tidy(ctx)); err != nil {
		return result{err: err, retry: true, urgent: moveErr != nil, resumeAt: f.ResumeAt()}
	}
	return result{err: cmp.Or(problem, f.Unserved()), resumeAt: f.ResumeAt()}
}

// withhold changes nothing on the rack, not even the firewall, whose rules may be letting in the other cluster's traffic.
func (s *syncer) withhold(ctx context.Context) result {
	s.record(plan.Withheld)
	withheld := s.events.warnIf(plan.ReasonMoveBlocked, errors.New(s.f.Withheld))
	if err := errors.Join(s.publisher.prepare(ctx), s.writeStatus(ctx, plan.Faults{Move: withheld})); err != nil {
		return result{err: err, retry: true}
	}
	return result{err: withheld, resumeAt: s.f.ResumeAt()}
}

// reportMistakes raises what only the user can put right. Siblings have the same to say, and leave it to the first.
func (s *syncer) reportMistakes() {
	for _, address := range s.f.Assignment.NotInternal {
		s.events.warn(plan.ReasonNotInternal, fmt.Sprintf(`Annotation %s asks for an internal address, but the Service keeps %s, which is not from --internal-ip-pools. `+
			`Set %s: "true" to change the address, or "false" to accept it`, s.f.Spec.ForeignInternal, address, servicespec.Internal))
	}
	if s.f.Index > 0 {
		return
	}
	for _, m := range s.f.ActiveMembers() {
		if message := servicespec.IgnoredAnnotations(m.Service); message != "" {
			s.events.on(m).warn(plan.ReasonIgnored, message)
		}
		if m.Invalid != nil {
			s.events.on(m).warn(plan.ReasonInvalid, m.Invalid.Error()+". The Service's addresses and firewall rules stay as they are")
			continue
		}
		if problem := m.ProxyProblem(); problem != nil && m.ProxyCondition.Reason != servicespec.ReasonProxyStarting {
			s.events.on(m).warn(m.ProxyCondition.Reason, problem.Error())
		}
		for _, loss := range s.f.Lost {
			if slices.Contains(plan.Shown(m.Service), loss.Address.IP) {
				s.events.on(m).warn(plan.ReasonAddressLost, fmt.Sprintf("The Service's address changes, as %s belongs to %s. Update whatever points at it", loss.Address, loss.Owner))
			}
		}
	}
}

// record tells the move's state machine what has happened.
func (s *syncer) record(event plan.Event) {
	s.f.State.Move = s.f.State.Move.Next(event, s.f, s.clock.Now())
}

// move does what the move's phase asks for.
func (s *syncer) move(ctx context.Context) error {
	switch s.record(plan.Planned); s.f.State.Move.Phase {
	case plan.Announcing:
		return s.writeStatus(ctx, plan.Faults{})
	case plan.Switching:
		for i, address := range s.f.Assignment.Serving {
			if s.f.IsMisplaced(address) {
				if err := s.switchAddress(ctx, &s.f.Assignment.Serving[i]); err != nil {
					return err
				}
			}
		}
		s.record(plan.Switched)
	}
	return nil
}

// switchAddress sends nothing between the detach and the attach, as traffic is lost meanwhile.
func (s *syncer) switchAddress(ctx context.Context, address *ipam.Address) error {
	fresh, err := s.addresses.Confirm(ctx, *address)
	if err != nil {
		return err
	}
	if fresh.InstanceID != "" {
		if err := s.detacher.confirmListed(ctx, fresh.InstanceID); err != nil {
			return err
		}
		if err := s.detacher.detach(ctx, fresh, s.f.CanServe()); err != nil {
			s.record(plan.DetachFailed)
			return err
		}
	}
	if address.InstanceID = ""; !s.f.CanServe() || !s.f.Attaches(*address) {
		return nil
	}
	if err := s.addresses.Attach(ctx, *address, s.f.Target.InstanceID); err != nil {
		s.record(plan.AttachFailed)
		return s.events.warnIf(plan.ReasonNotAttached, fmt.Errorf("attaching %s to node %s: %w", address, s.f.Target.Name, err))
	}
	address.InstanceID = s.f.Target.InstanceID
	s.f.State.Contest = s.f.State.Contest.Settled(address.InstanceID, s.clock.Now())
	return nil
}

// writeStatus makes the status say where the addresses are.
func (s *syncer) writeStatus(ctx context.Context, faults plan.Faults) error {
	if err := s.publisher.publish(ctx, faults); err != nil {
		s.record(plan.StatusFailed)
		return err
	}
	if s.f.IsInPlace() {
		s.arrive(ctx)
	}
	s.record(plan.StatusWritten)
	return nil
}

// arrive is for when the rack and the status both name the target.
func (s *syncer) arrive(ctx context.Context) {
	s.f.State.Contest = s.f.State.Contest.Settled(s.f.Target.InstanceID, s.clock.Now())
	if s.f.NoteServed(); s.f.CanServe() {
		s.events.forget(plan.ReasonNoNode)
	}
	if arrival, moved := s.f.State.Move.Arrival(s.f); moved {
		s.metrics.moves.WithLabelValues(string(arrival.Kind)).Inc()
		s.metrics.failover.Observe(s.clock.Since(arrival.Began).Seconds())
		s.events.raise(corev1.EventTypeNormal, plan.ReasonMoved, fmt.Sprintf("Moved the address to node %s, as %s", s.f.Target.Name, arrival.Why))
		klog.FromContext(ctx).Info("Moved a "+ipam.Noun(s.f.Routed), "service", s.f.Owner.Name, "node", s.f.Target.Name, "why", arrival.Why)
	}
}
