package cloudprovider

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/awslabs/operatorpkg/status"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpcloud "sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/volumeset"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/bootstrap"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/capacity"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instance"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/launchtemplate"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/offering"
)

// Create launches a claim's instance, or goes on with the one that an earlier call began.
func (p *CloudProvider) Create(ctx context.Context, claim *karpv1.NodeClaim) (*karpv1.NodeClaim, error) {
	if err := p.countQueuedStarts(ctx); err != nil {
		return nil, p.failed(ctx, claim, err)
	}
	nodeClass, err := p.readyNodeClass(ctx, claim)
	if err != nil {
		return nil, p.failed(ctx, claim, err)
	}
	hasVolumes, err := p.volumes(ctx, claim, nodeClass)
	if err != nil {
		return nil, p.failed(ctx, claim, err)
	}
	choice, err := p.Offerings.Choose(ctx, claim, nodeClass)
	if err != nil {
		return nil, p.failed(ctx, claim, err)
	}
	request := p.launchRequest(claim, nodeClass, choice, hasVolumes)
	launched, err := p.Launcher.Launch(ctx, request)
	if err != nil {
		return nil, p.failed(ctx, claim, err)
	}
	if launched.Unspread {
		p.warn(claim, "NotSpread", "A start of this NodePool has just failed, and its anti-affinity group may lead to a sled that is down. "+
			"So this node stays out of that group, and may share a sled with another.")
	}

	// Karpenter copies these onto the claim.
	created, size := claimOf(launched.Instance), launchtemplate.SizeOf(launched.Instance)
	created.Labels, created.Annotations = choice.Labels(size), request.Template.Annotations(nodeClass, launched.Instance)
	if launched.Queued {
		created.Annotations[launchtemplate.AnnotationAwaitsStart] = p.Clock.Now().UTC().Format(time.RFC3339)
	} else {
		p.Offerings.RecordLaunch(ctx, request.NodePool)
	}
	if hasVolumes {
		created.Annotations[volumeset.AnnotationAwaitsDisks] = "true"
	}
	created.Status.Capacity, created.Status.Allocatable = choice.Resources(size)
	return created, nil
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

// volumes reports whether a claim is for a volume set, and refuses one that may not have it. It never waits for a disk.
func (p *CloudProvider) volumes(ctx context.Context, claim *karpv1.NodeClaim, nodeClass *v1alpha1.OxideNodeClass) (bool, error) {
	if volumes, err := volumeset.VolumesOf(ctx, p.Kube, claim); len(volumes) == 0 {
		return false, err
	}
	state, err := volumeset.Read(ctx, p.Kube)
	if err != nil {
		return false, err
	}
	if refusal := volumeset.NextHandover(state, claim, nodeClass, p.Clock).Refusal; refusal != "" {
		return false, capacity.Refuse(capacity.Volumes, refusal)
	}
	return true, nil
}

// launchRequest leaves the user data for later: it depends on the size, and a launch that is refused needs no join token.
func (p *CloudProvider) launchRequest(claim *karpv1.NodeClaim, nodeClass *v1alpha1.OxideNodeClass, choice *offering.Choice, hasVolumes bool) instance.Request {
	owner := p.mark(claim)
	return instance.Request{
		Owner: owner, NodePool: claim.Labels[karpv1.NodePoolLabelKey], Created: claim.CreationTimestamp.Time,
		Template: launchtemplate.New(nodeClass, launchtemplate.NodePoolOf(claim, p.ClusterID)), Sizes: choice.Sizes, QueueStart: hasVolumes,
		UserData: func(ctx context.Context, size launchtemplate.Size) ([]byte, error) {
			node := launchtemplate.Node(nodeClass, claim, owner, size, choice.Labels(size))
			node.Volumes = hasVolumes
			data, err := p.UserData.UserData(ctx, nodeClass, claim, node)
			if invalid, ok := errors.AsType[*bootstrap.InvalidError](err); ok {
				return nil, capacity.Refuse(capacity.Rejected, invalid.Message)
			}
			return data, err
		},
	}
}

// countQueuedStarts runs before the first launch, which could else take their quota before the start controller holds it.
func (p *CloudProvider) countQueuedStarts(ctx context.Context) error {
	if p.queueCounted.Load() {
		return nil
	}
	var claims karpv1.NodeClaimList
	if err := p.Kube.List(ctx, &claims, client.UnsafeDisableDeepCopy); err != nil {
		return fmt.Errorf("listing NodeClaims: %w", err)
	}
	for i := range claims.Items {
		p.Launcher.HoldQuota(&claims.Items[i])
	}
	p.queueCounted.Store(true)
	return nil
}

// failed decides whether Karpenter tries the claim again or drops it. One claim without an instance halts all of
// its planning (Cluster.Synced in pkg/controllers/state), so passing errors are tried only until the launch timeout.
func (p *CloudProvider) failed(ctx context.Context, claim *karpv1.NodeClaim, err error) error {
	refusal, final := errors.AsType[*capacity.Refusal](err)
	switch {
	case ctx.Err() != nil:
		return err
	case final:
	case karpcloud.IsNodeClassNotReadyError(err):
		p.Launcher.Abandon(ctx, p.mark(claim))
		return err
	case p.Clock.Since(claim.CreationTimestamp.Time) < p.Timeout:
		return err
	default:
		refusal = capacity.Refuse(capacity.TimedOut, err.Error())
	}
	p.Launcher.Abandon(ctx, p.mark(claim))
	p.Offerings.RecordRefusal(claim.Labels[karpv1.NodePoolLabelKey])
	p.Launcher.RecordRefusal(claim.UID, refusal)
	p.warn(claim, refusal.Reason(), refusal.Error())
	return karpcloud.NewInsufficientCapacityError(refusal)
}
