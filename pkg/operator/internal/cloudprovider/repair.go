package cloudprovider

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpcloud "sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instance"
)

const (
	// unreadyAfter outlasts the rack's own restart of a failed instance, which may wait 5 minutes.
	unreadyAfter = 10 * time.Minute
	// diagnosedAfter is short, because what the Node Problem Detector reports does not pass by itself.
	diagnosedAfter = 30 * time.Second
	replaceAfter   = 30 * time.Minute
	// drainTime bounds the drain of a node whose kubelet may still answer.
	drainTime = 5 * time.Minute

	// The Node Problem Detector sets these.
	kernelDeadlock     corev1.NodeConditionType = "KernelDeadlock"
	readonlyFilesystem corev1.NodeConditionType = "ReadonlyFilesystem"
)

// RepairPolicies reboot a hung guest first and replace it if that does not help. A damaged disk is only replaced.
func (p *CloudProvider) RepairPolicies() []karpcloud.RepairPolicy {
	// The policy with no reason is the fallback that Karpenter requires.
	policies := []karpcloud.RepairPolicy{{
		ConditionType: readonlyFilesystem, ConditionStatus: corev1.ConditionTrue,
		TolerationDuration: diagnosedAfter, TerminationGracePeriod: new(drainTime), Action: karpcloud.ReplaceNode,
	}}
	for _, hung := range []karpcloud.RepairPolicy{
		// A silent kubelet evicts nothing.
		{ConditionType: corev1.NodeReady, ConditionStatus: corev1.ConditionUnknown, TolerationDuration: unreadyAfter, TerminationGracePeriod: new(time.Duration(0))},
		{ConditionType: corev1.NodeReady, ConditionStatus: corev1.ConditionFalse, TolerationDuration: unreadyAfter, TerminationGracePeriod: new(drainTime)},
		{ConditionType: kernelDeadlock, ConditionStatus: corev1.ConditionTrue, TolerationDuration: diagnosedAfter, TerminationGracePeriod: new(drainTime)},
	} {
		hung.ReasonRegex = ".*"
		reboot, replace := hung, hung
		reboot.Action = karpcloud.RebootNode
		replace.TolerationDuration, replace.Action = replaceAfter, karpcloud.ReplaceNode
		policies = append(policies, reboot, replace)
	}
	return policies
}

// Reboot resets a claim's instance. The rack has no idempotency key, so only this process knows a repeated operation.
func (p *CloudProvider) Reboot(ctx context.Context, claim *karpv1.NodeClaim, operationID string) error {
	id, err := ownership.InstanceID(claim.Status.ProviderID)
	if err != nil {
		return karpcloud.NewNodeClaimNotFoundError(err)
	}
	if last, _ := p.reboots.Get(id); last == operationID {
		return nil
	}
	switch err := p.reboot(ctx, claim, id); {
	case oxide.IsGone(err):
		return karpcloud.NewNodeClaimNotFoundError(err)
	case err != nil:
		return err
	}
	p.reboots.Add(id, operationID)
	return nil
}

func (p *CloudProvider) reboot(ctx context.Context, claim *karpv1.NodeClaim, id string) error {
	found, err := p.Inventory.Instances.Read(ctx, id)
	switch {
	case err != nil:
		return fmt.Errorf("reading instance %s: %w", id, err)
	case !p.ownerOf(claim, id).Owns(found.Description):
		return karpcloud.NewNodeRebootFailedError(instance.NotOurs(found, p.ClusterID))
	case found.State.IsDown():
		return karpcloud.NewNodeRebootFailedError(fmt.Errorf("instance %s is %s", found.Name, found.State))
	case found.State == oxide.Rebooting, found.State == oxide.Starting:
		return nil
	}
	if _, err := p.Inventory.RebootInstance(ctx, id); err != nil {
		return fmt.Errorf("rebooting instance %s: %w", found.Name, err)
	}
	return nil
}
