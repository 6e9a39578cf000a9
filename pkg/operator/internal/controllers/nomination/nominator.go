// Package nomination keeps a new node for the pods that Karpenter nominated for it, until they are bound.
//
// Karpenter sizes each node for certain pods, but Kubernetes' scheduler binds the oldest pods to whichever node is ready
// first. Small pods use up the vCPUs of a node that was sized for large ones, its memory lies idle, and the large pods
// get further nodes. So while pods of unlike sizes wait, a node registers with a taint of its own, its nominated pods
// are given the toleration, and the taint is lifted once they are bound. The scheduler still makes every binding.
//
// A pod's status.nominatedNodeName would need no taint, but the scheduler clears it after each failed attempt.
//
// Packing gives way to all else: the node is opened on any error, to a pod of higher priority, and after a timeout.
package nomination

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/nominated"
)

// pendingAge lets the registrations of a burst share a list. Karpenter waits as long for a batch of pods to end.
const pendingAge = time.Second

// Config is what the nominator and its controller need.
type Config struct {
	Settings
	// Kube reads from the cache.
	Kube client.Client
	// ClaimOf returns the name of the NodeClaim that a pod is nominated for, if any.
	ClaimOf    func(pod client.ObjectKey) string
	Recorder   events.Recorder
	Clock      clock.PassiveClock
	Registerer prometheus.Registerer
}

// Nominator decides which nodes get the taint. It implements corepatch.Nominator.
type Nominator struct {
	Config
	outcomes *prometheus.CounterVec

	mu       sync.Mutex
	pending  pending
	listedAt time.Time
}

// NewNominator returns the nominator. Its Controller must run, even if the timeout is zero, to lift what it has added.
func NewNominator(cfg Config) *Nominator {
	return &Nominator{Config: cfg, outcomes: newOutcomes(cfg.Registerer)}
}

// Matters reports whether the pending pods differ in size.
func (n *Nominator) Matters(ctx context.Context) bool {
	if n.Timeout == 0 {
		return false
	}
	waiting, err := n.list(ctx, pendingAge)
	return err == nil && waiting.differInSize()
}

// TaintFor returns the taint for a Node that Karpenter is registering, or nil if it is to be open to every pod.
func (n *Nominator) TaintFor(ctx context.Context, node *corev1.Node) *corev1.Taint {
	claim, contest, err := n.contestFor(ctx, node, pendingAge)
	var daemonSets appsv1.DaemonSetList
	if err == nil {
		err = n.Kube.List(ctx, &daemonSets, client.UnsafeDisableDeepCopy)
	}
	if err != nil {
		log.FromContext(ctx).Error(err, "not keeping the node for its nominated pods")
		return nil
	}
	switch obstacle := nominated.Obstacle(daemonSets.Items, claim.Spec.StartupTaints); {
	case !contest.isAtRisk():
	case contest.isOutranked():
		n.count(outranked)
	case contest.wouldSkewSpread():
		n.count(spread)
	case obstacle != "":
		n.count(obstructed)
		n.warn(node, obstacle)
	default:
		taint := nominated.Taint(claim.UID)
		taint.TimeAdded = new(metav1.NewTime(n.Clock.Now()))
		return &taint
	}
	return nil
}

// contestFor finds no contest for a Node whose claim is gone.
func (n *Nominator) contestFor(ctx context.Context, node *corev1.Node, maxAge time.Duration) (*karpv1.NodeClaim, contest, error) {
	claim := &karpv1.NodeClaim{}
	at := slices.IndexFunc(node.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.Kind == "NodeClaim" })
	if at < 0 {
		return claim, contest{}, nil
	}
	if err := n.Kube.Get(ctx, client.ObjectKey{Name: node.OwnerReferences[at].Name}, claim); err != nil {
		return claim, contest{}, client.IgnoreNotFound(err)
	}
	waiting, err := n.list(ctx, maxAge)
	return claim, waiting.contestFor(claim, node, n.ClaimOf), err
}

func (n *Nominator) list(ctx context.Context, maxAge time.Duration) (pending, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if now := n.Clock.Now(); now.Sub(n.listedAt) >= maxAge {
		var unbound corev1.PodList
		if err := n.Kube.List(ctx, &unbound, client.MatchingFields{"spec.nodeName": ""}, client.UnsafeDisableDeepCopy); err != nil {
			return nil, fmt.Errorf("listing pending pods: %w", err)
		}
		n.pending, n.listedAt = pendingOf(unbound.Items), now
	}
	return n.pending, nil
}

func (n *Nominator) count(result outcome) { n.outcomes.WithLabelValues(string(result)).Inc() }

func (n *Nominator) warn(node *corev1.Node, cause string) {
	n.Recorder.Publish(events.Event{
		InvolvedObject: node, Type: corev1.EventTypeWarning, Reason: "NominationsNotKept", DedupeValues: []string{node.Name},
		Message: "The node is open to pods that it was not sized for, which may waste some of it. " + cause,
	})
}
