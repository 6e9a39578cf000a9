package dryrun

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/events"
	"sigs.k8s.io/karpenter/pkg/utils/pdb"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/conditions"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/staticroll"
)

// Candidacy is whether Karpenter may disrupt a node at all.
type Candidacy struct {
	// Refusal is why it may not, in its own words. Pod or Budgets says more, where it is their doing.
	Refusal string
	Blockers
	// Reason is that of the method which wants the node, or empty if none does. Objection may then say why.
	Reason    karpv1.DisruptionReason
	Objection string
	// Allowed is how many more of the NodePool's nodes its budgets let go for that reason.
	// Those that are Leaving or Unready count against them.
	Allowed, Leaving, Unready int

	candidate *disruption.Candidate
	method    disruption.Method
}

// Blockers are what keeps a node's pods from being evicted.
type Blockers struct {
	// Pod has the annotation do-not-disrupt.
	Pod *corev1.Pod
	// Budgets are the PodDisruptionBudgets of one pod, which allow no eviction.
	Budgets []client.ObjectKey
}

// Outcome is what would come of disrupting a candidate.
type Outcome struct {
	// Decision is empty if the node would stay. Objection then says why, in Karpenter's words.
	Decision  disruption.Decision
	Objection string
	// Stranded is a pod that would have nowhere to go.
	Stranded *corev1.Pod
}

// Disrupter judges nodes as Karpenter's disruption controller does, but one at a time.
type Disrupter struct {
	*Karpenter
	said                *lastEvent
	queue               *disruption.Queue
	budgets             pdb.Limits
	nodes               map[string]*state.StateNode                // by provider ID
	allowed             map[karpv1.DisruptionReason]map[string]int // by NodePool
	leaving, disrupting map[string]int
}

// Disrupter reads the PodDisruptionBudgets. Call Schedule first, so that nodes are kept for the pods that await them.
func (k *Karpenter) Disrupter(ctx context.Context) (*Disrupter, error) {
	budgets, err := pdb.NewLimits(ctx, k.kube)
	if err != nil {
		return nil, fmt.Errorf("reading PodDisruptionBudgets: %w", err)
	}
	d := &Disrupter{Karpenter: k, said: new(lastEvent), budgets: budgets, nodes: map[string]*state.StateNode{}, allowed: map[karpv1.DisruptionReason]map[string]int{}}
	d.queue = disruption.NewQueue(k.kube, unrecorded{}, k.cluster, k.clock, nil)
	for _, node := range k.cluster.DeepCopyNodes() {
		d.nodes[node.ProviderID()] = node
	}
	_, d.disrupting = disruption.NodePoolStats(k.cluster, karpv1.DisruptionReasonDrifted)
	// Repair's count leaves out the nodes that are only unready.
	_, d.leaving = disruption.NodePoolStats(k.cluster, karpv1.DisruptionReasonUnhealthy)
	for _, reason := range []karpv1.DisruptionReason{karpv1.DisruptionReasonEmpty, karpv1.DisruptionReasonDrifted, karpv1.DisruptionReasonUnderutilized} {
		if d.allowed[reason], err = disruption.BuildDisruptionBudgetMapping(ctx, k.cluster, k.clock, k.kube, k.provider(), unrecorded{}, reason); err != nil {
			return nil, err
		}
	}
	return d, nil
}

// Blockers finds what stops a node's drain.
func (d *Disrupter) Blockers(ctx context.Context, nodeName string) (Blockers, error) {
	var list corev1.PodList
	if err := d.kube.List(ctx, &list, client.MatchingFields{"spec.nodeName": nodeName}); err != nil {
		return Blockers{}, err
	}
	var pods []*corev1.Pod
	for i := range list.Items {
		pod := &list.Items[i]
		if !podutils.IsDisruptable(pod, d.clock, unrecorded{}) {
			return Blockers{Pod: pod}, nil
		}
		pods = append(pods, pod)
	}
	budgets, _ := d.budgets.CanEvictPods(pods, d.clock, unrecorded{})
	return Blockers{Budgets: budgets}, nil
}

// Candidacy makes the checks that need no scheduling.
func (d *Disrupter) Candidacy(ctx context.Context, claim *karpv1.NodeClaim) (c Candidacy, err error) {
	ctx = d.published.Context(ctx)
	node := d.nodes[claim.Status.ProviderID]
	if node == nil {
		return Candidacy{Refusal: "it has not been launched"}, nil
	}
	pools, types, err := disruption.BuildNodePoolMap(ctx, d.kube, d.provider())
	if err != nil {
		return c, err
	}
	methods := d.methods(claim)
	d.said.take()
	if c.candidate, err = disruption.NewCandidate(ctx, d.kube, d.said, d.clock, node, d.budgets, pools, types, d.queue, methods[0].Class()); err != nil {
		c.Refusal = cmp.Or(d.said.take(), err.Error())
		if node.ValidateNodeDisruptable(d.clock) != nil {
			return c, nil //nolint:nilerr // That is Karpenter's answer, and is in the refusal.
		}
		c.Blockers, err = d.Blockers(ctx, claim.Status.NodeName)
		return c, err
	}
	if i := slices.IndexFunc(methods, func(m disruption.Method) bool { return m.ShouldDisrupt(ctx, c.candidate) }); i >= 0 {
		c.method, c.Reason = methods[i], methods[i].Reason()
		pool := c.candidate.NodePool.Name
		c.Allowed, c.Leaving, c.Unready = d.allowed[c.Reason][pool], d.leaving[pool], d.disrupting[pool]-d.leaving[pool]
	}
	c.Objection = d.said.take()
	return c, nil
}

// methods returns those that can apply, which are of one class.
func (d *Disrupter) methods(claim *karpv1.NodeClaim) []disruption.Method {
	kube := d.clientFor(claim)
	provisioner := d.provisioner(kube, d.provider())
	if conditions.IsTrue(claim, karpv1.ConditionTypeDrifted) {
		return []disruption.Method{
			disruption.NewStaticDrift(d.cluster, provisioner, d.provider(), d.said), disruption.NewDrift(kube, d.cluster, provisioner, d.said, d.clock),
		}
	}
	base, atOnce := disruption.MakeConsolidation(d.clock, d.cluster, kube, provisioner, d.provider(), d.said, d.queue), disruption.WithValidator(unvalidated{})
	return []disruption.Method{disruption.NewEmptiness(base, atOnce), disruption.NewSingleNodeConsolidation(base, atOnce)}
}

// clientFor hides pending pods from the roll of a reserved node, as the provider does when its reservation is full.
func (d *Disrupter) clientFor(claim *karpv1.NodeClaim) client.Client {
	if claim.Labels[karpv1.CapacityTypeLabelKey] == karpv1.CapacityTypeReserved && conditions.IsTrue(claim, karpv1.ConditionTypeDrifted) {
		return nonePending{d.kube}
	}
	return d.kube
}

// Outcome computes the command for a candidate that a method wants and the budgets allow.
func (d *Disrupter) Outcome(ctx context.Context, c Candidacy) (Outcome, error) {
	ctx = d.published.Context(ctx)
	if balanced, ok := c.method.(disruption.NodePoolTotalsSetter); ok {
		_, totals, err := disruption.GetCandidatesWithTotals(ctx, d.cluster, d.kube, unrecorded{}, d.clock, d.provider(), c.method.ShouldDisrupt, c.method.Class(), d.queue, nil)
		if err != nil {
			return Outcome{}, err
		}
		balanced.SetNodePoolTotals(totals)
	}
	d.said.take()
	commands, err := c.method.ComputeCommands(ctx, maps.Clone(d.allowed[c.Reason]), c.candidate)
	if err != nil {
		return Outcome{}, err
	}
	if len(commands) > 0 {
		if c.candidate.OwnedByStaticNodePool() {
			d.cluster.NodePoolState.ReleaseNodeCount(c.candidate.NodePool.Name, int64(len(commands[0].Replacements)))
		}
		if commands[0].Decision() == disruption.TerminateFirstDecision {
			return d.removeFirst(ctx, c.candidate.NodePool)
		}
		return Outcome{Decision: commands[0].Decision()}, nil
	}
	outcome := Outcome{Objection: d.said.take()}
	if c.candidate.OwnedByStaticNodePool() {
		return outcome, nil
	}
	kube := d.clientFor(c.candidate.NodeClaim)
	results, err := disruption.SimulateScheduling(ctx, kube, d.cluster, d.provisioner(kube, d.provider()), d.clock, unrecorded{}, nil, disruption.SimulationOptions{}, c.candidate)
	for pod := range results.PodErrors {
		if pod.Spec.NodeName == c.candidate.Node.Name && (outcome.Stranded == nil || pod.Name < outcome.Stranded.Name) {
			outcome.Stranded = pod
		}
	}
	return outcome, err
}

// removeFirst holds back the roll of a static NodePool, as the provider does.
func (d *Disrupter) removeFirst(ctx context.Context, pool *karpv1.NodePool) (Outcome, error) {
	var claims karpv1.NodeClaimList
	if err := d.kube.List(ctx, &claims); err != nil {
		return Outcome{}, err
	}
	if reason := staticroll.Wait(pool, claims.Items, d.published.NodePools[pool.Name].InstanceTypes); reason != "" {
		return Outcome{Objection: reason}, nil
	}
	return Outcome{Decision: disruption.TerminateFirstDecision}, nil
}

// unvalidated spares the 15 seconds after which Karpenter looks whether a command still holds.
type unvalidated struct{}

func (unvalidated) Validate(_ context.Context, command disruption.Command, _ time.Duration) (disruption.Command, error) {
	return command, nil
}

type nonePending struct{ client.Client }

func (n nonePending) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	if selector := new(client.ListOptions).ApplyOptions(opts).FieldSelector; selector != nil && selector.String() == "spec.nodeName=" {
		return nil
	}
	return n.Client.List(ctx, list, opts...)
}

// lastEvent keeps a message, since a method gives its reasons only in Events.
type lastEvent struct{ message string }

func (l *lastEvent) Publish(published ...events.Event) {
	for _, event := range published {
		if _, ofPod := event.InvolvedObject.(*corev1.Pod); !ofPod {
			l.message = strings.TrimSpace(event.Message)
		}
	}
}

func (l *lastEvent) take() (message string) {
	message, l.message = l.message, ""
	return message
}
