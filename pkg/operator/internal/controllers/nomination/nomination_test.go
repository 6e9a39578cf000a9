package nomination

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/kubetest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/nominated"
)

var notReady = corev1.Taint{Key: corev1.TaintNodeNotReady, Effect: corev1.TaintEffectNoSchedule}

// world has a new node of 8 vCPUs. The pod "large" is nominated for it, and "small" for another.
type world struct {
	t            *testing.T
	clock        *clocktesting.FakeClock
	events       *kubetest.Recorder
	claim        *karpv1.NodeClaim
	node         *corev1.Node
	large, small *corev1.Pod
	others       []client.Object
	nominations  map[string]string
	timeout      time.Duration
	// refusal, if set, answers every patch of a pod.
	refusal error

	kube       client.Client
	controller *Controller
}

func pendingPod(name, cpus string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name, UID: types.UID(name)},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{
			Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpus)}},
		}}},
		Status: corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable}}},
	}
}

// register does what Karpenter does with the nominator's answer, in a world that prepare may have changed.
func register(t *testing.T, prepare func(*world)) *world {
	w := &world{
		t: t, clock: clocktesting.NewFakeClock(time.Now().Truncate(time.Second)), events: &kubetest.Recorder{}, timeout: defaultTimeout,
		claim: &karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{Name: "ours", UID: "uid"}},
		node: &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: "node", OwnerReferences: []metav1.OwnerReference{{Kind: "NodeClaim", Name: "ours"}}},
			Status:     corev1.NodeStatus{Allocatable: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("8"), corev1.ResourcePods: resource.MustParse("110")}},
		},
		large: pendingPod("large", "7"), small: pendingPod("small", "2"), nominations: map[string]string{"large": "ours", "small": "other"},
	}
	if prepare != nil {
		prepare(w)
	}
	w.kube = interceptor.NewClient(kubetest.NewClient(append(w.others, w.claim, w.large, w.small)...), interceptor.Funcs{
		Patch: func(ctx context.Context, kube client.WithWatch, object client.Object, patch client.Patch, opts ...client.PatchOption) error {
			if _, isPod := object.(*corev1.Pod); isPod && w.refusal != nil {
				return w.refusal
			}
			return kube.Patch(ctx, object, patch, opts...)
		},
	})
	w.restart()
	if nominator := w.controller.nominator; nominator.Matters(t.Context()) {
		if taint := nominator.TaintFor(t.Context(), w.node); taint != nil {
			w.node.Spec.Taints = append(w.node.Spec.Taints, *taint)
		}
	}
	w.must(w.kube.Create(t.Context(), w.node))
	return w
}

func (w *world) restart() {
	w.controller = NewController(NewNominator(Config{
		Settings: Settings{Timeout: w.timeout}, Kube: w.kube, Recorder: w.events, Clock: w.clock,
		ClaimOf: func(pod client.ObjectKey) string { return w.nominations[pod.Name] },
	}))
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) isTainted() bool { return slices.ContainsFunc(w.node.Spec.Taints, nominated.IsTaint) }

// taintedAfter lets time pass and reconciles.
func (w *world) taintedAfter(d time.Duration) bool {
	w.t.Helper()
	w.clock.Step(d)
	result, err := w.controller.Reconcile(w.t.Context(), w.node)
	w.must(err)
	for _, object := range []client.Object{w.node, w.large, w.small} {
		w.must(client.IgnoreNotFound(w.kube.Get(w.t.Context(), client.ObjectKeyFromObject(object), object)))
	}
	if w.isTainted() && result.RequeueAfter == 0 {
		w.t.Error("the taint stays, and the Node will not be looked at again")
	}
	return w.isTainted()
}

func (w *world) wantOutcome(want outcome) {
	w.t.Helper()
	for _, result := range allOutcomes {
		if count := testutil.ToFloat64(w.controller.nominator.outcomes.WithLabelValues(string(result))); count > 1 || (count == 1) != (result == want) {
			w.t.Errorf("%s is counted %v times, and the outcome should be %s", result, count, want)
		}
	}
}

func daemonSet(tolerations ...corev1.Toleration) *appsv1.DaemonSet {
	d := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "agent"}}
	d.Spec.Template.Spec.Tolerations = tolerations
	return d
}

func TestWhichNodesAreKeptForTheirPods(t *testing.T) {
	exists := func(key string) corev1.Toleration {
		return corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists}
	}
	urgent := func(cpus string) *corev1.Pod {
		pod := pendingPod("urgent", cpus)
		pod.Spec.Priority = new(int32(1))
		return pod
	}
	for name, test := range map[string]struct {
		prepare func(*world)
		want    bool
		event   string
	}{
		"a smaller pod waits for another node": {want: true},
		"it is turned off":                     {prepare: func(w *world) { w.timeout = 0 }},
		"the pods are alike":                   {prepare: func(w *world) { w.small = pendingPod("small", "7000m") }},
		"both are for this node":               {prepare: func(w *world) { w.nominations["small"] = "ours" }},
		"neither is":                           {prepare: func(w *world) { w.nominations["large"] = "other" }},
		"the other will get no node":           {prepare: func(w *world) { delete(w.nominations, "small") }},
		"the other is too large":               {prepare: func(w *world) { w.small = pendingPod("small", "9") }},
		"the other selects other nodes":        {prepare: func(w *world) { w.small.Spec.NodeSelector = map[string]string{"team": "a"} }},
		"the node is dedicated": {prepare: func(w *world) {
			w.claim.Spec.Taints = []corev1.Taint{{Key: "team", Effect: corev1.TaintEffectNoSchedule}}
		}},
		"the pod needs a device that a DaemonSet will announce": {prepare: func(w *world) {
			w.large.Spec.Containers[0].Resources.Requests["example.com/device"] = resource.MustParse("1")
		}},
		"the pod needs a label that one will set": {prepare: func(w *world) { w.large.Spec.NodeSelector = map[string]string{"feature": "a"} }},
		"the pod needs a volume": {prepare: func(w *world) {
			w.large.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{}}}}
		}},
		"the pod's spread overlooks tainted nodes": {prepare: func(w *world) {
			w.large.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{WhenUnsatisfiable: corev1.DoNotSchedule, NodeTaintsPolicy: new(corev1.NodeInclusionPolicyHonor)}}
		}},
		"one controller has made both": {want: true, prepare: func(w *world) {
			owner := []metav1.OwnerReference{{UID: "workflow", Controller: new(true)}}
			w.large.OwnerReferences, w.small.OwnerReferences = owner, owner
		}},
		"the other has a higher priority":   {prepare: func(w *world) { w.small.Spec.Priority = new(int32(1)) }},
		"the other has a lower one":         {want: true, prepare: func(w *world) { w.small.Spec.Priority = new(int32(-1)) }},
		"an urgent pod will get no node":    {prepare: func(w *world) { w.others = []client.Object{urgent("1")} }},
		"an urgent pod could not use this":  {want: true, prepare: func(w *world) { w.others = []client.Object{urgent("9")} }},
		"a DaemonSet waits for ready nodes": {want: true, prepare: func(w *world) { w.others = []client.Object{daemonSet()} }},
		"a CNI tolerates everything":        {want: true, prepare: func(w *world) { w.others = []client.Object{daemonSet(exists(""))} }},
		"a CNI has followed the advice": {want: true, prepare: func(w *world) {
			w.others = []client.Object{daemonSet(exists(notReady.Key), exists(nominated.TaintKey))}
		}},
		"a CNI tolerates only an unready one": {event: "DaemonSet kube-system/agent", prepare: func(w *world) { w.others = []client.Object{daemonSet(exists(notReady.Key))} }},
		"an agent tolerates only its own taint": {event: "DaemonSet kube-system/agent", prepare: func(w *world) {
			w.claim.Spec.StartupTaints, w.others = []corev1.Taint{{Key: "agent", Effect: corev1.TaintEffectNoExecute}}, []client.Object{daemonSet(exists("agent"))}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			w := register(t, test.prepare)
			if w.isTainted() != test.want {
				t.Errorf("the taints are %v", w.node.Spec.Taints)
			}
			if test.event != "" {
				w.events.Want(t, "NominationsNotKept", test.event)
			}
		})
	}
}

func TestOnlyNominatedPodsAreLetOnUntilTheyAreBound(t *testing.T) {
	own := corev1.Toleration{Key: "own", Operator: corev1.TolerationOpExists}
	w := register(t, func(w *world) { w.large.Spec.Tolerations = []corev1.Toleration{own} })
	if !w.taintedAfter(0) || !w.taintedAfter(time.Second) {
		t.Fatal("the node was opened before its pod was bound")
	}
	if got := w.large.Spec.Tolerations; len(got) != 2 || got[0] != own || scheduling.Taints(w.node.Spec.Taints).ToleratesPod(w.large) != nil {
		t.Errorf("the nominated pod tolerates %v", got)
	}
	if (scheduling.Taints{nominated.Taint("another")}).ToleratesPod(w.large) == nil || len(w.small.Spec.Tolerations) > 0 {
		t.Error("a pod is let onto a node that is not its own")
	}
	w.large.Spec.NodeName = w.node.Name
	w.must(w.kube.Update(t.Context(), w.large))
	if w.taintedAfter(bindingInterval) {
		t.Error("the taint stays")
	}
	w.wantOutcome(bound)
}

func TestTheTimeoutCountsFromWhenTheNodeIsReady(t *testing.T) {
	w := register(t, func(w *world) { w.node.Spec.Taints = []corev1.Taint{notReady} })
	if !w.taintedAfter(0) || !w.taintedAfter(30*time.Second) {
		t.Fatal("a node that is still starting was opened")
	}
	w.node.Spec.Taints = w.node.Spec.Taints[1:]
	w.must(w.kube.Update(t.Context(), w.node))
	if !w.taintedAfter(0) || !w.taintedAfter(defaultTimeout-time.Second) || w.taintedAfter(time.Second) {
		t.Errorf("the node was not opened after just %s", defaultTimeout)
	}
	w.wantOutcome(timedOut)
}

func TestTheTaintNeverStays(t *testing.T) {
	for name, test := range map[string]struct {
		happen func(*world)
		want   outcome
	}{
		"the node does not become ready": {func(w *world) { w.clock.Step(maxTaintAge) }, timedOut},
		"the pod is deleted":             {func(w *world) { w.must(w.kube.Delete(t.Context(), w.large)) }, bound},
		"the other pod is deleted":       {func(w *world) { w.must(w.kube.Delete(t.Context(), w.small)) }, bound},
		"the claim is deleted":           {func(w *world) { w.must(w.kube.Delete(t.Context(), w.claim)) }, bound},
		"a restart forgets the plan":     {func(w *world) { clear(w.nominations); w.restart() }, bound},
		"it is turned off":               {func(w *world) { w.timeout = 0; w.restart() }, timedOut},
		"a policy forbids the patch":     {func(w *world) { w.refusal = errors.New("denied by policy") }, refused},
		"an urgent pod arrives": {func(w *world) {
			w.small.Spec.Priority = new(int32(1))
			w.must(w.kube.Update(t.Context(), w.small))
		}, outranked},
	} {
		t.Run(name, func(t *testing.T) {
			w := register(t, func(w *world) { w.node.Spec.Taints = []corev1.Taint{notReady} })
			if test.happen(w); !w.isTainted() || w.taintedAfter(time.Second) || !slices.Equal(w.node.Spec.Taints, []corev1.Taint{notReady}) {
				t.Errorf("the taints are %v", w.node.Spec.Taints)
			}
			if w.wantOutcome(test.want); test.want == refused {
				w.events.Want(t, "NominationsNotKept", "denied by policy")
			}
		})
	}
}
