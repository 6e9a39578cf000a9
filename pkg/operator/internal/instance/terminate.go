package instance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	"k8s.io/utils/lru"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/inventory"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/keptdisks"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

const (
	// pollAge lets all removals in progress share one list.
	pollAge = 2 * time.Second
	// remembered is how many finished removals are kept, because Karpenter asks again after each.
	remembered = 5000
	// handoverTime is how long the CCM gets to move addresses off a node. A broken one cannot delay us more.
	handoverTime = 15 * time.Second
)

// ErrNotOurs is an instance that exists but carries no mark of the owner.
var ErrNotOurs = errors.New("the instance is not this NodeClaim's, and is left alone")

// Terminator removes an owner's instance and disks, one step at a time.
type Terminator struct {
	// Kept, if set before the first removal, returns the disks that outlive their owner.
	Kept func(ctx context.Context) (keptdisks.Set, error)

	inventory *inventory.Inventory
	clock     clock.PassiveClock
	freed     func(claim types.UID)
	// handovers holds, by instance ID, when we first wanted to stop it.
	handovers *lru.Cache
	// finished holds the IDs of instances that are gone with their disks. The rack never reuses an ID.
	finished *lru.Cache
}

// NewTerminator returns a terminator. Freed, if not nil, is told of each removal that gave capacity back.
func NewTerminator(inv *inventory.Inventory, clk clock.PassiveClock, freed func(claim types.UID)) *Terminator {
	return &Terminator{inventory: inv, clock: clk, freed: freed, handovers: lru.New(remembered), finished: lru.New(remembered)}
}

// Terminate takes every step that the rack allows now, and never waits. Call it until it is done, which it is once
// the instance and the owner's disks, but for kept ones, are gone. With an empty instanceID the instance is found by its name.
func (t *Terminator) Terminate(ctx context.Context, owner ownership.Mark, instanceID string) (done bool, err error) {
	return t.terminate(ctx, owner, instanceID, false)
}

// TerminateAfterHandover is Terminate, but first gives the addresses of a running instance time to move.
func (t *Terminator) TerminateAfterHandover(ctx context.Context, owner ownership.Mark, instanceID string) (done bool, err error) {
	return t.terminate(ctx, owner, instanceID, true)
}

func (t *Terminator) terminate(ctx context.Context, owner ownership.Mark, instanceID string, awaitHandover bool) (done bool, err error) {
	if _, finished := t.finished.Get(instanceID); finished {
		return true, nil
	}
	if done, err = t.remove(ctx, owner, instanceID, awaitHandover); !done {
		return false, err
	}
	if instanceID != "" {
		t.finished.Add(instanceID, nil)
	}
	if t.freed != nil {
		t.freed(owner.UID)
	}
	return true, nil
}

func (t *Terminator) remove(ctx context.Context, owner ownership.Mark, instanceID string, awaitHandover bool) (bool, error) {
	instance, found, err := t.find(ctx, owner, instanceID)
	if err != nil {
		return false, err
	}
	if found {
		if instance.State == oxide.Running && awaitHandover && !t.handedOver(ctx, instance.ID) {
			return false, nil
		}
		if deleted, err := t.removeInstance(ctx, instance); !deleted {
			return false, err
		}
	}
	left, err := t.removeDisks(ctx, owner)
	if len(left) > 0 {
		return false, t.removeSecondInstance(ctx, owner, left[0].Status.InstanceID, instanceID)
	}
	return err == nil, err
}

// handedOver reports whether an instance holds no floating IP or subnet, or has been given long enough to lose it.
func (t *Terminator) handedOver(ctx context.Context, instanceID string) bool {
	began, waiting := t.handovers.Get(instanceID)
	if !waiting {
		began = t.clock.Now()
		t.handovers.Add(instanceID, began)
	}
	left := handoverTime - t.clock.Since(began.(time.Time))
	if left <= 0 {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, left)
	defer cancel()
	holds, err := t.inventory.HoldsAddress(ctx, pollAge, instanceID)
	return err == nil && !holds
}

func (t *Terminator) find(ctx context.Context, owner ownership.Mark, instanceID string) (instance oxide.Instance, found bool, err error) {
	if instanceID == "" {
		instance, err = t.inventory.Instances.Read(ctx, owner.InstanceName())
	} else {
		instance, err = t.inventory.Instances.Get(ctx, instanceID, pollAge)
	}
	switch {
	case oxide.IsGone(err):
		return instance, false, nil
	case err != nil:
		return instance, false, fmt.Errorf("reading the instance: %w", err)
	case owner.Owns(instance.Description):
		return instance, true, nil
	case instanceID == "":
		// A namesake of somebody else's means that ours does not exist.
		return instance, false, nil
	}
	return instance, false, NotOurs(instance, owner.Cluster)
}

// NotOurs returns an ErrNotOurs that says which cluster ID to set, if that is the difference.
func NotOurs(instance oxide.Instance, cluster string) error {
	if mark, marked := ownership.ParseMark(instance.Description); marked && mark.Cluster != cluster {
		return fmt.Errorf("%w: %s belongs to the cluster %s; if this is that cluster, set %s=%[3]s",
			ErrNotOurs, instance.Name, mark.Cluster, ownership.ClusterIDVariable)
	}
	return fmt.Errorf("%w: %s does not carry its mark", ErrNotOurs, instance.Name)
}

// removeInstance deletes only what is stopped. A failed instance may restart at any moment, and a stop cancels that.
func (t *Terminator) removeInstance(ctx context.Context, instance oxide.Instance) (deleted bool, err error) {
	id, name, state := instance.ID, instance.Name, instance.State
	if state == oxide.Creating || state == oxide.Stopping {
		return false, nil
	}
	if state != oxide.Stopped {
		stopped, err := t.inventory.StopInstance(ctx, id)
		if oxide.IsGone(err) {
			return true, nil
		}
		if err != nil {
			return false, fmt.Errorf("stopping instance %s: %w", name, err)
		}
		if stopped.State != oxide.Stopped {
			return false, nil
		}
	}
	if err := t.inventory.DeleteInstance(ctx, id); err != nil {
		return false, fmt.Errorf("deleting instance %s: %w", name, err)
	}
	return true, nil
}

// removeDisks goes by the mark alone, so it needs no instance and spares a disk that somebody attached to ours.
// It returns the disks that cannot be deleted yet.
func (t *Terminator) removeDisks(ctx context.Context, owner ownership.Mark) (left []oxide.Disk, err error) {
	disks, err := t.inventory.Disks.Select(ctx, pollAge, func(disk oxide.Disk) bool {
		return strings.Contains(disk.Description, string(owner.UID)) && owner.Owns(disk.Description)
	})
	if err != nil {
		return nil, fmt.Errorf("listing disks: %w", err)
	}
	if len(disks) > 0 && t.Kept != nil {
		kept, err := t.Kept(ctx)
		if err != nil {
			return nil, err
		}
		disks = slices.DeleteFunc(disks, func(disk oxide.Disk) bool { return kept.Has(disk.ID) })
	}
	for _, disk := range disks {
		if !disk.IsDeletable() {
			left = append(left, disk)
		} else if err := t.inventory.DeleteDisk(ctx, disk.ID); err != nil {
			return nil, fmt.Errorf("deleting disk %s: %w", disk.Name, err)
		}
	}
	return left, nil
}

// removeSecondInstance removes the holder of one of the owner's disks, if it is the owner's too. The rack may carry out
// a create that seemed lost once the first instance has freed the name. The collector spares it while the owner exists.
func (t *Terminator) removeSecondInstance(ctx context.Context, owner ownership.Mark, holderID, firstID string) error {
	if holderID == "" || holderID == firstID {
		return nil
	}
	holder, found, err := t.find(ctx, owner, holderID)
	if found {
		_, err = t.removeInstance(ctx, holder)
	} else if errors.Is(err, ErrNotOurs) {
		return nil
	}
	return err
}
