package corepatch

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpcloud "sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/events"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/handover"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/volumeset"
)

const (
	// usualHandover is how long a planned move or two take, which is not worth an Event.
	usualHandover = 10 * time.Second
	// askedEvery is more than the time between Karpenter's tries to evict a pod or to delete an instance.
	askedEvery = 15 * time.Second
)

// HandoverSettings are the operator's choices.
type HandoverSettings struct{ Timeout time.Duration }

// AddFlags registers the settings.
func (s *HandoverSettings) AddFlags(fs *flag.FlagSet) {
	fs.DurationVar(&s.Timeout, "handover-timeout", 5*time.Minute,
		"How long drift and consolidation wait for a node's load balancer addresses to move to other nodes. 0 does not wait.")
}

// Validate reports a mistake.
func (s HandoverSettings) Validate() error {
	if s.Timeout < 0 {
		return errors.New("--handover-timeout must not be negative")
	}
	return nil
}

// HandoverConfig is what a Handover works with.
type HandoverConfig struct {
	HandoverSettings
	Kube       client.Client
	Recorder   events.Recorder
	Clock      clock.PassiveClock
	Registerer prometheus.Registerer
}

// Handover keeps a node that drift or consolidation is removing in service until its addresses have moved.
//
// Karpenter's own means cannot do that. do-not-disrupt on a Node stops the drain from starting, but it is the drain that
// brings the new pods and nodes to which an address can go. On a pod it would have to be there before the drain.
// So the drain goes ahead, and two of its steps are put off while the Node says that
// it serves (package handover): evicting the pods that its Services need, and deleting its instance
// (pkg/controllers/node/termination). The cloud controller manager writes that ahead of time, and the wait is counted
// from the NodeClaim's deletion, so neither program's death can shorten or prolong it.
type Handover struct {
	config   HandoverConfig
	timeouts prometheus.Counter

	mu sync.Mutex
	// waits are by the NodeClaim's UID.
	waits map[types.UID]handoverWait
}

type handoverWait struct {
	askedAt  time.Time
	timedOut bool
}

// NewHandover returns a Handover, which takes effect through Client and CloudProvider.
func NewHandover(config HandoverConfig) *Handover {
	factory := promauto.With(config.Registerer)
	h := &Handover{config: config, waits: map[types.UID]handoverWait{}, timeouts: factory.NewCounter(prometheus.CounterOpts{
		Name: "oxide_handover_timeouts_total",
		Help: "Nodes that drift or consolidation removed while they still served a load balancer, as --handover-timeout had passed.",
	})}
	factory.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "oxide_nodes_awaiting_handover",
		Help: "Nodes whose removal is waiting for their load balancer addresses to move.",
	}, h.waiting)
	return h
}

// Client returns a client that puts off the eviction of the pods that a node's Services need.
func (h *Handover) Client(kube client.Client) client.Client { return handoverClient{kube, h} }

// CloudProvider returns a provider that puts off the deletion of an instance that serves.
func (h *Handover) CloudProvider(provider karpcloud.CloudProvider) karpcloud.CloudProvider {
	return handoverProvider{provider, h}
}

// awaited returns the Services for which the removal of a node has to wait.
func (h *Handover) awaited(ctx context.Context, nodeName string) (handover.Services, error) {
	node := &corev1.Node{}
	if nodeName == "" || h.config.Timeout == 0 {
		return nil, nil
	}
	if err := h.config.Kube.Get(ctx, client.ObjectKey{Name: nodeName}, node); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	services := handover.Of(node)
	if len(services) == 0 || nodeutils.GetCondition(node, corev1.NodeReady).Status != corev1.ConditionTrue {
		return nil, nil
	}
	claim, err := nodeutils.NodeClaimForNode(ctx, h.config.Kube, node)
	if err != nil {
		return nil, nodeutils.IgnoreDuplicateNodeClaimError(nodeutils.IgnoreNodeClaimNotFoundError(err))
	}
	// The replacement of a node with volumes cannot start before that is gone, so its addresses would wait in vain.
	if !isVoluntary(claim) || len(volumeset.AttachmentOf(claim).Disks) > 0 || !h.wait(claim, services) {
		return nil, nil
	}
	return services, nil
}

// isVoluntary reports whether drift or consolidation has deleted a claim.
func isVoluntary(claim *karpv1.NodeClaim) bool {
	reason := claim.StatusConditions().Get(karpv1.ConditionTypeDisruptionReason)
	return !claim.DeletionTimestamp.IsZero() && reason.IsTrue() && reason.Reason != string(karpv1.DisruptionReasonUnhealthy)
}

// wait reports whether there is time left, and tells the user either way.
func (h *Handover) wait(claim *karpv1.NodeClaim, services handover.Services) bool {
	now, deadline := h.config.Clock.Now(), claim.DeletionTimestamp.Add(h.config.Timeout)
	// The NodePool's terminationGracePeriod is a promise that the node will be gone by then.
	if end, err := time.Parse(time.RFC3339, claim.Annotations[karpv1.NodeClaimTerminationTimestampAnnotationKey]); err == nil && end.Before(deadline) {
		deadline = end
	}
	publish := func(kind, reason, message string) {
		h.config.Recorder.Publish(events.Event{InvolvedObject: claim, Type: kind, Reason: reason, Message: message, DedupeValues: []string{string(claim.UID)}})
	}
	timedOut := !now.Before(deadline)
	switch before := h.note(claim.UID, handoverWait{now, timedOut}); {
	case timedOut && !before.timedOut:
		h.timeouts.Inc()
		publish(corev1.EventTypeWarning, handover.ReasonTimedOut, fmt.Sprintf(
			"Node %s is removed though it still serves %s, as the wait for another node is over. Those Services' Events say what they need", claim.Status.NodeName, services))
	case !timedOut && now.Sub(claim.DeletionTimestamp.Time) >= usualHandover:
		publish(corev1.EventTypeNormal, handover.ReasonWaiting, fmt.Sprintf(
			"Node %s is kept until another node can serve %s, or until %s", claim.Status.NodeName, services, deadline.UTC().Format(time.RFC3339)))
	}
	return !timedOut
}

// note returns what was noted before.
func (h *Handover) note(claim types.UID, wait handoverWait) handoverWait {
	h.mu.Lock()
	defer h.mu.Unlock()
	maps.DeleteFunc(h.waits, func(_ types.UID, old handoverWait) bool { return wait.askedAt.Sub(old.askedAt) > time.Hour })
	before := h.waits[claim]
	h.waits[claim] = wait
	return before
}

func (h *Handover) waiting() (nodes float64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, wait := range h.waits {
		if !wait.timedOut && h.config.Clock.Since(wait.askedAt) < askedEvery {
			nodes++
		}
	}
	return nodes
}

type handoverClient struct {
	client.Client
	handover *Handover
}

func (c handoverClient) SubResource(name string) client.SubResourceClient {
	if name != "eviction" {
		return c.Client.SubResource(name)
	}
	return evictions{c.Client.SubResource(name), c.handover}
}

type evictions struct {
	client.SubResourceClient
	handover *Handover
}

func (e evictions) Create(ctx context.Context, object, eviction client.Object, opts ...client.SubResourceCreateOption) error {
	if pod, isPod := object.(*corev1.Pod); isPod {
		var others []*corev1.Pod
		services, err := e.handover.awaited(ctx, pod.Spec.NodeName)
		if len(services) > 0 {
			others, err = nodeutils.GetPods(ctx, e.handover.config.Kube, pod.Spec.NodeName)
		}
		if err != nil {
			return fmt.Errorf("finding out whether a load balancer needs the pod: %w", err)
		}
		// On a conflict the queue drops the pod in silence, and the drain adds it again a second later. Too many requests
		// would be blamed on a PodDisruptionBudget.
		if services.Keep(pod, others) {
			return apierrors.NewConflict(corev1.Resource("pods"), pod.Name, fmt.Errorf("its node still serves %s", services))
		}
	}
	return e.SubResourceClient.Create(ctx, object, eviction, opts...)
}

type handoverProvider struct {
	karpcloud.CloudProvider
	handover *Handover
}

// Delete succeeds without doing anything, as Karpenter calls it until the instance is not found.
func (p handoverProvider) Delete(ctx context.Context, claim *karpv1.NodeClaim) error {
	if services, err := p.handover.awaited(ctx, claim.Status.NodeName); err != nil || len(services) > 0 {
		return err
	}
	return p.CloudProvider.Delete(ctx, claim)
}
