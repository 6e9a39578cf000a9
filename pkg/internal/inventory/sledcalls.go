package inventory

import (
	"cmp"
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
	// retryPatience is for a call whose last try was slow, and failed.
	retryPatience = 500 * time.Millisecond
	// failureMaxAge is how long a failure that came late is kept for its caller's next try.
	failureMaxAge = 5 * time.Minute
)

// sledCalls keeps a silent sled from holding up its callers.
//
// The rack waits a minute for a sled before it says that it is unreachable. We need that answer, but no loop can wait
// so long for one object. So a caller waits only briefly, and then gets a RetryLater error while the call goes on.
// Asking again meanwhile neither waits nor doubles the call. Once it has failed, asking begins another try, and gives
// that failure for as long as this one is slow too. Only calls that are safe to repeat may come here.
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
	underWay, lastErr := calls.begin(key)
	switch {
	case underWay:
		return none, lastErr
	case lastErr != nil:
		patience = retryPatience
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
		calls.set(key, nil)
		return reply, err
	case <-time.After(patience):
	}
	lastErr = cmp.Or(lastErr, oxide.Unanswered(key.operation))
	calls.set(key, &slowCall{err: lastErr})
	go func() {
		if err := <-done; err != nil {
			calls.set(key, &slowCall{err, time.Now()})
		} else {
			calls.set(key, nil)
		}
	}()
	return none, lastErr
}

// begin reports whether a slow call is under way, and how its last try failed.
func (c *sledCalls) begin(key sledCallKey) (underWay bool, lastErr error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.slow, func(_ sledCallKey, call *slowCall) bool {
		return !call.endedAt.IsZero() && time.Since(call.endedAt) > failureMaxAge
	})
	if call := c.slow[key]; call != nil {
		return call.endedAt.IsZero(), call.err
	}
	return false, nil
}

// set forgets the call if given nil.
func (c *sledCalls) set(key sledCallKey, call *slowCall) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.slow[key] = call; call == nil {
		delete(c.slow, key)
	}
}
