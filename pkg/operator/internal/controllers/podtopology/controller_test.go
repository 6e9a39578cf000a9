package podtopology

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/kubetest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/topology"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/corepatch"
)

func TestPendingPodOfALargeDeploymentIsToldFirst(t *testing.T) {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node", Labels: map[string]string{corev1.LabelTopologyZone: "rack"}}}
	builder := fake.NewClientBuilder().WithIndex(&corev1.Pod{}, corepatch.TopologyIndex, corepatch.TopologyValues).WithObjects(node)
	for i := range 3 * podsPerOwner {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("web-", i), OwnerReferences: []metav1.OwnerReference{{UID: "web", Controller: new(true)}}}}
		pod.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
			TopologyKey: corev1.LabelTopologyZone, MaxSkew: 1, MinDomains: new(int32(3)), WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: &metav1.LabelSelector{},
		}}
		if i != 9 {
			pod.Spec.NodeName = node.Name
		}
		builder.WithObjects(pod)
	}
	recorder := &kubetest.Recorder{}
	if err := NewController(Config{Kube: builder.Build(), Recorder: recorder, Clock: clocktesting.NewFakeClock(time.Unix(1e9, 0))}).Report(t.Context()); err != nil {
		t.Fatal(err)
	}
	recorder.Want(t, topology.ReasonOneZone, "keeps it from getting a node, because a rack is one zone in one region. Use topologyKey "+v1alpha1.LabelSled)
	recorder.Want(t, topology.ReasonOneZone, "spreads nothing")
	if got := len(recorder.Messages(topology.ReasonOneZone)); got != podsPerOwner {
		t.Errorf("%d Events", got)
	}
}
