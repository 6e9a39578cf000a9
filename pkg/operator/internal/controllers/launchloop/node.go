package launchloop

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/daemonoverhead"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/topology"
)

// round is what one round of planning knows of the nodes. It reads nothing until a launch is to be judged.
type round struct {
	kube    client.Reader
	cluster *state.Cluster
	// launched are the NodeClaims that the round before made.
	launched sets.Set[string]
	// nodes are by NodeClaim, and unplanned says of some whether the round before planned nothing on them.
	nodes     map[string]*launchedNode
	unplanned map[string]bool
}

func newRound(kube client.Reader, cluster *state.Cluster, launched sets.Set[string]) *round {
	return &round{kube: kube, cluster: cluster, launched: launched, unplanned: map[string]bool{}}
}

// launchedNode is a node as Karpenter plans with it: by its claim until it has joined, and without the taints of a start.
type launchedNode struct {
	name, nodeClaim, nodePool, providerID string
	joined, initialized                   bool
	taints                                []corev1.Taint
	labels                                map[string]string
	allocatable                           corev1.ResourceList

	// daemons are the pods that every such node has, and workloads the others. They are read on demand.
	podsRead           bool
	daemons, workloads []*corev1.Pod
}

// outOfUse are the taints of a node that has failed or is being removed, which says nothing about the plan.
var outOfUse = sets.New(corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable, corev1.TaintNodeUnschedulable,
	corev1.TaintNodeOutOfService, "node.cloudprovider.kubernetes.io/shutdown", karpv1.DisruptedTaintKey)

// node returns nil for a claim that is gone, or out of use.
func (r *round) node(ctx context.Context, nodeClaim string) (*launchedNode, error) {
	if r.nodes == nil {
		r.nodes = nodesOf(r.cluster)
	}
	node := r.nodes[nodeClaim]
	if node == nil || !node.joined || node.podsRead {
		return node, nil
	}
	var pods corev1.PodList
	if err := r.kube.List(ctx, &pods, client.MatchingFields{"spec.nodeName": node.name}, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("listing the pods of Node %s: %w", node.name, err)
	}
	for i := range pods.Items {
		switch pod := &pods.Items[i]; {
		case !podutils.IsOwnedByDaemonSet(pod) && !podutils.IsOwnedByNode(pod):
			node.workloads = append(node.workloads, pod)
		case !podutils.IsTerminal(pod):
			node.daemons = append(node.daemons, pod)
		}
	}
	node.podsRead = true
	return node, nil
}

func nodesOf(cluster *state.Cluster) map[string]*launchedNode {
	nodes := map[string]*launchedNode{}
	for n := range cluster.Nodes() {
		if n.NodeClaim == nil || n.MarkedForDeletion() || slices.ContainsFunc(n.Taints(), func(t corev1.Taint) bool { return outOfUse.Has(t.Key) }) {
			continue
		}
		// Karpenter replaces the objects in its state, and never changes them.
		node := &launchedNode{
			nodeClaim: n.NodeClaim.Name, nodePool: n.NodeClaim.Labels[karpv1.NodePoolLabelKey], providerID: n.ProviderID(),
			initialized: n.Initialized(), taints: n.Taints(), labels: n.Labels(), allocatable: n.Allocatable(),
		}
		if n.Node != nil {
			node.name, node.joined = n.Node.Name, true
		}
		nodes[node.nodeClaim] = node
	}
	return nodes
}

// isUnplanned reports whether the round before found no use for a node.
func (r *round) isUnplanned(node *launchedNode) bool {
	unplanned, known := r.unplanned[node.nodeClaim]
	if !known {
		unplanned = len(r.cluster.PodsMappedToNodeClaim(node.nodeClaim)) == 0 && !r.cluster.HasBufferPods(node.providerID)
		r.unplanned[node.nodeClaim] = unplanned
	}
	return unplanned
}

const causeUnknown = "The last one stood empty, though the pod tolerates its taints and fits its labels and resources. " +
	"See the scheduler's FailedScheduling Event, and look at the pod's volumes and topology spread."

// misfit says why the node could not take the pod even if it had no other workload, and what to do. It is empty if it could.
func (n *launchedNode) misfit(pod *corev1.Pod) string {
	for _, taint := range n.taints {
		if taint.Effect != corev1.TaintEffectPreferNoSchedule && (scheduling.Taints{taint}).ToleratesPod(pod) != nil {
			return fmt.Sprintf("The last one has the taint %s, which its NodePool does not declare. "+
				"Put it in the NodePool's startupTaints if something removes it, and otherwise in its taints, or take it out of the image.", taint.ToString())
		}
	}
	switch key := n.unmetLabel(pod); {
	case key == "":
	case key != v1alpha1.LabelSled:
		return fmt.Sprintf("The last one does not have the label %s as the pod requires it. Give the NodePool that label, or change the pod's selector.", key)
	// The scheduler may have given this node to a peer, and the peer's is then free.
	case !slices.ContainsFunc(n.workloads, topology.SpreadsOverSleds):
		return fmt.Sprintf("The rack put the last one on sled %s, which the pod's spread or anti-affinity rules out. "+
			"Run no more replicas than there are sleds, on a NodePool of their own whose OxideNodeClass has sledSpread.policy Required. "+
			"A spread also needs nodeTaintsPolicy Honor, or the sleds of tainted nodes count as empty.", n.labels[key])
	}
	left, requests := resources.Subtract(n.allocatable, resources.RequestsForPods(n.daemons...)), resources.RequestsForPods(pod)
	for _, name := range slices.Sorted(maps.Keys(requests)) {
		if asked, has := requests[name], left[name]; asked.Sign() > 0 && asked.Cmp(has) > 0 {
			return fmt.Sprintf("The last one has %s of %s beside its DaemonSets and static pods, and the pod asks for %s. "+
				"Lower the request, or declare what the image keeps in the OxideNodeClass's kubelet.systemReserved or in a NodeOverlay.", &has, name, &asked)
		}
	}
	return n.conflict(pod)
}

// conflict says which of the node's daemons rules the pod out. Karpenter sees some such only once they run.
func (n *launchedNode) conflict(pod *corev1.Pod) string {
	for _, daemon := range n.daemons {
		ports := scheduling.NewHostPortUsage()
		ports.Add(daemon, scheduling.GetHostPorts(daemon))
		if ports.Conflicts(pod, scheduling.GetHostPorts(pod)) != nil {
			return fmt.Sprintf("On the last one, %s/%s has a host port that the pod asks for, as on every such node. Give one of them another.", daemon.Namespace, daemon.Name)
		}
		if topology.CannotShareNode(pod, daemon) {
			return fmt.Sprintf("The last one runs %s/%s, as every such node does, and an anti-affinity keeps the pod away from it. Narrow its labelSelector.", daemon.Namespace, daemon.Name)
		}
	}
	return ""
}

// unmetLabel returns a label for which the pod does not select the node, or nothing if it does.
func (n *launchedNode) unmetLabel(pod *corev1.Pod) (key string) {
	if len(pod.Spec.NodeSelector) == 0 && pod.Spec.Affinity == nil {
		return ""
	}
	labels := scheduling.NewLabelRequirements(n.labels)
	for _, alternative := range daemonoverhead.SelectorsOf(&pod.Spec) {
		keys := sets.List(alternative.Keys())
		unmet := slices.IndexFunc(keys, func(key string) bool { return !labels.IsCompatible(scheduling.NewRequirements(alternative[key])) })
		if unmet < 0 {
			return ""
		}
		key = keys[unmet]
	}
	return key
}
