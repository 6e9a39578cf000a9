package guest

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/cache"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

func TestAPodStartsOnlyIfItsGuestHasItsDevices(t *testing.T) {
	claimed := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "db-data"}}
	generic := corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{}}
	for name, test := range map[string]struct {
		source corev1.VolumeSource
		path   string
		starts bool
	}{
		"a linked disk":                 {claimed, "/dev/oxide/here", true},
		"a directory":                   {claimed, "/mnt/data", true},
		"a missing disk":                {claimed, "/dev/oxide/elsewhere", false},
		"an ephemeral volume's missing": {generic, "/dev/oxide/elsewhere", false},
	} {
		t.Run(name, func(t *testing.T) {
			pod := &corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "db", UID: "1"},
				Spec:       corev1.PodSpec{NodeName: "node", Containers: []corev1.Container{{Name: "db"}}, Volumes: []corev1.Volume{{Name: "data", VolumeSource: test.source}}},
			}
			kube := fake.NewSimpleClientset(pod,
				&corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "db-data"}, Spec: corev1.PersistentVolumeClaimSpec{VolumeName: "pv"}},
				&corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "pv"}, Spec: corev1.PersistentVolumeSpec{
					PersistentVolumeSource: corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: test.path}},
				}})
			pods := cache.NewStore(cache.MetaNamespaceKeyFunc)
			if err := pods.Add(pod); err != nil {
				t.Fatal(err)
			}
			k := &kubelet{instance: rack.Instance{BootID: "first"}, devices: devices{"/dev/oxide/here": {}}}
			judged := make(chan any, 2)
			m := startMounts(t.Context(), kube, pods, func(string) *kubelet { return k }, func(pod any) { judged <- pod })
			if m.holds(&corev1.Pod{}) || len(kube.Actions()) > 0 {
				t.Fatal("a pod without claims is held, or costs requests")
			}
			if !m.holds(pod) {
				t.Fatal("the pod may start before its volumes are read")
			}
			<-judged
			if m.holds(pod) == test.starts {
				t.Errorf("held: %t", test.starts)
			}
			events, _ := kube.CoreV1().Events("default").List(t.Context(), metav1.ListOptions{})
			pod, _ = kube.CoreV1().Pods("default").Get(t.Context(), "db", metav1.GetOptions{})
			told := len(events.Items) == 1 && events.Items[0].Reason == "FailedMount" && strings.Contains(events.Items[0].Message, test.path) &&
				pod.Status.ContainerStatuses[0].State.Waiting.Reason == "ContainerCreating"
			if told == test.starts {
				t.Errorf("the Events are %v, and the status %v", events.Items, pod.Status)
			}
			k = &kubelet{instance: rack.Instance{BootID: "second"}}
			m.holds(pod)
			<-judged
			if m.holds(pod) != strings.HasPrefix(test.path, "/dev/") {
				t.Error("a boot without devices has kept the last one's verdict")
			}
		})
	}
}
