package corepatch

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeclaim/expiration"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeclaim/garbagecollection"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeclaim/reboot"
	static "sigs.k8s.io/karpenter/pkg/controllers/static/deprovisioning"
	"sigs.k8s.io/karpenter/pkg/operator/injection"
)

// Cause is why Karpenter deletes a NodeClaim.
type Cause string

// The causes, in words for an Event.
const (
	CauseDisruption   Cause = "drift or consolidation"
	CauseExpiry       Cause = "expiry"
	CauseScaleDown    Cause = "scale-down"
	CauseInstanceGone Cause = "garbage collection"
	CauseNeverJoined  Cause = "the registration timeout"
	// CauseNodeDeleted must be approved: somebody has already deleted the Node, and the claim only follows.
	CauseNodeDeleted Cause = "the deletion of its Node"
	// CauseRepair also stands for a controller that we do not know, because it is the most careful with data.
	CauseRepair Cause = "repair"
)

// ErrHeld is an Approver's refusal.
var ErrHeld = errors.New("the node is held")

// Approver is asked just before Karpenter deletes the claim of an instance. Any error stops the deletion.
type Approver func(ctx context.Context, claim *karpv1.NodeClaim, cause Cause) error

// ApproveDeletions returns a client that asks before Karpenter deletes a node by itself.
//
// Karpenter's annotations hold only some of its ways to delete a node. These heed none: expiry
// (pkg/controllers/nodeclaim/expiration), the scale-down of a static NodePool (static/deprovisioning), a reboot that
// failed (nodeclaim/reboot), and --legacy-node-repair. Nor does a command that has been decided look again while it
// waits for its replacement (disruption/queue.go). All of them delete through the client, and say who they are.
func ApproveDeletions(kube client.Client, approve Approver) client.Client {
	return deletionApprover{Client: kube, approve: approve}
}

type deletionApprover struct {
	client.Client
	approve Approver
}

var (
	disruptionQueue  = new(disruption.Queue).Name()
	rebootController = new(reboot.Controller).Name()

	causes = map[string]Cause{
		new(expiration.Controller).Name():        CauseExpiry,
		new(static.Controller).Name():            CauseScaleDown,
		new(garbagecollection.Controller).Name(): CauseInstanceGone,
	}
)

func (a deletionApprover) Delete(ctx context.Context, object client.Object, opts ...client.DeleteOption) error {
	if _, isClaim := object.(*karpv1.NodeClaim); !isClaim {
		return a.Client.Delete(ctx, object, opts...)
	}
	// A command's copy of the claim is as old as the command.
	claim := &karpv1.NodeClaim{}
	if err := a.Get(ctx, client.ObjectKeyFromObject(object), claim); err != nil {
		return err
	}
	if claim.Status.ProviderID == "" && claim.Status.NodeName == "" || !claim.DeletionTimestamp.IsZero() {
		return a.Client.Delete(ctx, object, opts...)
	}
	node := &corev1.Node{}
	if claim.Status.NodeName != "" {
		if err := a.Get(ctx, client.ObjectKey{Name: claim.Status.NodeName}, node); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	caller := injection.GetControllerName(ctx)
	if err := a.approve(ctx, claim, causeOf(caller, claim, node)); errors.Is(err, ErrHeld) {
		return a.callOff(ctx, caller, claim, err)
	} else if err != nil {
		return fmt.Errorf("finding out whether the node may be deleted: %w", err)
	}
	return a.Client.Delete(ctx, object, opts...)
}

func causeOf(caller string, claim *karpv1.NodeClaim, node *corev1.Node) Cause {
	if claim.Status.NodeName == "" {
		return CauseNeverJoined
	}
	// Node termination is the one controller that does not say who it is.
	if !node.DeletionTimestamp.IsZero() {
		return CauseNodeDeleted
	}
	if cause, known := causes[caller]; known {
		return cause
	}
	reason := claim.DeepCopy().StatusConditions().Get(karpv1.ConditionTypeDisruptionReason)
	if caller == disruptionQueue && (reason == nil || reason.Reason != string(karpv1.DisruptionReasonUnhealthy)) {
		return CauseDisruption
	}
	return CauseRepair
}

// callOff undoes what the caller did in expectation of the deletion, and makes it give up if it can.
func (a deletionApprover) callOff(ctx context.Context, caller string, claim *karpv1.NodeClaim, refusal error) error {
	// Repair has just set the drain's deadline. If it stayed, a drain weeks later would ignore every PodDisruptionBudget.
	if _, set := claim.Annotations[karpv1.NodeClaimTerminationTimestampAnnotationKey]; set {
		patch := client.MergeFrom(claim.DeepCopy())
		delete(claim.Annotations, karpv1.NodeClaimTerminationTimestampAnnotationKey)
		if err := a.Patch(ctx, claim, patch); err != nil {
			return errors.Join(refusal, err)
		}
	}
	switch caller {
	case disruptionQueue:
		// The queue then takes its taint off at once, and does not retry for ten minutes.
		return disruption.NewUnrecoverableError(refusal)
	case rebootController:
		// A reboot past its deadline would retry the deletion for good, even after the node has come back.
		patch := client.MergeFromWithOptions(claim.DeepCopy(), client.MergeFromWithOptimisticLock{})
		claim.StatusConditions().SetFalse(karpv1.ConditionTypeRebooting, karpv1.RebootReasonFailed, refusal.Error())
		return errors.Join(refusal, a.Status().Patch(ctx, claim, patch))
	}
	return refusal
}
