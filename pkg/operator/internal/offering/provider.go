// Package offering says which instance types a NodePool can launch now, and which of them satisfy a NodeClaim.
//
// An offering is Karpenter's word for one way to get an instance type. Here it is a CPU platform and a capacity type.
// Two rules of the core shape the answers:
//
//   - A node whose instance type is not listed drifts (pkg/controllers/nodeclaim/disruption/drift.go). So every shape
//     stays listed, and what the quota or a back-off rules out is only marked unavailable.
//   - A node is removed before its replacement is launched only if it is reserved, and its offering is available with
//     no capacity left (pkg/controllers/disruption/helpers.go). A full rack can replace nodes in no other way. So a
//     NodeClass may offer the quota as a reservation, which stays available while removing a node would make room.
package offering

import (
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpcloud "sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/nodepoolcheck"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/providerstatus"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/volumeset"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/capacity"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instancetype"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/launchtemplate"
)

const (
	// usageAge saves a list of all NodeClaims in each of Karpenter's simulations.
	usageAge = 10 * time.Second
	// cacheLife ends the cache of a NodePool that is no longer asked about.
	cacheLife = 10 * time.Minute
	// zoneTimeout keeps a rack that hangs from holding up Karpenter's planning.
	zoneTimeout = 10 * time.Second
)

// Config is what a Provider needs.
type Config struct {
	// Kube reads from the cache.
	Kube        client.Client
	Rack        *oxide.Client
	Catalogue   *instancetype.Catalogue
	Quota       *capacity.QuotaTracker
	Unavailable *capacity.UnavailableOfferings
	Clock       clock.Clock
	// Overlays is nil while the gate NodeOverlay is off.
	Overlays Overlays
}

// Provider answers from memory: once the zone is known, it sends no request to the rack.
type Provider struct {
	Config
	// caches holds an *instanceTypeCache for each NodePool, by UID.
	caches *cache.Expiring

	mu sync.Mutex
	// usage and activity are by the name of the NodePool.
	usage    map[string]nodePoolUsage
	usageAt  time.Time
	activity map[string]activity
}

// activity is when a NodePool last had a launch succeed or refused.
type activity struct {
	launched, refused time.Time
}

// NewProvider returns a provider.
func NewProvider(cfg Config) *Provider {
	return &Provider{Config: cfg, caches: cache.NewExpiringWithClock(cfg.Clock), activity: map[string]activity{}}
}

// InstanceTypes lists every shape, with those unavailable that the quota or a back-off rules out. No overlay is applied.
func (p *Provider) InstanceTypes(ctx context.Context, nodePool *karpv1.NodePool, nodeClass *v1alpha1.OxideNodeClass) ([]*karpcloud.InstanceType, error) {
	types, now, err := p.cached(ctx, nodePool, nodeClass)
	if err != nil {
		return nil, err
	}
	return p.list(types, now), nil
}

func (p *Provider) list(types *instanceTypeCache, now *limits) []*karpcloud.InstanceType {
	listed, short := types.list(now)
	p.Quota.RecordShortage(short)
	return listed
}

// Describe returns the instance types that Karpenter plans with, and why each offering that cannot be launched cannot.
func (p *Provider) Describe(ctx context.Context, nodePool *karpv1.NodePool, nodeClass *v1alpha1.OxideNodeClass) (providerstatus.NodePool, error) {
	types, now, err := p.cached(ctx, nodePool, nodeClass)
	if err != nil {
		return providerstatus.NodePool{}, err
	}
	overlaid, err := p.Overlay(nodePool.Name, nodeClass, p.list(types, now))
	return providerstatus.NodePool{InstanceTypes: overlaid, Unavailable: types.reasons(now)}, err
}

func (p *Provider) cached(ctx context.Context, nodePool *karpv1.NodePool, nodeClass *v1alpha1.OxideNodeClass) (*instanceTypeCache, *limits, error) {
	where, err := p.topology(ctx, nodePool.Name)
	if err != nil {
		return nil, nil, err
	}
	now, err := p.limits(ctx, nodePool, nodeClass)
	if err != nil {
		return nil, nil, err
	}
	nodeClass = reserving(nodeClass, volumeset.OptsIn(nodePool))
	cached, _ := p.caches.Get(nodePool.UID)
	types, found := cached.(*instanceTypeCache)
	if !found || !types.isFor(nodeClass, now.inUse) {
		types = newInstanceTypeCache(nodeClass, where, p.Catalogue.Entries(now.inUse...))
	}
	p.caches.Set(nodePool.UID, types, cacheLife)
	return types, now, nil
}

// Choose returns the offerings that satisfy a claim, or a *capacity.Refusal if none does.
func (p *Provider) Choose(ctx context.Context, claim *karpv1.NodeClaim, nodeClass *v1alpha1.OxideNodeClass) (*Choice, error) {
	where, err := p.topology(ctx, claim.Labels[karpv1.NodePoolLabelKey])
	if err != nil {
		return nil, err
	}
	if err := p.refuseFalseLabels(ctx, claim); err != nil {
		return nil, err
	}
	choice, err := newChoice(claim, reserving(nodeClass, claim.Labels[volumeset.Label] != ""), where, p.Catalogue.Entries(), func(types []*karpcloud.InstanceType) ([]*karpcloud.InstanceType, error) {
		return p.Overlay(where.nodePool, nodeClass, types)
	})
	if err != nil {
		return nil, err
	}
	if len(choice.Sizes) == 0 {
		return nil, capacity.Refuse(capacity.NoShape, "OxideNodeClass "+nodeClass.Name)
	}
	return choice, nil
}

// refuseFalseLabels stops the claims that no scheduler has planned: a static NodePool's, and those made by hand.
// It judges the NodePool if there is one, since a claim also carries its pods' requirements.
func (p *Provider) refuseFalseLabels(ctx context.Context, claim *karpv1.NodeClaim) error {
	nodePool := &karpv1.NodePool{}
	if name := claim.Labels[karpv1.NodePoolLabelKey]; name == "" {
		nodePool.Spec.Template.Spec.Requirements = claim.Spec.Requirements
	} else if err := p.Kube.Get(ctx, client.ObjectKey{Name: name}, nodePool); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("reading NodePool %s: %w", name, err)
	}
	if refusal := falseLabelsOf(nodePool); refusal != nil {
		return refusal
	}
	return nil
}

func falseLabelsOf(nodePool *karpv1.NodePool) *capacity.Refusal {
	if problems := nodepoolcheck.FalseLabels(nodePool); len(problems) > 0 {
		return capacity.Refuse(capacity.NoShape, problems[0].Message)
	}
	return nil
}

// RecordLaunch notes that a launch of the NodePool has succeeded.
func (p *Provider) RecordLaunch(ctx context.Context, nodePool string) {
	p.record(nodePool, func(a *activity) { a.launched = p.Clock.Now() })
	p.storeRemoval(ctx, nodePool, time.Time{})
}

// RecordRefusal notes that a launch of the NodePool has been given up.
func (p *Provider) RecordRefusal(nodePool string) {
	p.record(nodePool, func(a *activity) { a.refused = p.Clock.Now() })
}

// LastRefusal is when a launch of the NodePool was last given up, or zero.
func (p *Provider) LastRefusal(nodePool string) time.Time { return p.last(nodePool).refused }

func (p *Provider) last(nodePool string) activity {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.activity[nodePool]
}

func (p *Provider) record(nodePool string, change func(*activity)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	last := p.activity[nodePool]
	change(&last)
	p.activity[nodePool] = last
}

func (p *Provider) topology(ctx context.Context, nodePool string) (topology, error) {
	ctx, cancel := context.WithTimeout(ctx, zoneTimeout)
	defer cancel()
	identity, err := p.Rack.Identity(ctx)
	if err != nil {
		return topology{}, fmt.Errorf("reading the rack's zone: %w", err)
	}
	return topology{nodePool: nodePool, region: identity.Region, zone: identity.Zone, project: identity.Project.Name}, nil
}

func (p *Provider) limits(ctx context.Context, nodePool *karpv1.NodePool, nodeClass *v1alpha1.OxideNodeClass) (*limits, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.Clock.Since(p.usageAt) >= usageAge {
		var claims karpv1.NodeClaimList
		if err := p.Kube.List(ctx, &claims, client.UnsafeDisableDeepCopy); err != nil {
			return nil, fmt.Errorf("listing NodeClaims: %w", err)
		}
		p.usage, p.usageAt = usageOf(claims.Items), p.Clock.Now()
	}
	usage, last := p.usage[nodePool.Name], p.activity[nodePool.Name]
	// Back-offs know a NodePool's groups by its UID alone.
	template := launchtemplate.New(nodeClass, ownership.Mark{UID: nodePool.UID})
	now := &limits{
		nodePool: nodePool.Name, template: template, headroom: p.Quota.Headroom(), backoffs: p.Unavailable.Backoffs(),
		falseLabels: falseLabelsOf(nodePool), inUse: usage.shapes, freedStorage: usage.freedStorage(template.Need(launchtemplate.Size{}).Storage),
	}
	// A node frees its place on a sled and its addresses too, which may cure a refusal. But while the last
	// node that was removed has no replacement, removing more would only empty the NodePool.
	removed := removalOf(nodePool)
	if now.lasting = now.backoffs; !removed.After(last.launched) || !removed.After(usage.launched) {
		now.lasting = now.backoffs.Lasting()
	}
	requirements := requirementsOf(nodePool.Spec.Template.Spec.Requirements, nodePool.Spec.Template.Labels)
	for _, platform := range platformsOf(nodeClass) {
		if accepts(requirements, map[string]string{v1alpha1.LabelCPUPlatform: string(platform)}) {
			now.platforms = append(now.platforms, platform)
		}
	}
	return now, nil
}
