package instance

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/capacity"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/launchtemplate"
)

// stuckAfter is short because one claim without an instance halts all of Karpenter's planning. It applies only
// when the create's reply was lost: a create that is still being answered has the whole launch timeout.
const stuckAfter = 10 * time.Second

// create makes the stopped instance, moving on from subnets and managed groups that turn out to be full.
func (l *Launcher) create(ctx context.Context, req Request, size launchtemplate.Size) (oxide.Instance, error) {
	for {
		// Launches ahead in the queue may have been refused since this one was admitted.
		subnet, refusal := req.Template.OpenSubnet(l.Unavailable.Backoffs(), size)
		if refusal != nil {
			return oxide.Instance{}, refusal
		}
		instance, err := l.createIn(ctx, req, size, subnet)
		switch {
		case err == nil:
			l.Unavailable.Succeeded(capacity.Demand{Subnet: subnet.ID, Template: req.Template.Version})
			return instance, nil
		case errors.Is(err, errGroupUnusable):
		case oxide.ClassOf(err) == oxide.SubnetFull:
			l.Unavailable.MarkUnavailable(capacity.Demand{Subnet: subnet.ID}, capacity.Refuse(capacity.SubnetFull, err.Error()))
		case oxide.IsExists(err):
			return l.adopt(ctx, req, err)
		default:
			return instance, l.refused(ctx, req.Template, size, err)
		}
	}
}

func (l *Launcher) createIn(ctx context.Context, req Request, size launchtemplate.Size, subnet launchtemplate.Subnet) (instance oxide.Instance, err error) {
	endPrepare := l.metrics.time(phasePrepare)
	spec := req.Template.Instance(req.Owner, size, subnet)
	if spec.UserData, err = req.UserData(ctx, size); err != nil {
		return instance, err
	}
	group, err := l.groups.assume(ctx, req.Template.Spread)
	if err != nil {
		return instance, err
	}
	spec.AntiAffinityGroups = req.Template.Spread.Groups
	if group != nil {
		spec.AntiAffinityGroups = []string{group.id}
	}
	endPrepare()

	defer l.metrics.time(phaseCreate)()
	instance, err = l.Inventory.CreateInstance(ctx, spec)
	if group != nil {
		err = l.groups.commit(ctx, group, instance.ID, err)
	}
	return instance, err
}

// adopt answers a taken name. The holder may be an attempt of ours whose reply was lost, a stranger, or a disk.
func (l *Launcher) adopt(ctx context.Context, req Request, taken error) (oxide.Instance, error) {
	instance, err := l.Inventory.Instances.Read(ctx, req.Owner.InstanceName())
	switch {
	case oxide.IgnoreGone(err) != nil:
		return instance, fmt.Errorf("reading the instance that has our name: %w", err)
	case err == nil && req.Owner.Owns(instance.Description):
		return instance, nil
	}
	if _, err := l.Terminator.removeDisks(ctx, req.Owner); err != nil {
		return instance, err
	}
	return oxide.Instance{}, capacity.Refuse(capacity.NameTaken, taken.Error())
}

// start takes an instance from any state towards running.
func (l *Launcher) start(ctx context.Context, req Request, instance oxide.Instance) (oxide.Instance, error) {
	if instance.State.IsDown() {
		defer l.metrics.time(phaseStart)()
		size := launchtemplate.SizeOf(instance)
		var err error
		if instance, err = l.Inventory.StartInstance(ctx, instance.ID); err != nil {
			return instance, l.refused(ctx, req.Template, size, err)
		}
		l.Unavailable.Succeeded(req.Template.SledDemand(size))
	}
	switch state := instance.State; {
	case state == oxide.Creating && l.Clock.Since(instance.Created) >= stuckAfter:
		return instance, capacity.Refuse(capacity.Stuck, instance.Name)
	case state == oxide.Creating, state == oxide.Stopping, state.IsDown():
		return instance, fmt.Errorf("instance %s is %s", instance.Name, state)
	}
	return instance, nil
}
