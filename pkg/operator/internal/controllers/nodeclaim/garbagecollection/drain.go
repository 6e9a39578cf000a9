package garbagecollection

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
)

// isUnregistered reports whether a Node still has the taint that it joined with. Karpenter lifts that for a Node that
// has a NodeClaim (pkg/controllers/nodeclaim/lifecycle/registration.go), so an orphan that has it can never be used.
func isUnregistered(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == karpv1.UnregisteredTaintKey })
}

// drain takes one step, and reports whether the Node is empty. Karpenter drains only a Node that has its finalizer.
func drain(ctx context.Context, kube client.Client, node *corev1.Node) (empty bool, err error) {
	if !node.Spec.Unschedulable {
		cordoned := node.DeepCopy()
		cordoned.Spec.Unschedulable = true
		if err := kube.Patch(ctx, cordoned, client.MergeFrom(node)); err != nil {
			return false, fmt.Errorf("cordoning Node %s: %w", node.Name, err)
		}
	}
	pods, err := nodeutils.GetPods(ctx, kube, node.Name)
	if err != nil {
		return false, err
	}
	pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool {
		return podutils.IsOwnedByDaemonSet(pod) || podutils.IsOwnedByNode(pod) || podutils.IsTerminal(pod)
	})
	var errs []error
	for _, pod := range pods {
		// A PodDisruptionBudget answers "too many requests".
		if err := kube.SubResource("eviction").Create(ctx, pod, &policyv1.Eviction{}); client.IgnoreNotFound(err) != nil && !apierrors.IsTooManyRequests(err) {
			errs = append(errs, fmt.Errorf("evicting pod %s/%s: %w", pod.Namespace, pod.Name, err))
		}
	}
	return len(pods) == 0, errors.Join(errs...)
}
