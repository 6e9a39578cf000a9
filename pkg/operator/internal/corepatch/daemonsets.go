package corepatch

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/karpenter/pkg/controllers/state"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/daemonoverhead"
)

// CountDaemonSets returns a client with which Karpenter leaves room for DaemonSets that select on labels which a node
// gets only once it has joined: from its image, the CCM or an agent.
//
// Karpenter counts a DaemonSet only if the labels that it plans with satisfy it (isDaemonPodCompatible in
// pkg/controllers/provisioning/scheduling/scheduler.go). Any other takes room that was meant for a pod, and the same
// node is launched again. Those labels cannot be put in the plan, since Karpenter would then set them on the Node
// before they are true. So where such a DaemonSet selects most of a NodePool's Nodes, the controllers that
// plan are shown a substitute too, which selects the NodePool's nodes for as long as they lack the label.
func CountDaemonSets(kube client.Client, cluster *state.Cluster) client.Client {
	return daemonSetCounter{Client: kube, cluster: cluster}
}

type daemonSetCounter struct {
	client.Client
	cluster *state.Cluster
}

func (c daemonSetCounter) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	err := c.Client.List(ctx, list, opts...)
	daemonSets, ok := list.(*appsv1.DaemonSetList)
	if err != nil || !ok || !isPlanning(ctx) {
		return err
	}
	daemonSets.Items = append(daemonSets.Items, daemonoverhead.For(daemonSets.Items, c.cluster)...)
	return nil
}
