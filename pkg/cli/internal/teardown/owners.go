package teardown

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// deleteOwners removes Services first, because the CCM may run on a node that is about to go. Then every
// NodePool goes before any node does, so that no evicted pod finds a pool to grow.
// Companions go with their Services, unless one was orphaned.
func (t *Teardown) deleteOwners(ctx context.Context, owners cluster.Owners, companions []corev1.Service) error {
	for i := range owners.Services {
		if err := t.delete(ctx, Service, &owners.Services[i]); err != nil {
			return err
		}
	}
	if len(owners.Services) > 0 {
		return nil
	}
	for i := range companions {
		if err := t.delete(ctx, Companion, &companions[i]); err != nil {
			return err
		}
	}
	for i := range owners.NodePools {
		if err := t.delete(ctx, NodePool, &owners.NodePools[i]); err != nil {
			return err
		}
	}
	for i := range owners.NodeClaims {
		if err := t.deleteClaim(ctx, &owners.NodeClaims[i]); err != nil {
			return err
		}
	}
	return nil
}

func readCompanions(ctx context.Context, kube client.Reader) ([]corev1.Service, error) {
	var services corev1.ServiceList
	if err := kube.List(ctx, &services, client.HasLabels{servicespec.CompanionOf}); err != nil {
		return nil, fmt.Errorf("listing companions: %w", err)
	}
	return slices.DeleteFunc(services.Items, func(service corev1.Service) bool { return !servicespec.IsCompanion(&service) }), nil
}

// readBorrowers returns, by address ID, the Service for which the CCM attached a borrowed address to a node.
func readBorrowers(ctx context.Context, kube client.Reader) (map[string]string, error) {
	var nodes corev1.NodeList
	if kube != nil {
		if err := kube.List(ctx, &nodes); err != nil {
			return nil, fmt.Errorf("listing Nodes: %w", err)
		}
	}
	borrowers := map[string]string{}
	for _, node := range nodes.Items {
		for key, service := range node.Annotations {
			if id, found := strings.CutPrefix(key, ownership.BorrowedPrefix); found {
				borrowers[id] = service
			}
		}
	}
	return borrowers, nil
}

func (t *Teardown) deleteClaim(ctx context.Context, claim *karpv1.NodeClaim) error {
	now := t.Clock.Now()
	if deadline, set := drainDeadline(claim); t.SkipDrain && (!set || deadline.After(now)) {
		before := claim.DeepCopy()
		metav1.SetMetaDataAnnotation(&claim.ObjectMeta, karpv1.NodeClaimTerminationTimestampAnnotationKey, now.UTC().Format(time.RFC3339))
		if err := t.Kube.Patch(ctx, claim, client.MergeFrom(before)); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("ending the drain of NodeClaim %s: %w", claim.Name, err)
		}
	}
	return t.delete(ctx, NodeClaim, claim)
}

func drainDeadline(claim *karpv1.NodeClaim) (time.Time, bool) {
	deadline, err := time.Parse(time.RFC3339, claim.Annotations[karpv1.NodeClaimTerminationTimestampAnnotationKey])
	return deadline, err == nil
}

func (t *Teardown) delete(ctx context.Context, kind Kind, object client.Object) error {
	if object.GetDeletionTimestamp() != nil {
		return nil
	}
	uid := object.GetUID()
	if err := t.Kube.Delete(ctx, object, client.Preconditions{UID: &uid}); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("deleting %s %s: %w", kind, cluster.Name(object), err)
	}
	return nil
}

// CheckProvider refuses to begin if the provider would drain the last node that it runs on, and so strand the rest.
func CheckProvider(ctx context.Context, kube client.Reader, provider *cluster.Controller) error {
	if provider == nil {
		return nil
	}
	var pods corev1.PodList
	if err := kube.List(ctx, &pods, client.InNamespace(provider.Deployment.Namespace), client.MatchingLabels(provider.Selector())); err != nil {
		return fmt.Errorf("listing the provider's pods: %w", err)
	}
	running := slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool { return pod.Status.Phase != corev1.PodRunning })
	for _, pod := range running {
		var node corev1.Node
		if err := kube.Get(ctx, client.ObjectKey{Name: pod.Spec.NodeName}, &node); err != nil {
			return fmt.Errorf("reading the Node of pod %s: %w", pod.Name, err)
		}
		if !cluster.IsManaged(&node) {
			return nil
		}
	}
	if len(running) == 0 {
		return nil
	}
	return Refuse("the provider runs only on nodes that it would remove, such as %s. Move it to a node that Karpenter does not manage, "+
		"or destroy the cluster and then run teardown --cluster-id %s --force", running[0].Spec.NodeName, provider.ClusterID)
}

// CheckGone refuses to treat a cluster as gone while its controllers would make again whatever is deleted.
// A cluster that cannot be read is no objection: that is what a cluster that is gone looks like.
func CheckGone(ctx context.Context, kube client.Reader, clusterID string) error {
	if !hasLiveOwners(ctx, kube, clusterID) {
		return nil
	}
	return Refuse("cluster %s is the one in your kubeconfig, and it still has NodePools or LoadBalancer Services. Run teardown without --cluster-id", clusterID)
}

func hasLiveOwners(ctx context.Context, kube client.Reader, clusterID string) bool {
	if installed, err := cluster.ReadInstallation(ctx, kube); err != nil || installed.ClusterID() != clusterID {
		return false
	}
	owners, err := cluster.ReadOwners(ctx, kube)
	return err != nil ||
		slices.ContainsFunc(owners.NodePools, func(pool karpv1.NodePool) bool { return pool.DeletionTimestamp == nil }) ||
		slices.ContainsFunc(owners.Services, func(service corev1.Service) bool { return service.DeletionTimestamp == nil })
}
