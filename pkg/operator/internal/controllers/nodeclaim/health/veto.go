package health

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/conditions"
)

// vetoLabel is on a Node whose do-not-repair annotation is ours rather than the user's.
const vetoLabel = v1alpha1.Group + "/repair-held"

// heldBy names what asks us to leave the node alone, if anything does.
func (c *Controller) heldBy(ctx context.Context, claim *karpv1.NodeClaim, node *corev1.Node) (string, error) {
	for _, key := range []string{karpv1.DoNotRepairAnnotationKey, karpv1.DoNotDisruptAnnotationKey} {
		ours := key == karpv1.DoNotRepairAnnotationKey && metav1.HasLabel(node.ObjectMeta, vetoLabel)
		if (node.Annotations[key] == "true" && !ours) || claim.Annotations[key] == "true" {
			return "its " + key + " annotation", nil
		}
	}
	pods, err := nodeutils.GetPods(ctx, c.Kube, node.Name)
	for _, pod := range pods {
		if !podutils.IsDisruptable(pod, c.Clock, nil) {
			return fmt.Sprintf("the %s annotation of pod %s/%s", karpv1.DoNotDisruptAnnotationKey, pod.Namespace, pod.Name), nil
		}
	}
	return "", err
}

// vetoRepair keeps a held node from Karpenter's own repair, which heeds nothing but do-not-repair on the Node.
func (c *Controller) vetoRepair(ctx context.Context, node *corev1.Node) error {
	if node.Name == "" || node.Annotations[karpv1.DoNotRepairAnnotationKey] == "true" {
		return nil
	}
	return c.patchNode(ctx, node, func(node *corev1.Node) {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, karpv1.DoNotRepairAnnotationKey, "true")
		metav1.SetMetaDataLabel(&node.ObjectMeta, vetoLabel, "true")
	})
}

// liftVetoes waits for a Node to be Ready, because Karpenter would replace one that is still booting after so long.
func (c *Controller) liftVetoes(ctx context.Context, machines []machine) error {
	var nodes corev1.NodeList
	if err := c.Kube.List(ctx, &nodes, client.HasLabels{vetoLabel}); err != nil {
		return fmt.Errorf("listing held Nodes: %w", err)
	}
	var errs []error
	for i := range nodes.Items {
		node := &nodes.Items[i]
		down := slices.ContainsFunc(machines, func(m machine) bool { return m.claim.Status.NodeName == node.Name && m.down() })
		if !down && conditions.IsReady(node) {
			errs = append(errs, c.patchNode(ctx, node, func(node *corev1.Node) {
				delete(node.Annotations, karpv1.DoNotRepairAnnotationKey)
				delete(node.Labels, vetoLabel)
			}))
		}
	}
	return errors.Join(errs...)
}

func (c *Controller) patchNode(ctx context.Context, node *corev1.Node, change func(*corev1.Node)) error {
	patch := client.MergeFromWithOptions(node.DeepCopy(), client.MergeFromWithOptimisticLock{})
	change(node)
	if err := c.Kube.Patch(ctx, node, patch); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("patching Node %s: %w", node.Name, err)
	}
	return nil
}
