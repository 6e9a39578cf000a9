package volumeset

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/clock"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/conditions"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/hold"
)

// Handover is the next step for a NodeClaim that is to get a set's disks. At most one field is set.
//
// Karpenter removes a node only when its replacement is ready (pkg/controllers/disruption/queue.go), and the
// replacement cannot start while the old node has the disks. So the provider removes the old one: when Karpenter has
// already chosen it, or when no pod on it uses the set and one that waits does. That is an ordinary drain.
type Handover struct {
	// Refusal is a clause that says why the NodeClaim must go.
	Refusal string
	// Remove is the NodeClaim to delete first.
	Remove *karpv1.NodeClaim
	// Waiting is a clause that says what has to happen first.
	Waiting string
	// Attach are the volumes whose disks it gets, as soon as the rack has them free.
	Attach []*corev1.PersistentVolume
}

// NextHandover decides for a NodeClaim that has not booted.
func NextHandover(s *State, claim *karpv1.NodeClaim, nodeClass *v1alpha1.OxideNodeClass, clk clock.Clock) Handover {
	set := s.sets[claim.Labels[Label]]
	if set == nil {
		return Handover{Refusal: "its volumes no longer exist"}
	}
	if problem := NodeClassProblem(nodeClass, len(set.claims)); problem.Exists() {
		return Handover{Refusal: problem.Message}
	}
	leaving := false
	for _, other := range set.nodeClaims {
		if !other.DeletionTimestamp.IsZero() {
			leaving = leaving || len(AttachmentOf(other).Disks) > 0
		} else if !hasBooted(other) && byAge(other, claim) < 0 {
			return Handover{Refusal: "NodeClaim " + other.Name + " is already waiting for them"}
		}
	}
	wanted := slices.ContainsFunc(set.pods(), s.canRun)
	if holders := slices.DeleteFunc(set.holders(), func(h *karpv1.NodeClaim) bool { return h.UID == claim.UID }); len(holders) > 0 {
		return set.takeFrom(holders[0], wanted, clk)
	}
	switch {
	case wanted:
		return Handover{Attach: set.usable()}
	// A StatefulSet makes the next pod only when the last has gone.
	case leaving:
		return Handover{Waiting: "no pod uses them yet"}
	}
	return Handover{Refusal: notWanted}
}

const notWanted = "no pod that could run uses their claims"

func (s *set) takeFrom(holder *karpv1.NodeClaim, wanted bool, clk clock.Clock) Handover {
	switch why, _ := s.keeps(holder); {
	case isDisrupted(holder):
	case !isInitialized(holder):
		return Handover{Refusal: "NodeClaim " + holder.Name + " has them, and is still booting"}
	case why != "":
		return Handover{Refusal: "node " + holder.Status.NodeName + " has them, and " + why}
	case !wanted:
		return Handover{Refusal: notWanted}
	}
	if why := overBudget(s.state, holder, clk); why != "" {
		return Handover{Waiting: why}
	}
	return Handover{Remove: holder}
}

// Stranding returns a node to remove because every pod of its set there waits for a disk that it lacks. It has drifted,
// but Karpenter leaves a node whose pod's PodDisruptionBudget is used up, as it is by that very pod.
func Stranding(s *State, clk clock.Clock) *karpv1.NodeClaim {
	for _, name := range slices.Sorted(maps.Keys(s.sets)) {
		set := s.sets[name]
		for _, holder := range set.holders() {
			there := slices.DeleteFunc(set.pods(), func(pod *corev1.Pod) bool { return !isOn(pod, holder) })
			served := slices.ContainsFunc(there, func(pod *corev1.Pod) bool {
				return pod.Status.Phase != corev1.PodPending || !slices.ContainsFunc(s.ClaimsOf(pod), func(c *Claim) bool { return lacks(holder, c) })
			})
			if why, _ := set.protects(holder); len(there) > 0 && !served && why == "" && !isDisrupted(holder) && overBudget(s, holder, clk) == "" {
				return holder
			}
		}
	}
	return nil
}

// DisruptionOf returns the reason for which Karpenter has chosen to remove a node, if it has.
func DisruptionOf(claim *karpv1.NodeClaim) karpv1.DisruptionReason {
	for _, condition := range claim.Status.Conditions {
		if condition.Type == karpv1.ConditionTypeDisruptionReason && condition.IsTrue() && !conditions.IsTrue(claim, karpv1.ConditionTypeRebooting) {
			return karpv1.DisruptionReason(condition.Reason)
		}
	}
	return ""
}

func isDisrupted(claim *karpv1.NodeClaim) bool { return DisruptionOf(claim) != "" }

// holders are the set's nodes that have booted and are not being deleted. There is seldom more than one.
func (s *set) holders() []*karpv1.NodeClaim {
	return slices.DeleteFunc(slices.Clone(s.nodeClaims), func(c *karpv1.NodeClaim) bool { return !hasBooted(c) || !c.DeletionTimestamp.IsZero() })
}

func (s *set) pods() (pods []*corev1.Pod) {
	for _, c := range s.claims {
		pods = append(pods, c.Pods...)
	}
	return pods
}

func (s *set) usable() (volumes []*corev1.PersistentVolume) {
	for _, c := range s.claims {
		if isUsable(c.Volume) {
			volumes = append(volumes, c.Volume)
		}
	}
	return volumes
}

// keeps says why a node that Karpenter has not chosen must keep the disks, and what the user can do.
func (s *set) keeps(holder *karpv1.NodeClaim) (why, fix string) {
	for _, pod := range s.pods() {
		if isOn(pod, holder) {
			return "pod " + pod.Name + " uses them there", "Stop that pod, or make room beside it. A Deployment needs the strategy Recreate."
		}
	}
	return s.protects(holder)
}

func (s *set) protects(holder *karpv1.NodeClaim) (why, fix string) {
	if held, isHeld := hold.Of(holder); isHeld {
		return "it is held (" + string(held.Reason) + ")", held.Message
	}
	if s.state.undisruptable.Has(holder.Status.NodeName) {
		return "it has the annotation " + karpv1.DoNotDisruptAnnotationKey, "Remove the annotation, or delete the NodeClaim " + holder.Name + "."
	}
	return "", ""
}
