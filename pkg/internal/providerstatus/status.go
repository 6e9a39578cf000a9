// Package providerstatus is what only the provider knows, as it publishes it in a ConfigMap.
//
// Karpenter keeps its instance types, and which of them are unavailable, in memory. With them and with its settings,
// the plugin can run Karpenter's own scheduler and get the provider's answer, with no Oxide login. Nothing that
// changes all the time is here, such as the quota's figures or the time, so a quiet cluster sees no write.
package providerstatus

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpcloud "sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/nodepoolcheck"
)

// Status is the provider's view at one moment.
type Status struct {
	Settings
	// NodePools are by name. Those of other providers are among them.
	NodePools map[string]NodePool `json:"nodePools"`
}

// Settings are those of Karpenter's that change how it schedules.
type Settings struct {
	FeatureGates      options.FeatureGates            `json:"featureGates"`
	MinValuesPolicy   options.MinValuesPolicy         `json:"minValuesPolicy"`
	PreferencePolicy  options.PreferencePolicy        `json:"preferencePolicy"`
	IgnoreDRARequests bool                            `json:"ignoreDRARequests"`
	SchedulerConfig   *options.SchedulerConfiguration `json:"schedulerConfig,omitempty"`
	WellKnownLabels   []string                        `json:"wellKnownLabels"`
}

// SettingsOf returns the settings of the Karpenter that made ctx.
func SettingsOf(ctx context.Context) Settings {
	opts := options.FromContext(ctx)
	return Settings{
		FeatureGates: opts.FeatureGates, MinValuesPolicy: opts.MinValuesPolicy, PreferencePolicy: opts.PreferencePolicy,
		IgnoreDRARequests: opts.IgnoreDRARequests, SchedulerConfig: opts.SchedulerConfig, WellKnownLabels: sets.List(karpv1.WellKnownLabels),
	}
}

func (s Settings) options() *options.Options {
	return &options.Options{
		FeatureGates: s.FeatureGates, MinValuesPolicy: s.MinValuesPolicy, PreferencePolicy: s.PreferencePolicy,
		IgnoreDRARequests: s.IgnoreDRARequests, SchedulerConfig: s.SchedulerConfig,
	}
}

// Context makes Karpenter's code in this process schedule as the provider's does. It sets the package variables through
// which Karpenter takes a provider's labels, so call it before any of that code runs.
func (s Settings) Context(ctx context.Context) context.Context {
	if !karpv1.WellKnownLabels.HasAll(s.WellKnownLabels...) {
		karpv1.WellKnownLabels.Insert(s.WellKnownLabels...)
	}
	return options.ToContext(ctx, s.options())
}

func init() {
	karpv1.RestrictedLabelDomains.Insert(v1alpha1.Group)
	karpcloud.ReservationIDLabel = v1alpha1.LabelReservationID
	karpcloud.ReservedCapacityLabels.Insert(v1alpha1.LabelReservationID)
}

// Problems lists why a NodePool can never launch. With a nil Status, it finds those that show in the NodePool alone.
func (s *Status) Problems(pool *karpv1.NodePool) []nodepoolcheck.Problem {
	if s == nil {
		return nodepoolcheck.Diagnose(pool, nil, nil)
	}
	published, found := s.NodePools[pool.Name]
	if found && published.InstanceTypes == nil && published.UID == pool.UID && published.Generation == pool.Generation && nodepoolcheck.IsOurs(pool) {
		return published.Problems
	}
	return nodepoolcheck.Diagnose(pool, published.Offered(), s.options())
}

// NodePool is what one NodePool can launch.
type NodePool struct {
	UID        types.UID               `json:"uid"`
	Generation int64                   `json:"generation"`
	Problems   []nodepoolcheck.Problem `json:"problems,omitempty"`
	// InstanceTypes are as Karpenter's scheduler gets them, with NodeOverlays applied. They are nil if the provider
	// has none for the NodePool, or if the ConfigMap had no room for them.
	InstanceTypes []*karpcloud.InstanceType `json:"-"`
	// Unavailable holds, by the type's name, an entry for each of its offerings. It is nil for one that can be launched.
	Unavailable map[string][]*Reason `json:"-"`
}

// Reason is why an offering cannot be launched.
type Reason struct {
	// Reason is that of the Event that a refused launch gets, such as QuotaExceeded.
	Reason string `json:"reason"`
	// Message gives the cause and the fix, in sentences.
	Message string `json:"message"`
	// Permanent means that no NodePool can launch the type with this NodeClass, however empty the rack.
	Permanent bool `json:"permanent,omitempty"`
}

// Why returns why no offering of a type that meets the requirements can be launched. It is nil if one can, and if
// none meets them.
func (p NodePool) Why(instanceType string, requirements scheduling.Requirements) *Reason {
	at := slices.IndexFunc(p.InstanceTypes, func(it *karpcloud.InstanceType) bool { return it.Name == instanceType })
	if at < 0 {
		return nil
	}
	var first *Reason
	for i, offering := range p.InstanceTypes[at].Offerings {
		if requirements.Intersects(offering.Requirements) != nil {
			continue
		}
		reason := p.reason(instanceType, i)
		if reason == nil {
			return nil
		}
		if first == nil {
			first = reason
		}
	}
	return first
}

func (p NodePool) reason(instanceType string, offering int) *Reason {
	if reasons := p.Unavailable[instanceType]; offering < len(reasons) {
		return reasons[offering]
	}
	return nil
}

// Offered returns the instance types that could be launched on an empty rack.
func (p NodePool) Offered() []*karpcloud.InstanceType {
	return slices.DeleteFunc(slices.Clone(p.InstanceTypes), func(it *karpcloud.InstanceType) bool {
		reason := p.reason(it.Name, 0)
		return reason != nil && reason.Permanent
	})
}

// HasOfferingsOf reports whether two views have the same instance types, available alike. It is quick, and may say no
// of equal ones: the provider hands out a type until it changes, and an overlay's copy shares the original's Overhead.
func (p NodePool) HasOfferingsOf(other NodePool) bool {
	sameType := func(a, b *karpcloud.InstanceType) bool {
		return a == b || (a.Overhead == b.Overhead && sameResources(a.Capacity, b.Capacity) &&
			slices.EqualFunc(a.Offerings, b.Offerings, func(a, b *karpcloud.Offering) bool { return a.Price == b.Price }))
	}
	sameReasons := func(a, b []*Reason) bool {
		return slices.EqualFunc(a, b, func(a, b *Reason) bool { return a == b || (a != nil && b != nil && *a == *b) })
	}
	return slices.EqualFunc(p.InstanceTypes, other.InstanceTypes, sameType) && maps.EqualFunc(p.Unavailable, other.Unavailable, sameReasons)
}

func sameResources(a, b corev1.ResourceList) bool {
	return maps.EqualFunc(a, b, resource.Quantity.Equal)
}
