package instance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
	"k8s.io/utils/clock"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/inventory"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/capacity"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/launchtemplate"
)

const (
	// groupsAge can be long, because a create finds out about a group that was filled or deleted behind our back.
	groupsAge = 10 * time.Minute
	// fullFor is how long the rack's "full" outweighs our own count.
	fullFor = time.Minute
	// hardSuffix names the one group of a NodePool whose nodes must not share a sled.
	hardSuffix = "hard"
	// detourSuffix names the group that a NodePool's launches join instead of their own after a start has failed.
	detourSuffix = "detour"
)

var (
	errGroupFull = errors.New("the NodePool's nodes must be on different sleds, which takes one group")
	// errGroupUnusable means that the group was full or gone, and that the next attempt will choose another.
	errGroupUnusable = errors.New("the managed anti-affinity group cannot take the instance")
)

// managedGroups chooses the anti-affinity group of each of a NodePool's launches.
//
// A group takes 32 instances, so a large NodePool needs several. Asking the rack for their members before each launch
// would cost requests, and still race with the launches in flight. So members are counted here, in the manner of the
// quota: assume counts a launch before its create, and commit records how that went.
type managedGroups struct {
	inventory *inventory.Inventory
	clock     clock.PassiveClock
	// opening is by name: the launches that find a group full all need the one that is made next.
	opening singleflight.Group

	// mu guards the map and the counts of its groups.
	mu   sync.Mutex
	byID map[string]*group
}

type group struct {
	id string
	// members are instance IDs. One that has left the inventory has left the group.
	members []string
	// assumed counts the creates in flight.
	assumed   int
	fullUntil time.Time
}

func newManagedGroups(inv *inventory.Inventory, clk clock.PassiveClock) *managedGroups {
	return &managedGroups{inventory: inv, clock: clk, byID: map[string]*group{}}
}

// assume returns the first group with room, or nil if the spread has no managed groups. Commit must follow.
func (m *managedGroups) assume(ctx context.Context, spread launchtemplate.Spread) (*group, error) {
	if spread.Policy == "" {
		return nil, nil
	}
	for index := 0; ; index++ {
		name := spread.NodePool.GroupName(strconv.Itoa(index))
		if spread.Policy == oxide.GroupFail {
			name = spread.NodePool.GroupName(hardSuffix)
		}
		switch g, err := m.openOnce(ctx, spread, name); {
		case err != nil:
			return nil, err
		case g != nil && m.assumeIn(g):
			return g, nil
		case spread.Policy == oxide.GroupFail && g == nil:
			return nil, capacity.Refuse(capacity.NameTaken, "anti-affinity group "+name)
		case spread.Policy == oxide.GroupFail:
			return nil, errGroupFull
		}
	}
}

// assumeDetour is assume for a launch that stays out of the NodePool's own groups. It returns nil if the detour's
// group cannot take it.
func (m *managedGroups) assumeDetour(ctx context.Context, spread launchtemplate.Spread) (*group, error) {
	g, err := m.openOnce(ctx, spread, spread.NodePool.GroupName(detourSuffix))
	if g == nil || !m.assumeIn(g) {
		return nil, err
	}
	return g, nil
}

// dropDetour deletes the detour's group, if there is one. Its members keep their sleds.
func (m *managedGroups) dropDetour(ctx context.Context, spread launchtemplate.Spread) error {
	name := spread.NodePool.GroupName(detourSuffix)
	found := m.inventory.Groups.Cached(func(g oxide.AntiAffinityGroup) bool { return g.Name == name && spread.NodePool.Owns(g.Description) })
	if len(found) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return m.inventory.DeleteGroup(ctx, found[0].ID)
}

func (m *managedGroups) openOnce(ctx context.Context, spread launchtemplate.Spread, name string) (*group, error) {
	opened, err, _ := m.opening.Do(name, func() (any, error) { return m.open(ctx, spread, name) })
	return opened.(*group), err
}

// open returns the NodePool's group of that name, made if need be, or nil if the name is somebody else's.
func (m *managedGroups) open(ctx context.Context, spread launchtemplate.Spread, name string) (*group, error) {
	listed, err := m.inventory.Groups.Select(ctx, groupsAge, func(g oxide.AntiAffinityGroup) bool { return g.Name == name })
	if err != nil {
		return nil, fmt.Errorf("listing anti-affinity groups: %w", err)
	}
	var found oxide.AntiAffinityGroup
	if len(listed) > 0 {
		found = listed[0]
	} else if found, err = m.inventory.CreateGroup(ctx, name, spread.NodePool.String(), spread.Policy); err == nil {
		return m.track(&group{id: found.ID}), nil
	} else if oxide.IsExists(err) {
		found, err = m.inventory.Groups.Read(ctx, name)
	}
	if err != nil {
		return nil, fmt.Errorf("creating anti-affinity group %s: %w", name, err)
	}
	if !spread.NodePool.Owns(found.Description) {
		return nil, nil
	}
	return m.load(ctx, found)
}

// load asks for a group's members, unless they are being counted already.
func (m *managedGroups) load(ctx context.Context, found oxide.AntiAffinityGroup) (*group, error) {
	m.mu.Lock()
	g, known := m.byID[found.ID]
	m.mu.Unlock()
	if known {
		return g, nil
	}
	members, err := m.inventory.Client.AntiAffinityGroupMemberList(ctx, found.ID)
	// A group that is gone is left for the create to run into, which takes it out of the snapshot.
	if err != nil && !oxide.IsMissing(err) {
		return nil, fmt.Errorf("listing the members of anti-affinity group %s: %w", found.Name, err)
	}
	g = &group{id: found.ID}
	for _, member := range members {
		g.members = append(g.members, member.ID)
	}
	return m.track(g), nil
}

// track begins to count a group's members, and forgets the groups that are gone.
func (m *managedGroups) track(g *group) *group {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.byID, func(id string, _ *group) bool {
		_, exists := m.inventory.Groups.Peek(id)
		return !exists
	})
	m.byID[g.id] = g
	return g
}

// assumeIn counts one more launch in g, if that has room.
func (m *managedGroups) assumeIn(g *group) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(g.members)+g.assumed >= oxide.MaxGroupMembers {
		g.members = slices.DeleteFunc(g.members, func(id string) bool {
			_, exists := m.inventory.Instances.Peek(id)
			return !exists
		})
	}
	if len(g.members)+g.assumed >= oxide.MaxGroupMembers || m.clock.Now().Before(g.fullUntil) {
		return false
	}
	g.assumed++
	return true
}

// commit records how a create in g went. It returns errGroupUnusable if the group was to blame, else createErr.
func (m *managedGroups) commit(ctx context.Context, g *group, instanceID string, createErr error) error {
	full := oxide.ClassOf(createErr) == oxide.GroupFull
	m.mu.Lock()
	g.assumed--
	if createErr == nil {
		g.members = append(g.members, instanceID)
	} else if full {
		g.fullUntil = m.clock.Now().Add(fullFor)
	}
	m.mu.Unlock()

	var readErr error
	if oxide.IsMissing(createErr) {
		_, readErr = m.inventory.Groups.Read(ctx, g.id)
	}
	if full || oxide.IsGone(readErr) {
		return errGroupUnusable
	}
	return cmp.Or(readErr, createErr)
}
