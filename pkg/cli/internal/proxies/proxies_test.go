package proxies

import (
	"context"
	"errors"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

const header = "# pxname,svname,status,check_code,check_desc,addr,\n"

var statsByPod = map[string]string{
	"a": header + `stats,FRONTEND,OPEN,,,,
web:443,FRONTEND,OPEN,,,,
web:443,cluster-ip,UP,200,Layer7 check passed,10.96.0.9:443,
web:443,pod1,UP,200,Layer7 check passed,10.244.0.2:8080,
web:443,pod2,UP 1/3,503,Layer7 wrong status,10.244.0.1:8080,
web:443,pod3,MAINT (resolution),,,10.244.0.3:8080,
web:443,BACKEND,UP,,,,
web-2:80,pod1,UP,,Layer4 check passed,10.244.0.7:80,
`,
	"b": header + "web:443,pod1,DOWN,503,Layer7 wrong status,10.244.0.1:8080,\n",
}

func TestABackendIsUpOnlyIfEveryPodOfTheProxySaysSo(t *testing.T) {
	ours := func(name string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Namespace: "shop", Name: name, Labels: map[string]string{servicespec.ProxyLabel: "proxy"}, OwnerReferences: []metav1.OwnerReference{{UID: "web"}}}
	}
	ready := corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}}
	kube := fake.NewClientBuilder().WithObjects(
		&appsv1.Deployment{ObjectMeta: ours("proxy"), Spec: appsv1.DeploymentSpec{Replicas: new(int32(4))}, Status: appsv1.DeploymentStatus{ReadyReplicas: 3}},
		&corev1.Pod{ObjectMeta: ours("a"), Status: ready}, &corev1.Pod{ObjectMeta: ours("b"), Status: ready},
		&corev1.Pod{ObjectMeta: ours("c"), Status: ready}, &corev1.Pod{ObjectMeta: ours("pending")},
	).Build()
	service := func(name, protocol string, conditions ...metav1.Condition) corev1.Service {
		return corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, UID: types.UID(name), Annotations: map[string]string{string(servicespec.BackendProtocol): protocol}},
			Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer}, Status: corev1.ServiceStatus{Conditions: conditions},
		}
	}
	stats := func(_ context.Context, pod *corev1.Pod) ([]byte, error) {
		if text, found := statsByPod[pod.Name]; found {
			return []byte(text), nil
		}
		return nil, errors.New("no route")
	}
	got, err := Read(t.Context(), kube, stats, "", []corev1.Service{
		service("web", "HTTP"), service("plain", ""),
		service("wrong", "SMTP", metav1.Condition{Type: servicespec.ProxyCondition, Status: metav1.ConditionFalse, Reason: "Invalid", Message: "not TCP or HTTP"}),
	})
	want := []Proxy{
		{Service: "shop/web", Deployment: "proxy", Ready: 3, Replicas: 4, StatsError: "pod c: no route", Ports: []Port{
			{"443", []Backend{{"10.244.0.1:8080", false, "Layer7 wrong status 503"}, {"10.244.0.2:8080", true, ""}}},
		}},
		{Service: "shop/wrong", Ports: []Port{}, Reason: "Invalid", Problem: "not TCP or HTTP"},
	}
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Error(err, diff)
	}
}
