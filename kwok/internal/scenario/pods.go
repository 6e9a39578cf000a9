package scenario

import (
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/internal/guest"
)

// waitingPod is a pod that is not running, or a workload that lacks count of its pods.
type waitingPod struct {
	uid   types.UID
	name  string
	count int
	pod   *corev1.Pod
}

// podSummary sorts the pods of a view into those that really run and those that wait.
type podSummary struct {
	running        int
	runningByOwner map[types.UID]int
	waiting        []waitingPod
	requests       corev1.ResourceList
	// finishing is set while a pod runs that will finish by itself.
	finishing bool
}

func (v *view) summarizePods() podSummary {
	live := v.liveNodes()
	pods := podSummary{requests: corev1.ResourceList{}, runningByOwner: map[types.UID]int{}}
	owned, succeeded := map[types.UID]int32{}, map[types.UID]int32{}
	for i := range v.pods.Items {
		pod := &v.pods.Items[i]
		owner := metav1.GetControllerOfNoCopy(pod)
		if owner != nil && pod.Status.Phase == corev1.PodSucceeded {
			succeeded[owner.UID]++
		}
		if pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
			continue
		}
		onDeadNode := pod.Spec.NodeName != "" && live[pod.Spec.NodeName] == nil
		if owner != nil {
			owned[owner.UID]++
		}
		switch {
		case onDeadNode && owner != nil && owner.Kind == "DaemonSet":
			// It has no purpose without its node, and lingers for a minute after that is removed.
			continue
		case hasStarted(pod) && !onDeadNode:
			pods.addRunning(pod, owner)
		default:
			pods.waiting = append(pods.waiting, waitingPod{pod.UID, pod.Namespace + "/" + pod.Name, 1, pod})
		}
		resources.MergeInto(pods.requests, resources.Ceiling(pod).Requests)
	}
	pods.waiting = append(pods.waiting, v.missingPods(owned, succeeded)...)
	return pods
}

// hasStarted is false of a pod that cannot mount its volumes after a reboot, although its phase is still Running.
func hasStarted(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodRunning &&
		!slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool { return c.State.Waiting != nil })
}

func (s *podSummary) addRunning(pod *corev1.Pod, owner *metav1.OwnerReference) {
	s.running++
	if owner != nil {
		s.runningByOwner[owner.UID]++
	}
	_, finite := guest.RunTime(pod)
	s.finishing = s.finishing || finite
}

// missingPods finds the pods that do not even exist, so that a refused pod is not taken for success.
// It goes by the pods that each workload owns, because its status lags behind them.
func (v *view) missingPods(owned, succeeded map[types.UID]int32) []waitingPod {
	var short []waitingPod
	add := func(kind string, meta metav1.ObjectMeta, wanted int32) {
		if missing := wanted - owned[meta.UID]; missing > 0 && meta.DeletionTimestamp == nil {
			short = append(short, waitingPod{uid: meta.UID, name: kind + " " + meta.Namespace + "/" + meta.Name, count: int(missing)})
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
		// The status also remembers the pods that went with their nodes.
		add("Job", job.ObjectMeta, podsWanted(job, max(succeeded[job.UID], job.Status.Succeeded)))
	}
	return short
}

// podsWanted returns how many pods a Job should have under way, once so many have succeeded.
func podsWanted(job batchv1.Job, succeeded int32) int32 {
	parallelism := ptr.Deref(job.Spec.Parallelism, 1)
	switch {
	case slices.ContainsFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool { return c.Status == corev1.ConditionTrue }):
		return 0 // It is suspended or finished.
	case job.Spec.Completions != nil:
		return min(parallelism, *job.Spec.Completions-succeeded)
	case succeeded > 0:
		return 0 // With no number of completions, the first success means that the work queue is empty.
	}
	return parallelism
}
