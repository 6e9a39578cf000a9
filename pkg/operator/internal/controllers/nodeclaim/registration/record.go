package registration

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/drift"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instancetype"
)

const (
	maxRecords = 10
	// failuresToBackOff tells a bad image from bad luck. After a back-off, one more failure is enough.
	failuresToBackOff = 3
	firstBackOff      = 5 * time.Minute
	maxDoublings      = 4
	// teachingAge leaves a node time to join, and to start its static pods and device plugins.
	teachingAge = 2 * coreTimeout
)

// ensureRecord makes room by dropping the oldest record that is not of the image in use.
func ensureRecord(status *v1alpha1.OxideNodeClassStatus, imageID string) *v1alpha1.ImageRecord {
	if record := status.ImageRecord(imageID); record != nil {
		return record
	}
	if len(status.ImageRecords) >= maxRecords {
		oldest := 0
		if status.Image != nil && status.Image.ID == status.ImageRecords[0].ID {
			oldest = 1
		}
		status.ImageRecords = slices.Delete(status.ImageRecords, oldest, oldest+1)
	}
	status.ImageRecords = append(status.ImageRecords, v1alpha1.ImageRecord{ID: imageID})
	return status.ImageRecord(imageID)
}

func recordJoin(record *v1alpha1.ImageRecord, claim *karpv1.NodeClaim, node *corev1.Node) {
	record.Joined = true
	// A node that is older than the failures, as all are when the provider restarts, says nothing about them.
	if record.Failures != nil && !claim.CreationTimestamp.Before(&record.Failures.LastLaunch) {
		record.Failures = nil
	}
	if version := node.Status.NodeInfo.KubeletVersion; version != "" {
		record.KubeletVersion = version
	}
}

// teaches reports whether a node's resources count for its image. What is done to one node later, such as a static pod
// that somebody adds, would else be planned for all of them, and be learned again at each restart. An old node only
// stands in for what an edit of the NodeClass has made lapse.
func teaches(claim *karpv1.NodeClaim, record *v1alpha1.ImageRecord, nodeClass *v1alpha1.OxideNodeClass, now time.Time) bool {
	return now.Sub(claim.CreationTimestamp.Time) < teachingAge || record.Differences != nil && record.Differences.Generation != nodeClass.Generation
}

// recordResources learns from a node's resources. One that was made from another spec shows only the image's memory.
func recordResources(record *v1alpha1.ImageRecord, nodeClass *v1alpha1.OxideNodeClass, seen instancetype.Observation) {
	shape, err := instancetype.ParseShape(seen.Claim.Labels[corev1.LabelInstanceTypeStable])
	if err != nil || seen.Node.Status.Capacity.Memory().IsZero() {
		return
	}
	if seen.Claim.Annotations[v1alpha1.AnnotationHash] == drift.SpecHash(nodeClass) {
		instancetype.LearnDifferences(record, nodeClass, shape, seen)
	}
	loss := instancetype.ExtraMemoryLoss(shape, seen.Node.Status.Capacity.Memory().Value())
	if loss > 0 && (record.ExtraMemoryLoss == nil || loss > record.ExtraMemoryLoss.Value()) {
		record.ExtraMemoryLoss = resource.NewQuantity(loss, resource.BinarySI)
	}
}

// recordFailure reports whether it began a back-off.
func recordFailure(record *v1alpha1.ImageRecord, claim *karpv1.NodeClaim, generation int64, now time.Time) bool {
	if record.Failures == nil || record.Failures.Generation != generation {
		record.Failures = &v1alpha1.JoinFailures{Generation: generation}
	}
	failures := record.Failures
	// The rest of a burst that was launched before the back-off ended is old news.
	if slices.Contains(failures.NodeClaims, claim.Name) || claim.CreationTimestamp.Before(failures.BackOffUntil) {
		return false
	}
	failures.NodeClaims = append(failures.NodeClaims, claim.Name)
	if failures.LastLaunch.Before(&claim.CreationTimestamp) {
		failures.LastLaunch = claim.CreationTimestamp
	}
	if len(failures.NodeClaims) < failuresToBackOff {
		return false
	}
	failures.NodeClaims = failures.NodeClaims[len(failures.NodeClaims)-failuresToBackOff:]
	failures.BackOffUntil = &metav1.Time{Time: now.Add(firstBackOff << min(failures.BackOffs, maxDoublings))}
	failures.BackOffs++
	return true
}
