package cloudprovider

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/operator/injection"
)

// staticPause is the pace at which Karpenter retries for a pending pod.
const staticPause = 10 * time.Second

// CoreClient returns the client for Karpenter's own controllers. It corrects two habits of theirs
// that are harmless in a cloud, and never end on a full rack.
func (p *CloudProvider) CoreClient() client.Client { return coreClient{Client: p.Kube, provider: p} }

type coreClient struct {
	client.Client
	provider *CloudProvider
}

// Create fails for a static NodePool that has just had a launch refused, which makes its controller back off.
// It would otherwise replace each refused claim at once, as fast as the API server allows.
func (c coreClient) Create(ctx context.Context, object client.Object, opts ...client.CreateOption) error {
	if injection.GetControllerName(ctx) == "static.provisioning" {
		nodePool := object.GetLabels()[karpv1.NodePoolLabelKey]
		if c.provider.Clock.Since(c.provider.history.of(nodePool).refused) < staticPause {
			return fmt.Errorf("a launch of NodePool %s has just been refused", nodePool)
		}
	}
	return c.Client.Create(ctx, object, opts...)
}

// List shows the disruption controller no pending pods while some shape has room only for relaunches.
// Before Karpenter removes a node first, it simulates the relaunch with the one slot that the node frees.
// A pending pod that sorts earlier would take that slot, and block the roll for as long as it pends.
func (c coreClient) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	if pods, ok := list.(*corev1.PodList); ok && slices.ContainsFunc(opts, selectsUnbound) &&
		injection.GetControllerName(ctx) == "disruption" && c.provider.isRelaunchOnly() {
		pods.Items = nil
		return nil
	}
	return c.Client.List(ctx, list, opts...)
}

func selectsUnbound(opt client.ListOption) bool {
	fields, _ := opt.(client.MatchingFields)
	nodeName, selected := fields["spec.nodeName"]
	return selected && nodeName == ""
}

// isRelaunchOnly skips menus that Karpenter has stopped asking for, which are those of deleted NodePools.
func (p *CloudProvider) isRelaunchOnly() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, m := range p.menus {
		if m.relaunchOnly && p.Clock.Since(m.used) < time.Minute {
			return true
		}
	}
	return false
}
