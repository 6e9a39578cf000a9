package instances

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/wait"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/nodes"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/inventory"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/orphan"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// The reasons of a Node's Events.
const (
	reasonStarted    = "InstanceStarted"
	reasonNotStarted = "InstanceNotStarted"
)

const (
	startInterval = 5 * time.Second
	// startDelay lets a failover go first: an instance that is starting on a dead sled cannot give up its addresses.
	startDelay                           = 30 * time.Second
	firstStartBackoff, longestStartRetry = 15 * time.Second, 2 * time.Minute
)

// Starter starts the instances of fixed nodes, which are all but Karpenter's, when no person meant them to be down.
//
// The rack restarts a failed instance by itself, but not within five minutes of the last time, not after a failover has
// stopped it, and not again if it chose a dead sled. A rack update brings all three about, and nothing replaces a
// control plane. All that a Starter must know is on the rack and the Node: see ownership.StoppedByController.
type Starter struct {
	kube      kubernetes.Interface
	lister    corelisters.NodeLister
	synced    cache.InformerSynced
	inventory *inventory.Inventory
	recorder  record.EventRecorder
	clock     clock.Clock
	down      prometheus.Gauge

	// downFor and backoff are by instance ID.
	downFor orphan.Timer[string]
	backoff *flowcontrol.Backoff
}

// NewStarter returns a Starter. The caller starts the informer.
func NewStarter(kube kubernetes.Interface, informer coreinformers.NodeInformer, inv *inventory.Inventory,
	recorder record.EventRecorder, clk clock.Clock, registerer prometheus.Registerer,
) *Starter {
	backoff := flowcontrol.NewBackOff(firstStartBackoff, longestStartRetry)
	backoff.Clock = clk
	return &Starter{
		kube: kube, lister: informer.Lister(), synced: informer.Informer().HasSynced, inventory: inv, recorder: recorder, clock: clk, backoff: backoff,
		down: promauto.With(registerer).NewGauge(prometheus.GaugeOpts{
			Name: "oxide_fixed_nodes_awaiting_start",
			Help: "Nodes that are not Karpenter's, and whose instance failed or was stopped for a failover and does not run again yet.",
		}),
	}
}

// Run starts instances until ctx ends.
func (s *Starter) Run(ctx context.Context) {
	cache.WaitForCacheSync(ctx.Done(), s.synced)
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := s.sync(ctx); err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Starting the instances of fixed nodes")
		}
	}, startInterval)
}

func (s *Starter) sync(ctx context.Context) error {
	// A lister fails only on a selector.
	fixed, _ := s.lister.List(labels.Everything())
	if fixed = slices.DeleteFunc(fixed, func(node *corev1.Node) bool { return !isOursToStart(node) }); len(fixed) > 0 {
		// The library has the list made far more often than this while any Node is not ready.
		if _, err := s.inventory.Instances.Select(ctx, metadataMaxAge, func(oxide.Instance) bool { return false }); err != nil {
			return err
		}
	}
	var down []string
	var errs []error
	for _, node := range fixed {
		id, _ := ownership.InstanceID(node.Spec.ProviderID)
		instance, found := s.inventory.Instances.Peek(id)
		if !found {
			continue
		}
		note := node.Annotations[ownership.StoppedByController]
		shouldStart := ownership.ShouldStart(note, instance)
		if shouldStart || (note != "" && instance.State == oxide.Starting) {
			down = append(down, id)
		}
		if now := s.clock.Now(); shouldStart && s.downFor.Age(now, id) >= startDelay && !s.backoff.IsInBackOffSinceUpdate(id, now) {
			errs = append(errs, s.start(ctx, node, id))
		} else {
			errs = append(errs, s.updateNote(ctx, node, instance))
		}
	}
	s.downFor.Observe(s.clock.Now(), down)
	s.down.Set(float64(len(down)))
	s.backoff.GC()
	return errors.Join(errs...)
}

// isOursToStart leaves out a node that is tainted as out of service: its pods and volumes have been released on the promise that it is off.
func isOursToStart(node *corev1.Node) bool {
	_, isKarpenters := node.Labels[nodes.NodePoolLabel]
	return !isKarpenters && ownership.IsOxide(node.Spec.ProviderID) && node.DeletionTimestamp == nil && !nodes.HasTaint(node, corev1.TaintNodeOutOfService)
}

func (s *Starter) start(ctx context.Context, node *corev1.Node, id string) error {
	instance, err := s.inventory.Instances.Read(ctx, id)
	if err != nil || !ownership.ShouldStart(node.Annotations[ownership.StoppedByController], instance) {
		return oxide.IgnoreGone(err)
	}
	if err := s.updateNote(ctx, node, instance); err != nil {
		return err
	}
	s.backoff.Next(id, s.clock.Now())
	if _, err := s.inventory.TryStartInstance(ctx, id); err != nil {
		s.recorder.Event(node, corev1.EventTypeWarning, reasonNotStarted, fmt.Sprintf("Instance %s is %s, and has not started yet; still trying: %v", instance.Name, instance.State, err))
		return fmt.Errorf("starting instance %s: %w", instance.Name, err)
	}
	s.recorder.Event(node, corev1.EventTypeNormal, reasonStarted, fmt.Sprintf("Started instance %s, which was %s", instance.Name, instance.State))
	return nil
}

func (s *Starter) updateNote(ctx context.Context, node *corev1.Node, instance oxide.Instance) error {
	note := node.Annotations[ownership.StoppedByController]
	if next := ownership.NextStopNote(note, instance, s.clock.Now()); next != note {
		return nodes.WriteStopNote(ctx, s.kube, node.Name, node.ResourceVersion, next)
	}
	return nil
}
