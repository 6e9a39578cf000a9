package cloudprovider

import (
	"context"
	"errors"
	"fmt"

	"github.com/awslabs/operatorpkg/status"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpcloud "sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/bootstrap"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/capacity"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instance"
)

// Create launches a claim's instance, or goes on with the one that an earlier call began.
func (p *CloudProvider) Create(ctx context.Context, claim *karpv1.NodeClaim) (*karpv1.NodeClaim, error) {
	created, err := p.create(ctx, claim)
	refusal, final := errors.AsType[*capacity.Refusal](err)
	switch {
	case err == nil || ctx.Err() != nil:
		return created, err
	case final:
	case karpcloud.IsNodeClassNotReadyError(err):
		p.launcher.Abandon(ctx, p.mark(claim))
		return nil, err
	case p.Clock.Since(claim.CreationTimestamp.Time) < p.Timeout:
		return nil, err
	default:
		refusal = capacity.Refuse(capacity.TimedOut, err.Error())
	}
	p.launcher.Abandon(ctx, p.mark(claim))
	p.history.record(claim.Labels[karpv1.NodePoolLabelKey], func(h *poolHistory) { h.refused = p.Clock.Now() })
	p.metrics.refusals.WithLabelValues(string(refusal.Cause)).Inc()
	p.warn(claim, refusal.Reason(), refusal.Error())
	return nil, karpcloud.NewInsufficientCapacityError(refusal)
}

func (p *CloudProvider) create(ctx context.Context, claim *karpv1.NodeClaim) (*karpv1.NodeClaim, error) {
	nodeClass, err := p.readyNodeClass(ctx, claim)
	if err != nil {
		return nil, err
	}
	where, err := p.site(ctx, claim.Labels[karpv1.NodePoolLabelKey])
	if err != nil {
		return nil, err
	}
	o := newOrder(claim, nodeClass, where, templateOf(nodeClass, p.nodePoolMark(claim)))
	if err := p.undoSpot(ctx, o); err != nil {
		return nil, err
	}
	sizes := o.sizes(p.Catalogue.Entries())
	if len(sizes) == 0 {
		return nil, capacity.Refuse(capacity.NoShape, "OxideNodeClass "+nodeClass.Name)
	}
	launched, err := p.launcher.Launch(ctx, instance.Request{
		Owner: p.mark(claim), NodePool: where.nodePool, Created: claim.CreationTimestamp.Time,
		Template: o.template, Sizes: sizes,
		UserData: func(ctx context.Context, size instance.Size) ([]byte, error) {
			data, err := p.UserData.UserData(ctx, nodeClass, claim, o.node(p.mark(claim), size))
			if invalid, ok := errors.AsType[*bootstrap.InvalidError](err); ok {
				return nil, capacity.Refuse(capacity.Rejected, invalid.Message)
			}
			return data, err
		},
	})
	if err != nil {
		return nil, err
	}
	p.history.record(where.nodePool, func(h *poolHistory) { h.launched = p.Clock.Now() })
	return o.fulfilled(launched), nil
}

// undoSpot lets consolidation work in a NodePool that does not rule spot out. Karpenter then requires
// a replacement to be spot, without looking whether any is offered.
func (p *CloudProvider) undoSpot(ctx context.Context, o *order) error {
	const key = karpv1.CapacityTypeLabelKey
	if asked := o.requirements.Get(key); asked.Len() != 1 || !asked.Has(karpv1.CapacityTypeSpot) || o.site.nodePool == "" {
		return nil
	}
	nodePool := &karpv1.NodePool{}
	if err := p.Kube.Get(ctx, client.ObjectKey{Name: o.site.nodePool}, nodePool); err != nil {
		return client.IgnoreNotFound(err)
	}
	if requirementsOf(nodePool).Get(key).Has(karpv1.CapacityTypeOnDemand) {
		o.requirements[key] = scheduling.NewRequirement(key, corev1.NodeSelectorOpIn, karpv1.CapacityTypeOnDemand)
	}
	return nil
}

// readyNodeClass waits out a status that merely lags an edit, and gives up on one that says "not ready".
func (p *CloudProvider) readyNodeClass(ctx context.Context, claim *karpv1.NodeClaim) (*v1alpha1.OxideNodeClass, error) {
	nodeClass, err := p.nodeClass(ctx, claim.Spec.NodeClassRef)
	switch {
	case apierrors.IsNotFound(err):
		return nil, karpcloud.NewNodeClassNotReadyError(err)
	case err != nil:
		return nil, err
	case !nodeClass.DeletionTimestamp.IsZero():
		return nil, karpcloud.NewNodeClassNotReadyError(fmt.Errorf("OxideNodeClass %s is being deleted", nodeClass.Name))
	}
	if ready := nodeClass.StatusConditions(status.WithObservedOnly()).Root(); ready.IsFalse() {
		return nil, karpcloud.NewNodeClassNotReadyError(fmt.Errorf("OxideNodeClass %s is not ready: %s", nodeClass.Name, ready.Message))
	}
	if !nodeClass.IsResolved() {
		return nil, fmt.Errorf("OxideNodeClass %s has not been resolved yet", nodeClass.Name)
	}
	return nodeClass, nil
}

func (p *CloudProvider) nodePoolMark(claim *karpv1.NodeClaim) ownership.Mark {
	for _, owner := range claim.OwnerReferences {
		if owner.Kind == string(ownership.NodePool) {
			return ownership.Mark{Cluster: p.ClusterID, Kind: ownership.NodePool, Name: owner.Name, UID: owner.UID}
		}
	}
	return ownership.Mark{}
}
