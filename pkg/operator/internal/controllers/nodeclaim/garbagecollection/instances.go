package garbagecollection

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/conditions"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/orphan"
)

// instanceCollector removes what NodeClaims have left: instances with their disks, and disks alone.
type instanceCollector struct {
	*Config
	report reporter
	// timer is by the UID of the missing NodeClaim.
	timer orphan.Timer[types.UID]
	// deleted holds, by UID, the NodeClaims that this process saw go. Nothing else tells whether an orphan ever had pods.
	deleted *lru.Cache
	// schedulable holds the UIDs of launches that were given up, and whose Node was seen without the taint that keeps pods off.
	schedulable *lru.Cache
}

// lastSeen returns an orphan's NodeClaim as it was, or nil if that is not known.
func (c *instanceCollector) lastSeen(o leak) *karpv1.NodeClaim {
	remembered, _ := c.deleted.Get(o.owner.UID)
	claim, _ := remembered.(*karpv1.NodeClaim)
	return claim
}

// givenUp reports whether an orphan is known to be a launch that was given up before its Node was registered.
func (c *instanceCollector) givenUp(o leak) bool {
	claim := c.lastSeen(o)
	return claim != nil && !conditions.IsTrue(claim, karpv1.ConditionTypeRegistered)
}

// serving reports whether an orphan backs a Ready Node that has been in use.
func (c *instanceCollector) serving(o leak) bool {
	return o.node != nil && !isUnregistered(o.node) && !c.givenUp(o)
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
		if o.node = ready.backedBy(o.instance); c.serving(o) {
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
		if o.node != nil && !isUnregistered(o.node) {
			c.schedulable.Add(o.owner.UID, nil)
		}
		// A Ready Node stops the clock, so that a short outage of its kubelet does not cost the node.
		if c.serving(o) {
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
	if _, schedulable := c.schedulable.Get(o.owner.UID); schedulable || !c.givenUp(o) {
		if p, paused := c.Pause(ctx); paused {
			c.report.paused(o, p)
			return false, nil
		}
		if err := c.keepData(ctx, o); err != nil {
			return false, fmt.Errorf("keeping the data of %s: %w", o, err)
		}
	}
	if o.node != nil {
		c.report.draining(o)
		if empty, err := drain(ctx, c.Kube, o.node); !empty {
			return true, err
		}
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

// keepData records the disks that may hold data, so that termination leaves them. With the NodeClaim unknown, so is
// what its NodeClass declared to be scratch, and every data disk counts.
func (c *instanceCollector) keepData(ctx context.Context, o leak) error {
	claim := c.lastSeen(o)
	if claim == nil {
		claim = &karpv1.NodeClaim{}
		claim.Name, claim.UID, claim.Status.NodeName = o.owner.Name, o.owner.UID, o.owner.InstanceName()
	}
	return c.KeepDisks(ctx, claim)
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
