package guest

import (
	"context"
	"fmt"
	"path"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/component-helpers/storage/ephemeral"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// mounts holds back a pod that has a local volume whose device its guest lacks. Any other volume always mounts.
//
// A guest's devices do not change while it runs, so each pod is judged once in a boot. Its claims and volumes are read
// then, as a kubelet does, so nothing is watched.
type mounts struct {
	client  kubernetes.Interface
	pods    cache.Store
	kubelet func(node string) *kubelet
	// release is called with a pod that is held back no longer.
	release func(pod any)
	queue   workqueue.TypedRateLimitingInterface[cache.ObjectName]

	mu       sync.Mutex
	verdicts map[types.UID]verdict
}

type verdict struct {
	bootID  string
	mounted bool
}

func startMounts(ctx context.Context, client kubernetes.Interface, pods cache.Store, kubelet func(string) *kubelet, release func(any)) *mounts {
	m := &mounts{
		client: client, pods: pods, kubelet: kubelet, release: release, verdicts: map[types.UID]verdict{},
		queue: workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[cache.ObjectName]()),
	}
	workOff(ctx, m.queue, m.mount)
	return m
}

// ClaimNames returns the names of a pod's PersistentVolumeClaims, those of its ephemeral volumes included.
func ClaimNames(pod *corev1.Pod) (names []string) {
	for i := range pod.Spec.Volumes {
		if volume := &pod.Spec.Volumes[i]; volume.PersistentVolumeClaim != nil {
			names = append(names, volume.PersistentVolumeClaim.ClaimName)
		} else if volume.Ephemeral != nil {
			names = append(names, ephemeral.VolumeClaimName(pod, volume))
		}
	}
	return names
}

// holds reports whether a pod must not be started yet, and has it judged if it has not been.
func (m *mounts) holds(pod *corev1.Pod) bool {
	if len(ClaimNames(pod)) == 0 || pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
		return false
	}
	k := m.kubelet(pod.Spec.NodeName)
	if k == nil { // A kubelet that returns offers its pods again.
		return true
	}
	mounted, judged := m.verdictOn(pod, k)
	if !judged {
		m.queue.Add(cache.MetaObjectToName(pod))
	}
	return !mounted
}

func (m *mounts) verdictOn(pod *corev1.Pod, k *kubelet) (mounted, judged bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	v, found := m.verdicts[pod.UID]
	judged = found && v.bootID == k.instance.BootID
	return judged && v.mounted, judged
}

func (m *mounts) forget(pod types.UID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.verdicts, pod)
}

func (m *mounts) mount(ctx context.Context, name cache.ObjectName) error {
	object, found, err := m.pods.GetByKey(name.String())
	if !found {
		return err
	}
	pod := object.(*corev1.Pod)
	k := m.kubelet(pod.Spec.NodeName)
	if k == nil {
		return nil
	} else if _, judged := m.verdictOn(pod, k); judged {
		return nil
	}
	missing, err := m.missingVolume(ctx, pod, k.devices)
	if err == nil && missing != nil {
		err = m.refuse(ctx, pod, missing)
	}
	if err != nil {
		return err
	}
	m.mu.Lock()
	m.verdicts[pod.UID] = verdict{k.instance.BootID, missing == nil}
	m.mu.Unlock()
	if latest, found, _ := m.pods.GetByKey(name.String()); found {
		m.release(latest)
	}
	return nil
}

// missingVolume returns the first of a pod's volumes that is a device which the guest lacks, or nil.
func (m *mounts) missingVolume(ctx context.Context, pod *corev1.Pod, present devices) (*corev1.PersistentVolume, error) {
	for _, name := range ClaimNames(pod) {
		claim, err := m.client.CoreV1().PersistentVolumeClaims(pod.Namespace).Get(ctx, name, metav1.GetOptions{})
		if client.IgnoreNotFound(err) != nil {
			return nil, err
		} else if err != nil || claim.Spec.VolumeName == "" {
			continue
		}
		volume, err := m.client.CoreV1().PersistentVolumes().Get(ctx, claim.Spec.VolumeName, metav1.GetOptions{})
		if client.IgnoreNotFound(err) != nil {
			return nil, err
		} else if err != nil || volume.Spec.Local == nil || !isDevice(volume.Spec.Local.Path) {
			continue
		}
		if _, exists := present[path.Clean(volume.Spec.Local.Path)]; !exists {
			return volume, nil
		}
	}
	return nil, nil
}

// refuse reports, in the kubelet's words, that a pod waits for a volume.
func (m *mounts) refuse(ctx context.Context, pod *corev1.Pod, volume *corev1.PersistentVolume) error {
	if _, err := m.client.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, creating(pod), metav1.UpdateOptions{}); err != nil {
		return err
	}
	now := metav1.Now()
	_, err := m.client.CoreV1().Events(pod.Namespace).Create(ctx, &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Name: fmt.Sprintf("%s.%x", pod.UID, now.UnixNano())},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
		Source:         corev1.EventSource{Component: "kubelet", Host: pod.Spec.NodeName},
		Type:           corev1.EventTypeWarning, Reason: "FailedMount", Count: 1, FirstTimestamp: now, LastTimestamp: now,
		Message: fmt.Sprintf("MountVolume.NewMounter initialization failed for volume %q : path %q does not exist", volume.Name, volume.Spec.Local.Path),
	}, metav1.CreateOptions{})
	return err
}

// creating returns the pod as a kubelet reports it while it cannot make its containers.
func creating(pod *corev1.Pod) *corev1.Pod {
	pod = pod.DeepCopy()
	status := &pod.Status
	for _, kind := range []corev1.PodConditionType{corev1.ContainersReady, corev1.PodReady} {
		status.Conditions = append(slices.DeleteFunc(status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind }),
			corev1.PodCondition{Type: kind, Status: corev1.ConditionFalse, Reason: "ContainersNotReady", LastTransitionTime: metav1.Now()})
	}
	status.ContainerStatuses = nil
	for _, container := range pod.Spec.Containers {
		status.ContainerStatuses = append(status.ContainerStatuses, corev1.ContainerStatus{
			Name: container.Name, Image: container.Image, Started: new(false),
			State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ContainerCreating"}},
		})
	}
	return pod
}
