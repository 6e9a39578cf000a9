package explain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/dryrun"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/output"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/pausing"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/conditions"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/handover"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/hold"
)

// The causes of a node, beside the reasons of holds.
const (
	NotManaged          Cause = "NotManaged"
	NodeDown            Cause = "NodeDown"
	BeingReplaced       Cause = "BeingReplaced"
	DoNotDisrupt        Cause = "DoNotDisrupt"
	PodDisruptionBudget Cause = "PodDisruptionBudget"
	NotDisruptable      Cause = "NotDisruptable"
	DisruptionBudget    Cause = "DisruptionBudget"
	AwaitsTurn          Cause = "AwaitsTurn"
	NextToGo            Cause = "NextToGo"
	UpToDate            Cause = "UpToDate"
	RollBlocked         Cause = "RollBlocked"
	WaitingForHandover  Cause = handover.ReasonWaiting
)

// Nodes explains why nodes are not replaced or removed.
type Nodes struct {
	*Facts
	pods      *Pods
	disrupter func() (*dryrun.Disrupter, error)
}

func disrupterOf(ctx context.Context, round func() (*round, error)) func() (*dryrun.Disrupter, error) {
	return sync.OnceValues(func() (*dryrun.Disrupter, error) {
		r, err := round()
		if err != nil {
			return nil, err
		}
		return r.Disrupter(ctx)
	})
}

// Explain explains the Node or, before it has joined, the NodeClaim with a name.
func (n Nodes) Explain(ctx context.Context, name string) (e Explanation, found bool) {
	e = Explanation{Kind: "Node", Name: name}
	if i := slices.IndexFunc(n.NodeClaims, func(c karpv1.NodeClaim) bool { return c.Status.NodeName == name || c.Name == name }); i >= 0 {
		e.Reason = n.reason(ctx, &n.NodeClaims[i], true)
		return e, true
	}
	e.Reason = because(NotManaged, "it has no NodeClaim of this provider, so Karpenter never replaces or removes it")
	return e, slices.ContainsFunc(n.Nodes, func(node corev1.Node) bool { return node.Name == name })
}

// reason makes only the cheap checks unless simulate is set.
func (n Nodes) reason(ctx context.Context, claim *karpv1.NodeClaim, simulate bool) Reason {
	if reason, down := n.ProviderDown(); down {
		return reason
	}
	if claim.DeletionTimestamp != nil {
		return n.draining(ctx, claim)
	}
	if reason, kept := n.kept(claim); kept {
		return reason
	}
	if reason, waits := n.Claim(claim); waits {
		return reason
	}
	if conditions.IsTrue(claim, karpv1.ConditionTypeDisruptionReason) {
		return n.replacing(claim)
	}
	if i := slices.IndexFunc(n.Nodes, func(node corev1.Node) bool { return node.Name == claim.Status.NodeName }); i < 0 || !conditions.IsReady(&n.Nodes[i]) {
		if warning, found := n.recentWarning(claim.UID); found {
			return warning.after("it is not Ready: ")
		}
		return because(NodeDown, "it is not Ready, and nothing holds it").
			fix("Healing acts once the rack shows its instance as stopped or failed, and repair once it has been unready for long. To replace it now, delete the NodeClaim %s.", claim.Name)
	}
	reason, err := n.byKarpenter(ctx, claim, simulate)
	if err != nil {
		return undetermined(err)
	}
	return reason
}

// kept finds the provider's own reasons. It enforces them by the annotation do-not-disrupt, so they come before Karpenter's.
func (n Nodes) kept(claim *karpv1.NodeClaim) (Reason, bool) {
	if pause := pausing.StateOf(n.StoredPause, n.Now); pause.Active && claim.Status.NodeName != "" {
		return because(Cause(hold.Paused), "deletions are %s", pause).fix("To end the pause early, run `kubectl oxide resume`."), true
	}
	h, held := hold.Of(claim)
	if h.Until.IsZero() {
		return told(Cause(h.Reason), h.Message).after("it is held: "), held
	}
	return told(Cause(h.Reason), h.Message).after("it is held until %s: ", output.When(h.Until, n.Now)), held
}

func (n Nodes) draining(ctx context.Context, claim *karpv1.NodeClaim) Reason {
	if reason, waits := n.handingOver(claim); waits {
		return reason
	}
	disrupter, err := n.disrupter()
	if err != nil || claim.Status.NodeName == "" || conditions.IsTrue(claim, karpv1.ConditionTypeDrained) {
		return n.beingRemoved(claim)
	}
	blockers, _ := disrupter.Blockers(ctx, claim.Status.NodeName) // The pods have been read.
	reason, blocked := blockedBy(blockers)
	if !blocked {
		return n.beingRemoved(claim)
	}
	if deadline := claim.Annotations[karpv1.NodeClaimTerminationTimestampAnnotationKey]; deadline != "" {
		reason.Fix += " Otherwise the drain is forced at " + deadline + "."
	}
	return reason.after("it is being drained, but ")
}

// handingOver goes by the provider's Events, as only the provider knows its --handover-timeout.
func (n Nodes) handingOver(claim *karpv1.NodeClaim) (Reason, bool) {
	serves := slices.ContainsFunc(n.Nodes, func(node corev1.Node) bool { return node.Name == claim.Status.NodeName && len(handover.Of(&node)) > 0 })
	last := slices.IndexFunc(n.Events, func(event corev1.Event) bool {
		return event.InvolvedObject.UID == claim.UID && (event.Reason == handover.ReasonWaiting || event.Reason == handover.ReasonTimedOut)
	})
	if !serves || last < 0 || n.Events[last].Reason != handover.ReasonWaiting {
		return Reason{}, false
	}
	return because(WaitingForHandover, "%s", n.Events[last].Message).fix("Explain those Services, to see what another node lacks."), true
}

func blockedBy(blockers dryrun.Blockers) (Reason, bool) {
	switch {
	case blockers.Pod != nil:
		return because(DoNotDisrupt, "pod %s has the annotation %s", cluster.Name(blockers.Pod), karpv1.DoNotDisruptAnnotationKey).
			fix("Wait for the pod to end, or remove the annotation."), true
	case len(blockers.Budgets) == 1:
		return because(PodDisruptionBudget, "PodDisruptionBudget %s allows no eviction", blockers.Budgets[0]).
			fix("Add replicas, get the unready ones ready, or loosen the budget."), true
	case len(blockers.Budgets) > 1:
		return because(PodDisruptionBudget, "one of its pods is under several PodDisruptionBudgets, which no eviction supports: %v", blockers.Budgets).
			fix("Let only one select the pod."), true
	}
	return Reason{}, false
}

func (n Nodes) replacing(claim *karpv1.NodeClaim) Reason {
	if reason, moves := n.Volumes.successor(claim); moves {
		return reason
	}
	chosen := claim.DeepCopy().StatusConditions().Get(karpv1.ConditionTypeDisruptionReason)
	for i := range n.NodeClaims {
		other := &n.NodeClaims[i]
		reason, waits := n.Claim(other)
		stuck := waits && slices.Contains([]Cause{LaunchFailed, NotJoining, NotInitialized}, reason.Cause)
		if stuck && other.Labels[karpv1.NodePoolLabelKey] == claim.Labels[karpv1.NodePoolLabelKey] && !other.CreationTimestamp.Before(&chosen.LastTransitionTime) {
			return reason.after("it waits for its replacement, NodeClaim %s: ", other.Name)
		}
	}
	return because(BeingReplaced, "Karpenter chose it %s ago (%s), and drains it once any replacement is ready", n.age(chosen.LastTransitionTime.Time), chosen.Reason)
}

func (n Nodes) byKarpenter(ctx context.Context, claim *karpv1.NodeClaim, simulate bool) (Reason, error) {
	disrupter, err := n.disrupter()
	if err != nil {
		return Reason{}, err
	}
	candidacy, err := disrupter.Candidacy(ctx, claim)
	if err != nil {
		return Reason{}, err
	}
	pool := slices.IndexFunc(n.AllNodePools, func(pool *karpv1.NodePool) bool { return pool.Name == claim.Labels[karpv1.NodePoolLabelKey] })
	if pool < 0 {
		return because(NotDisruptable, "its NodePool does not exist"), nil
	}
	d := disruptionOf{n, claim, n.AllNodePools[pool]}
	if reason, stays := d.uncandidate(candidacy); stays || !simulate {
		return cmp.Or(reason, because(AwaitsTurn, "it waits for its turn")).after("%s", d.state()), nil
	}
	outcome, err := disrupter.Outcome(ctx, candidacy)
	if fault, faulty := poolFault(n.Facts, d.pool); faulty && errors.Is(err, provisioning.ErrNodePoolsNotFound) {
		return fault.after("%sNodePool %s: ", d.state(), d.pool.Name), nil
	}
	return d.outcome(ctx, outcome).after("%s", d.state()), err
}

// disruptionOf puts into words what Karpenter makes of one working node.
type disruptionOf struct {
	nodes Nodes
	claim *karpv1.NodeClaim
	pool  *karpv1.NodePool
}

func (d disruptionOf) drifted() bool { return conditions.IsTrue(d.claim, karpv1.ConditionTypeDrifted) }

func (d disruptionOf) state() string {
	if d.drifted() {
		return fmt.Sprintf("it has drifted (%s); ", d.claim.DeepCopy().StatusConditions().Get(karpv1.ConditionTypeDrifted).Reason)
	}
	return "it is up to date; "
}

// uncandidate finds the reasons for which Karpenter does not even simulate the node's removal.
func (d disruptionOf) uncandidate(c dryrun.Candidacy) (Reason, bool) {
	if reason, blocked := blockedBy(c.Blockers); blocked {
		return reason, true
	}
	switch fault, faulty := poolFault(d.nodes.Facts, d.pool); {
	case strings.Contains(c.Refusal, karpv1.DoNotDisruptAnnotationKey):
		return because(DoNotDisrupt, "it has the annotation %s", karpv1.DoNotDisruptAnnotationKey).fix("Remove the annotation from the Node and from the NodeClaim."), true
	case c.Refusal != "" && faulty:
		return fault.after("NodePool %s: ", d.pool.Name), true
	case c.Refusal != "":
		return because(NotDisruptable, "%s", clause(c.Refusal)), true
	case c.Reason == "" && c.Objection != "":
		return because(UpToDate, "%s", clause(c.Objection)), true
	case c.Reason == "" && d.pool.Spec.Replicas != nil:
		return because(UpToDate, "a static NodePool's nodes are not consolidated"), true
	case c.Reason == "":
		return because(UpToDate, "it is considered for consolidation once its pods have not changed for %s", d.pool.Spec.Disruption.ConsolidateAfter.Duration), true
	case c.Allowed > 0:
		return Reason{}, false
	case c.Leaving > 0:
		return because(AwaitsTurn, "it waits for its turn, as the NodePool's budgets are used by %s leaving", output.Count(c.Leaving, "node")), true
	case c.Unready > 0:
		return because(DisruptionBudget, "the budgets of NodePool %s are used up by %s not Ready", d.pool.Name, output.Count(c.Unready, "node")).
			fix("Repair or delete those nodes, or raise spec.disruption.budgets."), true
	}
	return because(DisruptionBudget, "the budgets of NodePool %s let no node go now for the reason %s", d.pool.Name, c.Reason).
		fix("Raise its spec.disruption.budgets, or wait for the end of a budget that has a schedule."), true
}

var decisions = map[disruption.Decision]string{
	disruption.ReplaceDecision:        "launch a replacement, and then drain it",
	disruption.DeleteDecision:         "drain it, with no replacement",
	disruption.TerminateFirstDecision: "drain it, and then launch its replacement",
}

func (d disruptionOf) outcome(ctx context.Context, outcome dryrun.Outcome) Reason {
	// A static NodePool's replacement is not simulated, so only the provider can tell that it will not launch.
	unsimulated := d.pool.Spec.Replicas != nil && outcome.Decision == disruption.ReplaceDecision
	blocked, isBlocked := d.nodes.recentWarning(d.claim.UID, string(RollBlocked))
	switch {
	case unsimulated && isBlocked:
		return blocked
	case outcome.Decision != "":
		return because(NextToGo, "nothing keeps it, and Karpenter is due to %s", decisions[outcome.Decision])
	case outcome.Stranded != nil:
		round, _ := d.nodes.pods.round() // The disrupter was made from it.
		reason := d.nodes.pods.unplaced(ctx, round, outcome.Stranded).after("pod %s would have nowhere to go: ", cluster.Name(outcome.Stranded))
		if isBlocked && strings.Contains(blocked.Fix, reason.Fix) {
			reason.Fix = blocked.Fix // This adds how to remove the old node first.
		}
		return reason
	case d.drifted():
		return because(RollBlocked, "%s", cmp.Or(clause(outcome.Objection), "Karpenter waits until the NodePool is down to its replicas"))
	}
	return because(UpToDate, "%s", cmp.Or(clause(outcome.Objection), "removing it would save too little"))
}
