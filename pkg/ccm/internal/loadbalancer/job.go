package loadbalancer

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/address"
)

// The reasons of Events and of the Service's condition.
const (
	reasonServing     = "Serving"
	reasonMoved       = "FloatingIPMoved"
	reasonInvalid     = "InvalidLoadBalancer"
	reasonNoAddress   = "FloatingIPUnavailable"
	reasonNoNode      = "NoNodeForFloatingIP"
	reasonMoveBlocked = "FloatingIPMoveBlocked"
	reasonNotAttached = "FloatingIPNotAttached"
	reasonStopped     = "FailedHolderStopped"
	reasonFirewall    = "FirewallNotUpdated"
)

// warningRepeat keeps a lasting warning in sight, as Events expire after an hour.
const warningRepeat = 30 * time.Minute

// errStale ends a job that finds the rack other than its pass assumed. The next pass knows better.
var errStale = errors.New("the rack has changed")

// job carries out one pass's decision for one Service, as far as it can without waiting.
type job struct {
	*Reconciler
	*balancer
	memory
	fleet *fleet
}

func (j *job) run(ctx context.Context) outcome {
	if j.doubtProblem(ctx) {
		return outcome{resumeAt: j.Clock.Now()}
	}
	mistake := j.reportMistake()
	acquired, addressErr := j.acquire(ctx)
	if acquired {
		return outcome{resumeAt: j.Clock.Now()}
	}
	if addressErr != nil {
		j.warn(reasonNoAddress, addressErr.Error())
	}

	firewallErr := j.openFirewall(ctx, j.holder, j.target)
	resumeAt, moveErr := j.move(ctx)
	if errors.Is(moveErr, errStale) {
		return outcome{resumeAt: j.Clock.Now()}
	}
	if j.isInPlace() {
		addressErr = errors.Join(addressErr, j.releaseSurplus(ctx))
	}
	j.rememberLoans()
	if err := j.writeStatus(ctx, cmp.Or(mistake, addressErr), moveErr); err != nil {
		j.announced = ""
		return outcome{err: err, retry: true, urgent: true}
	}
	if j.isInPlace() {
		j.arrive(ctx)
	}
	if resumeAt.IsZero() && moveErr == nil && j.holder != j.target {
		firewallErr = j.openFirewall(ctx, j.target)
	}
	if firewallErr == nil && j.isInPlace() {
		j.adviseOnFirewall(ctx)
	}
	if err := errors.Join(moveErr, addressErr, firewallErr); err != nil {
		return outcome{err: err, retry: true, urgent: moveErr != nil, resumeAt: resumeAt}
	}
	return outcome{err: cmp.Or(mistake, j.unservedError()), resumeAt: resumeAt}
}

// reportMistake returns what only the user can put right.
func (j *job) reportMistake() error {
	if j.invalid != nil {
		j.warn(reasonInvalid, j.invalid.Error()+". The Service's addresses and firewall rules stay as they are")
		return j.invalid
	}
	if j.holding.Problem != nil {
		j.warn(reasonNoAddress, j.holding.Problem.Error())
	}
	return j.holding.Problem
}

// isInPlace reports whether the target has every address that should serve.
func (j *job) isInPlace() bool {
	return j.target != nil && !slices.ContainsFunc(j.holding.Serving, func(held address.Address) bool {
		return held.InstanceID != j.target.instanceID
	})
}

func (j *job) unservedError() error {
	switch {
	case j.decision.Unserved != "":
		return errors.New(j.decision.Unserved)
	case j.decision.Blocked && !slices.Contains(j.listed, j.target):
		return errors.New("waiting for another Service to give up a port on node " + j.decision.Node)
	}
	return nil
}

func (j *job) rememberLoans() {
	clear(j.lent)
	for _, held := range j.holding.All() {
		if held.Borrowed {
			j.lent[held.ID] = held.InstanceID
		}
	}
}

// warn raises a Warning Event, unless it has lately. Kubernetes drops the Events of an object that has too many.
func (j *job) warn(reason, message string) {
	key := reason + message
	// This message counts nodes, so it changes all the time.
	if reason == reasonNoNode {
		key = reason
	}
	maps.DeleteFunc(j.warned, func(_ string, at time.Time) bool { return j.Clock.Since(at) > warningRepeat })
	if _, raised := j.warned[key]; !raised {
		j.warned[key] = j.Clock.Now()
		j.Recorder.Event(j.service, corev1.EventTypeWarning, reason, message)
	}
}
