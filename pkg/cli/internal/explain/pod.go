package explain

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning"
	karpscheduling "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/events"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
	"sigs.k8s.io/karpenter/pkg/utils/resources"
	volumeutils "sigs.k8s.io/karpenter/pkg/utils/volume"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/cluster"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/cli/internal/output"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/conditions"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/halt"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/nominated"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/tiedvolume"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/topology"
)

// The causes of a pod, beside those of a [Verdict].
const (
	Scheduled        Cause = "Scheduled"
	SchedulingGated  Cause = "SchedulingGated"
	AwaitsScheduler  Cause = "AwaitsScheduler"
	Preempting       Cause = "Preempting"
	DaemonSetPod     Cause = "DaemonSetPod"
	VolumeTied       Cause = "VolumeTied"
	VolumeNotReady   Cause = "VolumeNotReady"
	Ignored          Cause = "Ignored"
	NoNodePool       Cause = "NoNodePool"
	AwaitsLaunch     Cause = "AwaitsLaunch"
	NodeComing       Cause = "NodeComing"
	FitsExistingNode Cause = "FitsExistingNode"
)

// Pods explains why pods are pending.
type Pods struct {
	*Facts
	round func() (*round, error)
	// alike spares the trials for all but one of a workload's pods.
	alike map[string]Explanation
}

// Explain explains a pod.
func (p *Pods) Explain(ctx context.Context, pod *corev1.Pod) Explanation {
	var e Explanation
	if reason, found := p.beyondKarpenter(ctx, pod); found {
		e.Reason = reason
	} else {
		e = p.byKarpenter(ctx, pod)
	}
	e.Kind, e.Name = "Pod", cluster.Name(pod)
	return e
}

// beyondKarpenter finds the reasons that no new node would change.
func (p *Pods) beyondKarpenter(ctx context.Context, pod *corev1.Pod) (Reason, bool) {
	if reason, found := p.Volumes.pod(pod); found {
		return reason, true
	}
	switch {
	case pod.DeletionTimestamp != nil:
		return because(Deleting, "is being removed"), true
	case pod.Spec.NodeName != "":
		return scheduled(pod), true
	case len(pod.Spec.SchedulingGates) > 0:
		return because(SchedulingGated, "has the scheduling gate %s", pod.Spec.SchedulingGates[0].Name).fix("Whatever added the gate has to lift it."), true
	case podutils.IsOwnedByDaemonSet(pod):
		return because(DaemonSetPod, "is a DaemonSet's, so no new node can help%s", schedulerSays(pod)).
			fix("Make room on its node, or give the DaemonSet a priority class that lets it preempt."), true
	case podutils.IsPreempting(pod):
		return because(Preempting, "waits for the pods that it preempts to leave node %s", pod.Status.NominatedNodeName), true
	}
	if reason, tied := p.tiedVolume(ctx, pod); tied {
		return reason, true
	}
	if !podutils.FailedToSchedule(pod) {
		return because(AwaitsScheduler, "the scheduler has not found it unschedulable, which Karpenter waits for%s", schedulerSays(pod)).
			fix("If this lasts, see that the scheduler %s runs.", cmp.Or(pod.Spec.SchedulerName, corev1.DefaultSchedulerName)), true
	}
	return Reason{}, false
}

func scheduled(pod *corev1.Pod) Reason {
	reason := because(Scheduled, "is on node %s, and is %s", pod.Spec.NodeName, pod.Status.Phase)
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if waiting := container.State.Waiting; waiting != nil {
			reason.Message += strings.TrimSuffix(fmt.Sprintf("; container %s waits: %s: %s", container.Name, waiting.Reason, waiting.Message), ": ")
			return reason.fix("It needs no other node. See `kubectl describe pod -n %s %s`.", pod.Namespace, pod.Name)
		}
	}
	return reason
}

func schedulerSays(pod *corev1.Pod) string {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Message != "" {
			return ": " + condition.Message
		}
	}
	return ""
}

// tiedVolume comes before Karpenter's answer. That drops the host name from a local volume's affinity,
// and so plans a node that the pod can never use.
func (p *Pods) tiedVolume(ctx context.Context, pod *corev1.Pod) (Reason, bool) {
	for _, mounted := range pod.Spec.Volumes {
		var volume corev1.PersistentVolume
		claim, err := volumeutils.GetPersistentVolumeClaim(ctx, p.Kube, pod, mounted)
		// Karpenter's validation reports what cannot be read.
		if err != nil || claim == nil || p.Kube.Get(ctx, client.ObjectKey{Name: claim.Spec.VolumeName}, &volume) != nil {
			continue
		}
		tie, tied := tiedvolume.Of(&volume, p.Nodes, p.NodeClaims, p.NodePools)
		if !tied {
			continue
		}
		subject := "its volume " + volume.Name + " is tied to node "
		switch ready := slices.IndexFunc(p.Nodes, func(n corev1.Node) bool { return slices.Contains(tie.Nodes, n.Name) && conditions.IsReady(&n) }); {
		case ready >= 0:
			return because(VolumeTied, "%s%s, so no new node can help%s", subject, p.Nodes[ready].Name, schedulerSays(pod)).fix("Make room for it on that node."), true
		case len(tie.Nodes) > 0:
			return because(VolumeTied, "%s%s, which is down, so no new node can help", subject, tie.Nodes[0]).fix("The pod runs when that node is back."), true
		case tie.Key != corev1.LabelHostname && tie.Key != metav1.ObjectNameField:
			return because(VolumeTied, "its volume %s needs a node with %s=%s, which no node has and no NodePool gives", volume.Name, tie.Key, output.Some(tie.Values)).
				fix("If its node is gone, copy the data from a kept disk if there is one. Otherwise see that the storage driver runs, as it sets that label."), true
		}
		return because(VolumeTied, "%s%s, which is gone, so no new node can help", subject, output.Some(tie.Values)).
			fix("Copy the data from a kept disk if there is one. To start again with an empty volume, delete the PersistentVolumeClaim %s and then the pod.", claim.Name), true
	}
	return Reason{}, false
}

func (p *Pods) byKarpenter(ctx context.Context, pod *corev1.Pod) Explanation {
	if reason, down := p.ProviderDown(); down {
		return Explanation{Reason: reason}
	}
	if i := slices.IndexFunc(p.Halts, func(h halt.Halt) bool { return h.UID == pod.UID && h.Active(p.Now) }); i >= 0 {
		return Explanation{Reason: told(halt.Reason, p.Halts[i].Message())}
	}
	if len(p.AllNodePools) == 0 {
		return Explanation{Reason: because(NoNodePool, "no node fits, and there is no NodePool to make one").fix("See `kubectl oxide init`.")}
	}
	round, err := p.round()
	if err != nil {
		return Explanation{Reason: p.hearsay(pod, err)}
	}
	placement := round.placements[pod.UID]
	if placement.Existing == nil {
		for _, problem := range round.Topology.Problems(pod) {
			if problem.Blocks || (problem.Reason == topology.ReasonSledNotChosen && placement.New == nil) {
				return Explanation{Reason: OfTopology(problem)}
			}
		}
	}
	switch {
	case placement.Existing != nil:
		return Explanation{Reason: p.onExisting(pod, placement.Existing)}
	case placement.New != nil:
		return Explanation{Reason: p.onNew(placement.New)}
	case karpscheduling.IsDRAError(placement.Err):
		return Explanation{Reason: because(Ignored, "Karpenter launches no node for a pod with ResourceClaims").fix("Run it on a static NodePool or a fixed node.")}
	}
	if err := round.Ignored(ctx, pod); err != nil {
		return Explanation{Reason: p.ignored(ctx, pod, err)}
	}
	key := likeness(pod)
	if _, known := p.alike[key]; !known {
		p.alike[key] = withSledForm(p.unplaced(ctx, round, round.Topology.ForPlanning(pod)), round.Topology.Problems(pod))
	}
	return p.alike[key]
}

// withSledForm is for a zone that is taken by a pod whose node is still booting, which only the scheduler's run shows.
func withSledForm(e Explanation, problems []topology.Problem) Explanation {
	i := slices.IndexFunc(problems, func(problem topology.Problem) bool { return problem.Reason == topology.ReasonOneZone })
	if i >= 0 && e.Cause == PodTopology && strings.Contains(e.Message, "key="+corev1.LabelTopologyZone) {
		e.Cause, e.Fix = topology.ReasonOneZone, "A rack is one zone. "+OfTopology(problems[i]).Fix
	}
	return e
}

// OfTopology is the reason of a pod whose constraint on zones or sleds cannot work.
func OfTopology(problem topology.Problem) Reason { return told(Cause(problem.Reason), problem.Message) }

// likeness is all of a pod that scheduling looks at. A controller stands for its labels, some of which differ for each pod.
func likeness(pod *corev1.Pod) string {
	var kin any = pod.Labels
	if owner := metav1.GetControllerOf(pod); owner != nil {
		kin = owner.UID
	}
	claims := slices.DeleteFunc(slices.Clone(pod.Spec.Volumes), func(v corev1.Volume) bool { return v.PersistentVolumeClaim == nil && v.Ephemeral == nil })
	key, _ := json.Marshal([]any{
		pod.Namespace, kin, claims, resources.RequestsForPods(pod), scheduling.GetHostPorts(pod),
		pod.Spec.NodeSelector, pod.Spec.Affinity, nominated.OwnTolerations(pod), pod.Spec.TopologySpreadConstraints,
	})
	return string(key)
}

// hearsay falls back on Karpenter's Events. It leaves out nominations, which outlast the NodeClaims that they name.
func (p *Pods) hearsay(pod *corev1.Pod, err error) Reason {
	reason := undetermined(err)
	for i := range p.Events {
		if event := &p.Events[i]; event.InvolvedObject.UID == pod.UID && cmp.Or(event.Source.Component, event.ReportingController) == "karpenter" {
			if event.Reason != events.Nominated {
				reason.Message += ". It last said: " + event.Message
			}
			break
		}
	}
	return reason
}

func (p *Pods) ignored(ctx context.Context, pod *corev1.Pod, err error) Reason {
	if errors.Is(err, provisioning.KarpenterManagedLabelDoesNotExistError) {
		return because(Ignored, "keeps off Karpenter's nodes, and no other node takes it%s", schedulerSays(pod)).fix("Add a fixed node, or make room on one.")
	}
	if err := karpscheduling.NewVolumeTopology(p.Kube).ValidatePersistentVolumeClaims(ctx, pod); err != nil {
		return because(VolumeNotReady, "Karpenter launches nothing until its volumes are in order: %v", err).fix("See `kubectl describe pvc -n %s`.", pod.Namespace)
	}
	return because(Ignored, "Karpenter cannot use its node selector or affinity: %v", err).fix("Correct or remove that term.")
}

func (p *Pods) onExisting(pod *corev1.Pod, node *state.StateNode) Reason {
	if node.NodeClaim != nil {
		switch reason, waits := p.Claim(node.NodeClaim); {
		case waits && (reason.Cause == Joining || reason.Cause == Launching):
			return because(NodeComing, "a node is on its way: NodeClaim %s", node.NodeClaim.Name)
		case waits:
			return reason.after("Karpenter counts on NodeClaim %s, and launches no other: ", node.NodeClaim.Name)
		}
	}
	return because(FitsExistingNode, "Karpenter finds room for it on node %s, and launches no other; the scheduler last said%s", node.Name(), cmp.Or(schedulerSays(pod), " nothing")).
		fix("The scheduler tries again by itself. If this lasts, its message names a rule that Karpenter does not know.")
}

// launchDelay is well above the 10 seconds for which Karpenter gathers pods, and a launch.
const launchDelay = time.Minute

// onNew promises nothing, as no NodeClaim has been launched.
func (p *Pods) onNew(planned *karpscheduling.NodeClaim) Reason {
	for i := range p.NodeClaims {
		claim := &p.NodeClaims[i]
		if reason, _ := p.Claim(claim); claim.Status.ProviderID == "" && (reason.Cause == LaunchFailed || p.Now.Sub(claim.CreationTimestamp.Time) > launchDelay) {
			return reason.after("Karpenter plans nothing while NodeClaim %s ", claim.Name).fix("It goes on once that launch succeeds or is given up. See `kubectl describe nodeclaim %s`.", claim.Name)
		}
	}
	if i := slices.IndexFunc(p.AllNodePools, func(pool *karpv1.NodePool) bool { return pool.Name == planned.NodePoolName }); i >= 0 {
		if reason, faulty := poolFault(p.Facts, p.AllNodePools[i]); faulty {
			return reason.after("NodePool %s: ", planned.NodePoolName)
		}
	}
	return because(AwaitsLaunch, "NodePool %s can launch a node for it, and has not yet", planned.NodePoolName).
		fix("Wait a few seconds. If this lasts, read the provider's log.")
}

// unplaced asks each NodePool, and gives the reason of the one that comes closest to taking the pod.
func (p *Pods) unplaced(ctx context.Context, round *round, pod *corev1.Pod) Explanation {
	var verdicts []Verdict
	for _, pool := range p.AllNodePools {
		verdicts = append(verdicts, fit{p.Facts, round, pool, pod}.verdict(ctx))
	}
	slices.SortStableFunc(verdicts, func(a, b Verdict) int { return cmp.Compare(b.rank, a.rank) })
	closest := verdicts[0]
	e := Explanation{Reason: closest.after("NodePool %s: ", closest.Name)}
	if len(verdicts) > 1 {
		e.NodePools = verdicts
	}
	return e
}
