package nodeclass

import (
	"context"
	"errors"
	"fmt"

	"github.com/awslabs/operatorpkg/status"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// problem is something that the user must fix. Any other error of a step is a failure to find out.
type problem struct{ reason, message string }

func (p *problem) Error() string { return p.message }

func problemf(reason, format string, args ...any) error {
	return &problem{reason, fmt.Sprintf(format, args...)}
}

// resolve runs every step. Each writes its part of the status only when it has a whole answer.
func (c *Controller) resolve(ctx context.Context, nodeClass *v1alpha1.OxideNodeClass) {
	l := c.lookups
	// An edit often follows a change on the rack, so it is answered from fresh reads.
	l.maxAge = 0
	if ready := nodeClass.StatusConditions(status.WithObservedOnly()).Root(); ready != nil && ready.ObservedGeneration == nodeClass.Generation {
		l.maxAge = c.pace(nodeClass)
	}
	report := func(conditionType string, err error) { c.report(ctx, nodeClass, conditionType, err) }
	joining := func(err error) { report(v1alpha1.ConditionNodesJoining, err) }

	report(v1alpha1.ConditionImageReady, resolveImage(ctx, l, nodeClass, joining))
	report(v1alpha1.ConditionSubnetsReady, resolveSubnets(ctx, l, nodeClass))
	report(v1alpha1.ConditionDataDisksReady, resolveDataDisks(ctx, l, nodeClass))
	report(v1alpha1.ConditionSSHKeysReady, resolveSSHKeys(ctx, l, nodeClass))
	report(v1alpha1.ConditionIPPoolsReady, resolveIPPools(ctx, l, nodeClass))
	report(v1alpha1.ConditionAntiAffinityGroupsReady, resolveGroups(ctx, l, nodeClass))
	report(v1alpha1.ConditionBootstrapReady, validateBootstrap(ctx, c.Bootstrap, nodeClass))
	report(v1alpha1.ConditionKubeletSupported, checkKubeletSkew(ctx, l, c.Version, nodeClass))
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
