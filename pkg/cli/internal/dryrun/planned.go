package dryrun

import (
	"context"
	"errors"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/daemonoverhead"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/nominated"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/topology"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/volumeset"
)

// The provider lifts this taint within seconds, and plans as if it were not there.
func init() {
	scheduling.KnownEphemeralTaints = append(scheduling.KnownEphemeralTaints, nominated.Taint(""))
}

// asPlanned shows pods as the provider shows them to Karpenter: with their constraints on sleds restated,
// and without those for which launches are halted, or whose node could not have its volumes.
type asPlanned struct {
	client.Client
	topology *topology.Cluster
	halted   sets.Set[types.UID]
}

func readTopology(ctx context.Context, kube client.Reader) (*topology.Cluster, error) {
	var (
		nodes      corev1.NodeList
		pods       corev1.PodList
		namespaces corev1.NamespaceList
	)
	if err := errors.Join(kube.List(ctx, &nodes), kube.List(ctx, &pods), kube.List(ctx, &namespaces)); err != nil {
		return nil, err
	}
	return topology.NewCluster(nodes.Items, pods.Items, namespaces.Items), nil
}

func (a asPlanned) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) (err error) {
	if err := a.Client.List(ctx, list, opts...); err != nil {
		return err
	}
	// The pods that are to be scheduled are listed by node.
	if pods, ok := list.(*corev1.PodList); ok && new(client.ListOptions).ApplyOptions(opts).FieldSelector != nil {
		shown := pods.Items[:0]
		for i := range pods.Items {
			if pod := &pods.Items[i]; pod.Spec.NodeName != "" || !a.halted.Has(pod.UID) {
				shown = append(shown, *a.topology.ForPlanning(pod))
			}
		}
		pods.Items = shown
		if node, _ := new(client.ListOptions).ApplyOptions(opts).FieldSelector.RequiresExactMatch("spec.nodeName"); node == "" {
			pods.Items, err = volumeset.Servable(ctx, a.Client, shown)
		}
	}
	return err
}

// withSubstitutes adds the DaemonSets that the provider shows to Karpenter beside the real ones.
type withSubstitutes struct {
	client.Client
	cluster *state.Cluster
}

func (w withSubstitutes) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	err := w.Client.List(ctx, list, opts...)
	if daemonSets, ok := list.(*appsv1.DaemonSetList); ok && err == nil {
		daemonSets.Items = append(daemonSets.Items, daemonoverhead.For(daemonSets.Items, w.cluster)...)
	}
	return err
}
