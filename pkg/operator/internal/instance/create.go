package instance

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/capacity"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/launchtemplate"
)

// creator is the half of a launch that comes before the start.
type creator struct{ *Launcher }

// create makes the stopped instance, moving on from subnets and managed groups that turn out to be full.
func (l creator) create(ctx context.Context, req Request, size launchtemplate.Size, detour bool) (oxide.Instance, error) {
	for {
		// Launches ahead in the queue may have been refused since this one was admitted.
		subnet, refusal := req.Template.OpenSubnet(l.Unavailable.Backoffs(), size)
		if refusal != nil {
			return oxide.Instance{}, refusal
		}
		instance, err := l.createIn(ctx, req, size, subnet, detour)
		if oxide.ClassOf(err) == oxide.Missing {
			if renamed, readErr := l.currentNames(ctx, subnet); readErr != nil {
				return instance, fmt.Errorf("%s; looking for a renamed subnet: %w", err.Error(), readErr)
			} else if renamed != subnet {
				instance, err = l.createIn(ctx, req, size, renamed, detour)
			}
		}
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

func (l creator) createIn(ctx context.Context, req Request, size launchtemplate.Size, subnet launchtemplate.Subnet, detour bool) (instance oxide.Instance, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	endPrepare := l.metrics.time(phasePrepare)
	spec := req.Template.Instance(req.Owner, size, subnet)
	if spec.UserData, err = req.UserData(ctx, size); err != nil {
		return instance, err
	}
	assume := l.groups.assume
	if detour {
		assume = l.groups.assumeDetour
	}
	group, err := assume(ctx, req.Template.Spread)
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

// currentNames follows a subnet that, or whose VPC, was renamed since the NodeClass was resolved: a create takes only
// names. It returns a subnet that is gone unchanged.
func (l creator) currentNames(ctx context.Context, subnet launchtemplate.Subnet) (launchtemplate.Subnet, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	vpcs, err := l.Inventory.Client.VPCList(ctx)
	for _, vpc := range vpcs {
		subnets, err := l.Inventory.Client.VPCSubnetList(ctx, vpc.ID)
		if err != nil {
			return subnet, err
		}
		if i := slices.IndexFunc(subnets, func(s oxide.Subnet) bool { return s.ID == subnet.ID }); i >= 0 {
			return launchtemplate.Subnet{ID: subnet.ID, VPC: vpc.Name, Name: subnets[i].Name}, nil
		}
	}
	return subnet, err
}

// adopt answers a taken name. The holder may be an attempt of ours whose reply was lost, a stranger, or a disk.
func (l creator) adopt(ctx context.Context, req Request, taken error) (oxide.Instance, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	instance, found, err := l.read(ctx, req.Owner, req.Owner.InstanceName())
	switch {
	case err != nil:
		return instance, fmt.Errorf("reading the instance that has our name: %w", err)
	case found:
		return instance, nil
	}
	if _, err := l.Terminator.removeDisks(ctx, req.Owner); err != nil {
		return instance, err
	}
	return oxide.Instance{}, capacity.Refuse(capacity.NameTaken, taken.Error())
}
