package garbagecollection

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/orphan"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

const (
	// groupListAge can be long: only we make our groups, and the snapshot sees that at once.
	groupListAge = 5 * time.Minute
	// groupGrace can be short: an empty group holds nothing, and a launch that needs it makes it again.
	groupGrace = busyInterval
	// groupHurry is how long after its NodePool went we watch closely for a group's last member to leave.
	groupHurry = 10 * time.Minute
)

// groupCollector deletes the empty groups of NodePools that are gone.
type groupCollector struct {
	*Config
	report reporter
	// timer is by group ID.
	timer orphan.Timer[string]
	// knownMember holds, by group ID, an instance that was last seen in that group.
	knownMember map[string]string
}

func (c *groupCollector) collect(ctx context.Context, instances []oxide.Instance) (busy bool, err error) {
	groups, err := c.Inventory.Groups.List(ctx, groupListAge)
	if err != nil {
		return false, fmt.Errorf("listing anti-affinity groups: %w", err)
	}
	var pools karpv1.NodePoolList
	if err := c.Kube.List(ctx, &pools); err != nil {
		return false, fmt.Errorf("listing NodePools: %w", err)
	}
	owners := sets.New[types.UID]()
	for i := range pools.Items {
		owners.Insert(pools.Items[i].UID)
	}
	now := c.Clock.Now()
	var orphans []string
	var errs []error
	for _, group := range groups {
		owner, ours := ownership.Ours(group.Description, c.ClusterID, ownership.NodePool)
		if !ours || owner.Keep || owners.Has(owner.UID) {
			continue
		}
		orphans = append(orphans, group.ID)
		age := c.timer.Age(now, group.ID)
		busy = busy || (!c.ReportOnly && age < groupHurry)
		if age >= groupGrace && !c.stillHoldsKnownMember(group, instances) {
			errs = append(errs, c.collectOne(ctx, group, owner))
		}
	}
	c.timer.Observe(now, orphans)
	c.report.metrics.orphans.WithLabelValues(kindGroup).Set(float64(len(orphans)))
	return busy, errors.Join(errs...)
}

// stillHoldsKnownMember saves asking for a group's members again while one seen before still exists.
func (c *groupCollector) stillHoldsKnownMember(group oxide.AntiAffinityGroup, instances []oxide.Instance) bool {
	member := c.knownMember[group.ID]
	if slices.ContainsFunc(instances, func(i oxide.Instance) bool { return i.ID == member }) {
		return true
	}
	delete(c.knownMember, group.ID)
	return false
}

func (c *groupCollector) collectOne(ctx context.Context, group oxide.AntiAffinityGroup, owner ownership.Mark) error {
	if gone, err := isGone(ctx, c.Live, &karpv1.NodePool{}, owner.Name, owner.UID); err != nil || !gone {
		return err
	}
	// The list is minutes old, and someone may have changed the mark since.
	if fresh, err := c.Inventory.Groups.Read(ctx, group.ID); err != nil || fresh.Description != group.Description {
		return oxide.IgnoreGone(err)
	}
	// The rack would delete a group that has members, and they may be someone else's.
	members, err := c.Inventory.Client.AntiAffinityGroupMemberList(ctx, group.ID)
	if oxide.IgnoreGone(err) != nil {
		return fmt.Errorf("listing the members of group %s: %w", group.Name, err)
	}
	if len(members) > 0 {
		c.knownMember[group.ID] = members[0].ID
		return nil
	}
	if c.ReportOnly {
		c.report.left("anti-affinity group " + group.Name + " of NodePool " + owner.Name)
		return nil
	}
	if err := c.Inventory.DeleteGroup(ctx, group.ID); err != nil {
		return fmt.Errorf("deleting group %s: %w", group.Name, err)
	}
	c.report.metrics.collected.WithLabelValues(kindGroup).Inc()
	return nil
}
