package nodeclass

import (
	"context"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/version"
	"k8s.io/utils/clock"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// lookups let all NodeClasses share each read, so that the load on the rack does not grow with their number.
// Only lists are used: a failed read by name or ID cannot tell a deleted object from a lost role.
type lookups struct {
	rack  *oxide.Client
	clock clock.PassiveClock
	// maxAge is how old an answer the current pass can use, and retention the most that any pass can.
	maxAge, retention time.Duration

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
type memo[T any] map[string]answer[T]

type answer[T any] struct {
	value T
	err   error
	at    time.Time
}

func (m *memo[T]) get(ctx context.Context, l *lookups, key string, read func(context.Context) (T, error)) (T, error) {
	last, known := (*m)[key]
	if known && l.clock.Since(last.at) < l.maxAge {
		return last.value, last.err
	}
	if *m == nil {
		*m = memo[T]{}
	}
	maps.DeleteFunc(*m, func(_ string, a answer[T]) bool { return l.clock.Since(a.at) > l.retention })
	now := l.clock.Now()
	value, err := read(ctx)
	(*m)[key] = answer[T]{value, err, now}
	return value, err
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
