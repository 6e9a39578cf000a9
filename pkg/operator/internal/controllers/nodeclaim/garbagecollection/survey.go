package garbagecollection

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/conditions"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/keptdisks"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// diskListAge can be long, since the snapshot sees our own writes. The list is the largest in a shared project.
const diskListAge = 5 * time.Minute

// observation is the rack and the cluster as one pass sees them.
type observation struct {
	instances []oxide.Instance
	disks     []oxide.Disk
	claims    []karpv1.NodeClaim
	nodes     []corev1.Node
	kept      keptdisks.Set
}

// survey reads the rack before the cluster: a claim is older than its instance, so it cannot be missed.
func (c *Controller) survey(ctx context.Context) (observation, error) {
	instances, err := c.Inventory.Instances.List(ctx, idleInterval)
	if err != nil {
		return observation{}, fmt.Errorf("listing instances: %w", err)
	}
	disks, err := c.Inventory.Disks.List(ctx, min(max(c.GracePeriod, idleInterval), diskListAge))
	if err != nil {
		return observation{}, fmt.Errorf("listing disks: %w", err)
	}
	var claims karpv1.NodeClaimList
	if err := c.Kube.List(ctx, &claims, client.UnsafeDisableDeepCopy); err != nil {
		return observation{}, fmt.Errorf("listing NodeClaims: %w", err)
	}
	var nodes corev1.NodeList
	if err := c.Kube.List(ctx, &nodes, client.UnsafeDisableDeepCopy); err != nil {
		return observation{}, fmt.Errorf("listing Nodes: %w", err)
	}
	kept, err := keptdisks.Read(ctx, c.Live)
	return observation{instances, disks, claims.Items, nodes.Items, kept}, err
}

// readyNodes holds the Ready Nodes by instance ID, and by name those that have no provider ID yet.
type readyNodes map[string]*corev1.Node

func findReady(nodes []corev1.Node) readyNodes {
	ready := readyNodes{}
	for i := range nodes {
		node := &nodes[i]
		if !conditions.IsReady(node) {
			continue
		}
		if id, err := ownership.InstanceID(node.Spec.ProviderID); err == nil {
			ready[id] = node
		} else {
			ready[strings.ToLower(node.Status.NodeInfo.SystemUUID)] = node
			ready[node.Name] = node
		}
	}
	return ready
}

func (r readyNodes) backedBy(instance oxide.Instance) *corev1.Node {
	if instance.ID == "" {
		return nil
	}
	return cmp.Or(r[instance.ID], r[instance.Name])
}
