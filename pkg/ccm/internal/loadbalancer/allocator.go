package loadbalancer

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/ipam"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/plan"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
)

// allocator gets, marks and gives up a Frontend's addresses, as its Assignment says.
type allocator struct {
	f         *plan.Frontend
	addresses ipam.Client
	detacher  detacher
}

// recheckProblem has the addresses listed again before a new problem is reported, as the user may just have made or freed one.
func (a allocator) recheckProblem(ctx context.Context) (listed bool) {
	before, problem := a.f.State.ConfirmedProblem, ""
	if a.f.Assignment.Problem != nil {
		problem = a.f.Assignment.Problem.Error()
	}
	a.f.State.ConfirmedProblem = problem
	return problem != "" && problem != before && a.addresses.Refresh(ctx, 0) == nil
}

// acquire takes one step towards the addresses that the Frontend asks for. If it did, the plan is out of date.
func (a allocator) acquire(ctx context.Context) (acquired bool, err error) {
	if a.f.Frozen {
		return false, nil
	}
	markErr := a.mark(ctx)
	if unknown := a.f.Assignment.UnknownPools; len(unknown) > 0 {
		if err = a.addresses.ReadPool(ctx, unknown[0].Key); err == nil {
			return true, nil
		}
		err = fmt.Errorf("%s: %w", unknown[0].Origin, err)
	}
	// One family's pool being empty must not hold up the other.
	for _, allocation := range a.f.Assignment.Missing {
		allocateErr := a.allocate(ctx, allocation)
		if allocateErr == nil {
			return true, nil
		}
		err = errors.Join(err, fmt.Errorf("allocating a %s for %s: %w", ipam.Noun(allocation.Routed), allocation.Origin, allocateErr))
	}
	return false, errors.Join(markErr, err)
}

// mark marks the addresses that the Frontend has adopted, and keeps the marks of the others up to date.
func (a allocator) mark(ctx context.Context) error {
	mark := a.f.Owner.String()
	for i, address := range a.f.Assignment.Serving {
		if address.Borrowed || address.Description == mark {
			continue
		}
		if _, err := a.addresses.Confirm(ctx, address); errors.Is(err, ipam.ErrStale) {
			return nil
		} else if err != nil {
			return err
		}
		if err := a.addresses.Mark(ctx, address, a.f.Owner); err != nil {
			return fmt.Errorf("marking %s: %w", address.ByName(), err)
		}
		a.f.Assignment.Serving[i].Description = mark
	}
	return nil
}

func (a allocator) allocate(ctx context.Context, allocation ipam.Allocation) error {
	// The address may be there after all: made by a create whose reply was lost, or by hand a moment ago.
	if err := a.addresses.Refresh(ctx, ipam.Fresh); err != nil {
		return err
	}
	existing := a.addresses.Cached()
	for _, address := range existing {
		_, wasPlanned := a.f.Nodes.External[address.IP]
		if !wasPlanned && (a.f.Owner.Owns(address.Description) || address.IP == allocation.IP || slices.Contains(a.f.Shown, address.IP)) {
			return nil
		}
	}
	return a.addresses.Allocate(ctx, ipam.NewName(a.f.Frontend, existing), a.f.Owner, allocation)
}

// release detaches addresses, and frees those that are not borrowed. It returns those that it did not get through.
func (a allocator) release(ctx context.Context, addresses []ipam.Address) ([]ipam.Address, error) {
	for i, address := range addresses {
		fresh, err := a.addresses.Confirm(ctx, address)
		if err == nil && fresh.InstanceID != "" {
			err = a.detacher.detach(ctx, fresh, true)
		}
		if err == nil && !address.Borrowed {
			err = a.addresses.Free(ctx, address, a.lastOwner(address))
		}
		if err != nil {
			return addresses[i:], err
		}
	}
	return nil, nil
}

// lastOwner says whether an address that is given up is kept, and for whom.
func (a allocator) lastOwner(address ipam.Address) ownership.Mark {
	mark, marked := ownership.ParseMark(address.Description)
	if marked && mark.UID != a.f.Owner.UID {
		mark.Keep = mark.Keep || (a.f.Owner.Keep && len(a.f.Sharers) == 0)
		return mark
	}
	// The annotation that keeps the address may be the one that is mistyped.
	owner, isMistaken := a.f.Owner, slices.ContainsFunc(a.f.Members, func(m *plan.Member) bool { return m.Invalid != nil })
	owner.Keep = owner.Keep || (isMistaken && mark.Keep)
	return owner
}

// rememberBorrowed notes the addresses that have no mark to show whose they are.
func (a allocator) rememberBorrowed() {
	a.f.State.Borrowed = map[string]string{}
	for _, address := range a.f.Assignment.All() {
		if address.Borrowed {
			a.f.State.Borrowed[address.ID] = address.InstanceID
		}
	}
}
