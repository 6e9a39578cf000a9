package inventory

import (
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// created records the outcome of a create. A lost reply or a taken name means an object that we have not seen.
func (c *Cache[T]) created(row T, err error) (T, error) {
	switch {
	case err == nil:
		c.put(row)
	case oxide.IsRetryLater(err), oxide.IsExists(err):
		c.markIncomplete()
	}
	return row, err
}

// updated records the outcome of a write to an existing object.
func (c *Cache[T]) updated(id string, row T, err error) (T, error) {
	if err == nil {
		c.put(row)
	} else {
		c.failedOn(id, err)
	}
	return row, err
}

// deleted records the outcome of a delete. An object that was already gone is a success.
func (c *Cache[T]) deleted(id string, err error) error {
	if err = oxide.IgnoreGone(err); err == nil {
		c.remove(id)
	} else {
		c.failedOn(id, err)
	}
	return err
}

// failedOn makes the next Get read the object: the write may have happened, or was refused for a state we missed.
func (c *Cache[T]) failedOn(id string, err error) {
	if oxide.IsGone(err) {
		c.remove(id)
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dirty[id] = c.next()
}

func (c *Cache[T]) put(row T) {
	c.mu.Lock()
	defer c.mu.Unlock()
	id := row.Metadata().ID
	c.rows[id], c.changed[id] = row, c.next()
	delete(c.dirty, id)
}

func (c *Cache[T]) remove(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.drop(id)
}

func (c *Cache[T]) drop(id string) {
	delete(c.rows, id)
	delete(c.dirty, id)
	c.changed[id] = c.next()
}

// removeUnchanged drops an object that a read found gone. A name may have been taken again since the read began.
func (c *Cache[T]) removeUnchanged(nameOrID string, began uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if oxide.IsID(nameOrID) {
		c.drop(nameOrID)
		return
	}
	for id, row := range c.rows {
		if row.Metadata().Name == nameOrID && c.changed[id] < began && c.listedSequence < began {
			c.drop(id)
		}
	}
}

// edit applies a side effect of a write on another cache. Change reports whether it altered the row.
func (c *Cache[T]) edit(change func(*T) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, id := range editRows(c.rows, change) {
		c.changed[id] = c.next()
	}
	if len(c.listing) > 0 {
		c.edits = append(c.edits, change)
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
func (c *Cache[T]) markIncomplete() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.incompleteSequence = c.next()
}
