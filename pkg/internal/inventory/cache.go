package inventory

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/utils/clock"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// After a failed list, callers get its error for this long instead of a new request.
const (
	firstBackoff = time.Second
	// longestBackoff is short enough for a failover to follow an outage promptly.
	longestBackoff = 8 * time.Second
)

type object interface{ Metadata() oxide.Meta }

// Cache is the snapshot of one type of object in the project. It is refreshed on demand:
// each caller says how old an answer it can use, and callers that wait together share one list.
//
// A list takes several pages, and the process may write meanwhile. The list would then bring back an instance that we
// have just deleted, or lack one that we have just made. The rack has no resource versions to tell which is newer, so
// the cache numbers every list, read and write itself, and a list never overrides what began after it did.
//
// A write that failed may still have happened. Its object is then dirty: Get reads it by ID until a later read or
// list has shown its state.
type Cache[T object] struct {
	client *oxide.Client
	clock  clock.PassiveClock
	list   func(context.Context) ([]T, error)
	view   func(context.Context, string) (T, error)
	// projectOf filters reads by ID, which can reach into other projects.
	projectOf func(T) string

	// listing admits one list at a time. It is a channel so that waiting can be cancelled.
	listing chan struct{}

	mu   sync.Mutex
	rows map[string]T
	// sequence orders lists against single-object changes, so that a slow list cannot undo a newer write.
	sequence uint64
	// changed holds, by ID, the sequence of changes that no list has caught up with.
	changed map[string]uint64
	// dirty holds, by ID, the sequence of writes whose outcome is unknown.
	dirty map[string]uint64
	// edits were made while a list was in flight. They also apply to rows that only that list brings.
	edits []func(*T) bool
	// listedAt and listedSequence are when the last good list began.
	listedAt       time.Time
	listedSequence uint64
	// incompleteSequence is the last time an object may have appeared without our seeing it.
	incompleteSequence uint64

	failure error
	backoff time.Duration
	retryAt time.Time
}

func newCache[T object](client *oxide.Client, clk clock.PassiveClock, list func(context.Context) ([]T, error), view func(context.Context, string) (T, error), projectOf func(T) string) *Cache[T] {
	return &Cache[T]{
		client: client, clock: clk, list: list, view: view, projectOf: projectOf,
		listing: make(chan struct{}, 1),
		rows:    map[string]T{}, changed: map[string]uint64{}, dirty: map[string]uint64{},
	}
}

// List returns every object, by name, from a list that began at most maxAge before the call.
// An object that is not in it may still exist: only Get and Read can say that one is gone.
func (c *Cache[T]) List(ctx context.Context, maxAge time.Duration) ([]T, error) {
	return c.Select(ctx, maxAge, func(T) bool { return true })
}

// Select is List for the objects that match. Match must not call the cache.
func (c *Cache[T]) Select(ctx context.Context, maxAge time.Duration, match func(T) bool) ([]T, error) {
	if err := c.refresh(ctx, maxAge, true); err != nil {
		return nil, err
	}
	return c.Cached(match), nil
}

// Cached returns the matching objects that are known now, by name, however old. It sends no request.
func (c *Cache[T]) Cached(match func(T) bool) []T {
	c.mu.Lock()
	var matches []T
	for _, row := range c.rows {
		if match(row) {
			matches = append(matches, row)
		}
	}
	c.mu.Unlock()
	slices.SortFunc(matches, func(a, b T) int { return cmp.Compare(a.Metadata().Name, b.Metadata().Name) })
	return matches
}

// Peek returns an object as last seen, however long ago. It sends no request.
func (c *Cache[T]) Peek(id string) (T, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	row, found := c.rows[id]
	return row, found
}

// Get returns an object from a snapshot at most maxAge old. A miss is read by ID, so oxide.IsGone can be trusted.
func (c *Cache[T]) Get(ctx context.Context, id string, maxAge time.Duration) (T, error) {
	if err := c.refresh(ctx, maxAge, false); err != nil {
		var none T
		return none, err
	}
	c.mu.Lock()
	row, found := c.rows[id]
	_, dirty := c.dirty[id]
	c.mu.Unlock()
	if found && !dirty {
		return row, nil
	}
	return c.Read(ctx, id)
}

// Read asks the rack for one object, by name or ID, and records the answer.
func (c *Cache[T]) Read(ctx context.Context, nameOrID string) (T, error) {
	began := c.begin()
	row, err := c.view(ctx, nameOrID)
	if oxide.IsGone(err) {
		c.removeUnchanged(nameOrID, began)
	}
	if err != nil {
		return row, err
	}
	if identity, err := c.client.Identity(ctx); err != nil || c.projectOf(row) != identity.Project.ID {
		return row, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if id := row.Metadata().ID; c.changed[id] < began && c.listedSequence < began && c.dirty[id] < began {
		c.rows[id] = row
		c.changed[id] = began
		delete(c.dirty, id)
	}
	return row, nil
}

// refresh lists unless the snapshot is young enough and, if complete is set, can lack nothing of our own making.
func (c *Cache[T]) refresh(ctx context.Context, maxAge time.Duration, complete bool) error {
	c.mu.Lock()
	oldest, needed := c.clock.Now().Add(-maxAge), uint64(0)
	if complete {
		needed = c.incompleteSequence
	}
	if maxAge <= 0 {
		needed = c.sequence
	}
	c.mu.Unlock()
	if done, err := c.answered(oldest, needed); done {
		return err
	}
	select {
	case c.listing <- struct{}{}:
		defer func() { <-c.listing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if done, err := c.answered(oldest, needed); done {
		return err
	}
	beganAt, began := c.clock.Now(), c.begin()
	listed, err := c.list(ctx)
	if err != nil {
		if ctx.Err() == nil {
			c.fail(err)
		}
		return err
	}
	c.replace(listed, beganAt, began)
	return nil
}

// answered reports whether a refresh can end without a request, and how.
func (c *Cache[T]) answered(oldest time.Time, needed uint64) (bool, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.listedSequence > needed && !c.listedAt.Before(oldest) {
		return true, nil
	}
	if c.clock.Now().Before(c.retryAt) {
		return true, c.failure
	}
	return false, nil
}

func (c *Cache[T]) fail(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.backoff = min(max(2*c.backoff, firstBackoff), longestBackoff)
	c.failure, c.retryAt = err, c.clock.Now().Add(c.backoff)
}

func (c *Cache[T]) replace(listed []T, beganAt time.Time, began uint64) {
	rows := make(map[string]T, len(listed))
	for _, row := range listed {
		rows[row.Metadata().ID] = row
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, change := range c.edits {
		editRows(rows, change)
	}
	c.edits = nil
	caughtUp := func(_ string, sequence uint64) bool { return sequence < began }
	maps.DeleteFunc(c.changed, caughtUp)
	maps.DeleteFunc(c.dirty, caughtUp)
	for id := range c.changed {
		if newer, found := c.rows[id]; found {
			rows[id] = newer
		} else {
			delete(rows, id)
		}
	}
	c.rows, c.listedAt, c.listedSequence, c.backoff = rows, beganAt, began, 0
}

func (c *Cache[T]) begin() uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.next()
}

func (c *Cache[T]) next() uint64 {
	c.sequence++
	return c.sequence
}
