package instance

import (
	"context"
	"errors"
	"fmt"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/capacity"
)

// admitted runs work for the best size that has room, with its quota held and in one of the limited turns.
// The quota comes first, so that the surplus of a burst is refused at once rather than after queueing.
func (l *Launcher) admitted(ctx context.Context, req Request, sizes []Size, need func(Size) oxide.Resources,
	work func(context.Context, Size) (oxide.Instance, error),
) (instance oxide.Instance, err error) {
	endQueue := l.metrics.time(phaseQueue)
	size, err := l.hold(ctx, req, sizes, need)
	if err != nil {
		return instance, err
	}
	defer func() {
		if _, refused := errors.AsType[*capacity.Refusal](err); refused {
			l.Ledger.Release(req.Owner.UID)
		} else {
			l.Ledger.Settle(req.Owner.UID)
		}
	}()
	if err := l.awaitTurn(ctx, req); err != nil {
		return instance, err
	}
	defer l.turns.Release(1)
	endQueue()

	l.metrics.inFlight.Inc()
	defer l.metrics.inFlight.Dec()
	ctx, cancel := context.WithTimeout(ctx, l.Timeout)
	defer cancel()
	return work(ctx, size)
}

func (l *Launcher) hold(ctx context.Context, req Request, sizes []Size, need func(Size) oxide.Resources) (Size, error) {
	rests := l.Refusals.Rests()
	var open []Size
	var needs []oxide.Resources
	for _, size := range sizes {
		if req.Template.Resting(rests, size) == nil {
			open, needs = append(open, size), append(needs, need(size))
		}
	}
	if len(open) == 0 {
		return Size{}, req.Template.Resting(rests, sizes[0])
	}
	index, refusal := l.Ledger.Hold(ctx, req.Owner.UID, req.NodePool, needs)
	if refusal != nil {
		return Size{}, refusal
	}
	return open[index], nil
}

func (l *Launcher) awaitTurn(ctx context.Context, req Request) error {
	ctx, cancel := context.WithTimeout(ctx, max(l.Timeout-l.Clock.Since(req.Created), shortestWait))
	defer cancel()
	if err := l.turns.Acquire(ctx, 1); err != nil {
		return fmt.Errorf("waiting behind %d other launches: %w", l.MaxConcurrent, err)
	}
	return nil
}
