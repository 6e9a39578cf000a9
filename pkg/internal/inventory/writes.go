package inventory

import (
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// created records the outcome of a create. A lost reply or a taken name means an object that we have not seen.
func (t *Table[T]) created(row T, err error) (T, error) {
	switch {
	case err == nil:
		t.put(row)
	case oxide.IsRetryLater(err), oxide.IsExists(err):
		t.markIncomplete()
	}
	return row, err
}

// updated records the outcome of a write to an existing object.
func (t *Table[T]) updated(id string, row T, err error) (T, error) {
	if err == nil {
		t.put(row)
	} else {
		t.failedOn(id, err)
	}
	return row, err
}

// deleted records the outcome of a delete. An object that was already gone is a success.
func (t *Table[T]) deleted(id string, err error) error {
	if err = oxide.IgnoreGone(err); err == nil {
		t.remove(id)
	} else {
		t.failedOn(id, err)
	}
	return err
}

// failedOn makes the next Get read the object: the write may have happened, or was refused for a state we missed.
func (t *Table[T]) failedOn(id string, err error) {
	if oxide.IsGone(err) {
		t.remove(id)
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.doubted[id] = t.next()
}

func (t *Table[T]) put(row T) {
	t.mu.Lock()
	defer t.mu.Unlock()
	id := row.Metadata().ID
	t.rows[id], t.changed[id] = row, t.next()
	delete(t.doubted, id)
}

func (t *Table[T]) remove(id string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.drop(id)
}

func (t *Table[T]) drop(id string) {
	delete(t.rows, id)
	delete(t.doubted, id)
	t.changed[id] = t.next()
}

// removeUnchanged drops an object that a read found gone. A name may have been taken again since the read began.
func (t *Table[T]) removeUnchanged(nameOrID string, began uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if oxide.IsID(nameOrID) {
		t.drop(nameOrID)
		return
	}
	for id, row := range t.rows {
		if row.Metadata().Name == nameOrID && t.changed[id] < began && t.listedSequence < began {
			t.drop(id)
		}
	}
}

// edit applies a side effect of a write on another table. Change reports whether it altered the row.
func (t *Table[T]) edit(change func(*T) bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, id := range editRows(t.rows, change) {
		t.changed[id] = t.next()
	}
	if len(t.listing) > 0 {
		t.edits = append(t.edits, change)
	}
}

func editRows[T object](rows map[string]T, change func(*T) bool) (altered []string) {
	var scratch T
	for id, row := range rows {
		if scratch = row; change(&scratch) {
			rows[id] = scratch
			altered = append(altered, id)
		}
	}
	return altered
}

// markIncomplete makes the next List ask the rack.
func (t *Table[T]) markIncomplete() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.incompleteSequence = t.next()
}
