package corepatch

import (
	"context"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/controllers/node/termination"
	"sigs.k8s.io/karpenter/pkg/controllers/node/termination/terminator"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeclaim/expiration"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeclaim/reboot"
	static "sigs.k8s.io/karpenter/pkg/controllers/static/deprovisioning"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/conditions"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/kubetest"
)

func nodeWithFinalizers(t *testing.T) (*core, *karpv1.NodeClaim, *corev1.Node) {
	c := newCore(t, 64, false)
	claim, node := c.addNode("4-16", "1")
	claim.Finalizers, node.Finalizers = []string{karpv1.TerminationFinalizer}, []string{karpv1.TerminationFinalizer}
	must(t, c.kube.Update(c.ctx, claim))
	must(t, c.kube.Update(c.ctx, node))
	return c, claim, node
}

// veto sets both annotations that Karpenter heeds.
func (c *core) veto(node *corev1.Node) {
	node.Annotations = map[string]string{karpv1.DoNotDisruptAnnotationKey: "true", karpv1.DoNotRepairAnnotationKey: "true"}
	must(c.t, c.kube.Update(c.ctx, node))
	c.later(time.Hour)
}

func TestAHeldNodeSurvivesEachDeletionThatIgnoresAnnotations(t *testing.T) {
	events := &kubetest.Recorder{}
	for name, tc := range map[string]struct {
		cause Cause
		run   func(c *core, kube client.Client, claim *karpv1.NodeClaim, node *corev1.Node)
	}{
		"expiry": {CauseExpiry, func(c *core, kube client.Client, claim *karpv1.NodeClaim, node *corev1.Node) {
			c.veto(node)
			claim.Spec.ExpireAfter = karpv1.MustParseNillableDuration("1m")
			_, _ = expiration.NewController(c.Clock, kube, c.provider).Reconcile(c.ctx, claim)
		}},
		"static scale-down": {CauseScaleDown, func(c *core, kube client.Client, _ *karpv1.NodeClaim, node *corev1.Node) {
			c.veto(node)
			c.pool.Spec.Replicas = new(int64(0))
			_, _ = static.NewController(kube, c.cluster, c.provider, c.Clock, events).Reconcile(c.ctx, c.pool)
		}},
		"a reboot that failed": {CauseRepair, func(c *core, kube client.Client, claim *karpv1.NodeClaim, node *corev1.Node) {
			c.veto(node)
			must(t, c.Rack.PowerOff(c.Rack.State().Instances[0].ID))
			claim.Annotations[karpv1.RebootTerminationGracePeriodAnnotationKey] = "0s"
			must(t, c.kube.Update(c.ctx, claim))
			claim.StatusConditions().SetTrueWithReason(karpv1.ConditionTypeRebooting, karpv1.RebootReasonRequested, "")
			must(t, c.kube.Status().Update(c.ctx, claim))
			drainer := terminator.NewTerminator(c.Clock, kube, terminator.NewQueue(c.Clock, kube, events), events)
			_, _ = reboot.NewController(c.Clock, kube, c.provider, drainer, events).Reconcile(c.ctx, claim)
		}},
		"a command that was decided": {CauseDisruption, func(c *core, kube client.Client, claim *karpv1.NodeClaim, node *corev1.Node) {
			must(t, c.kube.DeleteAllOf(c.ctx, &corev1.Pod{}, client.InNamespace("default")))
			claim.StatusConditions().SetTrue(karpv1.ConditionTypeDrifted)
			must(t, c.kube.Status().Update(c.ctx, claim))
			command := c.decide(c.kube)[0]
			command.Method = disruption.NewDrift(kube, c.cluster, c.provisioner(kube), events, c.Clock)
			c.veto(node)
			command.CreationTimestamp = c.Clock.Now()
			queue := disruption.NewQueue(kube, events, c.cluster, c.Clock, c.provisioner(kube))
			must(t, queue.StartCommand(c.ctx, &command))
			_, _ = queue.Reconcile(c.ctx, claim)
			if !queue.IsEmpty() {
				t.Error("the queue would try the command again")
			}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			survives := func(patched bool) bool {
				c, claim, node := nodeWithFinalizers(t)
				var kube client.Client = c.kube
				if patched {
					kube = ApproveDeletions(kube, func(_ context.Context, _ *karpv1.NodeClaim, cause Cause) error {
						if cause != tc.cause {
							t.Errorf("the cause is %q, want %q", cause, tc.cause)
						}
						return ErrHeld
					})
				}
				tc.run(c, kube, claim, node)
				after := &karpv1.NodeClaim{}
				must(t, c.kube.Get(c.ctx, client.ObjectKeyFromObject(claim), after))
				if deadline := after.Annotations[karpv1.NodeClaimTerminationTimestampAnnotationKey]; patched && (deadline != "" || conditions.IsTrue(after, karpv1.ConditionTypeRebooting)) {
					t.Errorf("the deletion was not called off: %+v", after)
				}
				return after.DeletionTimestamp.IsZero()
			}
			wantPatchToMatter(t, survives(false), survives(true))
		})
	}
}

func TestTheClaimOfADeletedNodeIsToldFromKarpentersOwnDeletions(t *testing.T) {
	c, claim, node := nodeWithFinalizers(t)
	must(t, c.kube.Delete(c.ctx, node))
	must(t, c.kube.Get(c.ctx, client.ObjectKeyFromObject(node), node))
	events := &kubetest.Recorder{}
	kube := ApproveDeletions(c.kube, func(_ context.Context, _ *karpv1.NodeClaim, cause Cause) error {
		if cause != CauseNodeDeleted {
			return ErrHeld
		}
		return nil
	})
	drainer := terminator.NewTerminator(c.Clock, kube, terminator.NewQueue(c.Clock, kube, events), events)
	_, err := termination.NewController(c.Clock, kube, c.provider, drainer, events).Reconcile(c.ctx, node)
	must(t, c.kube.Get(c.ctx, client.ObjectKeyFromObject(claim), claim))
	if claim.DeletionTimestamp.IsZero() {
		t.Errorf("the claim was not deleted: %v", err)
	}
}
