package corepatch

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

func TestDaemonSetOnALabelThatComesLaterIsCountedOnce(t *testing.T) {
	// cpusPlanned is what a new node is asked for, beside those that exist with their labels.
	cpusPlanned := func(patched bool, pod string, labels ...string) (milli int64) {
		c := newCore(t, 64, false)
		for _, value := range labels {
			c.addLabelledNode("example.com/feature", value)
		}
		daemonSet := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "agent"}}
		daemonSet.Spec.Template.Spec = corev1.PodSpec{
			NodeSelector: map[string]string{"example.com/feature": "yes", corev1.LabelOSStable: "linux"},
			Containers:   []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1")}}}},
		}
		must(t, c.kube.Create(c.ctx, daemonSet))
		c.addPod("pending", "", pod)
		var kube client.Client = c.kube
		if patched {
			kube = CountDaemonSets(kube, c.cluster)
		}
		for _, claim := range c.provision(kube) {
			milli += claim.Spec.Resources.Requests.Cpu().MilliValue()
		}
		return milli
	}
	wantPatchToMatter(t, cpusPlanned(false, "5", "yes") == 6000, cpusPlanned(true, "5", "yes") == 6000)
	if got := cpusPlanned(true, "5", "yes", "no"); got != 5000 {
		t.Errorf("with one node in two labelled, %dm are planned", got)
	}
	if got := cpusPlanned(true, "2500m", "yes"); got != 0 {
		t.Errorf("a pod that fits beside the DaemonSet gets a node of %dm", got)
	}
}

func TestPodCanSelectTheProject(t *testing.T) {
	for project, want := range map[string]int{"demo": 1, "another": 0} {
		c := newCore(t, 64, false)
		c.addReplica("pending", "", func(spec *corev1.PodSpec) { spec.NodeSelector = map[string]string{v1alpha1.LabelProject: project} })
		if got := len(c.provision(c.kube)); got != want {
			t.Errorf("a pod for the project %s gets %d nodes", project, got)
		}
	}
}
