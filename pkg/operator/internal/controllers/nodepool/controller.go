// Package nodepool says which NodePools can never launch, and publishes what only the provider knows of them all.
//
// It also reports the NodeOverlays and CapacityBuffers that do nothing because their feature gate is off. Karpenter runs
// no controller for those, nor for a NodePool of another provider, so nobody else would say a word.
package nodepool

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	buffers "sigs.k8s.io/karpenter/pkg/apis/autoscaling/v1beta1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	overlays "sigs.k8s.io/karpenter/pkg/apis/v1alpha1"
	karpcloud "sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/events"
	"sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/nodepoolcheck"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/providerstatus"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/controllers/periodic"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/offering"
)

const (
	interval = 10 * time.Second
	// eventInterval keeps an Event alive, which the API server drops after an hour.
	eventInterval = 10 * time.Minute
	// applyGrace lets a NodeClass that is applied with its NodePool arrive second.
	applyGrace = 5 * time.Second
)

// Config is what the controller needs.
type Config struct {
	Kube client.Client
	// Live reads the ConfigMap, which the cache does not hold.
	Live       client.Reader
	Offerings  *offering.Provider
	Recorder   events.Recorder
	Clock      clock.PassiveClock
	Registerer prometheus.Registerer
}

// Controller looks at all NodePools together, because one ConfigMap holds them all.
type Controller struct {
	Config
	problems  *prometheus.GaugeVec
	publisher publisher
	// last is the previous pass's view, by the name of the NodePool.
	last map[string]providerstatus.NodePool
}

// NewController returns the controller.
func NewController(cfg Config) *Controller {
	return &Controller{Config: cfg, problems: newProblemsGauge(cfg.Registerer), publisher: publisher{kube: cfg.Kube, live: cfg.Live, clock: cfg.Clock}}
}

// Register adds the controller to the manager. An edit of a NodePool is answered at once.
func (c *Controller) Register(_ context.Context, m manager.Manager) error {
	wake := handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []reconcile.Request { return []reconcile.Request{{}} })
	return periodic.Controller(m, "oxide.nodepool").
		Watches(&karpv1.NodePool{}, wake, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Complete(periodic.Every(interval, "checking NodePools", c.Pass))
}

// Pass reports every problem, and brings the published status up to date.
func (c *Controller) Pass(ctx context.Context) error {
	var pools karpv1.NodePoolList
	if err := c.Kube.List(ctx, &pools); err != nil {
		return fmt.Errorf("listing NodePools: %w", err)
	}
	status := &providerstatus.Status{Settings: providerstatus.SettingsOf(ctx), NodePools: map[string]providerstatus.NodePool{}}
	var errs []error
	for i := range pools.Items {
		pool := &pools.Items[i]
		view, err := c.view(ctx, pool)
		errs = append(errs, err)
		status.NodePools[pool.Name] = view
		c.problems.WithLabelValues(pool.Name).Set(float64(len(view.Problems)))
		for _, problem := range view.Problems {
			c.warn(pool, "This NodePool can never launch a node: ", problem)
		}
	}
	for name := range c.last {
		if _, exists := status.NodePools[name]; !exists {
			c.problems.DeleteLabelValues(name)
		}
	}
	c.last = status.NodePools
	return errors.Join(append(errs, c.publisher.publish(ctx, status), c.reportGates(ctx))...)
}

// view returns what it can even with an error: the last instance types stand in for those that cannot be had now.
func (c *Controller) view(ctx context.Context, pool *karpv1.NodePool) (providerstatus.NodePool, error) {
	view, err := c.offerings(ctx, pool)
	missing := apierrors.IsNotFound(err)
	if last := c.last[pool.Name]; err != nil && !missing && last.UID == pool.UID {
		view = last
	}
	view.UID, view.Generation = pool.UID, pool.Generation
	view.Problems = nodepoolcheck.Diagnose(pool, view.Offered(), options.FromContext(ctx))
	if missing && c.Clock.Since(pool.CreationTimestamp.Time) >= applyGrace {
		view.Problems = append(view.Problems, nodepoolcheck.MissingNodeClass(pool.Spec.Template.Spec.NodeClassRef.Name))
	}
	if missing || karpcloud.IsUnevaluatedNodePoolError(err) {
		return view, nil
	}
	return view, err
}

func (c *Controller) offerings(ctx context.Context, pool *karpv1.NodePool) (providerstatus.NodePool, error) {
	if !nodepoolcheck.IsOurs(pool) {
		return providerstatus.NodePool{}, nil
	}
	nodeClass := &v1alpha1.OxideNodeClass{}
	if err := c.Kube.Get(ctx, client.ObjectKey{Name: pool.Spec.Template.Spec.NodeClassRef.Name}, nodeClass); err != nil {
		return providerstatus.NodePool{}, fmt.Errorf("reading the NodeClass of NodePool %s: %w", pool.Name, err)
	}
	return c.Offerings.Describe(ctx, pool, nodeClass)
}

func (c *Controller) reportGates(ctx context.Context) error {
	// Without the right to watch a kind, the cache would wait for ever.
	listing, cancel := context.WithTimeout(ctx, interval)
	defer cancel()
	gates := options.FromContext(ctx).FeatureGates
	var errs []error
	for _, list := range []client.ObjectList{&overlays.NodeOverlayList{}, &buffers.CapacityBufferList{}} {
		if err := c.Kube.List(listing, list); err != nil && !meta.IsNoMatchError(err) {
			errs = append(errs, fmt.Errorf("listing %T: %w", list, err))
		}
		errs = append(errs, meta.EachListItem(list, func(object runtime.Object) error {
			if off := nodepoolcheck.GateOff(object, gates); off != nil {
				c.warn(object.(client.Object), "This has no effect: ", *off)
			}
			return nil
		}))
	}
	return errors.Join(errs...)
}

func (c *Controller) warn(object client.Object, lead string, problem nodepoolcheck.Problem) {
	c.Recorder.Publish(events.Event{
		InvolvedObject: object, Type: corev1.EventTypeWarning, Reason: problem.Reason, Message: lead + problem.String(),
		DedupeValues: []string{string(object.GetUID()), problem.Message}, DedupeTimeout: eventInterval,
	})
}
