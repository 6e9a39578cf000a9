package loadbalancer

import (
	"context"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/placeholder"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

const (
	placeholderResync = time.Minute
	placeholderRetry  = 5 * time.Second
)

// planPlaceholders notes what the Services need. A Service with no address needs no node.
func (r *Reconciler) planPlaceholders(balancers []*balancer) {
	var specs []servicespec.Spec
	for _, b := range balancers {
		if b.active && len(b.holding.Serving) > 0 {
			specs = append(specs, b.spec)
		}
	}
	if groups := placeholder.Groups(specs, r.reservedPorts); !r.planned || !slices.Equal(groups, r.groups) {
		r.groups, r.planned = groups, true
		r.wakePlaceholders.raise()
	}
}

func (r *Reconciler) syncPlaceholders(ctx context.Context) time.Duration {
	r.mu.Lock()
	groups, planned := r.groups, r.planned
	r.mu.Unlock()
	if !planned {
		return placeholderResync
	}
	if err := placeholder.Sync(ctx, r.Kube, r.Placeholders, groups); err != nil {
		klog.FromContext(ctx).Error(err, "Updating port placeholders")
		return placeholderRetry
	}
	return placeholderResync
}
