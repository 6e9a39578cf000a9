package volume

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"
	nodeclaimutils "sigs.k8s.io/karpenter/pkg/utils/nodeclaim"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/volumeset"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/corepatch"
)

// repairDrain is the longest of our repair policies' drains. Karpenter sets that deadline only when it deletes.
const repairDrain = 5 * time.Minute

// remove deletes a node's claim, and returns what to wait for. Karpenter then drains it, with every
// PodDisruptionBudget heeded. A node that is held gives a refusal.
func (c *Config) remove(ctx context.Context, old *karpv1.NodeClaim, why string) (waiting string, err error) {
	node, cause := old.Status.NodeName, corepatch.CauseDisruption
	switch volumeset.DisruptionOf(old) {
	case karpv1.DisruptionReasonUnhealthy:
		cause = corepatch.CauseRepair
	case "":
		pods, err := nodeutils.GetPods(ctx, c.Kube, node)
		if err != nil {
			return "", fmt.Errorf("listing the pods of node %s: %w", node, err)
		}
		for _, pod := range pods {
			if pod.Status.Phase != corev1.PodPending && !podutils.IsDisruptable(pod, c.Clock, nil) {
				return fmt.Sprintf("pod %s/%s on node %s has the annotation %s", pod.Namespace, pod.Name, node, karpv1.DoNotDisruptAnnotationKey), nil
			}
		}
	}
	if err := c.Approve(ctx, old, cause); errors.Is(err, corepatch.ErrHeld) {
		return "", refuse("node " + node + " has them, and is held")
	} else if err != nil {
		return "", fmt.Errorf("finding out whether node %s may be removed: %w", node, err)
	}
	if cause == corepatch.CauseRepair {
		if err := nodeclaimutils.TightenTerminationTimestampAnnotation(ctx, c.Kube, old.DeepCopy(), c.Clock.Now().Add(repairDrain).UTC()); err != nil {
			return "", fmt.Errorf("bounding the drain of node %s: %w", node, err)
		}
	}
	if err := c.Kube.Delete(ctx, old.DeepCopy(), client.Preconditions{UID: &old.UID}); err != nil {
		return "", fmt.Errorf("deleting NodeClaim %s: %w", old.Name, err)
	}
	c.publish(old, corev1.EventTypeNormal, "VolumesMoving", "The node is removed "+why+".")
	return "node " + node + " is being drained", nil
}
