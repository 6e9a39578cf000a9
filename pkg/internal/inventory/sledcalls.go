package inventory

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

const (
	// instancePatience is short, as one loop may have to stop every instance of a silent sled.
	instancePatience = 2 * time.Second
	// addressPatience is longer, as traffic is lost until the caller follows a detach with an attach.
	addressPatience = 5 * time.Second
	// failureMaxAge is how long a failure that came late is kept for its caller's next try.
	failureMaxAge = 5 * time.Minute
)

// sledCalls keeps a silent sled from holding up its callers.
//
// The rack waits a minute for a sled before it says that it is unreachable. We need that answer, but no loop can wait
// so long for one object. So a caller waits only briefly, and then gets a RetryLater error while the call goes on.
// Asking again never waits and never doubles the call. It gives the last try's failure, and begins another if none is
// under way. Only calls that are safe to repeat may come here.
type sledCalls struct {
	mu sync.Mutex
	// slow holds the calls that outlasted their caller's patience, until one succeeds.
	slow map[sledCallKey]*slowCall
}

// sledCallKey is an operation, its object's ID, and whatever else makes it a new call.
type sledCallKey struct{ operation, id, detail string }

type slowCall struct {
	err error
	// endedAt is zero while a try is under way.
	endedAt time.Time
}

// callSled runs send, which must put its own outcome into the cache.
func callSled[T any](ctx context.Context, calls *sledCalls, key sledCallKey, patience time.Duration, send func(context.Context) (T, error)) (T, error) {
	var none, reply T
	if err := calls.retry(key, func() error { _, err := send(context.WithoutCancel(ctx)); return err }); err != nil {
		return none, err
	}
	detached, cancel := context.WithCancel(context.WithoutCancel(ctx))
	if ctx.Err() != nil {
		cancel()
	}
	defer context.AfterFunc(ctx, cancel)()
	done := make(chan error, 1)
	go func() {
		defer cancel()
		var err error
		reply, err = send(detached)
		done <- err
	}()
	select {
	case err := <-done:
		return reply, err
	case <-time.After(patience):
		return none, calls.leave(key, func() error { return <-done })
	}
}

// retry returns the error of a call that is known to be slow, or else nil.
func (c *sledCalls) retry(key sledCallKey, try func() error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.slow, func(_ sledCallKey, call *slowCall) bool {
		return !call.endedAt.IsZero() && time.Since(call.endedAt) > failureMaxAge
	})
	call := c.slow[key]
	if call == nil {
		return nil
	}
	if !call.endedAt.IsZero() {
		call.endedAt = time.Time{}
		go c.finish(key, call, try)
	}
	return call.err
}

// leave lets a call go on without its caller.
func (c *sledCalls) leave(key sledCallKey, await func() error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	call := &slowCall{err: oxide.Unanswered(key.operation)}
	c.slow[key] = call
	go c.finish(key, call, await)
	return call.err
}

func (c *sledCalls) finish(key sledCallKey, call *slowCall, await func() error) {
	err := await()
	c.mu.Lock()
	defer c.mu.Unlock()
	if call.err, call.endedAt = err, time.Now(); err == nil {
		delete(c.slow, key)
	}
}
