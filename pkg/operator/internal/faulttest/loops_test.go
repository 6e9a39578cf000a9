package faulttest_test

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/halt"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide/oxidetest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instancetype"
)

// smallCatalogue keeps Karpenter's scheduler quick.
func smallCatalogue(t *testing.T) *instancetype.Catalogue {
	var settings instancetype.Settings
	flags := flag.NewFlagSet("", flag.PanicOnError)
	settings.AddFlags(flags)
	oxidetest.Must(t, flags.Set("max-instance-size", "8-16"))
	catalogue, err := instancetype.Load(settings)
	oxidetest.Must(t, err)
	return catalogue
}

// loop is a pod that does not fit the node which is first planned for it.
type loop struct {
	image surprise
	pod   corev1.PodSpec
	// launches are all that it gets. It then runs, or is halted with a cause, or no shape is left for it.
	launches int
	runs     bool
	cause    string
}

var loops = map[string]loop{
	"reserved storage": {image: surprise{reserved: amounts(corev1.ResourceEphemeralStorage, "4Gi")}, pod: podSpec(amounts(corev1.ResourceEphemeralStorage, "30Gi"), 0), launches: 1},
	"a small root":     {image: surprise{capacity: amounts(corev1.ResourceEphemeralStorage, "10Gi")}, pod: podSpec(amounts(corev1.ResourceEphemeralStorage, "20Gi"), 0), launches: 1},
	"reserved cpu":     {image: surprise{reserved: cpu("500m")}, pod: podSpec(cpu("1800m"), 0), launches: 2, runs: true},
	"reserved memory":  {image: surprise{reserved: amounts(corev1.ResourceMemory, "500Mi")}, pod: podSpec(amounts(corev1.ResourceMemory, "3300Mi"), 0), launches: 2, runs: true},
	"huge pages":       {image: surprise{capacity: amounts("hugepages-2Mi", "400Mi")}, pod: podSpec(amounts(corev1.ResourceMemory, "3300Mi"), 0), launches: 2, runs: true},
	"a static pod":     {image: surprise{staticCPU: "250m"}, pod: podSpec(cpu("1800m"), 0), launches: 2, runs: true},
	"a DaemonSet":      {image: surprise{daemonCPU: "500m"}, pod: podSpec(cpu("1800m"), 0), launches: 2, runs: true},
	"a taint":          {image: surprise{taint: "odd"}, pod: podSpec(cpu("1"), 0), launches: 2, cause: "the taint odd:NoSchedule"},
	"a host port":      {image: surprise{staticCPU: "0", hostPort: 80}, pod: podSpec(cpu("1"), 80), launches: 2, cause: "host port"},
	"an anti-affinity": {image: surprise{staticCPU: "0"}, pod: corev1.PodSpec{Containers: podSpec(cpu("1"), 0).Containers, Affinity: &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelHostname, LabelSelector: daemons}},
	}}}, launches: 2, cause: "an anti-affinity"},
	"a label": {pod: corev1.PodSpec{Containers: podSpec(cpu("1"), 0).Containers, Affinity: &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchExpressions: []corev1.NodeSelectorRequirement{{Key: "example.com/image", Operator: corev1.NodeSelectorOpDoesNotExist}},
		}}},
	}}}, launches: 2, cause: "the label example.com/image"},
}

func TestNoSurpriseCostsMoreThanTwoLaunches(t *testing.T) {
	catalogue := smallCatalogue(t)
	for name, test := range loops {
		p := newPlanning(t, catalogue, test.image, 2)
		pod := p.addPod(test.pod)
		p.run(4 * time.Minute)
		halts := p.halts()
		if len(p.nodes) != test.launches || (pod.Spec.NodeName != "") != test.runs || (len(halts) > 0) != (test.cause != "") {
			t.Errorf("%s: %d launches, the pod is on %q, and the halts are %+v", name, len(p.nodes), pod.Spec.NodeName, halts)
		} else if test.cause != "" {
			p.events.Want(t, halt.Reason, test.cause)
		}
	}
}

func TestNoSurpriseCostsABufferMoreThanTwoLaunches(t *testing.T) {
	catalogue := smallCatalogue(t)
	for name, test := range loops {
		p := newPlanning(t, catalogue, test.image, 2)
		p.addBuffer(test.pod, 1)
		p.run(4 * time.Minute)
		if halts := p.halts(); len(p.nodes) != test.launches || (len(halts) > 0) != (test.cause != "") {
			t.Errorf("%s: %d launches, and the halts are %+v", name, len(p.nodes), halts)
		} else if test.cause != "" {
			p.events.Want(t, halt.Reason, "for this CapacityBuffer")
			p.events.Want(t, halt.Reason, test.cause)
		}
	}
}

func TestBuffersHaltOutlastsARestartAndEndsByItself(t *testing.T) {
	p := newPlanning(t, smallCatalogue(t), surprise{taint: "odd"}, 2)
	p.addBuffer(podSpec(cpu("5"), 0), 2)
	p.run(2 * time.Minute)
	p.restart()
	if p.run(3 * time.Minute); len(p.nodes) != 4 || len(p.halts()) != 1 {
		t.Fatalf("%d launches for two pods, and the halts are %+v", len(p.nodes), p.halts())
	}
	p.image = surprise{}
	if p.run(3 * time.Minute); len(p.nodes) != 6 || len(p.halts()) > 0 {
		t.Errorf("%d launches once the image is mended, and the halts are %+v", len(p.nodes), p.halts())
	}
}

func TestBufferThatPodsKeepTakingIsNotHalted(t *testing.T) {
	p := newPlanning(t, smallCatalogue(t), surprise{}, 2)
	p.addBuffer(podSpec(cpu("5"), 0), 1)
	for range 4 {
		p.run(4 * roundTime)
		p.addPod(podSpec(cpu("5"), 0))
	}
	if p.run(4 * roundTime); len(p.nodes) != 5 || len(p.events.Messages(halt.Reason)) > 0 {
		t.Errorf("%d launches, and the Events are %q", len(p.nodes), p.events.Messages(halt.Reason))
	}
}

func TestPodThatDoesNotFitItsBootingNodeGetsTwoAtMost(t *testing.T) {
	p := newPlanning(t, smallCatalogue(t), surprise{unplanned: cpu("500m")}, 12)
	pod := p.addPod(podSpec(cpu("1800m"), 0))
	p.run(3 * time.Minute)
	if len(p.nodes) != 2 || pod.Spec.NodeName == "" || len(p.halts()) > 0 {
		t.Errorf("%d launches, the pod is on %q, and the halts are %+v", len(p.nodes), pod.Spec.NodeName, p.halts())
	}
}

func TestCauseThatTheGuardDoesNotKnowCostsTwoLaunchesToo(t *testing.T) {
	for _, consolidates := range []bool{false, true} {
		p, spec := newPlanning(t, smallCatalogue(t), surprise{staticCPU: "0"}, 2), podSpec(cpu("1"), 0)
		// The pod is one of the daemons for its spread, and every node has one already.
		spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{TopologyKey: corev1.LabelHostname, MaxSkew: 1, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: daemons}}
		pod := p.addPod(spec)
		pod.Labels = daemons.MatchLabels
		p.must(p.kube.Update(p.ctx, pod))
		for range 24 {
			if p.run(roundTime); consolidates && len(p.nodes) > 0 && p.nodes[0].age > 3 {
				p.remove(p.nodes[0])
			}
		}
		if p.events.Want(t, halt.Reason, "stood empty"); p.inVain[pod.Name] != 2 {
			t.Errorf("consolidating %t: %d launches in vain", consolidates, p.inVain[pod.Name])
		}
	}
}

func TestRoundsWithNoReadyNodePoolWasteNoLaunch(t *testing.T) {
	p := newPlanning(t, smallCatalogue(t), surprise{}, 30)
	p.addPod(podSpec(cpu("1"), 0))
	for range 2 {
		p.run(2 * roundTime)
		p.pool.StatusConditions().SetUnknown(karpv1.ConditionTypeNodeClassReady)
		p.must(p.kube.Update(p.ctx, p.pool))
		p.run(roundTime)
		p.pool.StatusConditions().SetTrue(karpv1.ConditionTypeNodeClassReady)
		p.must(p.kube.Update(p.ctx, p.pool))
		p.run(2 * roundTime)
		p.remove(p.nodes[0])
	}
	if p.run(roundTime); len(p.nodes) != 1 || len(p.halts()) > 0 {
		t.Errorf("%d nodes are starting, and the halts are %+v", len(p.nodes), p.halts())
	}
}

func TestHaltOutlastsARestartAndEndsByItself(t *testing.T) {
	test := loops["a taint"]
	p := newPlanning(t, smallCatalogue(t), test.image, 2)
	pod := p.addPod(test.pod)
	wantLaunches := func(when string, want int) {
		t.Helper()
		if len(p.nodes) != want {
			t.Fatalf("%s: %d launches, want %d", when, len(p.nodes), want)
		}
	}
	p.run(2 * time.Minute)
	p.restart()
	p.run(3 * time.Minute)
	wantLaunches("after a restart", 2)
	p.run(10 * time.Minute)
	wantLaunches("after the first halt", 3)
	if halts := p.halts(); len(halts) != 1 || halts[0].UID != pod.UID || !strings.Contains(halts[0].Message(), p.nodes[2].claim.Name+" of NodePool pool") {
		t.Errorf("the halts are %+v", halts)
	}
	p.image = surprise{}
	p.run(3 * time.Minute)
	wantLaunches("once the image is mended", 4)
	if pod.Spec.NodeName == "" || len(p.halts()) > 0 {
		t.Errorf("the pod is on %q, and the halts are %+v", pod.Spec.NodeName, p.halts())
	}
}

func TestEditEndsAHaltAtOnce(t *testing.T) {
	test := loops["a taint"]
	p := newPlanning(t, smallCatalogue(t), test.image, 2)
	pod := p.addPod(test.pod)
	p.run(2 * time.Minute)
	p.image = surprise{}
	p.pool.Generation++
	for _, condition := range p.pool.StatusConditions().List() {
		p.pool.StatusConditions().SetTrue(condition.Type)
	}
	p.must(p.kube.Update(p.ctx, p.pool))
	if p.run(time.Minute); pod.Spec.NodeName == "" {
		t.Errorf("the halts are %+v", p.halts())
	}
}

// Each history is shorter than a halt. Its ordinary pods arrive in bursts and take each other's nodes, and some nodes
// fail to join or are consolidated.
func TestRandomHistoriesHaveNoLaunchLoop(t *testing.T) {
	catalogue, names := smallCatalogue(t), slices.Sorted(maps.Keys(loops))
	for seed := *firstSeed; seed < *firstSeed+max(*histories/80, 1); seed++ {
		random := rand.New(rand.NewPCG(seed, 0))
		name := "nothing"
		if random.IntN(3) > 0 {
			name = names[random.IntN(len(names))]
		}
		p := newPlanning(t, catalogue, loops[name].image, 1+random.IntN(3))
		var odd *corev1.Pod
		if name != "nothing" {
			odd = p.addPod(loops[name].pod)
		}
		for range 12 {
			for range random.IntN(2) * random.IntN(5) {
				spec := podSpec(cpu(fmt.Sprint(100+random.IntN(3000), "m")), 0)
				spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
				p.addPod(spec)
			}
			if p.run(roundTime); len(p.nodes) > 0 && random.IntN(4) == 0 {
				p.remove(p.nodes[random.IntN(len(p.nodes))])
			}
			for _, h := range p.halts() {
				if p.inVain[h.Name] == 0 {
					t.Fatalf("seed %d, with %s: no node was launched in vain for %+v", seed, name, h)
				}
			}
		}
		p.run(2 * time.Minute)
		for _, pod := range p.pods {
			if p.inVain[pod.Name] > 2 || pod != odd && pod.Spec.NodeName == "" {
				t.Fatalf("seed %d, with %s: %s had %d launches in vain, and is on %q", seed, name, pod.Name, p.inVain[pod.Name], pod.Spec.NodeName)
			}
		}
	}
}
