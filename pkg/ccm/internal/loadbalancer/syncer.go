package loadbalancer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/ipam"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/plan"
)

// syncer carries out one plan for one Frontend, as far as it can without waiting.
// It keeps the Frontend up to date with what it does, so that the status that it writes is the truth.
type syncer struct {
	f         *plan.Frontend
	clock     clock.PassiveClock
	kube      kubernetes.Interface
	addresses ipam.Client
	metrics   *metrics
	events    events
	allocator allocator
	detacher  detacher
	rules     rules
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
	mistake := s.reportMistake()
	acquired, addressErr := s.allocator.acquire(ctx)
	if acquired {
		return result{resumeAt: s.clock.Now()}
	}
	_ = s.events.warnIf(plan.ReasonNoAddress, addressErr)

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
	if err := s.writeStatus(ctx, cmp.Or(mistake, addressErr), moveErr); err != nil {
		return result{err: err, retry: true, urgent: true}
	}

	resumeAt := f.State.Move.ResumeAt()
	if resumeAt.IsZero() && moveErr == nil && f.Holder != f.Target {
		firewallErr = s.rules.open(ctx, f.Target)
	}
	if firewallErr == nil && f.IsInPlace() {
		s.rules.advise(ctx)
	}
	if err := errors.Join(moveErr, addressErr, firewallErr); err != nil {
		return result{err: err, retry: true, urgent: moveErr != nil, resumeAt: resumeAt}
	}
	return result{err: cmp.Or(mistake, f.Unserved()), resumeAt: resumeAt}
}

// withhold changes nothing on the rack, not even the firewall, whose rules may be letting in the other cluster's traffic.
func (s *syncer) withhold(ctx context.Context) result {
	s.record(plan.Withheld)
	withheld := s.events.warnIf(plan.ReasonMoveBlocked, errors.New(s.f.Withheld))
	if err := s.writeStatus(ctx, nil, withheld); err != nil {
		return result{err: err, retry: true}
	}
	return result{err: withheld}
}

// reportMistake returns what only the user can put right.
func (s *syncer) reportMistake() error {
	if s.f.Invalid != nil {
		s.events.warn(plan.ReasonInvalid, s.f.Invalid.Error()+". The Service's addresses and firewall rules stay as they are")
		return s.f.Invalid
	}
	return s.events.warnIf(plan.ReasonNoAddress, s.f.Assignment.Problem)
}

// record tells the move's state machine what has happened.
func (s *syncer) record(event plan.Event) {
	s.f.State.Move = s.f.State.Move.Next(event, s.f, s.clock.Now())
}

// move does what the move's phase asks for.
func (s *syncer) move(ctx context.Context) error {
	switch s.record(plan.Planned); s.f.State.Move.Phase {
	case plan.Announcing:
		return s.writeStatus(ctx, nil, nil)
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
	if address.InstanceID = ""; !s.f.CanServe() {
		return nil
	}
	if err := s.addresses.Attach(ctx, *address, s.f.Target.InstanceID); err != nil {
		s.record(plan.AttachFailed)
		return s.events.warnIf(plan.ReasonNotAttached, fmt.Errorf("attaching floating IP %s to node %s: %w", address.IP, s.f.Target.Name, err))
	}
	address.InstanceID = s.f.Target.InstanceID
	s.f.State.Contest = s.f.State.Contest.Settled(address.InstanceID, s.clock.Now())
	return nil
}

// writeStatus makes the status say where the addresses are. The write fails if a Service has changed since the plan.
func (s *syncer) writeStatus(ctx context.Context, addressErr, moveErr error) error {
	condition := s.f.Condition(addressErr, moveErr)
	if condition.Reason == plan.ReasonNoNode && condition.Status == metav1.ConditionFalse {
		s.events.warn(condition.Reason, condition.Message)
	}
	for i, service := range s.f.Services {
		updated := s.f.WithStatus(service, condition, s.clock.Now())
		if equality.Semantic.DeepEqual(updated.Status, service.Status) {
			continue
		}
		written, err := s.kube.CoreV1().Services(service.Namespace).UpdateStatus(ctx, updated, metav1.UpdateOptions{})
		if err != nil {
			s.record(plan.StatusFailed)
			return fmt.Errorf("writing the status: %w", err)
		}
		s.f.Services[i], written.ManagedFields = written, nil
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
	if s.f.State.ServedPorts = s.f.Spec.Ports; s.f.CanServe() {
		delete(s.events.warned, plan.ReasonNoNode)
	}
	if arrival, moved := s.f.State.Move.Arrival(s.f); moved {
		s.metrics.moves.WithLabelValues(string(arrival.Kind)).Inc()
		s.metrics.failover.Observe(s.clock.Since(arrival.Began).Seconds())
		s.events.raise(corev1.EventTypeNormal, plan.ReasonMoved, fmt.Sprintf("Moved the address to node %s, as %s", s.f.Target.Name, arrival.Why))
		klog.FromContext(ctx).Info("Moved a floating IP", "service", s.f.Owner.Name, "node", s.f.Target.Name, "why", arrival.Why)
	}
}

// warningRepeat keeps a lasting warning in sight, as Events expire after an hour.
const warningRepeat = 30 * time.Minute

// events raises Events on a Frontend's Services.
type events struct {
	f        *plan.Frontend
	recorder record.EventRecorder
	clock    clock.PassiveClock
	warned   map[string]time.Time
}

func (e events) raise(eventType, reason, message string) {
	for _, service := range e.f.Services {
		e.recorder.Event(service, eventType, reason, message)
	}
}

// warn raises a Warning, unless it has lately. client-go drops the Events of an object that has too many.
func (e events) warn(reason, message string) {
	key := reason + message
	// This message counts nodes, so it changes all the time.
	if reason == plan.ReasonNoNode {
		key = reason
	}
	maps.DeleteFunc(e.warned, func(_ string, at time.Time) bool { return e.clock.Since(at) > warningRepeat })
	if _, raised := e.warned[key]; !raised {
		e.warned[key] = e.clock.Now()
		e.raise(corev1.EventTypeWarning, reason, message)
	}
}

// warnIf warns of an error, if there is one, and returns it.
func (e events) warnIf(reason string, err error) error {
	if err != nil {
		e.warn(reason, err.Error())
	}
	return err
}
