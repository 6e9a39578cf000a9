package launchloop

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	buffers "sigs.k8s.io/karpenter/pkg/apis/autoscaling/v1beta1"
	"sigs.k8s.io/karpenter/pkg/state/virtualpods"
)

// ReviewBuffer judges the launches that were made for a CapacityBuffer, and reports whether it is halted. The template
// is nil if the buffer refers to nothing.
//
// No scheduler ever binds a buffer's pods, so an empty node shows nothing. Only one that could not take them is wasted.
func (g *Guard) ReviewBuffer(ctx context.Context, buffer *buffers.CapacityBuffer, template *corev1.PodTemplateSpec) (bool, error) {
	if err := g.awaitRestore(ctx); err != nil {
		return false, err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	h := g.pods[buffer.UID]
	if h == nil {
		h = &history{pod: client.ObjectKeyFromObject(buffer), buffer: true}
		g.pods[buffer.UID] = h
	}
	h.seen = g.clock.Now()
	var pods []*corev1.Pod
	if template != nil {
		pods = virtualpods.BuildVirtualPods(buffer, *template)
	}
	if len(pods) == 0 {
		return h.isHalted(h.seen), nil
	}
	h.launches = append(h.launches, g.newLaunchesFor(pods)...)
	err := g.judgeBuffer(ctx, h, pods[0])
	return h.isHalted(g.clock.Now()), err
}

// newLaunchesFor returns each launch once. Karpenter maps a buffer's pod to the last NodeClaim that was made for it.
func (g *Guard) newLaunchesFor(pods []*corev1.Pod) (launches []launch) {
	for nodeClaim := range g.forBuffers {
		if !g.cluster.NodeClaimExists(nodeClaim.name) {
			g.forBuffers.Delete(nodeClaim)
		}
	}
	for _, pod := range pods {
		nodeClaim := bufferClaim{g.cluster.PodNodeClaimMapping(client.ObjectKeyFromObject(pod)), client.ObjectKeyFromObject(pods[0])}
		if !g.forBuffers.Has(nodeClaim) && g.cluster.NodeClaimExists(nodeClaim.name) {
			g.forBuffers.Insert(nodeClaim)
			launches = append(launches, launch{nodeClaim: nodeClaim.name})
		}
	}
	return launches
}

// bufferClaim is a NodeClaim, and the first pod of one of the buffers that it was made for.
type bufferClaim struct {
	name string
	pod  client.ObjectKey
}

func (g *Guard) judgeBuffer(ctx context.Context, h *history, pod *corev1.Pod) error {
	nodes := newRound(g.kube, g.cluster, nil)
	var open []launch
	for _, l := range h.launches {
		node, err := nodes.node(ctx, l.nodeClaim)
		if err != nil {
			return err
		}
		if node == nil {
			// A claim has no node in Karpenter's state until it has been launched.
			if g.cluster.NodeClaimExists(l.nodeClaim) {
				open = append(open, l)
			}
			continue
		}
		if cause := node.misfit(pod); cause != "" {
			// The other launches were planned no better, and count for nothing.
			l.nodePool, h.launches = node.nodePool, nil
			g.waste(h, l, cause)
			return nil
		}
		if node.initialized {
			h.wasted, h.halts = nil, 0
		} else {
			open = append(open, l)
		}
	}
	h.launches = open
	return nil
}
