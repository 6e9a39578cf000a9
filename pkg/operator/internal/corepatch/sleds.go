package corepatch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning"
	"sigs.k8s.io/karpenter/pkg/controllers/state/informer"
	"sigs.k8s.io/karpenter/pkg/operator/injection"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/topology"
)

// TopologyIndex is the field by which [TopologyValues] must index pods.
const TopologyIndex = "oxide.topology"

// The values of TopologyIndex.
const (
	// TopologyConcerns are the pods that can have a problem with zones or sleds.
	TopologyConcerns = "concerns"
	spreadsOverSleds = "sleds"
)

// TopologyValues is the function of TopologyIndex. It lets a cluster with no such pods pay nothing.
func TopologyValues(object client.Object) []string {
	switch pod := object.(*corev1.Pod); {
	case topology.SpreadsOverSleds(pod):
		return []string{TopologyConcerns, spreadsOverSleds}
	case topology.Concerns(pod):
		return []string{TopologyConcerns}
	}
	return nil
}

// ReadTopology returns the cluster as a cache has it.
func ReadTopology(ctx context.Context, kube client.Reader) (*topology.Cluster, error) {
	nodes, pods, namespaces := &corev1.NodeList{}, &corev1.PodList{}, &corev1.NamespaceList{}
	if err := errors.Join(
		kube.List(ctx, nodes, client.UnsafeDisableDeepCopy),
		kube.List(ctx, pods, client.UnsafeDisableDeepCopy),
		kube.List(ctx, namespaces, client.UnsafeDisableDeepCopy),
	); err != nil {
		return nil, fmt.Errorf("reading the cluster's topology: %w", err)
	}
	return topology.NewCluster(nodes.Items, pods.Items, namespaces.Items), nil
}

// topologyAge lets the lists of one simulation share a read.
const topologyAge = time.Second

// PlanSleds returns a client with which Karpenter launches nodes for pods that must be on different sleds.
//
// Karpenter gives a new node one of a topology key's known values (pkg/controllers/provisioning/scheduling/topology.go).
// The rack chooses the sled, so no value can be promised, and such a pod never gets a node. The one key for which every
// new node is a new domain is the host name, and that is written into the core. So the controllers that plan are shown
// each pod as [topology.Cluster.ForPlanning] restates it. No such pod is ever written back.
func PlanSleds(kube client.Client, clk clock.Clock) client.Client {
	return sledPlanner{Client: kube, recent: cache.NewExpiringWithClock(clk)}
}

type sledPlanner struct {
	client.Client
	// recent holds one *topology.Cluster.
	recent *cache.Expiring
}

var (
	provisioningController = new(provisioning.Provisioner).Name()
	podStateController     = new(informer.PodController).Name()
)

func isPlanning(ctx context.Context) bool {
	name := injection.GetControllerName(ctx)
	return name == provisioningController || name == disruptionController
}

// selectsByNode is true of the lists of pods that are to be scheduled: the pending ones, and those of a node.
func selectsByNode(opt client.ListOption) bool {
	fields, _ := opt.(client.MatchingFields)
	_, selected := fields["spec.nodeName"]
	return selected
}

// Get covers the running pods whose anti-affinities Karpenter remembers, and holds against every pod that they select.
func (p sledPlanner) Get(ctx context.Context, key client.ObjectKey, object client.Object, opts ...client.GetOption) error {
	err := p.Client.Get(ctx, key, object, opts...)
	if pod, ok := object.(*corev1.Pod); ok && err == nil && injection.GetControllerName(ctx) == podStateController {
		topology.RepelByHost(pod)
	}
	return err
}

func (p sledPlanner) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	err := p.Client.List(ctx, list, opts...)
	pods, ok := list.(*corev1.PodList)
	if err != nil || !ok || len(pods.Items) == 0 || !isPlanning(ctx) || !slices.ContainsFunc(opts, selectsByNode) {
		return err
	}
	cluster, err := p.topology(ctx)
	if cluster != nil {
		for i := range pods.Items {
			pods.Items[i] = *cluster.ForPlanning(&pods.Items[i])
		}
	}
	return err
}

func (p sledPlanner) topology(ctx context.Context) (cluster *topology.Cluster, err error) {
	if known, found := p.recent.Get(TopologyIndex); found {
		return known.(*topology.Cluster), nil
	}
	var spreading corev1.PodList
	if err := p.Client.List(ctx, &spreading, client.MatchingFields{TopologyIndex: spreadsOverSleds}, client.UnsafeDisableDeepCopy); err != nil || len(spreading.Items) == 0 {
		return nil, err
	}
	if cluster, err = ReadTopology(ctx, p.Client); err == nil {
		p.recent.Set(TopologyIndex, cluster, topologyAge)
	}
	return cluster, err
}

// Create takes the sleds that were ruled out off a new claim. Karpenter makes up a value for such a label.
func (p sledPlanner) Create(ctx context.Context, object client.Object, opts ...client.CreateOption) error {
	isSled := func(r karpv1.NodeSelectorRequirementWithMinValues) bool { return r.Key == v1alpha1.LabelSled }
	if claim, ok := object.(*karpv1.NodeClaim); ok && slices.ContainsFunc(claim.Spec.Requirements, isSled) {
		nodePool := &karpv1.NodePool{}
		if err := p.Client.Get(ctx, client.ObjectKey{Name: claim.Labels[karpv1.NodePoolLabelKey]}, nodePool); err != nil {
			return fmt.Errorf("reading the NodePool of a new NodeClaim: %w", err)
		}
		// A claim would drift at once without what its NodePool asks for.
		if template := nodePool.Spec.Template; !slices.ContainsFunc(template.Spec.Requirements, isSled) && template.Labels[v1alpha1.LabelSled] == "" {
			claim.Spec.Requirements = slices.DeleteFunc(claim.Spec.Requirements, isSled)
			delete(claim.Labels, v1alpha1.LabelSled)
		}
	}
	return p.Client.Create(ctx, object, opts...)
}
