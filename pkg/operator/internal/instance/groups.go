package instance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"k8s.io/utils/clock"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/inventory"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/capacity"
)

const (
	// groupsAge can be long, because a create finds out about a group that was filled or deleted behind our back.
	groupsAge = 10 * time.Minute
	// fullFor is how long the rack's "full" outweighs our own count.
	fullFor = time.Minute
	// hardVariant names the one group of a NodePool whose nodes must not share a sled.
	hardVariant = "hard"
)

var (
	errGroupFull = errors.New("the NodePool's nodes must be on different sleds, which takes one group")
	// errSeatLost means that the group was full or gone, and that the next take will choose another.
	errSeatLost = errors.New("the managed anti-affinity group cannot take the instance")
)

// managedGroups hands out seats in NodePools' anti-affinity groups. It counts members itself,
// so that a launch costs no request but one create for every 32.
type managedGroups struct {
	inventory *inventory.Inventory
	clock     clock.PassiveClock

	// mu is held across requests: launches that find a group full all need the one that is made next.
	mu   sync.Mutex
	byID map[string]*group
}

type group struct {
	id string
	// members are instance IDs. One that has left the inventory has left the group.
	members []string
	// joining counts the creates in flight.
	joining   int
	fullUntil time.Time
}

func newManagedGroups(inv *inventory.Inventory, clk clock.PassiveClock) *managedGroups {
	return &managedGroups{inventory: inv, clock: clk, byID: map[string]*group{}}
}

// take returns the first group with a free seat, or nil if the spread has no managed groups. Settle must follow.
func (m *managedGroups) take(ctx context.Context, spread Spread) (*group, error) {
	if spread.Policy == "" {
		return nil, nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	existing, err := m.list(ctx)
	if err != nil {
		return nil, err
	}
	for index := 0; ; index++ {
		variant := strconv.Itoa(index)
		if spread.Policy == oxide.GroupFail {
			variant = hardVariant
		}
		g, err := m.open(ctx, spread, spread.NodePool.GroupName(variant), existing)
		switch {
		case err != nil:
			return nil, err
		case g != nil && m.hasSeat(g):
			g.joining++
			return g, nil
		case spread.Policy == oxide.GroupFail && g == nil:
			return nil, capacity.Refuse(capacity.NameTaken, "anti-affinity group "+spread.NodePool.GroupName(variant))
		case spread.Policy == oxide.GroupFail:
			return nil, errGroupFull
		}
	}
}

// list returns the project's groups by name, and forgets those that are gone.
func (m *managedGroups) list(ctx context.Context) (map[string]oxide.AntiAffinityGroup, error) {
	listed, err := m.inventory.Groups.List(ctx, groupsAge)
	if err != nil {
		return nil, fmt.Errorf("listing anti-affinity groups: %w", err)
	}
	byName, byID := map[string]oxide.AntiAffinityGroup{}, map[string]*group{}
	for _, found := range listed {
		byName[found.Name] = found
		if g, known := m.byID[found.ID]; known {
			byID[found.ID] = g
		}
	}
	m.byID = byID
	return byName, nil
}

// open returns the NodePool's group of that name, made if need be, or nil if the name is somebody else's.
func (m *managedGroups) open(ctx context.Context, spread Spread, name string, existing map[string]oxide.AntiAffinityGroup) (*group, error) {
	found, exists := existing[name]
	if !exists {
		made, err := m.inventory.CreateGroup(ctx, name, spread.NodePool.String(), spread.Policy)
		if err == nil {
			m.byID[made.ID] = &group{id: made.ID}
			return m.byID[made.ID], nil
		}
		if oxide.IsExists(err) {
			found, err = m.inventory.Groups.Read(ctx, name)
		}
		if err != nil {
			return nil, fmt.Errorf("creating anti-affinity group %s: %w", name, err)
		}
	}
	if !spread.NodePool.Owns(found.Description) {
		return nil, nil
	}
	if g, known := m.byID[found.ID]; known {
		return g, nil
	}
	return m.load(ctx, found)
}

func (m *managedGroups) load(ctx context.Context, found oxide.AntiAffinityGroup) (*group, error) {
	members, err := m.inventory.Client.AntiAffinityGroupMemberList(ctx, found.ID)
	// A group that is gone is left for the create to run into, which takes it out of the snapshot.
	if err != nil && !oxide.IsMissing(err) {
		return nil, fmt.Errorf("listing the members of anti-affinity group %s: %w", found.Name, err)
	}
	g := &group{id: found.ID}
	for _, member := range members {
		g.members = append(g.members, member.ID)
	}
	m.byID[g.id] = g
	return g, nil
}

func (m *managedGroups) hasSeat(g *group) bool {
	if len(g.members)+g.joining >= oxide.MaxGroupMembers {
		g.members = slices.DeleteFunc(g.members, func(id string) bool {
			_, exists := m.inventory.Instances.Peek(id)
			return !exists
		})
	}
	return len(g.members)+g.joining < oxide.MaxGroupMembers && !m.clock.Now().Before(g.fullUntil)
}

// settle records how a create with a seat in g went. It returns errSeatLost if the group was to blame, else createErr.
func (m *managedGroups) settle(ctx context.Context, g *group, instanceID string, createErr error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	g.joining--
	switch {
	case createErr == nil:
		g.members = append(g.members, instanceID)
	case oxide.ClassOf(createErr) == oxide.GroupFull:
		g.fullUntil = m.clock.Now().Add(fullFor)
		return errSeatLost
	case oxide.IsMissing(createErr):
		_, err := m.inventory.Groups.Read(ctx, g.id)
		if oxide.IsGone(err) {
			return errSeatLost
		}
		return cmp.Or(err, createErr)
	}
	return createErr
}
