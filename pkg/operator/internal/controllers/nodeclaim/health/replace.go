package health

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	nodeclaimutils "sigs.k8s.io/karpenter/pkg/utils/nodeclaim"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// outOfService tells Kubernetes that the machine is off, so that it may drop the node's pods and volumes.
var outOfService = corev1.Taint{Key: corev1.TaintNodeOutOfService, Value: "nodeshutdown", Effect: corev1.TaintEffectNoExecute}

func (c *Controller) replaceLaunch(ctx context.Context, m machine) error {
	instance, err := c.Inventory.Instances.Read(ctx, m.instanceID)
	if oxide.IgnoreGone(err) != nil {
		return fmt.Errorf("confirming the state of NodeClaim %s: %w", m.claim.Name, err)
	}
	if err == nil && instance.State != m.state {
		return nil
	}
	if err := c.deleteClaim(ctx, m.claim); err != nil {
		return err
	}
	c.report.deadLaunch(m)
	return nil
}

// replaceNode removes a node without a drain, which would hang with no kubelet. Each step can be repeated.
func (c *Controller) replaceNode(ctx context.Context, m machine) error {
	node := &corev1.Node{}
	if err := c.Kube.Get(ctx, client.ObjectKey{Name: m.claim.Status.NodeName}, node); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("reading the Node of NodeClaim %s: %w", m.claim.Name, err)
	}
	heldBy, err := c.heldBy(ctx, m.claim, node)
	if err != nil {
		return err
	}
	if heldBy != "" {
		c.report.held(m, heldBy)
		return c.vetoRepair(ctx, node)
	}
	if off, err := c.fence(ctx, m); err != nil || !off {
		return err
	}
	if err := c.taint(ctx, node); err != nil {
		return err
	}
	// With its grace period over, Karpenter deletes the pods rather than evict them, so that no PDB can block it.
	if err := nodeclaimutils.TightenTerminationTimestampAnnotation(ctx, c.Kube, m.claim.DeepCopy(), c.Clock.Now().UTC()); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("annotating NodeClaim %s: %w", m.claim.Name, err)
	}
	if !m.claim.DeletionTimestamp.IsZero() {
		return nil
	}
	if err := c.deleteClaim(ctx, m.claim); err != nil {
		return err
	}
	c.report.deadNode(m)
	return nil
}

// fence reports whether the instance is off for good. A failed one would restart by itself and run
// a second copy of the pods that we are about to release, so it is stopped first.
func (c *Controller) fence(ctx context.Context, m machine) (bool, error) {
	instance, err := c.Inventory.Instances.Read(ctx, m.instanceID)
	if err == nil && instance.State == m.state && instance.State != oxide.Stopped {
		instance, err = c.Inventory.StopInstance(ctx, m.instanceID)
	}
	if oxide.IgnoreGone(err) != nil {
		return false, fmt.Errorf("stopping the instance of NodeClaim %s: %w", m.claim.Name, err)
	}
	return instance.State == oxide.Stopped, nil
}

func (c *Controller) taint(ctx context.Context, node *corev1.Node) error {
	if node.Name == "" || slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&outOfService) }) {
		return nil
	}
	return c.patchNode(ctx, node, func(node *corev1.Node) { node.Spec.Taints = append(node.Spec.Taints, outOfService) })
}

func (c *Controller) deleteClaim(ctx context.Context, claim *karpv1.NodeClaim) error {
	if err := c.Kube.Delete(ctx, claim.DeepCopy(), client.Preconditions{UID: &claim.UID}); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("deleting NodeClaim %s: %w", claim.Name, err)
	}
	return nil
}
