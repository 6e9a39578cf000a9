package cli

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	opstatus "github.com/awslabs/operatorpkg/status"
	"github.com/google/go-cmp/cmp"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/explain"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/status"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/halt"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/handover"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/hold"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/pause"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/providerstatus"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/servicespec"
)

// because is a cause, a part of its message and fix, and the change to a sound cluster that brings it about.
type because[T any] struct {
	cause explain.Cause
	text  string
	given func(*planning, T)
}

func (b because[T]) check(w *world, subject string) explain.Explanation {
	w.t.Helper()
	got := decode[explain.Explanation](w.run("explain", subject, "-n", "shop", "-o", "json").want(exitOK))
	if got.Cause != b.cause || !strings.Contains(got.Message+". "+got.Fix, b.text) {
		w.t.Errorf("got %+v, want %s with %q", got, b.cause, b.text)
	}
	return got
}

func selecting(app string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}
}

func avoid(pod *corev1.Pod, app, key string) {
	pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: key, LabelSelector: selecting(app)}},
	}}
}

func (p *planning) halt(pod *corev1.Pod, until time.Duration) {
	p.with(halt.Record([]halt.Halt{{
		Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, NodePool: "default", NodeClaims: []string{"a", "b"}, Cause: "They had a taint.", Until: p.Clock.Now().Add(until),
	}}))
}

// podCauses start from a pod that asks for 3 vCPUs.
var podCauses = []because[*corev1.Pod]{
	{explain.AwaitsLaunch, "NodePool default can launch a node for it, and has not yet", func(*planning, *corev1.Pod) {}},
	{explain.AwaitsLaunch, "has not yet", func(p *planning, pod *corev1.Pod) {
		p.with(p.event(pod, "karpenter", "Nominated", "Pod should schedule on: nodeclaim/refused", time.Minute))
		p.booting("too-small", 2)
	}},
	{explain.NodeComing, "a node is on its way: NodeClaim a", func(p *planning, _ *corev1.Pod) { p.booting("a", 4) }},
	{explain.NodeComing, "NodeClaim a", func(p *planning, _ *corev1.Pod) {
		p.booting("a", 4)
		p.settings.FeatureGates.StaticCapacity, p.pool.Spec.Replicas = true, new(int64(1))
	}},
	{explain.NotInitialized, "Karpenter counts on NodeClaim a", func(p *planning, _ *corev1.Pod) {
		claim, _ := p.booting("a", 4)
		claim.Status.Conditions = conditions(karpv1.ConditionTypeLaunched, karpv1.ConditionTypeRegistered)
	}},
	{explain.NotJoining, "it has not joined in over 10 minutes", func(p *planning, _ *corev1.Pod) {
		claim, _ := p.booting("a", 4)
		claim.Status.Conditions[0].LastTransitionTime = metav1.NewTime(p.Clock.Now().Add(-11 * time.Minute))
	}},
	{explain.LaunchFailed, "plans nothing while NodeClaim a is not launched: the rack is down", func(p *planning, _ *corev1.Pod) {
		claim, _ := p.booting("a", 2)
		claim.Status.ProviderID = ""
		claim.Status.Conditions = []opstatus.Condition{{Type: karpv1.ConditionTypeLaunched, Status: "Unknown", Reason: "LaunchFailed", Message: "the rack is down"}}
	}},
	{explain.FitsExistingNode, "room for it on node a", func(p *planning, _ *corev1.Pod) { p.working("a", 4) }},
	{explain.AwaitsLaunch, "has not yet", func(p *planning, pod *corev1.Pod) {
		for _, name := range []string{"a", "b"} {
			_, n := p.working(name, 4)
			n.Labels[v1alpha1.LabelSled] = "one"
		}
		p.running("twin", "a", "1")
		avoid(pod, "twin", v1alpha1.LabelSled)
	}},

	{"QuotaExceeded", "shape 4-8 would do, but the silo's quota has no room (too few vCPUs). Free some", func(p *planning, _ *corev1.Pod) { p.shortFrom = 4 }},
	{"NoSledFits", "no sled does", func(p *planning, _ *corev1.Pod) {
		p.shortFrom, p.shortage = 2, providerstatus.Reason{Reason: "NoSledFits", Message: "The quota has room but no sled does."}
	}},
	{"QuotaExceeded", "Also, it has 0 vCPUs", func(p *planning, _ *corev1.Pod) {
		p.shortFrom, p.pool.Spec.Limits = 4, karpv1.Limits(amounts("cpu", "2"))
	}},
	{explain.LimitReached, "it has 2 vCPUs, and a node of shape 4-8 would exceed its limit of 5 vCPUs. Raise its spec.limits.cpu", func(p *planning, _ *corev1.Pod) {
		p.working("a", 2)
		p.pool.Spec.Limits = karpv1.Limits(amounts("cpu", "5"))
	}},
	{explain.LimitReached, "its limit of 1 node.", func(p *planning, _ *corev1.Pod) {
		p.working("a", 2)
		p.pool.Spec.Limits = karpv1.Limits(amounts("nodes", "1"))
	}},
	{explain.LimitReached, "other pending pods take what is left", func(p *planning, _ *corev1.Pod) {
		p.pending("larger", "7")
		p.pool.Spec.Limits = karpv1.Limits(amounts("cpu", "8"))
	}},
	{explain.TooLarge, "asks for 50 vCPUs, and its largest node has 7.9 vCPUs", func(p *planning, pod *corev1.Pod) { p.shortFrom, pod.Spec.Containers = 4, asks("cpu", "50") }},
	{explain.TooLarge, "larger boot disk", func(_ *planning, pod *corev1.Pod) { pod.Spec.Containers = asks("ephemeral-storage", "1Ti") }},
	{explain.TooLarge, "1 of example.com/gpu, and its nodes are not known to have that", func(_ *planning, pod *corev1.Pod) { pod.Spec.Containers = asks("example.com/gpu", "1") }},
	{explain.DaemonSetOverhead, "DaemonSets, which take 5 vCPUs", func(p *planning, _ *corev1.Pod) {
		agent := daemonSet("agent")
		agent.Spec.Template.Spec.Containers = asks("cpu", "5")
		p.with(agent)
	}},
	{explain.DaemonSetOverhead, "DaemonSets, which take 5 vCPUs", func(p *planning, _ *corev1.Pod) {
		_, n := p.working("a", 2)
		agent := daemonSet("agent")
		n.Labels["from-the-image"], agent.Spec.Template.Spec.NodeSelector = "yes", map[string]string{"from-the-image": "yes"}
		agent.Spec.Template.Spec.Containers = asks("cpu", "5")
		p.with(agent)
	}},
	{explain.HostPortTaken, "host ports", func(p *planning, pod *corev1.Pod) {
		ingress := daemonSet("ingress")
		pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{HostPort: 80, Protocol: corev1.ProtocolTCP}}
		ingress.Spec.Template.Spec.Containers[0].Ports = pod.Spec.Containers[0].Ports
		p.with(ingress)
	}},
	{explain.TaintNotTolerated, "taint team=a:NoSchedule", func(p *planning, _ *corev1.Pod) {
		p.pool.Spec.Template.Spec.Taints = []corev1.Taint{{Key: "team", Value: "a", Effect: corev1.TaintEffectNoSchedule}}
	}},
	{explain.SelectorMismatch, "In [us-east-1a], but its nodes have rack. No node on the rack can have that", func(_ *planning, pod *corev1.Pod) {
		pod.Spec.NodeSelector = map[string]string{corev1.LabelTopologyZone: "us-east-1a"}
	}},
	{explain.SelectorMismatch, "does not set that label", func(_ *planning, pod *corev1.Pod) { pod.Spec.NodeSelector = map[string]string{"team": "a"} }},
	{explain.SelectorMismatch, "another cloud's label. Require karpenter.k8s.oxide/instance-cpu", func(_ *planning, pod *corev1.Pod) {
		pod.Spec.NodeSelector = map[string]string{"karpenter.k8s.aws/instance-cpu": "4"}
	}},
	{explain.MinValues, "minValues", func(p *planning, _ *corev1.Pod) {
		p.require(v1alpha1.LabelInstanceCPU, corev1.NodeSelectorOpExists)
		p.pool.Spec.Template.Spec.Requirements[0].MinValues = new(3)
	}},
	{"OneZone", "Use topologyKey", func(p *planning, pod *corev1.Pod) {
		p.working("a", 2)
		p.running("twin", "a", "1")
		avoid(pod, "twin", corev1.LabelTopologyZone)
	}},
	{"OneZone", "A rack is one zone. Use topologyKey", func(p *planning, pod *corev1.Pod) {
		p.booting("a", 8)
		p.pending("twin", "7")
		avoid(pod, "twin", corev1.LabelTopologyZone)
	}},
	{explain.PodTopology, "pod affinity, key=kubernetes.io/hostname", func(_ *planning, pod *corev1.Pod) {
		pod.Spec.Affinity = &corev1.Affinity{PodAffinity: &corev1.PodAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelHostname, LabelSelector: selecting("absent")}},
		}}
	}},

	{explain.VolumeTopology, "us-east-1a", func(p *planning, pod *corev1.Pod) { p.mount(pod, corev1.LabelTopologyZone, "us-east-1a") }},
	{explain.AwaitsLaunch, "has not yet", func(p *planning, pod *corev1.Pod) { p.mount(pod, corev1.LabelTopologyZone, "rack") }},
	{explain.AwaitsLaunch, "has not yet", func(p *planning, pod *corev1.Pod) {
		p.pool.Spec.Template.Labels = map[string]string{"tier": "fast"}
		p.mount(pod, "tier", "fast")
	}},
	{explain.VolumeTied, "tied to node old, which is gone, so no new node can help. Copy the data", func(p *planning, pod *corev1.Pod) {
		p.booting("a", 4)
		p.mount(pod, corev1.LabelHostname, "old")
	}},
	{explain.VolumeTied, "needs a node with example.com/machine=old", func(p *planning, pod *corev1.Pod) { p.mount(pod, "example.com/machine", "old") }},
	{explain.VolumeTied, "tied to node a, which is down", func(p *planning, pod *corev1.Pod) {
		_, n := p.working("a", 4)
		n.Status.Conditions, n.Labels["topology.topolvm.io/node"] = nil, "a"
		p.mount(pod, "topology.topolvm.io/node", "a")
	}},
	{explain.VolumeTied, "tied to node a, so no new node can help: Insufficient cpu", func(p *planning, pod *corev1.Pod) {
		p.working("a", 2)
		p.mount(pod, corev1.LabelHostname, "a")
	}},
	{explain.VolumeNotReady, `"data" not found`, func(_ *planning, pod *corev1.Pod) {
		pod.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}}}
	}},

	{"NoInstanceType", "capacity-type In [spot]", func(p *planning, _ *corev1.Pod) {
		p.require(karpv1.CapacityTypeLabelKey, corev1.NodeSelectorOpIn, "spot")
	}},
	{"ForeignLabel", "karpenter.k8s.aws/instance-cpu", func(p *planning, _ *corev1.Pod) {
		p.require("karpenter.k8s.aws/instance-cpu", corev1.NodeSelectorOpIn, "16")
	}},
	{"ForeignNodeClass", "EC2NodeClass", func(p *planning, _ *corev1.Pod) {
		p.pool.Spec.Template.Spec.NodeClassRef, p.pool.Status.Conditions = &karpv1.NodeClassReference{Group: "karpenter.k8s.aws", Kind: "EC2NodeClass", Name: "x"}, nil
	}},
	{"FeatureGateOff", "StaticCapacity", func(p *planning, _ *corev1.Pod) { p.pool.Spec.Replicas = new(int64(2)) }},
	{explain.StaticNodePool, "Raise its replicas", func(p *planning, _ *corev1.Pod) {
		p.settings.FeatureGates.StaticCapacity, p.pool.Spec.Replicas = true, new(int64(0))
	}},
	{explain.NodeClassNotReady, "ImageReady: no image matches", func(p *planning, _ *corev1.Pod) {
		p.class.Status.Conditions = []opstatus.Condition{{Type: "Ready", Status: "False"}, {Type: "ImageReady", Status: "False", Message: "no image matches"}}
		p.pool.Status.Conditions[0].Status = metav1.ConditionFalse
	}},
	{explain.NoNodePool, "kubectl oxide init", func(p *planning, pod *corev1.Pod) { p.objects = []client.Object{pod} }},
	{halt.Reason, "a and b of NodePool default did not take it. They had a taint", func(p *planning, pod *corev1.Pod) { p.halt(pod, time.Hour) }},
	{explain.AwaitsLaunch, "has not yet", func(p *planning, pod *corev1.Pod) { p.halt(pod, -time.Second) }},
	{explain.ProviderNotRunning, "has no ready pod", func(p *planning, _ *corev1.Pod) {
		down := provider()
		down.Status.ReadyReplicas = 0
		p.with(down).booting("a", 4)
	}},
	{explain.ProviderNotRunning, "last heard from 10m ago", func(p *planning, _ *corev1.Pod) {
		renewed := metav1.NewMicroTime(p.Clock.Now().Add(-10 * time.Minute))
		p.with(&coordinationv1.Lease{ObjectMeta: named("kube-system", "karpenter-leader-election"), Spec: coordinationv1.LeaseSpec{RenewTime: &renewed}})
	}},

	{explain.SchedulingGated, "example.com/queue", func(_ *planning, pod *corev1.Pod) {
		pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "example.com/queue"}}
	}},
	{explain.AwaitsScheduler, "the scheduler volcano", func(_ *planning, pod *corev1.Pod) { pod.Spec.SchedulerName, pod.Status.Conditions = "volcano", nil }},
	{explain.Preempting, "node a", func(_ *planning, pod *corev1.Pod) { pod.Status.NominatedNodeName = "a" }},
	{explain.DaemonSetPod, "no new node can help", func(_ *planning, pod *corev1.Pod) {
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "DaemonSet", Name: "agent"}}
	}},
	{explain.Ignored, "ResourceClaims", func(_ *planning, pod *corev1.Pod) { pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu"}} }},
	{explain.Ignored, "keeps off Karpenter's nodes", func(_ *planning, pod *corev1.Pod) {
		pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: karpv1.NodePoolLabelKey, Operator: corev1.NodeSelectorOpDoesNotExist}}}},
		}}}
	}},
	{explain.Scheduled, "container app waits: ImagePullBackOff", func(_ *planning, pod *corev1.Pod) {
		pod.Spec.NodeName = "a"
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "app", State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ImagePullBackOff"}}}}
	}},
}

func TestExplainAndStatusGiveAPodItsOneReason(t *testing.T) {
	for _, test := range podCauses {
		t.Run(string(test.cause), func(t *testing.T) {
			p := newWorld(t).planning()
			test.given(p, p.pending("web", "3"))
			w := p.store()
			explained := test.check(w, "pod/web")
			var listed explain.Reason
			for _, pending := range decode[status.Status](w.run("status", "-o", "json")).Pending {
				if pending.Kind == "Pod" && pending.Names[len(pending.Names)-1] == "shop/web" {
					listed = explain.Reason{Cause: pending.Cause, Message: pending.Reason, Fix: pending.Fix}
				}
			}
			if listed != explained.Reason && test.cause != explain.Scheduled {
				t.Errorf("status says %+v, and explain %+v", listed, explained.Reason)
			}
		})
	}
}

func TestAPodIsToldOfTheNodePoolThatIsMeantForIt(t *testing.T) {
	p := newWorld(t).planning()
	for name, required := range map[string][2]string{
		"spot": {karpv1.CapacityTypeLabelKey, "spot"}, "zone": {corev1.LabelTopologyZone, "us-east-1a"}, "type": {corev1.LabelInstanceTypeStable, "m5.large"},
	} {
		p.pool = nodePool(name)
		p.pool.Spec.Template.Labels = map[string]string{"team": name}
		p.require(required[0], corev1.NodeSelectorOpIn, required[1])
		p.with(p.pool).pending(name, "1").Spec.NodeSelector = p.pool.Spec.Template.Labels
	}
	p.pending("huge", "50")
	w := p.store()
	w.run("status").want(exitOK,
		"Pod shop/spot NodePool spot: it can never launch, because no instance type meets the requirement karpenter.sh/capacity-type In [spot] Fix: Values that would work: on-demand",
		"Pod shop/zone NodePool zone: it can never launch", "Pod shop/type NodePool type: it can never launch", "Pod shop/huge NodePool default: the pod asks for 50 vCPUs")

	const want = `Pod shop/zone: NoInstanceType
  Why: NodePool zone: it can never launch, because no instance type meets the requirement topology.kubernetes.io/zone In [us-east-1a]
  Fix: Values that would work: rack. A rack is one zone, so the requirement can be removed.

By NodePool
  zone      NoInstanceType     it can never launch, because no instance type meets the requirement topology.kubernetes.io/zone In [us-east-1a]
  type      SelectorMismatch   the pod requires team In [zone], but its nodes have type
  spot      SelectorMismatch   the pod requires team In [zone], but its nodes have spot
  default   SelectorMismatch   the pod requires team In [zone], but it does not set that label
`
	if diff := cmp.Diff(want, w.run("explain", "po", "zone", "-n", "shop").want(exitOK).stdout); diff != "" {
		t.Error(diff)
	}
}

func (p *planning) budget(app string) {
	p.with(&policyv1.PodDisruptionBudget{ObjectMeta: named("shop", app), Spec: policyv1.PodDisruptionBudgetSpec{Selector: selecting(app)}})
}

// driftedNode is a 4-8 whose pod asks for 3 vCPUs.
type driftedNode struct {
	claim *karpv1.NodeClaim
	node  *corev1.Node
	pod   *corev1.Pod
}

func (p *planning) drifted(name string) driftedNode {
	claim, n := p.working(name, 4)
	p.set(claim, karpv1.ConditionTypeDrifted, "ImageDrift")
	return driftedNode{claim, n, p.running("on-"+name, name, "3")}
}

func (d driftedNode) undrift() { d.claim.Status.Conditions = d.claim.Status.Conditions[:3] }

var nodeCauses = []because[driftedNode]{
	{explain.NextToGo, "it has drifted (ImageDrift); nothing keeps it, and Karpenter is due to launch a replacement", func(*planning, driftedNode) {}},
	{explain.NextToGo, "with no replacement", func(p *planning, _ driftedNode) {
		p.working("spare", 4)
		p.shortFrom = 2
	}},
	{"QuotaExceeded", "pod shop/on-a would have nowhere to go: NodePool default: shape 4-8 would do", func(p *planning, _ driftedNode) { p.shortFrom = 4 }},
	{"QuotaExceeded", "Free some of it. Or set reservedCapacity", func(p *planning, d driftedNode) {
		p.shortFrom = 4
		p.with(p.event(d.claim, "karpenter", "RollBlocked", "This drifted node cannot be replaced. "+p.shortage.Message+" Or set reservedCapacity.", time.Minute))
	}},
	{explain.NodeClassNotReady, "no image matches", func(p *planning, _ driftedNode) {
		p.class.Status.Conditions = []opstatus.Condition{{Type: "Ready", Status: "False", Message: "no image matches"}}
		p.pool.Status.Conditions[0].Status = metav1.ConditionFalse
	}},
	{explain.PodDisruptionBudget, "shop/on-a allows no eviction", func(p *planning, _ driftedNode) { p.budget("on-a") }},
	{explain.NextToGo, "launch a replacement", func(p *planning, d driftedNode) {
		p.budget("on-a")
		p.running("other", "a", "1")
		d.claim.Spec.TerminationGracePeriod = &metav1.Duration{Duration: time.Hour}
	}},
	{explain.DoNotDisrupt, "pod shop/on-a has the annotation", func(_ *planning, d driftedNode) { d.pod.Annotations[karpv1.DoNotDisruptAnnotationKey] = "true" }},
	{explain.DoNotDisrupt, "it has the annotation", func(_ *planning, d driftedNode) { d.node.Annotations[karpv1.DoNotDisruptAnnotationKey] = "true" }},
	{explain.DisruptionBudget, "let no node go now for the reason Drifted", func(p *planning, _ driftedNode) { p.pool.Spec.Disruption.Budgets[0].Nodes = "0" }},
	{explain.DisruptionBudget, "1 node not Ready", func(p *planning, _ driftedNode) {
		_, down := p.working("down", 2)
		down.Status.Conditions = nil
	}},
	{explain.AwaitsTurn, "1 node leaving", func(p *planning, _ driftedNode) {
		p.set(p.drifted("b").claim, karpv1.ConditionTypeDisruptionReason, "Drifted")
	}},
	{explain.BeingReplaced, "chose it 60s ago (Drifted)", func(p *planning, d driftedNode) { p.set(d.claim, karpv1.ConditionTypeDisruptionReason, "Drifted") }},
	{explain.RollBlocked, "at its node limit", func(p *planning, _ driftedNode) {
		p.settings.FeatureGates.StaticCapacity, p.settings.FeatureGates.TerminateFirstDrift = true, false
		p.pool.Spec.Replicas, p.pool.Spec.Limits = new(int64(1)), karpv1.Limits(amounts("nodes", "1"))
	}},
	{explain.RollBlocked, "no instance type is available for a replacement", func(p *planning, _ driftedNode) {
		p.settings.FeatureGates.StaticCapacity, p.settings.FeatureGates.TerminateFirstDrift, p.shortFrom = true, true, 2
		p.pool.Spec.Replicas, p.pool.Spec.Limits = new(int64(1)), karpv1.Limits(amounts("nodes", "1"))
	}},
	{explain.Cause(hold.LocalVolume), "it is held: a volume is tied to it. Move the data.", func(_ *planning, d driftedNode) {
		d.claim.Annotations[hold.Annotation] = `{"reason": "LocalVolume", "message": "A volume is tied to it. Move the data."}`
		d.node.Annotations[karpv1.DoNotDisruptAnnotationKey] = "true"
	}},
	{explain.Cause(hold.Paused), "kubectl oxide resume", func(p *planning, _ driftedNode) {
		p.with(configMap(pause.Namespace, pause.Name, map[string]string{"until": "2100-01-01T00:00:00Z"}))
	}},
	{explain.NodeDown, "not Ready", func(_ *planning, d driftedNode) { d.node.Status.Conditions = nil }},
	{explain.UpToDate, "have not changed for 1m", func(_ *planning, d driftedNode) { d.undrift() }},
	{explain.UpToDate, "can't replace with a cheaper node", func(p *planning, d driftedNode) {
		d.undrift()
		p.set(d.claim, karpv1.ConditionTypeConsolidatable, "")
	}},
	{explain.NextToGo, "it is up to date; nothing keeps it", func(p *planning, d driftedNode) {
		d.undrift()
		d.pod.Spec.Containers = asks("cpu", "1")
		p.set(d.claim, karpv1.ConditionTypeConsolidatable, "")
	}},
	{explain.NotManaged, "no NodeClaim", func(p *planning, d driftedNode) { p.objects = []client.Object{d.node} }},
}

func TestExplainSaysWhyANodeStays(t *testing.T) {
	for _, test := range nodeCauses {
		t.Run(string(test.cause), func(t *testing.T) {
			p := newWorld(t).planning()
			test.given(p, p.drifted("a"))
			test.check(p.store(), "no/a")
		})
	}
}

func TestExplainSaysWhatHoldsUpADrain(t *testing.T) {
	p := newWorld(t).planning()
	d := p.drifted("a")
	d.claim.Finalizers = []string{karpv1.TerminationFinalizer}
	p.budget("on-a")
	w := p.store()
	w.must(w.kube.Delete(w.ctx, d.claim))
	w.run("explain", "nodeclaim.karpenter.sh/a").want(exitOK, "it is being drained, but PodDisruptionBudget shop/on-a allows no eviction")
}

func TestExplainSaysThatADrainWaitsForAHandover(t *testing.T) {
	p := newWorld(t).planning()
	claim, holder := p.working("a", 2)
	claim.Finalizers = []string{karpv1.TerminationFinalizer}
	holder.Annotations[handover.Annotation] = handover.Services{{Namespace: "shop", Name: "web"}}.Encode()
	w := p.store()
	w.must(w.kube.Delete(w.ctx, claim))
	w.add(w.event(claim, "karpenter", handover.ReasonWaiting, "Node a is kept until another node can serve shop/web", time.Minute))
	w.run("explain", "node/a").want(exitOK, "WaitingForHandover", "another node can serve shop/web")
	w.add(w.event(claim, "karpenter", handover.ReasonTimedOut, "the wait is over", time.Second))
	w.run("explain", "node/a").want(exitOK, "is being removed")
}

func TestStatusPromisesNoNodeWhoseInstanceHasFailed(t *testing.T) {
	p := newWorld(t).planning()
	claim, _ := p.booting("a", 4)
	p.pending("web", "3")
	w := p.store()
	w.must(w.Rack.ForceState(strings.TrimPrefix(claim.Status.ProviderID, "oxide://"), rack.Failed))
	w.run("status").want(exitOK, "Pod shop/web Karpenter counts on NodeClaim a, and launches no other: its instance has failed")
}

func TestExplainSaysWhatANodePoolCanDo(t *testing.T) {
	for _, test := range []because[*karpv1.NodePool]{
		{explain.CanLaunch, "2 of its 3 instance types are available", func(p *planning, _ *karpv1.NodePool) { p.shortFrom = 8 }},
		{"QuotaExceeded", "no room", func(p *planning, _ *karpv1.NodePool) { p.shortFrom = 2 }},
		{"NoInstanceType", "amd64", func(p *planning, _ *karpv1.NodePool) {
			p.require(corev1.LabelArchStable, corev1.NodeSelectorOpIn, "arm64")
		}},
		{"NodeClassNotFound", "other does not exist", func(_ *planning, pool *karpv1.NodePool) { pool.Spec.Template.Spec.NodeClassRef.Name = "other" }},
		{explain.LimitReached, "limit of 0 vCPUs", func(_ *planning, pool *karpv1.NodePool) { pool.Spec.Limits = karpv1.Limits(amounts("cpu", "0")) }},
		{"QuotaExceeded", "it has 1 of 2 replicas", func(p *planning, pool *karpv1.NodePool) {
			p.working("a", 2)
			p.settings.FeatureGates.StaticCapacity, pool.Spec.Replicas, p.shortFrom = true, new(int64(2)), 2
		}},
		{explain.Rolling, "0 of 1 node up to date", func(p *planning, _ *karpv1.NodePool) { p.drifted("a") }},
		{explain.PodDisruptionBudget, "node a: it has drifted", func(p *planning, _ *karpv1.NodePool) {
			p.drifted("a")
			p.budget("on-a")
		}},
		{halt.Reason, "pod shop/web", func(p *planning, _ *karpv1.NodePool) { p.halt(p.pending("web", "1"), time.Hour) }},
	} {
		t.Run(string(test.cause), func(t *testing.T) {
			p := newWorld(t).planning()
			test.given(p, p.pool)
			test.check(p.store(), "nodepool/default")
		})
	}
}

const awsInternal = "service.beta.kubernetes.io/aws-load-balancer-internal"

func setReady(s *corev1.Service, ready metav1.ConditionStatus, reason, message string) {
	s.Status.Conditions = []metav1.Condition{{Type: servicespec.ReadyCondition, Status: ready, Reason: reason, Message: message}}
}

func serve(s *corev1.Service) {
	s.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "198.18.0.2"}}
	setReady(s, metav1.ConditionTrue, "Serving", "served by node a")
}

func endpointsOf(s *corev1.Service) *discoveryv1.EndpointSlice {
	slice := &discoveryv1.EndpointSlice{ObjectMeta: named(s.Namespace, s.Name), Endpoints: []discoveryv1.Endpoint{{}}}
	slice.Labels[discoveryv1.LabelServiceName] = s.Name
	return slice
}

func TestExplainSaysWhyAServiceIsUnserved(t *testing.T) {
	for _, test := range []because[*corev1.Service]{
		{explain.AwaitsCCM, "has no address yet", func(*planning, *corev1.Service) {}},
		{explain.NotLoadBalancer, "NodePort", func(_ *planning, s *corev1.Service) { s.Spec.Type = corev1.ServiceTypeNodePort }},
		{explain.OtherClass, "service.k8s.aws/nlb", func(_ *planning, s *corev1.Service) { s.Spec.LoadBalancerClass = new("service.k8s.aws/nlb") }},
		{explain.Companion, "for Service shop", func(_ *planning, s *corev1.Service) {
			s.Spec.LoadBalancerClass, s.Labels[servicespec.CompanionOf] = new(servicespec.CompanionClass), "shop"
		}},
		{explain.InvalidService, "k8s.oxide/bogus", func(_ *planning, s *corev1.Service) { s.Annotations["k8s.oxide/bogus"] = "1" }},
		{explain.CCMNotRunning, "no ready pod", func(p *planning, _ *corev1.Service) {
			down := ccm()
			down.Status.ReadyReplicas = 0
			p.with(down)
		}},
		{"FloatingIPUnavailable", "the pool is empty. Name a pool", func(_ *planning, s *corev1.Service) {
			setReady(s, metav1.ConditionFalse, "FloatingIPUnavailable", "the pool is empty")
		}},
		{explain.TooLarge, "none of its pods is ready; pod shop/web: NodePool default", func(p *planning, s *corev1.Service) {
			setReady(s, metav1.ConditionFalse, "NoNodeForFloatingIP", "without a ready endpoint")
			s.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
			p.pending("web", "50")
		}},
		{"QuotaExceeded", "port taken; the CCM has asked for another node with pod shop/idle", func(p *planning, s *corev1.Service) {
			setReady(s, metav1.ConditionFalse, "NoNodeForFloatingIP", "port taken")
			p.shortFrom, p.pending("idle", "0").Labels["k8s.oxide/placeholder-port"] = 2, "tcp-443"
		}},
		{explain.TooLarge, "1 excluded from load balancers; none of its pods is ready", func(p *planning, s *corev1.Service) {
			setReady(s, metav1.ConditionFalse, "NoNodeForFloatingIP", "1 excluded from load balancers")
			p.pending("web", "50")
		}},
		{explain.NoEndpoints, "its selector matches no pod", func(_ *planning, s *corev1.Service) { serve(s) }},
		{explain.Serving, "198.18.0.2, served by node a", func(p *planning, s *corev1.Service) {
			serve(s)
			p.with(endpointsOf(s))
		}},
		{"AddressNotInternal", "keeps 198.18.0.2. Set", func(p *planning, s *corev1.Service) {
			serve(s)
			s.Annotations[awsInternal] = "true"
			p.with(endpointsOf(s), p.event(s, "oxide", "AddressNotInternal", "The Service keeps 198.18.0.2. Set it.", time.Minute))
		}},
		{explain.Serving, "served by node a", func(p *planning, s *corev1.Service) {
			serve(s)
			s.Annotations[awsInternal], s.Annotations[string(servicespec.Internal)] = "true", "false"
			p.with(endpointsOf(s), p.event(s, "oxide", "AddressNotInternal", "The Service keeps 198.18.0.2. Set it.", time.Minute))
		}},
		{explain.PartlyServed, "is served by node a, but the Secret web is missing", func(p *planning, s *corev1.Service) {
			serve(s)
			s.Status.Conditions[0].Message += ", but the Secret web is missing"
			p.with(endpointsOf(s))
		}},
		{"FirewallClosed", "no rule lets TCP/443 in. Add one.", func(p *planning, s *corev1.Service) {
			serve(s)
			p.with(endpointsOf(s), p.event(s, "oxide", "FirewallClosed", "No rule lets TCP/443 in. Add one.", time.Minute))
		}},
	} {
		t.Run(string(test.cause), func(t *testing.T) {
			p, s := newWorld(t).planning(), service("web")
			s.Spec.Selector = map[string]string{"app": "web"}
			test.given(p.with(s), s)
			test.check(p.store(), "svc/web")
		})
	}
}

func TestExplainTakesKubectlsWaysOfNamingAndNeedsNoLogin(t *testing.T) {
	p := newWorld(t).planning()
	p.pending("web", "1").Namespace = "team"
	w := p.store()
	t.Setenv("OXIDE_HOST", "")
	t.Setenv("OXIDE_TOKEN", "")
	kubeconfig := w.write("kubeconfig", "{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c, namespace: team}}], clusters: [{name: c, cluster: {server: 'https://127.0.0.1'}}]}")
	for _, line := range []string{"pod/web -n team", "-n team pods web", "Pod/web --kubeconfig " + kubeconfig} {
		w.run(strings.Fields("explain "+line)...).want(exitOK, "Pod team/web: AwaitsLaunch")
	}
	for _, line := range []string{"", "web", "pod/", "pod/team/web", "pod a b", "deployment/web"} {
		w.run(strings.Fields("explain "+line)...).want(exitUsage, "--help")
	}
	for _, line := range []string{"pod/web -n other", "svc/web", "node/web", "nodepool/web"} {
		w.run(strings.Fields("explain "+line)...).want(exitError, `"web" not found`)
	}
}

func TestWhatCannotBeWorkedOutIsNotGuessed(t *testing.T) {
	w := newWorld(t)
	p := w.planning()
	nominated, failed := p.pending("nominated", "1"), p.pending("failed", "1")
	w.add(p.with(w.event(nominated, "karpenter", "Nominated", "on a", time.Minute), w.event(failed, "karpenter", "FailedScheduling", "no luck", time.Minute)).objects...)
	w.run("status").want(exitOK, "Pod shop/nominated Karpenter's decision cannot be worked out: the provider has not published", "It last said: no luck")

	p = newWorld(t).planning()
	p.drifted("a")
	w = p.store()
	w.kube = interceptor.NewClient(w.kube, interceptor.Funcs{List: func(ctx context.Context, c client.WithWatch, list client.ObjectList, opts ...client.ListOption) error {
		if _, budgets := list.(*policyv1.PodDisruptionBudgetList); budgets {
			return errors.New("forbidden")
		}
		return c.List(ctx, list, opts...)
	}})
	w.run("explain", "node/a").want(exitOK, "Undetermined", "PodDisruptionBudgets: forbidden")
}

func TestCheckFailsWhileLaunchesAreHalted(t *testing.T) {
	p := newWorld(t).planning()
	p.halt(p.pending("web", "1"), time.Minute)
	w := p.store()
	w.run("check").want(exitCheckFailed, "FAIL launches launches are halted for pod shop/web", "They had a taint.")
	w.Clock.Step(time.Minute)
	if o := w.run("check"); !strings.Contains(o.stdout, "no launches are halted") {
		t.Errorf("got:\n%s", o.stdout)
	}
}
