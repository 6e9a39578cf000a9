package nodeclass

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/awslabs/operatorpkg/status"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/bootstrap"
)

// problem is something that the user must fix. Any other error of a step is a failure to find out.
type problem struct{ reason, message string }

func (p *problem) Error() string { return p.message }

func problemf(reason, format string, args ...any) error {
	return &problem{reason, fmt.Sprintf(format, args...)}
}

// resolve runs every step. Each writes its part of the status only when it has a whole answer.
func (c *Controller) resolve(ctx context.Context, nodeClass *v1alpha1.OxideNodeClass) {
	// An edit often follows a change on the rack, so it is answered from fresh reads.
	l := &lookups{memos: c.memos}
	if ready := nodeClass.StatusConditions(status.WithObservedOnly()).Root(); ready != nil && ready.ObservedGeneration == nodeClass.Generation {
		l.maxAge = c.pace(nodeClass)
	}
	run := func(conditionType string, step func() error) {
		c.report(ctx, nodeClass, conditionType, recovering(ctx, step))
	}
	joining := func(err error) { c.report(ctx, nodeClass, v1alpha1.ConditionNodesJoining, err) }

	run(v1alpha1.ConditionImageReady, func() error { return resolveImage(ctx, l, nodeClass, joining) })
	run(v1alpha1.ConditionSubnetsReady, func() error { return resolveSubnets(ctx, l, nodeClass) })
	run(v1alpha1.ConditionDataDisksReady, func() error { return resolveDataDisks(ctx, l, nodeClass) })
	run(v1alpha1.ConditionSSHKeysReady, func() error { return resolveSSHKeys(ctx, l, nodeClass) })
	run(v1alpha1.ConditionIPPoolsReady, func() error { return resolveIPPools(ctx, l, nodeClass) })
	run(v1alpha1.ConditionAntiAffinityGroupsReady, func() error { return resolveGroups(ctx, l, nodeClass) })
	run(v1alpha1.ConditionBootstrapReady, func() error { return validateBootstrap(ctx, c.Bootstrap, nodeClass) })
	run(v1alpha1.ConditionKubeletSupported, func() error { return checkKubeletSkew(ctx, l, c.Version, nodeClass) })
	if nodeClass.Spec.Network.Has(corev1.IPv6Protocol) {
		run(v1alpha1.ConditionIPv6Outbound, func() error { return checkIPv6Outbound(nodeClass) })
	} else {
		_ = nodeClass.StatusConditions(status.WithClock(c.Clock)).Clear(v1alpha1.ConditionIPv6Outbound) // It fails only for a condition that Ready depends on.
	}
}

// recovering turns a panic into a false condition, so that no launch meets the same panic.
// Its value goes only to the log, since status is read more widely.
func recovering(ctx context.Context, step func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			log.FromContext(ctx).Error(errors.New(bootstrap.Redact(fmt.Sprint(value))), "a check panicked", "stack", string(debug.Stack()))
			err = problemf("InternalError", "The provider panicked while checking this NodeClass. Undo its last change, and report the stack in the provider's log.")
		}
	}()
	return step()
}

func (c *Controller) report(ctx context.Context, nodeClass *v1alpha1.OxideNodeClass, conditionType string, err error) {
	conditions := nodeClass.StatusConditions(status.WithClock(c.Clock))
	if err == nil {
		conditions.SetTrue(conditionType)
		return
	}
	if fault, ok := errors.AsType[*problem](err); ok {
		if conditions.SetFalse(conditionType, fault.reason, fault.message) {
			c.Recorder.Publish(events.Event{
				InvolvedObject: nodeClass,
				Type:           corev1.EventTypeWarning,
				Reason:         fault.reason,
				Message:        fault.message,
				DedupeValues:   []string{string(nodeClass.UID), fault.message},
			})
		}
		return
	}
	log.FromContext(ctx).Error(err, "checking a dependency", "condition", conditionType)
	// An answer about this very spec stands until there is a better one.
	if last := conditions.Get(conditionType); last.IsUnknown() || last.ObservedGeneration != nodeClass.Generation {
		reason, message := unanswered(err)
		conditions.SetUnknownWithReason(conditionType, reason, message)
	}
}

func unanswered(err error) (reason, message string) {
	if oxide.IsNoAccess(err) {
		return "AccessDenied", fmt.Sprintf("%v. Check that the token is valid, and that its user is a viewer of the silo and a limited collaborator of the project.", err)
	}
	return "LookupFailed", fmt.Sprintf("%v. This is tried again by itself.", err)
}
