package topology

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

const (
	zone = corev1.LabelTopologyZone
	sled = v1alpha1.LabelSled
	web  = "labelSelector: {matchLabels: {app: web}}"
)

func apart(key, more string) string {
	return fmt.Sprintf("affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: %s, %s, %s}]}}", key, web, more)
}

func spread(key, when, more string) string {
	return fmt.Sprintf("topologySpreadConstraints: [{topologyKey: %s, maxSkew: 1, whenUnsatisfiable: %s, %s, %s}]", key, when, web, more)
}

func newPod(t *testing.T, name, node, spec string) corev1.Pod {
	t.Helper()
	pod := corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, Labels: map[string]string{"app": "web"}}}
	if err := yaml.UnmarshalStrict([]byte(spec), &pod.Spec); err != nil {
		t.Fatal(err)
	}
	pod.Spec.NodeName = node
	return pod
}

// newNodes returns the nodes a1 and a2 on sled a, b1 on sled b, and the tainted c1 on sled c.
func newNodes(withSleds bool) (nodes []corev1.Node) {
	for _, name := range []string{"a1", "a2", "b1", "c1"} {
		node := corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{zone: "rack", v1alpha1.LabelProject: "p"}}}
		if withSleds {
			node.Labels[sled] = name[:1]
		}
		nodes = append(nodes, node)
	}
	nodes[3].Spec.Taints = []corev1.Taint{{Key: "control-plane", Effect: corev1.TaintEffectNoSchedule}}
	return nodes
}

func TestProblemsNameTheFormThatWorks(t *testing.T) {
	const preferred = "affinity: {podAntiAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{podAffinityTerm: {topologyKey: " + zone + "}}]}}"
	for name, test := range map[string]struct {
		spec, node  string
		hidden      bool
		reason, fix string
		blocks      bool
	}{
		"zone anti-affinity":       {spec: apart(zone, ""), reason: ReasonOneZone, fix: bySled, blocks: true},
		"its first replica":        {spec: apart(zone, ""), node: "b1", reason: ReasonOneZone, fix: bySled},
		"against another's pods":   {spec: apart(zone, "namespaces: [other]"), reason: ReasonOneZone, fix: bySled},
		"zone spread":              {spec: spread(zone, "DoNotSchedule", ""), reason: ReasonOneZone, fix: bySled},
		"three zones at least":     {spec: spread(zone, "DoNotSchedule", "minDomains: 3"), reason: ReasonOneZone, fix: bySled, blocks: true},
		"soft zone spread":         {spec: spread(zone, "ScheduleAnyway", ""), reason: ReasonOneZone, fix: bySled},
		"preferred":                {spec: preferred, reason: ReasonOneZone, fix: bySled},
		"zones, with no sled":      {spec: apart(zone, ""), hidden: true, reason: ReasonOneZone, fix: byHost, blocks: true},
		"sleds, with no label":     {spec: spread(sled, "DoNotSchedule", ""), hidden: true, reason: ReasonSledsUnknown, fix: byHost, blocks: true},
		"running on unknown sleds": {spec: apart(sled, ""), node: "b1", hidden: true, reason: ReasonSledsUnknown, fix: byHost},
		"a certain sled":           {spec: "nodeSelector: {" + sled + ": a}", reason: ReasonSledNotChosen, fix: corev1.LabelHostname + "."},
		"sleds":                    {spec: apart(sled, "")},
		"hosts":                    {spec: apart(corev1.LabelHostname, ""), hidden: true},
	} {
		pod := newPod(t, "web", test.node, test.spec)
		problems := NewCluster(newNodes(!test.hidden), []corev1.Pod{pod, newPod(t, "peer", "a1", "")}, nil).Problems(&pod)
		if test.reason == "" && len(problems) == 0 {
			continue
		}
		if len(problems) != 1 || !Concerns(&pod) || problems[0].Reason != test.reason || problems[0].Blocks != test.blocks || !strings.HasSuffix(problems[0].Message, test.fix) {
			t.Errorf("%s: %+v", name, problems)
		}
	}
}

func TestZonesAreNoProblemWhereThereAreSeveral(t *testing.T) {
	nodes, pod := newNodes(true), newPod(t, "web", "", apart(zone, ""))
	nodes[2].Labels[zone] = "another rack"
	if problems := NewCluster(nodes, nil, nil).Problems(&pod); len(problems) > 0 {
		t.Error(problems)
	}
}

func refusedSleds(pod *corev1.Pod) string {
	if a := pod.Spec.Affinity; a != nil && a.NodeAffinity != nil {
		for _, r := range a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms[0].MatchExpressions {
			if r.Key == sled && r.Operator == corev1.NodeSelectorOpNotIn {
				return strings.Join(r.Values, "")
			}
		}
	}
	return ""
}

func TestPlanningRulesOutTheSledsThatTheSchedulerWould(t *testing.T) {
	const honor = "nodeTaintsPolicy: Honor"
	for name, test := range map[string]struct {
		spec, node, peerSpec, peersOn, refused string
		perHost                                int32
	}{
		"anti-affinity":           {spec: apart(sled, ""), peersOn: "a2 b1", refused: "ab"},
		"no preference is left":   {spec: apart(sled, "") + "\n" + spread(sled, "ScheduleAnyway", ""), peersOn: "b1", refused: "b"},
		"not its own sled":        {spec: apart(sled, ""), node: "a1", peersOn: "b1", refused: "b"},
		"another pod's":           {peerSpec: apart(sled, ""), peersOn: "b1", refused: "b"},
		"another namespace":       {spec: apart(sled, "namespaces: [other]"), peersOn: "b1"},
		"namespaces by label":     {spec: apart(sled, "namespaceSelector: {matchLabels: {team: x}}"), peersOn: "b1", refused: "b"},
		"spread":                  {spec: spread(sled, "DoNotSchedule", honor), peersOn: "a1", refused: "a", perHost: 1},
		"even spread":             {spec: spread(sled, "DoNotSchedule", honor), peersOn: "a1 a2 b1 b1", perHost: 3},
		"a tainted sled counts":   {spec: spread(sled, "DoNotSchedule", ""), peersOn: "a1 b1", refused: "ab", perHost: 1},
		"too few sleds":           {spec: spread(sled, "DoNotSchedule", honor+", minDomains: 3"), peersOn: "a1 b1", refused: "ab", perHost: 1},
		"another revision's pods": {spec: spread(sled, "DoNotSchedule", "matchLabelKeys: [revision]"), peersOn: "a1", perHost: 1},
	} {
		pods := []corev1.Pod{newPod(t, "web", test.node, test.spec)}
		pods[0].Labels["revision"] = "2"
		for i, node := range strings.Fields(test.peersOn) {
			pods = append(pods, newPod(t, fmt.Sprint("peer-", i), node, test.peerSpec))
		}
		namespaces := []corev1.Namespace{{ObjectMeta: metav1.ObjectMeta{Name: "default", Labels: map[string]string{"team": "x"}}}}
		before := pods[0].DeepCopy()
		planned := NewCluster(newNodes(true), pods, namespaces).ForPlanning(&pods[0])
		if got := refusedSleds(planned); got != test.refused || SpreadsOverSleds(planned) {
			t.Errorf("%s: sleds %q are ruled out in %+v", name, got, planned.Spec)
		}
		if slices.ContainsFunc(planned.Spec.TopologySpreadConstraints, func(s corev1.TopologySpreadConstraint) bool { return s.MaxSkew != test.perHost }) {
			t.Errorf("%s: %+v", name, planned.Spec.TopologySpreadConstraints)
		}
		if !equality.Semantic.DeepEqual(before, &pods[0]) {
			t.Errorf("%s: the pod itself was changed", name)
		}
	}
}

func TestPlanningLeavesAloneWhatItCannotHelp(t *testing.T) {
	for spec, withSleds := range map[string]bool{"": true, spread(sled, "ScheduleAnyway", ""): true, apart(sled, ""): false} {
		if pod := newPod(t, "web", "", spec); NewCluster(newNodes(withSleds), nil, nil).ForPlanning(&pod) != &pod {
			t.Errorf("%q was changed", spec)
		}
	}
}

func TestPodsOfOneClusterAreEachPlannedAsIfAlone(t *testing.T) {
	hard := spread(sled, "DoNotSchedule", "nodeTaintsPolicy: Honor, matchLabelKeys: [revision]")
	var pods []corev1.Pod
	for _, spec := range []string{hard, hard + "\ntolerations: [{operator: Exists}]", hard + "\nnodeSelector: {none: such}", apart(sled, "")} {
		for i, node := range []string{"a1", "b1", "b1", "", "a2", ""} {
			pod := newPod(t, fmt.Sprint("web-", len(pods)), node, spec)
			pod.Labels["revision"] = fmt.Sprint(i / 4)
			if spec == apart(sled, "") {
				pod.Namespace = fmt.Sprint("team-", i%2)
			}
			pods = append(pods, pod)
		}
	}
	shared := NewCluster(newNodes(true), pods, nil)
	for i := range pods {
		if got, want := shared.ForPlanning(&pods[i]), NewCluster(newNodes(true), pods, nil).ForPlanning(&pods[i]); !equality.Semantic.DeepEqual(got, want) {
			t.Errorf("%s: sleds %q are ruled out, and alone %q", pods[i].Name, refusedSleds(got), refusedSleds(want))
		}
	}
}

// BenchmarkPlanningEveryPod is one of the disruption controller's passes over 5,000 pods, of which 500 keep apart.
func BenchmarkPlanningEveryPod(b *testing.B) {
	nodes, pods := newNodes(true), make([]corev1.Pod, 5000)
	for i := range pods {
		app := map[string]string{"app": fmt.Sprint("app-", i/10)}
		pods[i].Name, pods[i].Labels, pods[i].Spec.NodeName = fmt.Sprint("pod-", i), app, nodes[i%len(nodes)].Name
		if i < 500 {
			pods[i].Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
				RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: sled, LabelSelector: &metav1.LabelSelector{MatchLabels: app}}},
			}}
		}
	}
	for b.Loop() {
		cluster := NewCluster(nodes, pods, nil)
		for i := range pods {
			cluster.ForPlanning(&pods[i])
		}
	}
}
