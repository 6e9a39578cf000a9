package nodeclass

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/utils/clock"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// lookups are the reads of one pass. Only lists are used: a failed read by name or ID cannot tell a deleted object
// from a lost role.
type lookups struct {
	*memos
	// maxAge is how old an answer the pass can use.
	maxAge time.Duration
}

// memos let all NodeClasses share each read, so that the load on the rack does not grow with their number.
type memos struct {
	rack  *oxide.Client
	clock clock.PassiveClock
	// retention is the largest maxAge of any pass.
	retention time.Duration

	images    memo[[]oxide.Image]
	snapshots memo[[]oxide.Snapshot]
	vpcs      memo[[]oxide.VPC]
	subnets   memo[[]oxide.Subnet]
	sshKeys   memo[[]oxide.SSHKey]
	ipPools   memo[[]oxide.IPPool]
	groups    memo[[]oxide.AntiAffinityGroup]
	version   memo[*version.Info]
}

// memo holds the last answers of one operation, by its argument.
type memo[T any] struct {
	reading singleflight.Group
	mu      sync.Mutex
	answers map[string]answer[T]
}

type answer[T any] struct {
	value T
	err   error
	at    time.Time
}

func (m *memo[T]) get(ctx context.Context, l *lookups, key string, read func(context.Context) (T, error)) (T, error) {
	if l.maxAge == 0 {
		// A read that has already begun is too old.
		m.reading.Forget(key)
	}
	shared, err, _ := m.reading.Do(key, func() (any, error) {
		if last, known := m.load(key); known && l.clock.Since(last.at) < l.maxAge {
			return last.value, last.err
		}
		now := l.clock.Now()
		value, err := read(ctx)
		m.store(key, answer[T]{value, err, now}, l.retention)
		return value, err
	})
	return shared.(T), err
}

func (m *memo[T]) load(key string) (answer[T], bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	last, known := m.answers[key]
	return last, known
}

func (m *memo[T]) store(key string, latest answer[T], retention time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.answers == nil {
		m.answers = map[string]answer[T]{}
	}
	maps.DeleteFunc(m.answers, func(_ string, a answer[T]) bool { return latest.at.Sub(a.at) > retention })
	if !latest.at.Before(m.answers[key].at) {
		m.answers[key] = latest
	}
}

func (l *lookups) listImages(ctx context.Context, scope oxide.ImageScope) ([]oxide.Image, error) {
	return l.images.get(ctx, l, string(scope), func(ctx context.Context) ([]oxide.Image, error) {
		return l.rack.ImageList(ctx, scope)
	})
}

func (l *lookups) listSubnets(ctx context.Context, vpcID string) ([]oxide.Subnet, error) {
	return l.subnets.get(ctx, l, vpcID, func(ctx context.Context) ([]oxide.Subnet, error) {
		return l.rack.VPCSubnetList(ctx, vpcID)
	})
}

type named interface{ Metadata() oxide.Meta }

func find[T named](objects []T, nameOrID string) (found T, ok bool) {
	i := slices.IndexFunc(objects, func(object T) bool { return isCalled(object, nameOrID) })
	if i < 0 {
		return found, false
	}
	return objects[i], true
}

func isCalled(object named, nameOrID string) bool {
	return object.Metadata().Name == nameOrID || object.Metadata().ID == nameOrID
}
