// Package launchloop stops launching nodes for a pod that the nodes launched for it do not take.
//
// Karpenter launches for a pod for as long as it fits no node. If the real node differs from the planned one in a way
// that nothing learns, such as a taint of the image's, that ends only at the NodePool's limit, with a shared rack full
// of idle nodes. So each launch is remembered with the pods that it was made for, and judged before every round of
// planning. After two wasted ones the pod is withheld from Karpenter, for a time that doubles. The scheduler can still
// bind it, and other pods get their nodes as before.
//
// A launch is wasted only if its node could never have taken the pod, or stands empty. One that is refused, never joins,
// dies, or is filled by other pods first is not, so neither a burst nor a bad day on the rack halts anything.
package launchloop

import (
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
)

const (
	wastesToHalt = 2
	firstHalt    = 5 * time.Minute
	maxDoublings = 4
	// learningTime lets what a wasted node has shown reach the instance types before the next launch.
	learningTime = 3 * time.Second
)

// Guard follows the launches for each pod. It implements corepatch.LaunchGuard.
type Guard struct {
	kube    client.Reader
	cluster *state.Cluster
	clock   clock.PassiveClock
	metrics *metrics

	// restored is closed once the controller has tried to read the halts of an earlier process.
	restored chan struct{}
	// round belongs to the provisioner's goroutine.
	round *round

	mu sync.Mutex
	// launched are the NodeClaims that this round has made.
	launched sets.Set[string]
	// pods has the histories of CapacityBuffers too, and forBuffers the launches that have been put in those.
	pods       map[types.UID]*history
	forBuffers sets.Set[bufferClaim]
}

// NewGuard returns a guard that reads from a cache, and from Karpenter's own state.
func NewGuard(kube client.Reader, cluster *state.Cluster, clk clock.PassiveClock, registerer prometheus.Registerer) *Guard {
	return &Guard{
		kube: kube, cluster: cluster, clock: clk, metrics: newMetrics(registerer),
		restored: make(chan struct{}), launched: sets.New[string](), pods: map[types.UID]*history{}, forBuffers: sets.New[bufferClaim](),
	}
}

// Launched notes a NodeClaim. Karpenter says only afterwards which pods it is for.
func (g *Guard) Launched(nodeClaim string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.launched.Insert(nodeClaim)
}

// BeginRound must come before the round's first Review.
func (g *Guard) BeginRound() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.round, g.launched = newRound(g.kube, g.cluster, g.launched), sets.New[string]()
}

func (g *Guard) awaitRestore(ctx context.Context) error {
	select {
	case <-g.restored:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Review judges the launches that were made for the pods. It sends no request.
func (g *Guard) Review(ctx context.Context, pods []corev1.Pod) error {
	if err := g.awaitRestore(ctx); err != nil {
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for i := range pods {
		if err := g.review(ctx, &pods[i]); err != nil {
			return err
		}
	}
	return nil
}

func (g *Guard) review(ctx context.Context, pod *corev1.Pod) error {
	key, now := client.ObjectKeyFromObject(pod), g.clock.Now()
	planned := g.cluster.PodNodeClaimMapping(key)
	h := g.pods[pod.UID]
	// A pod that has found a node since starts afresh when that node is drained.
	if h != nil && h.node != pod.Spec.NodeName {
		delete(g.pods, pod.UID)
		h = nil
	}
	if g.round.launched.Has(planned) {
		if h == nil {
			h = &history{pod: key, node: pod.Spec.NodeName}
			g.pods[pod.UID] = h
		}
		h.launches = append(h.launches, launch{nodeClaim: planned})
	}
	if h == nil {
		return nil
	}
	h.seen, h.onTrial = now, false
	open := h.launches
	h.launches = nil
	for _, l := range open {
		node, err := g.round.node(ctx, l.nodeClaim)
		if err != nil {
			h.launches = open
			return err
		}
		// A pod with no plan says nothing about a node that is still starting: no NodePool may have been ready for a moment.
		passedOver := planned != l.nodeClaim && (g.round.launched.Has(planned) || planned == "" && node != nil && node.initialized)
		if g.judge(h, l, pod, node, passedOver) {
			h.launches, h.onTrial = nil, false
			break
		}
	}
	return nil
}

// judge keeps a launch open, drops it, or counts it as wasted. It reports whether the node differs from the plan:
// the pod's other launches were then planned no better, and count for nothing.
func (g *Guard) judge(h *history, l launch, pod *corev1.Pod, node *launchedNode, passedOver bool) (differs bool) {
	now := g.clock.Now()
	if node == nil {
		if !l.emptySince.IsZero() {
			g.waste(h, l, causeUnknown)
		}
		return false
	}
	l.nodePool = node.nodePool
	cause := node.misfit(pod)
	switch {
	case cause != "":
		g.waste(h, l, cause)
	case len(node.workloads) > 0:
	case passedOver && g.round.isUnplanned(node), !l.emptySince.IsZero() && now.Sub(l.emptySince) >= bindingTime:
		g.waste(h, l, causeUnknown)
	default:
		// Karpenter would show that this node is of no use only by launching a third.
		if len(h.wasted) > 0 && h.node == "" && node.joined {
			h.onTrial = true
			if node.initialized && l.emptySince.IsZero() {
				l.emptySince = now
			}
		}
		h.launches = append(h.launches, l)
	}
	return cause != ""
}

func (g *Guard) waste(h *history, l launch, cause string) {
	g.metrics.wasted.Inc()
	h.waste(l, cause, g.clock.Now())
}

// Withholds reports whether no node is to be launched for a pod now.
func (g *Guard) Withholds(pod types.UID) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	h := g.pods[pod]
	return h != nil && (h.onTrial || g.clock.Now().Before(h.until))
}

// update gives the histories to a function that must not block.
func (g *Guard) update(change func(map[types.UID]*history)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	change(g.pods)
}

// bindingTime is how long a pod may take to be bound to a node that is ready for it.
const bindingTime = time.Minute

// launch is a NodeClaim that was made for a pod, and may yet take it.
type launch struct {
	nodeClaim, nodePool string
	// emptySince is when the node of a pod that is on trial was first seen ready and empty.
	emptySince time.Time
}

// history is that of one pod's launches.
type history struct {
	pod client.ObjectKey
	// buffer means that pod names a CapacityBuffer.
	buffer bool
	// node is empty for a pending pod, and else the one that it must leave.
	node     string
	launches []launch
	seen     time.Time

	// wasted are the latest NodeClaims that were, and cause and nodePool are those of the last.
	wasted          []string
	cause, nodePool string
	// onTrial means that a launch was wasted, and the node of the next has joined.
	onTrial bool
	halts   int
	until   time.Time
	// config identifies the NodePools and NodeClasses under which it was halted.
	config string
}

func (h *history) isHalted(now time.Time) bool { return h.halts > 0 && now.Before(h.until) }

func (h *history) waste(l launch, cause string, now time.Time) {
	h.wasted, h.cause, h.nodePool = append(h.wasted, l.nodeClaim), cause, l.nodePool
	h.wasted = h.wasted[max(len(h.wasted)-wastesToHalt, 0):]
	switch {
	case len(h.wasted) < wastesToHalt:
		h.until = now.Add(learningTime)
	case !h.isHalted(now):
		h.until, h.config = now.Add(firstHalt<<min(h.halts, maxDoublings)), ""
		h.halts++
	}
}
