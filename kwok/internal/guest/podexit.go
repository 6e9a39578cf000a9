package guest

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/ptr"
)

const (
	// RunTimeAnnotation says how long a pod's containers run: a duration, or RunsForever. The key is KWOK's.
	RunTimeAnnotation = "pod-complete.stage.kwok.x-k8s.io/delay"
	// RunsForever keeps a Job's pod running until it is deleted.
	RunsForever = "never"

	defaultJobRunTime = time.Second
	// exitTerminated is the exit code of a process that SIGTERM ended.
	exitTerminated = 143
)

// ParseRunTime reads a value of RunTimeAnnotation.
func ParseRunTime(value string) (runTime time.Duration, finite bool, err error) {
	if value == RunsForever {
		return 0, false, nil
	}
	if runTime, err = time.ParseDuration(value); err != nil || runTime < 0 {
		return 0, false, fmt.Errorf("the annotation %s is %q: give a duration such as 90s, or %s", RunTimeAnnotation, value, RunsForever)
	}
	return runTime, true, nil
}

// RunTime says how long after its start a pod succeeds, if it ever does.
func RunTime(pod *corev1.Pod) (runTime time.Duration, finite bool) {
	if pod.Spec.RestartPolicy == corev1.RestartPolicyAlways {
		return 0, false
	}
	if value, given := pod.Annotations[RunTimeAnnotation]; given {
		runTime, finite, _ = ParseRunTime(value) // The pod's status.message has the error.
		return runTime, finite
	}
	return defaultJobRunTime, ownedByJob(pod)
}

// runTimeProblem returns the status.message of a pod with these annotations.
func runTimeProblem(annotations map[string]any) string {
	if value, given := annotations[RunTimeAnnotation].(string); given {
		if _, _, err := ParseRunTime(value); err != nil {
			return "This pod will not finish, because " + err.Error()
		}
	}
	return ""
}

func ownedByJob(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && owner.Kind == "Job"
}

// exitOf says when and with what code a pod's containers will exit.
func exitOf(pod *corev1.Pod) (at time.Time, code int32, exits bool) {
	switch {
	case pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed:
		return time.Time{}, 0, false
	case pod.DeletionTimestamp != nil:
		// The Job's finalizer keeps a stopped pod, and a Job with a podFailurePolicy waits for it to fail.
		return time.Time{}, exitTerminated, ownedByJob(pod) && ptr.Deref(pod.DeletionGracePeriodSeconds, 0) == 0
	case pod.Status.Phase != corev1.PodRunning || pod.Status.StartTime == nil:
		return time.Time{}, 0, false
	}
	runTime, finite := RunTime(pod)
	return pod.Status.StartTime.Add(runTime), 0, finite
}

// podExits ends the pods whose containers exit.
//
// No container runs on a simulated guest, so nothing would ever end a Job, and `helm install` would wait for its hooks
// for ever. The rule: a pod succeeds once its run time has passed since status.startTime, if its kubelet is up to say so.
//
// This is not a KWOK stage, because a stage's delay starts afresh with each change to the pod, and is played
// even if the node has died meanwhile.
type podExits struct {
	client    kubernetes.Interface
	pods      cache.Store
	kubeletUp func(node string) bool
	queue     workqueue.TypedRateLimitingInterface[cache.ObjectName]
}

func startPodExits(ctx context.Context, client kubernetes.Interface, pods cache.Store, kubeletUp func(node string) bool) *podExits {
	e := &podExits{client, pods, kubeletUp, workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[cache.ObjectName]())}
	workOff(ctx, e.queue, e.exitIfDue)
	return e
}

func (e *podExits) schedule(pod *corev1.Pod) {
	if at, _, exits := exitOf(pod); exits {
		e.queue.AddAfter(cache.MetaObjectToName(pod), time.Until(at))
	}
}

func (e *podExits) exitIfDue(ctx context.Context, name cache.ObjectName) error {
	object, found, err := e.pods.GetByKey(name.String())
	if !found {
		return err
	}
	pod := object.(*corev1.Pod)
	at, code, exits := exitOf(pod)
	switch {
	case !exits || !e.kubeletUp(pod.Spec.NodeName): // A kubelet that returns schedules its pods again.
	case time.Now().Before(at):
		e.schedule(pod)
	default:
		_, err = e.client.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, exited(pod, code), metav1.UpdateOptions{})
	}
	return err
}

// exited returns the pod as a kubelet reports it once all its containers have exited.
func exited(pod *corev1.Pod, code int32) *corev1.Pod {
	pod, now := pod.DeepCopy(), metav1.Now()
	phase, containerReason, podReason := corev1.PodSucceeded, "Completed", "PodCompleted"
	if code != 0 {
		phase, containerReason, podReason = corev1.PodFailed, "Error", "PodFailed"
	}
	pod.Status.Phase = phase
	for i, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodReady || condition.Type == corev1.ContainersReady {
			pod.Status.Conditions[i] = corev1.PodCondition{Type: condition.Type, Status: corev1.ConditionFalse, Reason: podReason, LastTransitionTime: now}
		}
	}
	for _, statuses := range [][]corev1.ContainerStatus{pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses} {
		for i := range statuses {
			if status := &statuses[i]; status.State.Running != nil {
				status.Ready, status.Started = false, new(false)
				status.State = corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{
					ExitCode: code, Reason: containerReason, StartedAt: status.State.Running.StartedAt, FinishedAt: now,
				}}
			}
		}
	}
	return pod
}
