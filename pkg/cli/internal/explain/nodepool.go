package explain

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/dryrun"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/output"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/conditions"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/halt"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/nodepoolcheck"
)

// The causes of a NodePool, beside those of package nodepoolcheck.
const (
	CanLaunch         Cause = "CanLaunch"
	AtReplicas        Cause = "AtReplicas"
	NodeClassNotReady Cause = "NodeClassNotReady"
	NodePoolNotReady  Cause = "NodePoolNotReady"
	OtherProvider     Cause = "OtherProvider"
	Rolling           Cause = "Rolling"
)

// NodePools explains why NodePools launch or replace nothing.
type NodePools struct {
	*Facts
	round func() (*round, error)
	nodes Nodes
}

// Explain explains a NodePool.
func (n NodePools) Explain(ctx context.Context, pool *karpv1.NodePool) Explanation {
	return Explanation{Kind: "NodePool", Name: pool.Name, Reason: n.reason(ctx, pool)}
}

func (n NodePools) reason(ctx context.Context, pool *karpv1.NodePool) Reason {
	if reason, down := n.ProviderDown(); down {
		return reason
	}
	if reason, faulty := poolFault(n.Facts, pool); faulty {
		return reason
	}
	if i := slices.IndexFunc(n.Halts, func(h halt.Halt) bool { return h.NodePool == pool.Name && h.Active(n.Now) }); i >= 0 {
		return told(halt.Reason, n.Halts[i].Message()).after("%s %s/%s: ", n.Halts[i].Kind(), n.Halts[i].Namespace, n.Halts[i].Name)
	}
	if reason, short := n.short(ctx, pool); short {
		return reason
	}
	if roll, rolls := n.Roll(ctx, pool); rolls {
		return roll.reason()
	}
	if replicas := pool.Spec.Replicas; replicas != nil {
		return because(AtReplicas, "it is static, and has its %s", output.Count(int(*replicas), "node"))
	}
	return n.nextLaunch(ctx, pool)
}

// Fault returns what is wrong with a NodePool whether or not a pod waits for it.
func (n NodePools) Fault(ctx context.Context, pool *karpv1.NodePool) (Reason, bool) {
	if reason, faulty := poolFault(n.Facts, pool); faulty {
		return reason, reason.Cause != OtherProvider
	}
	return n.short(ctx, pool)
}

// poolFault finds why a NodePool launches nothing at all.
func poolFault(f *Facts, pool *karpv1.NodePool) (Reason, bool) {
	if problems := f.published.Problems(pool); len(problems) > 0 {
		return Reason{Cause(problems[0].Reason), "it can never launch, because " + problems[0].Message, problems[0].Fix}, true
	}
	ref := pool.Spec.Template.Spec.NodeClassRef
	class := slices.IndexFunc(f.NodeClasses, func(class v1alpha1.OxideNodeClass) bool { return class.Name == ref.Name })
	switch {
	case !nodepoolcheck.IsOurs(pool):
		return because(OtherProvider, "another provider serves it, through the %s %s", ref.Kind, ref.Name), true
	case pool.DeletionTimestamp != nil:
		return because(Deleting, "it is being deleted"), true
	case class < 0:
		missing := nodepoolcheck.MissingNodeClass(ref.Name)
		return Reason{Cause(missing.Reason), "its OxideNodeClass " + ref.Name + " does not exist", missing.Fix}, true
	}
	if unready := cluster.Unready(&f.NodeClasses[class]); unready != "" {
		return because(NodeClassNotReady, "its OxideNodeClass %s is not ready: %s", ref.Name, unready).fix("Correct the OxideNodeClass, or restore what it names."), true
	}
	if unready := cluster.Unready(pool); unready != "" {
		return because(NodePoolNotReady, "it is not ready: %s", unready), true
	}
	return Reason{}, false
}

// unpublished is the reason of a sound NodePool for which Karpenter cannot plan even an empty node.
func unpublished(f *Facts, pool *karpv1.NodePool, err error) Reason {
	if f.published.NodePools[pool.Name].InstanceTypes == nil {
		return because(Undetermined, "the provider has not published its instance types").fix("Try again in a few seconds. If this lasts, see that the provider runs.")
	}
	return undetermined(err)
}

// short says why a static NodePool has fewer nodes than its replicas.
func (n NodePools) short(ctx context.Context, pool *karpv1.NodePool) (Reason, bool) {
	nodes := int64(len(slices.DeleteFunc(n.claimsOf(pool), func(claim *karpv1.NodeClaim) bool { return claim.DeletionTimestamp != nil })))
	if pool.Spec.Replicas == nil || nodes >= *pool.Spec.Replicas {
		return Reason{}, false
	}
	reason, down := n.ProviderDown()
	if !down {
		reason = n.nextLaunch(ctx, pool)
	}
	return reason.after("it has %d of %s: ", nodes, output.Count(int(*pool.Spec.Replicas), "replica")), true
}

func (n NodePools) claimsOf(pool *karpv1.NodePool) (claims []*karpv1.NodeClaim) {
	for i := range n.NodeClaims {
		if n.NodeClaims[i].Labels[karpv1.NodePoolLabelKey] == pool.Name {
			claims = append(claims, &n.NodeClaims[i])
		}
	}
	return claims
}

// nextLaunch tries a pod that asks for nothing.
func (n NodePools) nextLaunch(ctx context.Context, pool *karpv1.NodePool) Reason {
	round, err := n.round()
	if err != nil {
		return undetermined(err)
	}
	f := fit{n.Facts, round, pool, tolerant(&corev1.Pod{})}
	ideal, err := round.Try(ctx, f.pod, pool, plenty)
	if err != nil {
		reason, _ := f.judge(ctx)
		return reason
	}
	now, err := round.Try(ctx, f.pod, pool, dryrun.Without{})
	if err != nil {
		return f.unavailable(ideal, err)
	}
	if limit, reached := f.limit(now); reached {
		return limit
	}
	return because(CanLaunch, "it can launch: %d of its %s are available", len(now.InstanceTypeOptions), output.Count(len(ideal.InstanceTypeOptions), "instance type"))
}

// Roll is the progress of replacing a NodePool's drifted nodes.
type Roll struct {
	NodePool string `json:"nodePool"`
	Nodes    int    `json:"nodes"`
	// Drifted counts the nodes that are still to go, and Leaving those of them that are on their way out.
	Drifted int `json:"drifted"`
	Leaving int `json:"leaving"`
	// Blocked leaves out the nodes that only wait for their turn.
	Blocked []Blocked `json:"blocked"`
}

// Blocked is the drifted nodes that stay for one reason.
type Blocked struct {
	Names []string `json:"names"`
	Reason
}

// trials bounds the replacements that are simulated for one roll, since each schedules a node's pods on the whole cluster.
const trials = 10

// Roll returns a NodePool's roll, if it has drifted nodes.
func (n NodePools) Roll(ctx context.Context, pool *karpv1.NodePool) (Roll, bool) {
	claims := n.claimsOf(pool)
	roll := Roll{NodePool: pool.Name, Nodes: len(claims), Blocked: []Blocked{}}
	for _, claim := range claims {
		if !conditions.IsTrue(claim, karpv1.ConditionTypeDrifted) {
			continue
		}
		roll.Drifted++
		if claim.DeletionTimestamp != nil || conditions.IsTrue(claim, karpv1.ConditionTypeDisruptionReason) {
			roll.Leaving++
		}
		reason := n.nodes.reason(ctx, claim, roll.Drifted <= trials)
		if slices.Contains([]Cause{Deleting, BeingReplaced, AwaitsTurn, NextToGo}, reason.Cause) {
			continue
		}
		i := slices.IndexFunc(roll.Blocked, func(b Blocked) bool { return b.Reason == reason })
		if i < 0 {
			i, roll.Blocked = len(roll.Blocked), append(roll.Blocked, Blocked{Reason: reason})
		}
		roll.Blocked[i].Names = append(roll.Blocked[i].Names, cluster.NodeName(claim))
	}
	return roll, roll.Drifted > 0
}

// Progress is a clause with the roll's counts.
func (r Roll) Progress() string {
	return fmt.Sprintf("%d of %s up to date, %d leaving, %d to go", r.Nodes-r.Drifted, output.Count(r.Nodes, "node"), r.Leaving, r.Drifted-r.Leaving)
}

func (r Roll) reason() Reason {
	if len(r.Blocked) == 0 {
		return because(Rolling, "it is rolling, with %s", r.Progress())
	}
	return r.Blocked[0].after("it is rolling, with %s; node %s: ", r.Progress(), r.Blocked[0].Names[0])
}
