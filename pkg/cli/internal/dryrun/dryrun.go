// Package dryrun runs Karpenter's own scheduler and disruption methods on a snapshot of a cluster, and acts on nothing.
//
// Karpenter's Events are late, are dropped as duplicates, and name the last filter that failed and not the cause. A copy
// of its rules would part from them at the next upgrade. So the plugin links the same code as the provider, and gives
// it the instance types and settings that the provider publishes. It can then also ask what the provider never does:
// whether a pod would fit if one obstacle were gone.
package dryrun

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/awslabs/operatorpkg/status"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpcloud "sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/dynamicresources/deviceallocation"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/events"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/state/virtualpods"
	nodeclaimutils "sigs.k8s.io/karpenter/pkg/utils/nodeclaim"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/conditions"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/providerstatus"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/topology"
)

// Karpenter is Karpenter's state of a cluster at one moment. It is not safe for concurrent use.
type Karpenter struct {
	// Topology judges constraints on zones and sleds.
	Topology *topology.Cluster

	kube      client.Client
	published *providerstatus.Status
	clock     clock.Clock
	cluster   *state.Cluster
	devices   *deviceallocation.Controller
	buffers   *virtualpods.Cache
}

// New does what Karpenter's informers would. The client should be a [Snapshot]. Halted are the pods that get no node.
func New(ctx context.Context, kube client.Client, published *providerstatus.Status, halted sets.Set[types.UID], clk clock.Clock) (*Karpenter, error) {
	ctx = published.Context(ctx)
	spreads, err := readTopology(ctx, kube)
	if err != nil {
		return nil, fmt.Errorf("reading nodes, pods and namespaces: %w", err)
	}
	kube = asPlanned{kube, spreads, halted}
	k := &Karpenter{Topology: spreads, kube: kube, published: published, clock: clk, devices: deviceallocation.NewController(kube), buffers: virtualpods.NewVirtualPodCache(kube)}
	k.cluster = state.NewCluster(clk, kube, k.provider())
	if err := k.loadNodes(ctx); err != nil {
		return nil, fmt.Errorf("reading nodes and their pods: %w", err)
	}
	if err := k.loadPods(ctx); err != nil {
		return nil, fmt.Errorf("reading pods and DaemonSets: %w", err)
	}
	k.kube = withSubstitutes{kube, k.cluster}
	if !options.FromContext(ctx).IgnoreDRARequests {
		// Hydrate panics if its list fails.
		if err := kube.List(ctx, &resourcev1.ResourceClaimList{}); err != nil {
			return nil, fmt.Errorf("reading ResourceClaims: %w", err)
		}
		k.devices.Hydrate(ctx)
	}
	return k, nil
}

func (k *Karpenter) loadNodes(ctx context.Context) error {
	var nodes corev1.NodeList
	claims, err := nodeclaimutils.ListManaged(ctx, k.kube, k.provider())
	if err := errors.Join(err, k.kube.List(ctx, &nodes)); err != nil {
		return err
	}
	for _, claim := range claims {
		k.cluster.UpdateNodeClaim(claim)
		// The provider has this mark only in its memory.
		if conditions.IsTrue(claim, karpv1.ConditionTypeDisruptionReason) {
			k.cluster.MarkForDeletion(claim.Status.ProviderID)
		}
	}
	for i := range nodes.Items {
		if err := k.cluster.UpdateNode(ctx, &nodes.Items[i]); err != nil {
			return err
		}
	}
	return nil
}

func (k *Karpenter) loadPods(ctx context.Context) error {
	var pods corev1.PodList
	var daemonSets appsv1.DaemonSetList
	if err := errors.Join(k.kube.List(ctx, &pods), k.kube.List(ctx, &daemonSets)); err != nil {
		return err
	}
	for i := range pods.Items {
		topology.RepelByHost(&pods.Items[i])
		// A pod can outlive its node.
		if err := k.cluster.UpdatePod(ctx, &pods.Items[i]); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	for i := range daemonSets.Items {
		if err := k.cluster.UpdateDaemonSet(ctx, &daemonSets.Items[i]); err != nil {
			return err
		}
	}
	return nil
}

// Used is what counts against a NodePool's limits.
func (k *Karpenter) Used(nodePool string) corev1.ResourceList {
	return k.cluster.NodePoolResourcesFor(nodePool)
}

func (k *Karpenter) provisioner(kube client.Client, provider karpcloud.CloudProvider) *provisioning.Provisioner {
	return provisioning.NewProvisioner(kube, unrecorded{}, provider, k.cluster, k.clock, k.devices, k.buffers)
}

func (k *Karpenter) provider() provider {
	return provider{types: func(nodePool string) []*karpcloud.InstanceType { return k.published.NodePools[nodePool].InstanceTypes }}
}

// provider has only the methods that planning calls.
type provider struct {
	karpcloud.CloudProvider
	types func(nodePool string) []*karpcloud.InstanceType
}

func (p provider) GetInstanceTypes(_ context.Context, nodePool *karpv1.NodePool) ([]*karpcloud.InstanceType, error) {
	return slices.Clone(p.types(nodePool.Name)), nil
}

func (provider) GetSupportedNodeClasses() []status.Object {
	return []status.Object{&v1alpha1.OxideNodeClass{}}
}

type unrecorded struct{}

func (unrecorded) Publish(...events.Event) {}
