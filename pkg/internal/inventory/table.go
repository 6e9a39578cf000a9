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
	firstRest = time.Second
	// longestRest is short enough for a failover to follow an outage promptly.
	longestRest = 8 * time.Second
)

type object interface{ Metadata() oxide.Meta }

// Table is the snapshot of one type of object in the project. It is refreshed on demand:
// each caller says how old an answer it can use, and callers that wait together share one list.
type Table[T object] struct {
	clock clock.PassiveClock
	list  func(context.Context) ([]T, error)
	view  func(context.Context, string) (T, error)
	// inProject filters reads by ID, which can reach into other projects.
	inProject func(context.Context, T) (bool, error)

	// listing admits one list at a time. It is a channel so that waiting can be cancelled.
	listing chan struct{}

	mu   sync.Mutex
	rows map[string]T
	// sequence orders lists against single-object changes, so that a slow list cannot undo a newer write.
	sequence uint64
	// changed holds, by ID, the sequence of changes that no list has caught up with.
	changed map[string]uint64
	// doubted holds, by ID, the sequence of writes whose outcome is unknown.
	doubted map[string]uint64
	// edits were made while a list was in flight. They also apply to rows that only that list brings.
	edits []func(*T) bool
	// listedAt and listedSequence are when the last good list began.
	listedAt       time.Time
	listedSequence uint64
	// incompleteSequence is the last time an object may have appeared without our seeing it.
	incompleteSequence uint64

	failure   error
	rest      time.Duration
	restUntil time.Time
}

func newTable[T object](clk clock.PassiveClock, list func(context.Context) ([]T, error), view func(context.Context, string) (T, error), inProject func(context.Context, T) (bool, error)) *Table[T] {
	return &Table[T]{
		clock: clk, list: list, view: view, inProject: inProject,
		listing: make(chan struct{}, 1),
		rows:    map[string]T{}, changed: map[string]uint64{}, doubted: map[string]uint64{},
	}
}

// List returns every object, by name, from a list that began at most maxAge before the call.
// An object that is not in it may still exist: only Get and Read can say that one is gone.
func (t *Table[T]) List(ctx context.Context, maxAge time.Duration) ([]T, error) {
	return t.Select(ctx, maxAge, func(T) bool { return true })
}

// Select is List for the objects that match. Match must not call the table.
func (t *Table[T]) Select(ctx context.Context, maxAge time.Duration, match func(T) bool) ([]T, error) {
	if err := t.refresh(ctx, maxAge, true); err != nil {
		return nil, err
	}
	return t.Cached(match), nil
}

// Cached returns the matching objects that are known now, by name, however old. It sends no request.
func (t *Table[T]) Cached(match func(T) bool) []T {
	t.mu.Lock()
	var matches []T
	for _, row := range t.rows {
		if match(row) {
			matches = append(matches, row)
		}
	}
	t.mu.Unlock()
	slices.SortFunc(matches, func(a, b T) int { return cmp.Compare(a.Metadata().Name, b.Metadata().Name) })
	return matches
}

// Peek returns an object as last seen, however long ago. It sends no request.
func (t *Table[T]) Peek(id string) (T, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	row, found := t.rows[id]
	return row, found
}

// Get returns an object from a snapshot at most maxAge old. A miss is read by ID, so oxide.IsGone can be trusted.
func (t *Table[T]) Get(ctx context.Context, id string, maxAge time.Duration) (T, error) {
	if err := t.refresh(ctx, maxAge, false); err != nil {
		var none T
		return none, err
	}
	t.mu.Lock()
	row, found := t.rows[id]
	_, doubted := t.doubted[id]
	t.mu.Unlock()
	if found && !doubted {
		return row, nil
	}
	return t.Read(ctx, id)
}

// Read asks the rack for one object, by name or ID, and records the answer.
func (t *Table[T]) Read(ctx context.Context, nameOrID string) (T, error) {
	began := t.begin()
	row, err := t.view(ctx, nameOrID)
	if oxide.IsGone(err) {
		t.removeUnchanged(nameOrID, began)
	}
	if err != nil {
		return row, err
	}
	if local, err := t.inProject(ctx, row); err != nil || !local {
		return row, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if id := row.Metadata().ID; t.changed[id] < began && t.listedSequence < began && t.doubted[id] < began {
		t.rows[id] = row
		t.changed[id] = began
		delete(t.doubted, id)
	}
	return row, nil
}

// refresh lists unless the snapshot is young enough and, if complete is set, can lack nothing of our own making.
func (t *Table[T]) refresh(ctx context.Context, maxAge time.Duration, complete bool) error {
	t.mu.Lock()
	oldest, needed := t.clock.Now().Add(-maxAge), uint64(0)
	if complete {
		needed = t.incompleteSequence
	}
	if maxAge <= 0 {
		needed = t.sequence
	}
	t.mu.Unlock()
	if done, err := t.settled(oldest, needed); done {
		return err
	}
	select {
	case t.listing <- struct{}{}:
		defer func() { <-t.listing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if done, err := t.settled(oldest, needed); done {
		return err
	}
	beganAt, began := t.clock.Now(), t.begin()
	listed, err := t.list(ctx)
	if err != nil {
		if ctx.Err() == nil {
			t.fail(err)
		}
		return err
	}
	t.replace(listed, beganAt, began)
	return nil
}

// settled reports whether a refresh can end without a request, and how.
func (t *Table[T]) settled(oldest time.Time, needed uint64) (bool, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.listedSequence > needed && !t.listedAt.Before(oldest) {
		return true, nil
	}
	if t.clock.Now().Before(t.restUntil) {
		return true, t.failure
	}
	return false, nil
}

func (t *Table[T]) fail(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.rest = min(max(2*t.rest, firstRest), longestRest)
	t.failure, t.restUntil = err, t.clock.Now().Add(t.rest)
}

func (t *Table[T]) replace(listed []T, beganAt time.Time, began uint64) {
	rows := make(map[string]T, len(listed))
	for _, row := range listed {
		rows[row.Metadata().ID] = row
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, change := range t.edits {
		editRows(rows, change)
	}
	t.edits = nil
	caughtUp := func(_ string, sequence uint64) bool { return sequence < began }
	maps.DeleteFunc(t.changed, caughtUp)
	maps.DeleteFunc(t.doubted, caughtUp)
	for id := range t.changed {
		if newer, found := t.rows[id]; found {
			rows[id] = newer
		} else {
			delete(rows, id)
		}
	}
	t.rows, t.listedAt, t.listedSequence, t.rest = rows, beganAt, began, 0
}

func (t *Table[T]) begin() uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.next()
}

func (t *Table[T]) next() uint64 {
	t.sequence++
	return t.sequence
}
