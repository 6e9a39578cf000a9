package corepatch

import (
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/node/termination"
	"sigs.k8s.io/karpenter/pkg/controllers/node/termination/terminator"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/handover"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/kubetest"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/volumeset"
)

// drain runs Karpenter's own termination on a node that has the pods web and other.
type drain struct {
	*core
	*Handover
	claim      *karpv1.NodeClaim
	node       *corev1.Node
	events     *kubetest.Recorder
	queue      *terminator.Queue
	controller *termination.Controller
}

var (
	localWeb   = handover.Service{Namespace: "default", Name: "web", Pods: map[string]string{"app": "web"}}
	clusterWeb = handover.Service{Namespace: "default", Name: "web"}
)

func newDrain(t *testing.T, timeout time.Duration, reason karpv1.DisruptionReason, services ...handover.Service) *drain {
	c, claim, node := nodeWithFinalizers(t)
	// The fake client stamps deletions with the real time.
	c.Clock.SetTime(time.Now())
	d := &drain{core: c, claim: claim, node: node, events: &kubetest.Recorder{}}
	must(t, c.kube.DeleteAllOf(c.ctx, &corev1.Pod{}, client.InNamespace("default")))
	for _, app := range []string{"web", "other"} {
		must(t, c.kube.Create(c.ctx, &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: app, Labels: map[string]string{"app": app}}, Spec: corev1.PodSpec{NodeName: node.Name},
		}))
	}
	if reason != "" {
		claim.StatusConditions().SetTrueWithReason(karpv1.ConditionTypeDisruptionReason, string(reason), "")
		must(t, c.kube.Status().Update(c.ctx, claim))
	}
	d.serve(services...)
	must(t, c.kube.Delete(c.ctx, claim))
	must(t, c.kube.Delete(c.ctx, node))
	d.Handover = NewHandover(HandoverConfig{HandoverSettings: HandoverSettings{timeout}, Kube: c.kube, Recorder: d.events, Clock: c.Clock})
	kube := d.Client(c.kube)
	d.queue = terminator.NewQueue(c.Clock, kube, d.events)
	d.controller = termination.NewController(c.Clock, kube, d.CloudProvider(c.provider), terminator.NewTerminator(c.Clock, kube, d.queue, d.events), d.events)
	return d
}

func (d *drain) serve(services ...handover.Service) {
	must(d.t, d.kube.Get(d.ctx, client.ObjectKeyFromObject(d.node), d.node))
	metav1.SetMetaDataAnnotation(&d.node.ObjectMeta, handover.Annotation, handover.Services(services).Encode())
	must(d.t, d.kube.Update(d.ctx, d.node))
}

// wantAfter drains for a while, and then wants these to be left of the two pods and the running instance.
func (d *drain) wantAfter(period time.Duration, want string) {
	d.t.Helper()
	var pods corev1.PodList
	for range period / (5 * time.Second) {
		if d.kube.Get(d.ctx, client.ObjectKeyFromObject(d.node), d.node) == nil {
			_, err := d.controller.Reconcile(d.ctx, d.node)
			must(d.t, err)
		}
		must(d.t, d.kube.List(d.ctx, &pods))
		for i := range pods.Items {
			_, err := d.queue.Reconcile(d.ctx, &pods.Items[i])
			must(d.t, err)
		}
		d.Clock.Step(5 * time.Second)
	}
	got := ""
	for _, pod := range pods.Items {
		got += pod.Name + " "
	}
	if d.Rack.Requests().Of("instance_stop").Total() == 0 {
		got += "instance"
	}
	if got != want {
		d.t.Fatalf("%q is left, want %q", got, want)
	}
}

func TestADrainWaitsForTheAddressesToMove(t *testing.T) {
	d := newDrain(t, 5*time.Minute, karpv1.DisruptionReasonDrifted, clusterWeb)
	d.wantAfter(time.Minute, "other web instance")
	d.events.Want(t, handover.ReasonWaiting, "until another node can serve default/web")
	if waiting := d.waiting(); waiting != 1 {
		t.Errorf("%v nodes are waiting", waiting)
	}
	d.serve(localWeb)
	d.wantAfter(time.Minute, "web instance")
	d.serve()
	d.wantAfter(time.Minute, "")
	if d.waiting() != 0 || testutil.ToFloat64(d.timeouts) != 0 {
		t.Errorf("%v nodes are waiting, and %v have timed out", d.waiting(), testutil.ToFloat64(d.timeouts))
	}
}

// Were all of them kept, none would start elsewhere, and the address would never have a node to go to.
func TestALocalServiceKeepsOneReadyPod(t *testing.T) {
	d := newDrain(t, 5*time.Minute, karpv1.DisruptionReasonDrifted, localWeb)
	for _, name := range []string{"web-2", "web-3"} {
		must(t, d.kube.Create(d.ctx, &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, Labels: localWeb.Pods}, Spec: corev1.PodSpec{NodeName: d.node.Name},
			Status: corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}},
		}))
	}
	d.wantAfter(time.Minute, "web-2 instance")
}

func TestANodeWithVolumesDoesNotWaitForItsOwnReplacement(t *testing.T) {
	d := newDrain(t, 5*time.Minute, karpv1.DisruptionReasonDrifted, localWeb)
	must(t, d.kube.Get(d.ctx, client.ObjectKeyFromObject(d.claim), d.claim))
	volumeset.RecordAttachment(d.claim, volumeset.Attachment{Disks: []string{"id"}})
	must(t, d.kube.Update(d.ctx, d.claim))
	d.wantAfter(time.Minute, "")
}

func TestAnEmptyNodeThatServesIsNotStopped(t *testing.T) {
	d := newDrain(t, 5*time.Minute, karpv1.DisruptionReasonEmpty, clusterWeb)
	must(t, d.kube.DeleteAllOf(d.ctx, &corev1.Pod{}, client.InNamespace("default")))
	d.wantAfter(time.Minute, "instance")
	d.serve()
	d.wantAfter(time.Minute, "")
}

// That is also what happens when the cloud controller manager has died.
func TestTheWaitForAHandoverEnds(t *testing.T) {
	d := newDrain(t, 2*time.Minute, karpv1.DisruptionReasonUnderutilized, localWeb)
	d.wantAfter(110*time.Second, "web instance")
	d.wantAfter(time.Minute, "")
	d.events.Want(t, handover.ReasonTimedOut, "still serves default/web")
	if timeouts := testutil.ToFloat64(d.timeouts); timeouts != 1 {
		t.Errorf("%v timeouts", timeouts)
	}
}

func TestTheTerminationGracePeriodCutsAHandoverShort(t *testing.T) {
	d := newDrain(t, time.Hour, karpv1.DisruptionReasonDrifted, localWeb)
	must(t, d.kube.Get(d.ctx, client.ObjectKeyFromObject(d.claim), d.claim))
	d.claim.Annotations[karpv1.NodeClaimTerminationTimestampAnnotationKey] = d.Clock.Now().Add(time.Minute).Format(time.RFC3339)
	must(t, d.kube.Update(d.ctx, d.claim))
	d.wantAfter(50*time.Second, "web instance")
	d.wantAfter(time.Minute, "")
}

func TestOnlyDriftAndConsolidationWaitForAHandover(t *testing.T) {
	t.Run("Karpenter alone", func(t *testing.T) {
		newDrain(t, 0, karpv1.DisruptionReasonDrifted, clusterWeb).wantAfter(time.Minute, "")
	})
	t.Run("repair", func(t *testing.T) {
		newDrain(t, time.Hour, karpv1.DisruptionReasonUnhealthy, clusterWeb).wantAfter(time.Minute, "")
	})
	t.Run("a deletion by hand", func(t *testing.T) { newDrain(t, time.Hour, "", clusterWeb).wantAfter(time.Minute, "") })
	t.Run("a node that is down", func(t *testing.T) {
		d := newDrain(t, time.Hour, karpv1.DisruptionReasonDrifted, clusterWeb)
		must(t, d.kube.Get(d.ctx, client.ObjectKeyFromObject(d.node), d.node))
		d.node.Status.Conditions[0].Status = corev1.ConditionUnknown
		must(t, d.kube.Status().Update(d.ctx, d.node))
		d.wantAfter(time.Minute, "")
	})
}
