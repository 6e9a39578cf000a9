package nodeclass

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/awslabs/operatorpkg/status"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// pass is one look at a NodeClass's dependencies.
type pass struct {
	*Controller
	nodeClass *v1alpha1.OxideNodeClass
	// maxAge is how old a remembered read may be.
	maxAge time.Duration
}

// problem is something that the user must fix. Any other error of a step is a failure to find out.
type problem struct{ reason, message string }

func (p *problem) Error() string { return p.message }

func problemf(reason, format string, args ...any) error {
	return &problem{reason, fmt.Sprintf(format, args...)}
}

// steps each write their part of the status only when they have a whole answer.
var steps = []struct {
	condition string
	run       func(*pass, context.Context) error
}{
	{v1alpha1.ConditionImageReady, (*pass).image},
	{v1alpha1.ConditionSubnetsReady, (*pass).subnets},
	{v1alpha1.ConditionDataDisksReady, (*pass).dataDisks},
	{v1alpha1.ConditionSSHKeysReady, (*pass).sshKeys},
	{v1alpha1.ConditionIPPoolsReady, (*pass).ipPools},
	{v1alpha1.ConditionAntiAffinityGroupsReady, (*pass).groups},
	{v1alpha1.ConditionBootstrapReady, (*pass).bootstrap},
	{v1alpha1.ConditionKubeletSupported, (*pass).kubeletSkew},
}

func (c *Controller) resolve(ctx context.Context, nodeClass *v1alpha1.OxideNodeClass) {
	p := &pass{Controller: c, nodeClass: nodeClass}
	// An edit often follows a change on the rack, so it is answered from fresh reads.
	if ready := nodeClass.StatusConditions(status.WithObservedOnly()).Root(); ready != nil && ready.ObservedGeneration == nodeClass.Generation {
		p.maxAge = c.pace(nodeClass)
	}
	for _, step := range steps {
		p.report(ctx, step.condition, step.run(p, ctx))
	}
}

func (p *pass) report(ctx context.Context, conditionType string, err error) {
	conditions := p.nodeClass.StatusConditions(status.WithClock(p.Clock))
	if err == nil {
		conditions.SetTrue(conditionType)
		return
	}
	if fault, ok := errors.AsType[*problem](err); ok {
		if conditions.SetFalse(conditionType, fault.reason, fault.message) {
			p.Recorder.Publish(events.Event{
				InvolvedObject: p.nodeClass,
				Type:           corev1.EventTypeWarning,
				Reason:         fault.reason,
				Message:        fault.message,
				DedupeValues:   []string{string(p.nodeClass.UID), fault.message},
			})
		}
		return
	}
	log.FromContext(ctx).Error(err, "checking a dependency", "condition", conditionType)
	// An answer about this very spec stands until there is a better one.
	if last := conditions.Get(conditionType); last.IsUnknown() || last.ObservedGeneration != p.nodeClass.Generation {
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
