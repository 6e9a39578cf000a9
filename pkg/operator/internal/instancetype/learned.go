package instancetype

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpv1alpha1 "sigs.k8s.io/karpenter/pkg/apis/v1alpha1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

// Observation is a real node.
type Observation struct {
	Claim *karpv1.NodeClaim
	Node  *corev1.Node
	// StaticPods are the image's own. Karpenter plans with DaemonSets, but not with these.
	StaticPods []*corev1.Pod
}

// LearnDifferences adds to a record how a node, which was made from the NodeClass as it is now, differs from the plan.
//
// Each difference is kept in the form in which a user would declare it, so that declaring it cannot count it twice:
//
//   - A reservation is what the node keeps beyond the spec's, and lapses when the spec is edited.
//   - Huge pages are a capacity, which Karpenter takes off the memory and a NodeOverlay's replace.
//   - A NodeOverlay's wrong amount is corrected only while the overlay gives that amount.
//
// Devices that no overlay promises are not learned: their plugins may run on only some nodes, and a node that is
// launched for a device that never comes is never initialized.
func LearnDifferences(record *v1alpha1.ImageRecord, nodeClass *v1alpha1.OxideNodeClass, s Shape, seen Observation) {
	d := record.Differences
	if d == nil || d.Generation != nodeClass.Generation {
		d = &v1alpha1.NodeDifferences{Generation: nodeClass.Generation}
	}
	kubelet, capacity := Kubelet(nodeClass, s), seen.Node.Status.Capacity
	predicted := predictedCapacity(nodeClass, s, kubelet)
	for _, name := range []corev1.ResourceName{corev1.ResourcePods, corev1.ResourceEphemeralStorage} {
		// A kubelet may register before it has measured its disk.
		if found := capacity[name]; found.Sign() > 0 && found.Cmp(predicted[name]) < 0 {
			keep(&d.Capacity, name, found, less)
		}
	}
	if found := capacity.Cpu().Value(); found > 0 && found < onlineCPUs(*d, s) {
		d.OnlineCPUPercent = int32(max(100*found/s.CPUs, 1))
	}
	learnNamedResources(d, seen)

	kept := keptBeyond(overheadOf(kubelet, capacity), seen.Node)
	if record.Differences == nil {
		forgetMemoryLoss(record, *kept.Memory())
	}
	kept = resources.Merge(resources.Subtract(kept, corev1.ResourceList{corev1.ResourceMemory: hugePagesOf(capacity)}), resources.RequestsForPods(seen.StaticPods...))
	for name, amount := range kept {
		if amount.Sign() > 0 {
			keep(&d.Reserved, name, amount, more)
		}
	}
	if record.Differences = d; len(d.Capacity)+len(d.Reserved)+len(d.Overlays) == 0 && d.OnlineCPUPercent == 0 {
		record.Differences = nil
	}
}

// onlineCPUs is how many of a shape's vCPUs its guest brings up. That is learned as a share, because a kernel with nosmt
// loses half of any shape's, and what a large one loses would leave nothing of the smaller ones.
func onlineCPUs(d v1alpha1.NodeDifferences, s Shape) int64 {
	return (s.CPUs*int64(cmp.Or(d.OnlineCPUPercent, 100)) + 99) / 100
}

// keptBeyond is what a node keeps from pods beyond the reservations that it was given, its huge pages included.
func keptBeyond(given *cloudprovider.InstanceTypeOverhead, node *corev1.Node) corev1.ResourceList {
	kept := corev1.ResourceList{}
	for name, expected := range resources.Subtract(node.Status.Capacity, given.Total()) {
		if left, reported := node.Status.Allocatable[name]; reported && karpv1.WellKnownResources.Has(name) && left.Cmp(expected) < 0 {
			expected.Sub(left)
			kept[name] = expected
		}
	}
	return kept
}

// learnNamedResources learns huge pages, and where a NodeOverlay is wrong.
func learnNamedResources(d *v1alpha1.NodeDifferences, seen Observation) {
	overlaid := seen.Claim.Annotations[karpv1alpha1.CapacityOverlayAppliedAnnotationKey] == "true"
	for _, name := range slices.Sorted(maps.Keys(seen.Node.Status.Capacity)) {
		found := seen.Node.Status.Capacity[name]
		promised, isPlanned := seen.Claim.Status.Capacity[name]
		switch {
		case found.IsZero() || karpv1.WellKnownResources.Has(name):
		case !overlaid || !isPlanned:
			if isHugePages(name) {
				keep(&d.Capacity, name, found, more)
			}
		// More huge pages than promised leave less memory.
		case found.Cmp(promised) < 0, found.Cmp(promised) > 0 && isHugePages(name):
			if !slices.ContainsFunc(d.Overlays, func(o v1alpha1.OverlayDifference) bool { return o.Resource == name && o.Promised.Equal(promised) }) {
				d.Overlays = append(d.Overlays, v1alpha1.OverlayDifference{Resource: name, Promised: promised, Found: found})
			}
		}
	}
}

// forgetMemoryLoss takes out of a loss what is now recorded by itself. Earlier versions stored it all as one loss.
func forgetMemoryLoss(record *v1alpha1.ImageRecord, explained resource.Quantity) {
	if loss := record.ExtraMemoryLoss; loss != nil && explained.Sign() > 0 {
		if loss.Sub(explained); loss.Sign() <= 0 {
			record.ExtraMemoryLoss = nil
		}
	}
}

// The results of Cmp for which keep replaces an amount.
const (
	less = -1
	more = 1
)

func keep(list *corev1.ResourceList, name corev1.ResourceName, amount resource.Quantity, direction int) {
	if *list == nil {
		*list = corev1.ResourceList{}
	}
	if known, found := (*list)[name]; !found || amount.Cmp(known) == direction {
		(*list)[name] = amount.DeepCopy()
	}
}

func isHugePages(name corev1.ResourceName) bool {
	return strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix)
}

func hugePagesOf(capacity corev1.ResourceList) (total resource.Quantity) {
	for name, amount := range capacity {
		if isHugePages(name) {
			total.Add(amount)
		}
	}
	return total
}

// recordOf is the record of the image that new nodes boot from, or nil.
func recordOf(nodeClass *v1alpha1.OxideNodeClass) *v1alpha1.ImageRecord {
	if image := nodeClass.Status.Image; image != nil {
		return nodeClass.Status.ImageRecord(image.ID)
	}
	return nil
}

func differencesOf(nodeClass *v1alpha1.OxideNodeClass) v1alpha1.NodeDifferences {
	if record := recordOf(nodeClass); record != nil && record.Differences != nil && record.Differences.Generation == nodeClass.Generation {
		return *record.Differences
	}
	return v1alpha1.NodeDifferences{}
}

// Correct takes a type that NodeOverlays have been applied to. It returns a copy with the amounts that real nodes have
// where those contradict an overlay, and otherwise the type itself.
func Correct(nodeClass *v1alpha1.OxideNodeClass, overlaid *cloudprovider.InstanceType) *cloudprovider.InstanceType {
	found := corev1.ResourceList{}
	for _, wrong := range differencesOf(nodeClass).Overlays {
		if overlaid.IsCapacityOverlayApplied() && overlaid.Capacity[wrong.Resource].Equal(wrong.Promised) {
			found[wrong.Resource] = wrong.Found
		}
	}
	if len(found) == 0 {
		return overlaid
	}
	// A new value, because a type works out what is allocatable only once.
	corrected := &cloudprovider.InstanceType{
		Name: overlaid.Name, Requirements: overlaid.Requirements, Offerings: overlaid.Offerings, Capacity: overlaid.Capacity, Overhead: overlaid.Overhead,
		VolumeAttachmentLimits: overlaid.VolumeAttachmentLimits, DynamicResources: overlaid.DynamicResources,
	}
	corrected.ApplyCapacityOverlay(found)
	return corrected
}

// Describe lists what has been learned about an image's resources.
func Describe(record *v1alpha1.ImageRecord) string {
	var lessons []string
	if record.ExtraMemoryLoss != nil {
		lessons = append(lessons, record.ExtraMemoryLoss.String()+" less memory")
	}
	if d := record.Differences; d != nil {
		if d.OnlineCPUPercent > 0 {
			lessons = append(lessons, fmt.Sprintf("%d%% of their vCPUs", d.OnlineCPUPercent))
		}
		for _, name := range slices.Sorted(maps.Keys(d.Capacity)) {
			lessons = append(lessons, fmt.Sprintf("%s of %s", d.Capacity.Name(name, ""), name))
		}
		for _, name := range slices.Sorted(maps.Keys(d.Reserved)) {
			lessons = append(lessons, fmt.Sprintf("%s more %s reserved", d.Reserved.Name(name, ""), name))
		}
		for _, o := range d.Overlays {
			lessons = append(lessons, fmt.Sprintf("%s of %s where a NodeOverlay says %s", &o.Found, o.Resource, &o.Promised))
		}
	}
	return strings.Join(lessons, ", ")
}
