package dryrun

import (
	"context"
	"errors"
	"math"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	autoscalingv1beta1 "sigs.k8s.io/karpenter/pkg/apis/autoscaling/v1beta1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpcloud "sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

// The provider lifts this limit too. Cutting a list by price could leave too few types for minValues.
func init() { scheduling.MaxInstanceTypes = math.MaxInt }

// Placement is what Karpenter makes of a pod. One field is set, or none if it has no NodePool to try.
type Placement struct {
	// Existing is a node or a launched NodeClaim that has room.
	Existing *state.StateNode
	// New is a NodeClaim that Karpenter would make.
	New *scheduling.NodeClaim
	Err error
}

// Without names the obstacles that a run takes away.
type Without struct {
	Limits, DaemonSets bool
	// Shortages makes every offering available that the NodePool could ever launch.
	Shortages bool
}

// Ignored says why Karpenter does not even try to place a pod, or returns nil.
func (k *Karpenter) Ignored(ctx context.Context, pod *corev1.Pod) error {
	return k.provisioner(k.kube, k.provider()).Validate(k.published.Context(ctx), pod)
}

// Schedule makes one round of provisioning for all pending pods, which compete as they do in the provider.
func (k *Karpenter) Schedule(ctx context.Context, without Without) (map[types.UID]Placement, error) {
	var pools karpv1.NodePoolList
	if err := k.kube.List(ctx, &pools); err != nil {
		return nil, err
	}
	// With no ready, dynamic NodePool Karpenter stops before it looks at the nodes that are already booting.
	empty := karpv1.NodePool{}
	empty.Spec.Template.Spec.NodeClassRef = &karpv1.NodeClassReference{Group: v1alpha1.Group, Kind: v1alpha1.Kind}
	kube := altered{k.kube, append(pools.Items, asReady(&empty)), without}
	results, err := k.provisioner(kube, k.providerWithout(without)).Schedule(k.published.Context(ctx))
	if err != nil {
		return nil, err
	}
	placements, buffered := map[types.UID]Placement{}, map[string]int{}
	for _, node := range results.ExistingNodes {
		for _, pod := range node.Pods {
			placements[pod.UID] = Placement{Existing: node.StateNode}
			if pod.Annotations[autoscalingv1beta1.FakePodAnnotationKey] == autoscalingv1beta1.FakePodAnnotationValue {
				buffered[node.ProviderID()]++
			}
		}
	}
	k.cluster.UpdateBufferPodCounts(buffered)
	for _, claim := range results.NewNodeClaims {
		for _, pod := range claim.Pods {
			placements[pod.UID] = Placement{New: claim}
		}
	}
	for pod, err := range results.PodErrors {
		placements[pod.UID] = Placement{Err: err}
	}
	return placements, nil
}

// Try places one pod on a new node of one NodePool, as if that were ready, dynamic and without limits.
func (k *Karpenter) Try(ctx context.Context, pod *corev1.Pod, pool *karpv1.NodePool, without Without) (*scheduling.NodeClaim, error) {
	ctx = k.published.Context(ctx)
	settings := options.FromContext(ctx)
	opts := []scheduling.Options{scheduling.DisableReservedCapacityFallback, scheduling.MinValuesPolicy(settings.MinValuesPolicy)}
	if settings.PreferencePolicy == options.PreferencePolicyIgnore {
		opts = append(opts, scheduling.IgnorePreferences)
	}
	without.Limits = true
	pods, kube := []*corev1.Pod{pod.DeepCopy()}, altered{k.kube, []karpv1.NodePool{asReady(pool)}, without}
	scheduler, err := k.provisioner(kube, k.providerWithout(without)).NewScheduler(ctx, pods, nil, nil, opts...)
	if err != nil {
		return nil, err
	}
	results, err := scheduler.Solve(ctx, pods)
	if err := errors.Join(err, results.PodErrors[pods[0]]); err != nil {
		return nil, err
	}
	return results.NewNodeClaims[0], nil
}

func asReady(pool *karpv1.NodePool) karpv1.NodePool {
	ready := pool.DeepCopy()
	ready.Spec.Replicas, ready.DeletionTimestamp = nil, nil
	ready.Status.Conditions = nil
	// Ready is worked out from the others, which reading them sets to unknown.
	for _, condition := range ready.StatusConditions().List() {
		ready.StatusConditions().SetTrue(condition.Type)
	}
	return *ready
}

func (k *Karpenter) providerWithout(without Without) provider {
	if !without.Shortages {
		return k.provider()
	}
	return provider{types: func(nodePool string) (all []*karpcloud.InstanceType) {
		for _, instanceType := range k.published.NodePools[nodePool].Offered() {
			plentiful := &karpcloud.InstanceType{
				Name: instanceType.Name, Requirements: instanceType.Requirements, Capacity: instanceType.Capacity, Overhead: instanceType.Overhead,
				VolumeAttachmentLimits: instanceType.VolumeAttachmentLimits, DynamicResources: instanceType.DynamicResources,
			}
			for _, offering := range instanceType.Offerings {
				available := *offering
				available.Available, available.ReservationCapacity = true, math.MaxInt32
				plentiful.Offerings = append(plentiful.Offerings, &available)
			}
			all = append(all, plentiful)
		}
		return all
	}}
}

// altered is a cluster with other NodePools, and without some obstacles.
type altered struct {
	client.Client
	pools   []karpv1.NodePool
	without Without
}

func (a altered) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	switch list := list.(type) {
	case *karpv1.NodePoolList:
		list.Items = slices.Clone(a.pools)
		for i := range list.Items {
			if a.without.Limits {
				list.Items[i].Spec.Limits = nil
			}
		}
		return nil
	case *appsv1.DaemonSetList:
		if a.without.DaemonSets {
			return nil
		}
	}
	return a.Client.List(ctx, list, opts...)
}
