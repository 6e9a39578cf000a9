package nodeclass

import (
	"context"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/version"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// memos let all NodeClasses share each read, so that the load on the rack does not grow with their number.
// Only lists are used: a failed read by name or ID cannot tell a deleted object from a lost role.
type memos struct {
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

func (m *memo[T]) get(ctx context.Context, p *pass, key string, read func(context.Context) (T, error)) (T, error) {
	last, known := (*m)[key]
	if known && p.Clock.Since(last.at) < p.maxAge {
		return last.value, last.err
	}
	if *m == nil {
		*m = memo[T]{}
	}
	maps.DeleteFunc(*m, func(_ string, a answer[T]) bool { return p.Clock.Since(a.at) > p.Settings.RefreshInterval })
	now := p.Clock.Now()
	value, err := read(ctx)
	(*m)[key] = answer[T]{value, err, now}
	return value, err
}

func (p *pass) listImages(ctx context.Context, scope oxide.ImageScope) ([]oxide.Image, error) {
	return p.memos.images.get(ctx, p, string(scope), func(ctx context.Context) ([]oxide.Image, error) {
		return p.Rack.ImageList(ctx, scope)
	})
}

func (p *pass) listSubnets(ctx context.Context, vpcID string) ([]oxide.Subnet, error) {
	return p.memos.subnets.get(ctx, p, vpcID, func(ctx context.Context) ([]oxide.Subnet, error) {
		return p.Rack.VPCSubnetList(ctx, vpcID)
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
