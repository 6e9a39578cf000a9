package loadbalancer

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"
	"k8s.io/utils/clock"
	"k8s.io/utils/ptr"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/ipam"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/nodes"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/inventory"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

const (
	// burstGap gathers a burst of events into one step of a loop.
	burstGap = 50 * time.Millisecond
	// addressMaxAge is how long a change to an address by hand can go unnoticed.
	addressMaxAge = 20 * time.Second
)

// repeat runs step again when it is woken, or after the time that step returned.
func repeat(ctx context.Context, clk clock.Clock, wake signal, step func(context.Context) time.Duration) {
	for ctx.Err() == nil {
		next := clk.NewTimer(step(ctx))
		clk.Sleep(burstGap)
		select {
		case <-ctx.Done():
		case <-wake:
		case <-next.C():
		}
		next.Stop()
	}
}

// signal wakes a loop. Signals that come while it is busy count as one.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// poller keeps the caches of the rack fresh, as its API has no watch. It runs apart from planning,
// so that when lists hang or fail, addresses still move on what is known.
type poller struct {
	inventory *inventory.Inventory
	addresses ipam.Client
	tracker   *nodes.Tracker
	clock     clock.PassiveClock
	// learned is raised when a node's NIC is first known, which lets it take addresses.
	wake, learned signal
	needed        atomic.Bool
	// failure is that of the last poll.
	failure atomic.Pointer[error]
}

// setNeeded starts or pauses the polls. The caches go stale in a pause, so the next plan has to wait for a poll.
func (p *poller) setNeeded(needed bool) {
	if was := p.needed.Swap(needed); !needed {
		p.tracker.ForgetHosts()
	} else if !was {
		p.wake.raise()
	}
}

func (p *poller) poll(ctx context.Context) time.Duration {
	if !p.needed.Load() {
		return time.Hour
	}
	_, err := p.inventory.Instances.Select(ctx, nodes.InstanceMaxAge, func(oxide.Instance) bool { return false })
	if err = errors.Join(err, p.addresses.Refresh(ctx, addressMaxAge)); err == nil || p.tracker.HasHosts() {
		learned, hostsErr := p.tracker.ReadHosts(ctx, p.clock.Now())
		if err = errors.Join(err, hostsErr); learned {
			p.learned.raise()
		}
	}
	if before := ptr.Deref(p.failure.Swap(&err), nil); err == nil {
		return tick
	} else if before == nil {
		klog.FromContext(ctx).Error(err, "Reading the rack; load balancers go by what was last read")
	}
	return 4 * tick
}
