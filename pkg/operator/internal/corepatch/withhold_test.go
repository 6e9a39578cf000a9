package corepatch

import (
	"context"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	buffers "sigs.k8s.io/karpenter/pkg/apis/autoscaling/v1beta1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/capacitybuffer"
	"sigs.k8s.io/karpenter/pkg/state/virtualpods"
)

// oneWithheld withholds the pod or buffer "halted", and records the calls.
type oneWithheld struct{ calls []string }

func (g *oneWithheld) BeginRound()                  { g.calls = append(g.calls, "round") }
func (g *oneWithheld) Launched(string)              { g.calls = append(g.calls, "launch") }
func (g *oneWithheld) Withholds(pod types.UID) bool { return pod == "halted" }

func (g *oneWithheld) Review(_ context.Context, pods []corev1.Pod) error {
	for _, pod := range pods {
		g.calls = append(g.calls, pod.Name)
	}
	return nil
}

func (g *oneWithheld) ReviewBuffer(_ context.Context, buffer *buffers.CapacityBuffer, template *corev1.PodTemplateSpec) (bool, error) {
	return buffer.Name == "halted" && template != nil, nil
}

func TestHaltedBufferHasNoPodsAndKeepsItsSpec(t *testing.T) {
	c, name := newCore(t, 64, false), metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "halted"}
	buffer := &buffers.CapacityBuffer{ObjectMeta: name, Spec: buffers.CapacityBufferSpec{PodTemplateRef: &buffers.LocalObjectRef{Name: name.Name}, Replicas: new(int32(3))}}
	must(t, c.kube.Create(c.ctx, buffer))
	must(t, c.kube.Create(c.ctx, &corev1.PodTemplate{ObjectMeta: name}))
	pods := virtualpods.NewVirtualPodCache(c.kube)
	hasNoPods := func(kube client.Client) bool {
		_, err := capacitybuffer.NewController(kube, c.provisioner(kube), pods).Reconcile(c.ctx, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(buffer)})
		must(t, err)
		return len(pods.GetAll(c.ctx)) == 0
	}
	wantPatchToMatter(t, hasNoPods(c.kube), hasNoPods(WithholdPods(c.kube, &oneWithheld{})))
	if must(t, c.kube.Get(c.ctx, client.ObjectKeyFromObject(buffer), buffer)); *buffer.Spec.Replicas != 3 {
		t.Errorf("the stored buffer has %d replicas", *buffer.Spec.Replicas)
	}
}

func TestWithheldPodGetsNoNodeAndOthersDo(t *testing.T) {
	c, guard := newCore(t, 64, false), &oneWithheld{}
	c.addPod("halted", "", "3")
	c.addPod("other", "", "1")
	isForOtherAlone := func(kube client.Client) bool {
		claims := c.provision(kube)
		return len(claims) == 1 && claims[0].Spec.Resources.Requests.Cpu().Value() == 1
	}
	wantPatchToMatter(t, isForOtherAlone(c.kube), isForOtherAlone(WithholdPods(c.kube, guard)))
	if want := []string{"round", "halted", "other", "launch"}; !slices.Equal(guard.calls, want) {
		t.Errorf("the guard was told %q, want %q", guard.calls, want)
	}
}

func TestRollLaunchesNothingForAWithheldPod(t *testing.T) {
	c := newCore(t, 64, false)
	c.addNode("4-16", "1", karpv1.ConditionTypeDrifted)
	c.addPod("halted", "", "3")
	isForTheRollAlone := func(kube client.Client) bool {
		commands := c.decide(kube)
		return len(commands) == 1 && len(commands[0].Replacements) == 1 && len(commands[0].Replacements[0].Pods) == 1
	}
	wantPatchToMatter(t, isForTheRollAlone(c.kube), isForTheRollAlone(WithholdPods(c.kube, &oneWithheld{})))
}
