package clone

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/google/uuid"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/inventory"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// abandonedAfter is how long a probe must stay for its sender to count as dead. A live one replaces it at every step.
const abandonedAfter = 4 * stepInterval

// prober sends one process's probes, and watches for those of others.
type prober struct {
	inventory *inventory.Inventory
	clock     clock.PassiveClock
	// sender's UID is random, and begins the UID of each probe. So we know our own even if the reply to its create was lost.
	sender ownership.Mark
	sent   int
	// busy means that the last exchange saw or sent a probe.
	busy bool
	// others holds when each probe of another process was first seen, by ID. It is nil before the first list.
	others map[string]time.Time
	// arrivedAt is when one last appeared between two lists.
	arrivedAt time.Time
}

func newProber(cfg Config) *prober {
	sender := ownership.Mark{Cluster: cfg.ClusterID, Kind: ownership.Probe, Name: cfg.Program, UID: types.UID(uuid.NewString())}
	return &prober{inventory: cfg.Inventory, clock: cfg.Clock, sender: sender}
}

// exchange sends a probe if asked to or in answer to another's, and removes those that have served.
// It reports whether a live process elsewhere is sending them.
func (p *prober) exchange(ctx context.Context, ask bool) (answered bool, err error) {
	maxAge := idleInterval - stepInterval/2
	if ask || p.busy {
		maxAge = 0
	}
	groups, err := p.inventory.Groups.List(ctx, maxAge)
	if err != nil {
		return false, fmt.Errorf("listing probes: %w", err)
	}
	var spent, others []string
	for _, group := range groups {
		switch mark, ours := ownership.Ours(group.Description, p.sender.Cluster, ownership.Probe); {
		case !ours || mark.Name != p.sender.Name:
		case strings.HasPrefix(string(mark.UID), string(p.sender.UID)):
			spent = append(spent, group.ID)
		default:
			others = append(others, group.ID)
		}
	}
	answered = p.observe(others)
	for _, id := range others {
		if p.clock.Since(p.others[id]) >= abandonedAfter {
			spent = append(spent, id)
		} else {
			ask = true
		}
	}
	if p.busy = ask || len(spent) > 0; ask {
		err = p.send(ctx)
	}
	for _, id := range spent {
		err = errors.Join(err, p.inventory.DeleteGroup(ctx, id))
	}
	return answered, err
}

// observe reports whether probes keep arriving. One alone may be the last of the leader before us, which landed late.
func (p *prober) observe(ids []string) bool {
	now, arrived, others := p.clock.Now(), false, map[string]time.Time{}
	for _, id := range ids {
		since, known := p.others[id]
		if !known {
			since, arrived = now, p.others != nil
		}
		others[id] = since
	}
	if p.others = others; !arrived {
		return false
	}
	before := p.arrivedAt
	p.arrivedAt = now
	return now.Sub(before) < alarmDuration
}

func (p *prober) send(ctx context.Context) error {
	p.sent++
	mark := p.sender
	mark.UID = types.UID(fmt.Sprintf("%s-%d", mark.UID, p.sent))
	if _, err := p.inventory.CreateGroup(ctx, mark.UniqueName("clone-probe"), mark.String(), oxide.GroupAllow); err != nil {
		return fmt.Errorf("sending a probe: %w", err)
	}
	return nil
}
