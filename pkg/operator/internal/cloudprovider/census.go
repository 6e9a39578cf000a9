package cloudprovider

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instancetype"
)

const (
	// annotationStorage is the GiB of all of a node's disks, which is what removing it gives back.
	annotationStorage = v1alpha1.Group + "/storage"
	censusAge         = 10 * time.Second
	// menuLife ends the menu of a NodePool that is no longer asked about.
	menuLife = 10 * time.Minute
)

// census is the nodes that exist, by the name of their NodePool.
type census struct {
	fleets map[string]fleet
	taken  time.Time
}

// fleet is one NodePool's nodes.
type fleet struct {
	shapes []instancetype.Shape
	// storage holds the bytes of each node's disks.
	storage []int64
}

// freedStorage is the storage that a relaunch, which needs so much, can count on from the node it replaces.
// Several nodes may be replaced at once, so disks that grow must have room to grow on every node.
func (f fleet) freedStorage(need int64) int64 {
	if len(f.storage) == 0 {
		return need
	}
	var growth int64
	for _, has := range f.storage {
		growth += max(need-has, 0)
	}
	if growth > 0 {
		return need - growth
	}
	return slices.Min(f.storage)
}

// fleet returns a NodePool's nodes as they were a few seconds ago at most. The caller holds p.mu.
func (p *CloudProvider) fleet(ctx context.Context, nodePool string) (fleet, error) {
	if p.Clock.Since(p.census.taken) < censusAge {
		return p.census.fleets[nodePool], nil
	}
	var claims karpv1.NodeClaimList
	if err := p.Kube.List(ctx, &claims, client.UnsafeDisableDeepCopy); err != nil {
		return fleet{}, fmt.Errorf("listing NodeClaims: %w", err)
	}
	p.census = census{fleets: fleetsOf(claims.Items), taken: p.Clock.Now()}
	maps.DeleteFunc(p.menus, func(_ types.UID, m *menu) bool { return p.Clock.Since(m.used) > menuLife })
	return p.census.fleets[nodePool], nil
}

func fleetsOf(claims []karpv1.NodeClaim) map[string]fleet {
	fleets := map[string]fleet{}
	for i := range claims {
		claim := &claims[i]
		shape, err := instancetype.ParseShape(claim.Labels[corev1.LabelInstanceTypeStable])
		if err != nil {
			continue
		}
		nodePool := claim.Labels[karpv1.NodePoolLabelKey]
		f := fleets[nodePool]
		if !slices.Contains(f.shapes, shape) {
			f.shapes = append(f.shapes, shape)
		}
		if storage := storageOf(claim); storage > 0 {
			f.storage = append(f.storage, storage)
		}
		fleets[nodePool] = f
	}
	return fleets
}

// storageOf is zero for a claim that does not say.
func storageOf(claim *karpv1.NodeClaim) int64 {
	gib, _ := strconv.ParseInt(claim.Annotations[annotationStorage], 10, 32)
	return gib * oxide.GiB
}
