package corepatch

import (
	"context"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// oneWithheld withholds the pod "halted", and records the calls.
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
