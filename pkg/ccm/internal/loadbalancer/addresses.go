package loadbalancer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/address"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// acquire takes one step towards the addresses that the Service asks for. If it did, the pass's decision is out of date.
func (j *job) acquire(ctx context.Context) (acquired bool, err error) {
	if j.claimant.Frozen {
		return false, nil
	}
	markErr := j.markAddresses(ctx)
	switch {
	case len(j.holding.UnknownPools) > 0:
		request := j.holding.UnknownPools[0]
		if err = j.rack.readPool(ctx, request.Pool); err != nil {
			err = fmt.Errorf("%s: %w", request.Origin, err)
		}
	case len(j.holding.Missing) > 0:
		// One family's pool being empty must not hold up the other.
		for _, allocation := range j.holding.Missing {
			allocateErr := j.allocate(ctx, allocation)
			if allocateErr == nil {
				return true, nil
			}
			err = errors.Join(err, fmt.Errorf("allocating a floating IP for %s: %w", allocation.Origin, allocateErr))
		}
	default:
		return false, markErr
	}
	return err == nil, errors.Join(markErr, err)
}

// doubtProblem has the addresses listed again before a new problem is reported, as the user may just have made or freed one.
func (j *job) doubtProblem(ctx context.Context) (doubted bool) {
	if j.holding.Problem == nil {
		j.problem = ""
		return false
	}
	if j.problem == j.holding.Problem.Error() {
		return false
	}
	j.problem = j.holding.Problem.Error()
	_, err := j.Inventory.FloatingIPs.List(ctx, 0)
	return err == nil
}

// markAddresses marks those that the Service has adopted, and keeps the marks of the others up to date.
func (j *job) markAddresses(ctx context.Context) error {
	mark := j.claimant.Owner.String()
	for i, held := range j.holding.Serving {
		if held.Borrowed || held.Description == mark {
			continue
		}
		if _, err := j.reread(ctx, held.FloatingIP); err != nil {
			return ignoreStale(err)
		}
		if _, err := j.Inventory.DescribeFloatingIP(ctx, held.ID, mark); err != nil {
			return fmt.Errorf("marking floating IP %s: %w", held.Name, err)
		}
		j.holding.Serving[i].Description = mark
	}
	return nil
}

func (j *job) allocate(ctx context.Context, allocation address.Allocation) error {
	// The address may be there after all: made by a create whose reply was lost, or by hand a moment ago.
	existing, err := j.Inventory.FloatingIPs.List(ctx, time.Second)
	if err != nil {
		return err
	}
	owner := j.claimant.Owner
	isNew := func(ip oxide.FloatingIP) bool {
		return !j.fleet.floating.Has(ip.IP) && (owner.Owns(ip.Description) || ip.IP == allocation.IP || slices.Contains(j.claimant.Shown, ip.IP))
	}
	if slices.ContainsFunc(existing, isNew) {
		return nil
	}
	created, err := j.Inventory.CreateFloatingIP(ctx, oxide.FloatingIPCreate{
		Name: address.NewName(j.claimant, existing), Description: owner.String(), IP: allocation.IP, Pool: allocation.Pool,
	})
	switch {
	case err == nil:
		klog.FromContext(ctx).Info("Allocated a floating IP", "service", klog.KObj(j.service), "name", created.Name, "ip", created.IP)
		// Were this pool remembered as no default, the address would not do, nor would the next, until the pool was empty.
		if allocation.Pool.Pool == "" {
			j.rack.forgetPool(created.PoolID)
		}
	case oxide.IsMissing(err):
		j.rack.forgetPool(allocation.Pool.Pool)
	}
	return err
}

// reread returns an address as the rack has it now, or errStale if it is no longer what or where it was.
// A detach names no instance, so without this it could take an address from somebody else.
func (r *Reconciler) reread(ctx context.Context, known oxide.FloatingIP) (oxide.FloatingIP, error) {
	fresh, err := r.Inventory.FloatingIPs.Read(ctx, known.ID)
	switch {
	case oxide.IsGone(err):
		return known, errStale
	case err != nil:
		return known, fmt.Errorf("reading floating IP %s: %w", known.Name, err)
	case fresh.Description != known.Description, fresh.InstanceID != "" && fresh.InstanceID != known.InstanceID:
		return fresh, errStale
	}
	return fresh, nil
}

func ignoreStale(err error) error {
	if errors.Is(err, errStale) {
		return nil
	}
	return err
}

func (j *job) releaseSurplus(ctx context.Context) error {
	for len(j.holding.Surplus) > 0 {
		if err := j.release(ctx, j.holding.Surplus[0]); err != nil {
			return err
		}
		j.holding.Surplus = j.holding.Surplus[1:]
	}
	return nil
}

// release detaches an address, and then frees it unless it is borrowed or kept.
func (j *job) release(ctx context.Context, held address.Address) error {
	fresh, err := j.reread(ctx, held.FloatingIP)
	if err == nil && fresh.InstanceID != "" {
		err = j.detach(ctx, fresh, true)
	}
	if err != nil || held.Borrowed {
		return err
	}
	owner := j.claimant.Owner
	// The annotation that keeps the address may be the one that is mistyped.
	if mark, _ := ownership.ParseMark(held.Description); j.invalid != nil && mark.Keep {
		owner.Keep = true
	}
	return j.free(ctx, held.FloatingIP, owner)
}

// free gives up a detached address of the owner's.
func (r *Reconciler) free(ctx context.Context, ip oxide.FloatingIP, owner ownership.Mark) error {
	var err error
	if owner.Keep {
		_, err = r.Inventory.DescribeFloatingIP(ctx, ip.ID, address.Released(owner).String())
	} else {
		err = r.Inventory.DeleteFloatingIP(ctx, ip.ID)
	}
	if err != nil {
		return fmt.Errorf("giving up floating IP %s: %w", ip.Name, err)
	}
	klog.FromContext(ctx).Info("Gave up a floating IP", "service", owner.Name, "name", ip.Name, "ip", ip.IP, "kept", owner.Keep)
	return nil
}
