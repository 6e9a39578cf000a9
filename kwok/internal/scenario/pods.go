package scenario

import (
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/karpenter/pkg/utils/resources"
)

// waiter is a pod that is not running, or a workload that lacks count of its pods.
type waiter struct {
	uid   types.UID
	name  string
	count int
	pod   *corev1.Pod
}

type podCensus struct {
	running  int
	waiting  []waiter
	requests corev1.ResourceList
}

func (v *view) census() podCensus {
	live := v.liveNodes()
	census := podCensus{requests: corev1.ResourceList{}}
	owned := map[types.UID]int32{}
	for i := range v.pods.Items {
		pod := &v.pods.Items[i]
		if pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
			continue
		}
		onDeadNode := pod.Spec.NodeName != "" && live[pod.Spec.NodeName] == nil
		owner := metav1.GetControllerOfNoCopy(pod)
		if owner != nil {
			owned[owner.UID]++
		}
		switch {
		case onDeadNode && owner != nil && owner.Kind == "DaemonSet":
			// It has no purpose without its node, and lingers for a minute after that is removed.
			continue
		case pod.Status.Phase == corev1.PodRunning && !onDeadNode:
			census.running++
		default:
			census.waiting = append(census.waiting, waiter{pod.UID, pod.Namespace + "/" + pod.Name, 1, pod})
		}
		resources.MergeInto(census.requests, resources.Ceiling(pod).Requests)
	}
	census.waiting = append(census.waiting, v.shortWorkloads(owned)...)
	return census
}

// shortWorkloads finds the pods that do not even exist, so that a refused pod is not taken for success.
// It goes by the pods that each workload owns, because its status lags behind them.
func (v *view) shortWorkloads(owned map[types.UID]int32) []waiter {
	var short []waiter
	add := func(kind string, meta metav1.ObjectMeta, wanted int32) {
		if missing := wanted - owned[meta.UID]; missing > 0 && meta.DeletionTimestamp == nil {
			short = append(short, waiter{uid: meta.UID, name: kind + " " + meta.Namespace + "/" + meta.Name, count: int(missing)})
		}
	}
	hasReplicaSet := map[types.UID]bool{}
	for _, set := range v.replicaSets.Items {
		add("ReplicaSet", set.ObjectMeta, ptr.Deref(set.Spec.Replicas, 1))
		if owner := metav1.GetControllerOfNoCopy(&set); owner != nil {
			hasReplicaSet[owner.UID] = true
		}
	}
	for _, deployment := range v.deployments.Items {
		if !hasReplicaSet[deployment.UID] {
			add("Deployment", deployment.ObjectMeta, ptr.Deref(deployment.Spec.Replicas, 1))
		}
	}
	for _, set := range v.statefulSets.Items {
		add("StatefulSet", set.ObjectMeta, ptr.Deref(set.Spec.Replicas, 1))
	}
	for _, set := range v.daemonSets.Items {
		add("DaemonSet", set.ObjectMeta, set.Status.DesiredNumberScheduled)
	}
	for _, job := range v.jobs.Items {
		// A suspended or finished Job has a condition that is true.
		if !slices.ContainsFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool { return c.Status == corev1.ConditionTrue }) {
			parallelism := ptr.Deref(job.Spec.Parallelism, 1)
			add("Job", job.ObjectMeta, min(parallelism, ptr.Deref(job.Spec.Completions, parallelism)))
		}
	}
	return short
}
