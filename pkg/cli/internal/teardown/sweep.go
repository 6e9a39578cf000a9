package teardown

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

const sweepWorkers = 8

// permanentError is a reason that no amount of waiting removes.
type permanentError string

func (e permanentError) Error() string { return string(e) }

// sweeper deletes on the rack what no controller is left to delete. It reads each resource again just before, since the
// list that named it may be minutes old.
type sweeper struct {
	rack      *oxide.Client
	clusterID string
	force     bool
	volumes   bool
}

// mayDelete goes by the mark in a description that was just read.
func (s sweeper) mayDelete(kind Kind, description string) bool {
	mark, marked := ownership.ParseMark(description)
	return marked && mark.Cluster == s.clusterID && kind.counts(mark) && !mark.Keep && (s.volumes || !kind.isVolumeData())
}

// sweep takes one step on each resource. Kinds go in order, since each frees the next.
func (s sweeper) sweep(ctx context.Context, resources []Item) (*attempt, error) {
	errs := make([]error, len(resources))
	for _, kind := range kinds {
		var workers errgroup.Group
		workers.SetLimit(sweepWorkers)
		if kind == Rule {
			workers.SetLimit(1)
		}
		for i, item := range resources {
			if item.Kind == kind {
				workers.Go(func() error {
					errs[i] = oxide.IgnoreGone(s.step(ctx, item))
					return nil
				})
			}
		}
		_ = workers.Wait() // The errors are in errs.
	}
	state := &attempt{remaining: slices.Clone(resources), blocked: true}
	for i, err := range errs {
		if err != nil && ctx.Err() == nil {
			state.remaining[i].Reason = err.Error()
		}
		if _, lasting := errors.AsType[permanentError](err); !lasting {
			state.blocked = false
		}
	}
	return state, nil
}

func (s sweeper) step(ctx context.Context, item Item) error {
	var err error
	switch item.Kind {
	case Address:
		err = s.freeAddress(ctx, item)
	case Rule:
		err = s.removeRules(ctx, item.VPC)
	case Instance:
		err = s.removeInstance(ctx, item.ID)
	case Disk, Volume:
		err = s.removeDisk(ctx, item.Kind, item.ID)
	case Snapshot:
		err = s.removeSnapshot(ctx, item.ID)
	case Group:
		err = s.removeGroup(ctx, item.ID)
	}
	if oxide.IsNoAccess(err) {
		return permanentError("the token may not delete it: " + err.Error())
	}
	return err
}

func (s sweeper) freeAddress(ctx context.Context, item Item) error {
	if item.Routed {
		subnet, err := s.rack.ExternalSubnetView(ctx, item.ID)
		if err != nil || !s.mayDelete(Address, subnet.Description) {
			return err
		}
		if err := takeFrom(ctx, s, subnet.InstanceID, item.ID, s.rack.ExternalSubnetDetach); err != nil {
			return err
		}
		return s.rack.ExternalSubnetDelete(ctx, item.ID)
	}
	ip, err := s.rack.FloatingIPView(ctx, item.ID)
	if err != nil || !s.mayDelete(Address, ip.Description) {
		return err
	}
	if err := takeFrom(ctx, s, ip.InstanceID, item.ID, s.rack.FloatingIPDetach); err != nil {
		return err
	}
	return s.rack.FloatingIPDelete(ctx, item.ID)
}

// takeFrom detaches an address of either kind from its holder, if it has one.
func takeFrom[T any](ctx context.Context, s sweeper, holderID, addressID string, detach func(context.Context, string) (T, error)) error {
	if holderID == "" {
		return nil
	}
	holder, err := s.rack.InstanceView(ctx, holderID)
	if err != nil {
		return err
	}
	if runs(holder) && !s.force {
		return permanentError(fmt.Sprintf("is in use on the running instance %s: pass --force to take it", holder.Name))
	}
	if _, err := detach(ctx, addressID); err != nil {
		return fmt.Errorf("cannot be taken from %s: %w", holder.Name, err)
	}
	return nil
}

// removeRules writes back a VPC's rules, as read just now, without the cluster's.
func (s sweeper) removeRules(ctx context.Context, vpc string) error {
	rules, err := s.rack.VPCFirewallRulesView(ctx, vpc)
	if err != nil {
		return err
	}
	others := slices.DeleteFunc(slices.Clone(rules), func(rule oxide.FirewallRule) bool { return s.mayDelete(Rule, rule.Description) })
	if len(others) < len(rules) {
		_, err = s.rack.VPCFirewallRulesUpdate(ctx, vpc, others)
	}
	return err
}

func (s sweeper) removeInstance(ctx context.Context, id string) error {
	instance, err := s.rack.InstanceView(ctx, id)
	switch {
	case err != nil || !s.mayDelete(Instance, instance.Description):
		return err
	case instance.State.IsDown():
		return s.rack.InstanceDelete(ctx, id)
	case !runs(instance):
		return fmt.Errorf("is %s, and the rack deletes only a stopped instance", instance.State)
	case !s.force:
		return permanentError(fmt.Sprintf("is %s, and may serve a copy of this cluster: pass --force to stop it", instance.State))
	}
	if _, err = s.rack.InstanceStop(ctx, id); oxide.IsSledUnreachable(err) {
		return fmt.Errorf("cannot be stopped while its sled does not answer; tell the rack's operator: %w", err)
	}
	return err
}

func (s sweeper) removeDisk(ctx context.Context, kind Kind, id string) error {
	disk, err := s.rack.DiskView(ctx, id)
	switch {
	case err != nil || !s.mayDelete(kind, disk.Description):
		return err
	case disk.IsDeletable():
		return s.rack.DiskDelete(ctx, id)
	case disk.Status.InstanceID == "":
		return fmt.Errorf("is %s, and the rack deletes only a detached disk", disk.Status.State)
	}
	return s.waitFor(ctx, disk.Status.InstanceID, "is attached to")
}

func (s sweeper) removeGroup(ctx context.Context, id string) error {
	group, err := s.rack.AntiAffinityGroupView(ctx, id)
	if err != nil || !s.mayDelete(Group, group.Description) {
		return err
	}
	members, err := s.rack.AntiAffinityGroupMemberList(ctx, id)
	if err != nil {
		return err
	}
	if len(members) > 0 {
		return s.waitFor(ctx, members[0].ID, "still has the member")
	}
	return s.rack.AntiAffinityGroupDelete(ctx, id)
}

// waitFor reports a resource that an instance holds on to. That is a permanent error only if the instance is
// someone else's. If it is the cluster's, then the instance's own step decides whether waiting helps.
func (s sweeper) waitFor(ctx context.Context, instanceID, relation string) error {
	instance, err := s.rack.InstanceView(ctx, instanceID)
	switch {
	case err != nil:
		return err
	case !s.mayDelete(Instance, instance.Description):
		return permanentError(fmt.Sprintf("%s %s, which is not this cluster's: part the two, then run teardown again", relation, instance.Name))
	case runs(instance) && !s.force:
		return permanentError(relation + " " + instance.Name)
	}
	return errors.New(relation + " " + instance.Name)
}
