package garbagecollection

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/orphan"
)

// instanceCollector removes what NodeClaims have left: instances with their disks, and disks alone.
type instanceCollector struct {
	*Config
	report reporter
	// timer is by the UID of the missing NodeClaim.
	timer orphan.Timer[types.UID]
}

// collect takes one step on each orphan whose grace period is over.
func (c *instanceCollector) collect(ctx context.Context, orphans []leak) (busy bool, err error) {
	due := c.pastGrace(orphans)
	if len(due) == 0 {
		return false, nil
	}
	var nodes corev1.NodeList
	if err := c.Live.List(ctx, &nodes); err != nil {
		return false, fmt.Errorf("listing Nodes: %w", err)
	}
	ready := findReady(nodes.Items)
	var errs []error
	for _, o := range due {
		if o.instance.ID != "" && ready.backedBy(o.instance) {
			continue
		}
		unfinished, err := c.collectOne(ctx, o)
		busy = busy || unfinished
		errs = append(errs, err)
	}
	return busy, errors.Join(errs...)
}

func (c *instanceCollector) pastGrace(orphans []leak) []leak {
	now := c.Clock.Now()
	var timed []types.UID
	var due []leak
	for _, o := range orphans {
		// A Ready Node stops the clock, so that a short outage of its kubelet does not cost the node.
		if o.serving {
			c.report.serving(o)
			continue
		}
		timed = append(timed, o.owner.UID)
		if c.timer.Age(now, o.owner.UID) >= c.GracePeriod && !o.undeletable() {
			due = append(due, o)
		}
	}
	c.timer.Observe(now, timed)
	return due
}

func (c *instanceCollector) collectOne(ctx context.Context, o leak) (unfinished bool, err error) {
	if gone, err := isGone(ctx, c.Live, &karpv1.NodeClaim{}, o.owner.Name, o.owner.UID); err != nil || !gone {
		return false, err
	}
	if c.ReportOnly {
		c.report.left(o.String())
		return false, nil
	}
	done, err := c.Terminator.Terminate(ctx, o.owner, o.instance.ID)
	if err != nil {
		return false, fmt.Errorf("collecting %s: %w", o, err)
	}
	if done {
		c.report.collected(o)
	}
	// Only a stop is worth hurrying after. A disk that cannot be deleted may stay so for hours.
	return !done && o.instance.ID != "", nil
}

// isGone asks the API server itself whether an owner is gone. One of the same name may have taken its place.
func isGone(ctx context.Context, live client.Reader, owner client.Object, name string, uid types.UID) (bool, error) {
	if err := live.Get(ctx, client.ObjectKey{Name: name}, owner); client.IgnoreNotFound(err) != nil {
		return false, fmt.Errorf("confirming that %s is gone: %w", name, err)
	}
	return owner.GetUID() != uid, nil
}

func (o leak) String() string {
	if o.instance.ID == "" {
		return fmt.Sprintf("%d disk(s) of NodeClaim %s", o.disks, o.owner.Name)
	}
	return fmt.Sprintf("instance %s and %d disk(s) of NodeClaim %s", o.instance.Name, o.disks, o.owner.Name)
}
