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

// shortestWait gives a claim that is already old, as after a restart, a chance of a turn.
const shortestWait = 10 * time.Second

// admission decides which launches may ask the rack. Karpenter calls Create for a whole batch at once, whatever the
// quota and however busy the rack's API is. So a launch needs quota, and then one of a limited number of turns.
// The quota comes first, so that the surplus of a burst is refused at once rather than after queueing.
type admission struct {
	*Config
	turns   *turns
	metrics *metrics
}

// run calls work for the best size that has room, with its quota assumed and in its turn.
func (a admission) run(ctx context.Context, req Request, need func(launchtemplate.Size) oxide.Resources,
	work func(context.Context, launchtemplate.Size) (Launched, error),
) (instance Launched, err error) {
	endQueue := a.metrics.time(phaseQueue)
	size, err := a.assumeQuota(ctx, req, need)
	if err != nil {
		return instance, err
	}
	defer func() {
		if _, refused := errors.AsType[*capacity.Refusal](err); refused {
			a.Quota.Forget(req.Owner.UID)
		} else if !instance.Queued {
			a.Quota.Commit(req.Owner.UID)
		}
	}()

	queued, stopWaiting := context.WithTimeout(ctx, max(a.Timeout-a.Clock.Since(req.Created), shortestWait))
	defer stopWaiting()
	end, err := a.turns.take(queued)
	if err != nil {
		return instance, fmt.Errorf("waiting behind other launches: %w", err)
	}
	defer func() { end(oxide.IsRetryLater(err)) }()
	endQueue()

	a.metrics.inFlight.Inc()
	defer a.metrics.inFlight.Dec()
	ctx, cancel := context.WithTimeout(ctx, a.Timeout)
	defer cancel()
	return work(ctx, size)
}

func (a admission) assumeQuota(ctx context.Context, req Request, need func(launchtemplate.Size) oxide.Resources) (launchtemplate.Size, error) {
	backoffs := a.Unavailable.Backoffs()
	var open []launchtemplate.Size
	var needs []oxide.Resources
	for _, size := range req.Sizes {
		if req.Template.Unavailable(backoffs, size) == nil {
			open, needs = append(open, size), append(needs, need(size))
		}
	}
	if len(open) == 0 {
		return launchtemplate.Size{}, req.Template.Unavailable(backoffs, req.Sizes[0])
	}
	index, refusal := a.Quota.Assume(ctx, req.Owner.UID, req.NodePool, needs)
	if refusal != nil {
		return launchtemplate.Size{}, refusal
	}
	return open[index], nil
}
