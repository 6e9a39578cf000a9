package teardown

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

const sweepWorkers = 8

// obstacle is a reason that no amount of waiting removes.
type obstacle string

func (o obstacle) Error() string { return string(o) }

// sweep takes one step on each resource. Kinds go in order, since each frees the next.
func (t *Teardown) sweep(ctx context.Context, resources []Item) (*round, error) {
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
					errs[i] = oxide.IgnoreGone(t.step(ctx, item))
					return nil
				})
			}
		}
		_ = workers.Wait() // The errors are in errs.
	}
	state := &round{remaining: slices.Clone(resources), blocked: true}
	for i, err := range errs {
		if err != nil && ctx.Err() == nil {
			state.remaining[i].Reason = err.Error()
		}
		if _, lasting := errors.AsType[obstacle](err); !lasting {
			state.blocked = false
		}
	}
	return state, nil
}

func (t *Teardown) step(ctx context.Context, item Item) error {
	var err error
	switch item.Kind {
	case Address:
		err = t.freeAddress(ctx, item.ID)
	case Rule:
		err = t.removeRules(ctx, item.VPC)
	case Instance:
		err = t.removeInstance(ctx, item.ID)
	case Disk:
		err = t.removeDisk(ctx, item.ID)
	case Group:
		err = t.removeGroup(ctx, item.ID)
	}
	if oxide.IsNoAccess(err) {
		return obstacle("the token may not delete it: " + err.Error())
	}
	return err
}

func (t *Teardown) freeAddress(ctx context.Context, id string) error {
	ip, err := t.Rack.FloatingIPView(ctx, id)
	if err != nil || !t.holds(Address, ip.Meta) {
		return err
	}
	if ip.InstanceID != "" {
		holder, err := t.Rack.InstanceView(ctx, ip.InstanceID)
		if err != nil {
			return err
		}
		if runs(holder) && !t.Force {
			return obstacle(fmt.Sprintf("is in use on the running instance %s: pass --force to take it", holder.Name))
		}
		if _, err := t.Rack.FloatingIPDetach(ctx, id); err != nil {
			return fmt.Errorf("cannot be taken from %s: %w", holder.Name, err)
		}
	}
	return t.Rack.FloatingIPDelete(ctx, id)
}

// removeRules writes back a VPC's rules, as read just now, without the cluster's.
func (t *Teardown) removeRules(ctx context.Context, vpc string) error {
	rules, err := t.Rack.VPCFirewallRulesView(ctx, vpc)
	if err != nil {
		return err
	}
	others := slices.DeleteFunc(slices.Clone(rules), func(rule oxide.FirewallRule) bool {
		return t.holds(Rule, oxide.Meta{Description: rule.Description})
	})
	if len(others) < len(rules) {
		_, err = t.Rack.VPCFirewallRulesUpdate(ctx, vpc, others)
	}
	return err
}

func (t *Teardown) removeInstance(ctx context.Context, id string) error {
	instance, err := t.Rack.InstanceView(ctx, id)
	switch {
	case err != nil || !t.holds(Instance, instance.Meta):
		return err
	case instance.State.IsDown():
		return t.Rack.InstanceDelete(ctx, id)
	case !runs(instance):
		return fmt.Errorf("is %s, and the rack deletes only a stopped instance", instance.State)
	case !t.Force:
		return obstacle(fmt.Sprintf("is %s, and may serve a copy of this cluster: pass --force to stop it", instance.State))
	}
	if _, err = t.Rack.InstanceStop(ctx, id); oxide.IsSledUnreachable(err) {
		return fmt.Errorf("cannot be stopped while its sled does not answer; tell the rack's operator: %w", err)
	}
	return err
}

func (t *Teardown) removeDisk(ctx context.Context, id string) error {
	disk, err := t.Rack.DiskView(ctx, id)
	switch {
	case err != nil || !t.holds(Disk, disk.Meta):
		return err
	case disk.IsDeletable():
		return t.Rack.DiskDelete(ctx, id)
	case disk.Status.InstanceID == "":
		return fmt.Errorf("is %s, and the rack deletes only a detached disk", disk.Status.State)
	}
	return t.waitFor(ctx, disk.Status.InstanceID, "is attached to")
}

func (t *Teardown) removeGroup(ctx context.Context, id string) error {
	group, err := t.Rack.AntiAffinityGroupView(ctx, id)
	if err != nil || !t.holds(Group, group.Meta) {
		return err
	}
	members, err := t.Rack.AntiAffinityGroupMemberList(ctx, id)
	if err != nil {
		return err
	}
	if len(members) > 0 {
		return t.waitFor(ctx, members[0].ID, "still has the member")
	}
	return t.Rack.AntiAffinityGroupDelete(ctx, id)
}

// waitFor reports a resource that an instance holds on to. That is an obstacle of its own only if the instance is
// someone else's. If it is the cluster's, then the instance's own step decides whether waiting helps.
func (t *Teardown) waitFor(ctx context.Context, instanceID, relation string) error {
	instance, err := t.Rack.InstanceView(ctx, instanceID)
	switch {
	case err != nil:
		return err
	case !t.holds(Instance, instance.Meta):
		return obstacle(fmt.Sprintf("%s %s, which is not this cluster's: part the two, then run teardown again", relation, instance.Name))
	case runs(instance) && !t.Force:
		return obstacle(relation + " " + instance.Name)
	}
	return errors.New(relation + " " + instance.Name)
}
