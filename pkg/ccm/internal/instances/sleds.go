package instances

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/inventory"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

const (
	// Reading the sleds takes two requests for each. They are read this often to follow migrations,
	// and sooner when an instance has started.
	sledMaxAge = 15 * time.Minute
	sledMinAge = time.Minute
	// sledPatience is how long a new Node waits for its sled.
	sledPatience = 20 * time.Second
)

// Sleds knows which sled each instance is on, if the token may read that.
type Sleds struct {
	inventory *inventory.Inventory
	clock     clock.PassiveClock
	reading   singleflight.Group
	last      atomic.Pointer[sledRead]
}

type sledRead struct {
	at     time.Time
	failed bool
	// sleds holds the sled of each placed instance, by ID. It is nil if the token may not read that.
	sleds map[string]string
	// seen holds when each instance had last changed state.
	seen map[string]time.Time
}

// NewSleds returns a Sleds that has read nothing yet.
func NewSleds(inv *inventory.Inventory, clk clock.PassiveClock) *Sleds {
	s := &Sleds{inventory: inv, clock: clk}
	s.last.Store(&sledRead{})
	return s
}

func (s *Sleds) of(instance oxide.Instance) string { return s.last.Load().sleds[instance.ID] }

// ofJoining reads at once if it must. The scheduler ignores an anti-affinity on a Node that lacks its key, so a label
// that came later would let pods that must be apart share the Node. If the rack does not say, the Node still joins.
func (s *Sleds) ofJoining(ctx context.Context, instance oxide.Instance) string {
	ctx, cancel := context.WithTimeout(ctx, sledPatience)
	defer cancel()
	// The first time may only share a read that began before the instance was placed.
	for range 2 {
		if s.of(instance) != "" {
			break
		}
		if err := s.refresh(ctx, 0, instance); err != nil {
			klog.FromContext(ctx).Error(err, "Reading the sled of a new Node", "instance", instance.Name)
		}
	}
	return s.of(instance)
}

// refresh reads the sleds if what is known is old, or older than minAge and from before one of the instances started.
func (s *Sleds) refresh(ctx context.Context, minAge time.Duration, instances ...oxide.Instance) error {
	last := s.last.Load()
	started := last.sleds != nil && slices.ContainsFunc(instances, func(instance oxide.Instance) bool {
		return instance.State == oxide.Running && !last.seen[instance.ID].Equal(instance.StateChanged)
	})
	maxAge := sledMaxAge
	if last.failed {
		maxAge = sledMinAge
	} else if started {
		maxAge = minAge
	}
	if s.clock.Since(last.at) < maxAge {
		return nil
	}
	_, err, _ := s.reading.Do("", func() (any, error) { return nil, s.read(ctx) })
	return err
}

func (s *Sleds) read(ctx context.Context) (err error) {
	next := &sledRead{at: s.clock.Now(), seen: map[string]time.Time{}}
	for _, instance := range s.inventory.Instances.Cached(func(oxide.Instance) bool { return true }) {
		next.seen[instance.ID] = instance.StateChanged
	}
	if next.sleds, err = placedInstances(ctx, s.inventory.Client); err != nil {
		next.failed, next.sleds = true, s.last.Load().sleds
	}
	s.last.Store(next)
	return err
}

func placedInstances(ctx context.Context, client *oxide.Client) (map[string]string, error) {
	user, err := client.CurrentUserView(ctx)
	if err != nil || !user.FleetViewer {
		return nil, err
	}
	sleds, err := client.SledList(ctx)
	if err != nil {
		return nil, err
	}
	placed := map[string]string{}
	for _, sled := range sleds {
		instances, err := client.SledInstanceList(ctx, sled.ID)
		if err != nil {
			return nil, err
		}
		for _, instance := range instances {
			placed[instance.ID] = sled.ID
		}
	}
	return placed, nil
}
