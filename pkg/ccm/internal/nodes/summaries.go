package nodes

import (
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/ccm/internal/loadbalancer/placement"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/ownership"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// Karpenter's names are spelled out, so that its packages are not linked.
const (
	// DisruptedTaint is on a Node that Karpenter means to remove.
	DisruptedTaint = "karpenter.sh/disrupted"
	// NodePoolLabel is on the Nodes that Karpenter manages.
	NodePoolLabel    = "karpenter.sh/nodepool"
	doNotDisrupt     = "karpenter.sh/do-not-disrupt"
	doNotRepair      = "karpenter.sh/do-not-repair"
	driftedCondition = "Drifted"
)

// isProtected reports whether a person's annotation on a Node or a NodeClaim forbids repairing it. The provider's own
// holds do not count: it starts the instance again, and a pause must not block a failover.
func isProtected(object metav1.Object) bool {
	byPerson := func(annotation, heldLabel string) bool {
		_, held := object.GetLabels()[heldLabel]
		return object.GetAnnotations()[annotation] == "true" && !held
	}
	return byPerson(doNotDisrupt, ownership.DisruptionHeldLabel) || byPerson(doNotRepair, ownership.RepairHeldLabel)
}

// claimSummary is what Karpenter knows of a node and its Node does not show.
type claimSummary struct {
	metav1.ObjectMeta
	providerID                   string
	drifted, deleting, protected bool
}

func summariseClaim(claim *unstructured.Unstructured) *claimSummary {
	var fields struct {
		Status struct {
			ProviderID string             `json:"providerID"`
			Conditions []metav1.Condition `json:"conditions"`
		} `json:"status"`
	}
	if runtime.DefaultUnstructuredConverter.FromUnstructured(claim.Object, &fields) != nil {
		return &claimSummary{ObjectMeta: identity(claim)}
	}
	return &claimSummary{
		ObjectMeta: identity(claim), providerID: fields.Status.ProviderID, drifted: meta.IsStatusConditionTrue(fields.Status.Conditions, driftedCondition),
		deleting: claim.GetDeletionTimestamp() != nil, protected: isProtected(claim),
	}
}

const serviceIndex = "service"

type sliceSummary struct {
	metav1.ObjectMeta
	service         string
	ready, draining []string
	empty           bool
}

func summariseSlice(slice *discoveryv1.EndpointSlice) *sliceSummary {
	summary := &sliceSummary{ObjectMeta: identity(slice), service: slice.Labels[discoveryv1.LabelServiceName], empty: len(slice.Endpoints) == 0}
	for _, endpoint := range slice.Endpoints {
		switch {
		case endpoint.NodeName == nil:
		case ptr.Deref(endpoint.Conditions.Ready, true):
			summary.ready = append(summary.ready, *endpoint.NodeName)
		case ptr.Deref(endpoint.Conditions.Serving, false):
			summary.draining = append(summary.draining, *endpoint.NodeName)
		}
	}
	return summary
}

func indexSlice(item any) ([]string, error) {
	slice := item.(*sliceSummary)
	return []string{slice.Namespace + "/" + slice.service}, nil
}

// nodeIndex holds only the few pods that matter to a node's addresses.
const nodeIndex = "node"

type podSummary struct {
	metav1.ObjectMeta
	node      string
	hostPorts []placement.HostPort
	protected bool
}

func summarisePod(pod *corev1.Pod) *podSummary {
	summary := &podSummary{ObjectMeta: identity(pod), node: pod.Spec.NodeName}
	if pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
		return summary
	}
	// On a pod the annotation may also be a duration. Erring towards protection only leaves a failed instance alone.
	value := pod.Annotations[doNotDisrupt]
	summary.protected = value != "" && value != "false"
	for _, port := range servicespec.HostPorts(pod.Labels, &pod.Spec) {
		summary.hostPorts = append(summary.hostPorts, placement.HostPort{Port: port, Namespace: pod.Namespace, Labels: pod.Labels})
	}
	return summary
}

func indexPod(item any) ([]string, error) {
	if pod := item.(*podSummary); pod.node != "" && (pod.protected || len(pod.hostPorts) > 0) {
		return []string{pod.node}, nil
	}
	return nil, nil
}

type leaseSummary struct {
	metav1.ObjectMeta
	Heartbeat
	renewed time.Time
}

// summariseLease dates a renewal by when it was seen. Last is the summary before it, or the zero value.
func summariseLease(lease *coordinationv1.Lease, last leaseSummary, now time.Time) *leaseSummary {
	summary := &leaseSummary{ObjectMeta: identity(lease)}
	if lease.Spec.RenewTime == nil || lease.Spec.LeaseDurationSeconds == nil {
		return summary
	}
	summary.renewed = lease.Spec.RenewTime.Time
	summary.Heartbeat = Heartbeat{Heard: now, WatchedSince: now, Lease: time.Duration(*lease.Spec.LeaseDurationSeconds) * time.Second}
	switch {
	case last.Lease == 0 && summary.renewed.Before(now):
		summary.Heard = summary.renewed
	case last.Lease == 0:
	// A watch that starts over shows old Leases again.
	case last.renewed.Equal(summary.renewed):
		summary.Heard, summary.WatchedSince = last.Heard, last.WatchedSince
	default:
		summary.WatchedSince = last.WatchedSince
	}
	return summary
}
