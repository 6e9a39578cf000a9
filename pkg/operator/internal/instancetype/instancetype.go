package instancetype

import (
	"encoding/json"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

// Karpenter takes a provider's labels through package variables.
func init() {
	karpv1.RestrictedLabelDomains.Insert(v1alpha1.Group)
	karpv1.WellKnownLabels.Insert(v1alpha1.LabelInstanceCPU, v1alpha1.LabelInstanceMemory,
		v1alpha1.LabelInstanceMemoryPerCPU, v1alpha1.LabelCPUPlatform, v1alpha1.LabelReservationID, v1alpha1.LabelProject)
	cloudprovider.ReservationIDLabel = v1alpha1.LabelReservationID
	cloudprovider.ReservedCapacityLabels.Insert(v1alpha1.LabelReservationID)
}

// New describes a shape to Karpenter as a node of the NodeClass will report it.
func New(nodeClass *v1alpha1.OxideNodeClass, s Shape, offerings cloudprovider.Offerings) *cloudprovider.InstanceType {
	kubelet, learned := Kubelet(nodeClass, s), differencesOf(nodeClass)
	capacity := predictedCapacity(nodeClass, s, kubelet)
	capacity[corev1.ResourceCPU] = *resource.NewQuantity(onlineCPUs(learned, s), resource.DecimalSI)
	for name, found := range learned.Capacity {
		if predicted, known := capacity[name]; !known || found.Cmp(predicted) < 0 {
			capacity[name] = found.DeepCopy()
		}
	}
	overhead := overheadOf(kubelet, capacity)
	overhead.SystemReserved = resources.Merge(overhead.SystemReserved, learned.Reserved)
	return &cloudprovider.InstanceType{Name: s.Name(), Requirements: requirements(s, offerings), Offerings: offerings, Capacity: capacity, Overhead: overhead}
}

func predictedCapacity(nodeClass *v1alpha1.OxideNodeClass, s Shape, kubelet v1alpha1.Kubelet) corev1.ResourceList {
	return corev1.ResourceList{
		corev1.ResourceCPU:              *resource.NewQuantity(s.CPUs, resource.DecimalSI),
		corev1.ResourceMemory:           guestMemory(nodeClass, s),
		corev1.ResourceEphemeralStorage: guestStorage(nodeClass),
		corev1.ResourcePods:             *resource.NewQuantity(int64(*kubelet.MaxPods), resource.DecimalSI),
	}
}

// overheadOf is what a kubelet with these settings keeps of a capacity.
func overheadOf(kubelet v1alpha1.Kubelet, capacity corev1.ResourceList) *cloudprovider.InstanceTypeOverhead {
	return &cloudprovider.InstanceTypeOverhead{
		KubeReserved:   schedulable(kubelet.KubeReserved),
		SystemReserved: schedulable(kubelet.SystemReserved),
		// Soft thresholds take nothing from what is allocatable.
		EvictionThreshold: corev1.ResourceList{
			corev1.ResourceMemory:           thresholdOf(kubelet.EvictionHard[signalMemory], *capacity.Memory()),
			corev1.ResourceEphemeralStorage: thresholdOf(kubelet.EvictionHard[signalDisk], *capacity.StorageEphemeral()),
		},
	}
}

// Usable reports whether the reservations leave room for pods. A kubelet with none refuses to start.
func Usable(nodeClass *v1alpha1.OxideNodeClass, s Shape) bool {
	return len(Exhausted(nodeClass, s)) == 0
}

// Exhausted lists the resources of which the reservations leave nothing.
func Exhausted(nodeClass *v1alpha1.OxideNodeClass, s Shape) []corev1.ResourceName {
	var exhausted []corev1.ResourceName
	allocatable := New(nodeClass, s, nil).Allocatable()
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage} {
		if left := allocatable[name]; left.Sign() <= 0 {
			exhausted = append(exhausted, name)
		}
	}
	return exhausted
}

// PredictionKey changes whenever New's result for the NodeClass may.
func PredictionKey(nodeClass *v1alpha1.OxideNodeClass) string {
	learned, _ := json.Marshal(differencesOf(nodeClass)) // Quantities always encode.
	return fmt.Sprintf("%s/%s/%d/%d/%s", nodeClass.Name, nodeClass.UID, nodeClass.Generation, learnedLoss(nodeClass), learned)
}

// requirements are the shape's labels, and those to which every offering gives a value.
// A label that some offering lacks is left for the offerings to decide.
func requirements(s Shape, offerings cloudprovider.Offerings) scheduling.Requirements {
	result := scheduling.NewLabelRequirements(s.Labels())
	// Karpenter takes a well-known label that a type leaves open to be whatever a pod asks for.
	result.Add(scheduling.NewRequirement(corev1.LabelWindowsBuild, corev1.NodeSelectorOpDoesNotExist))
	values, count := map[string][]string{}, map[string]int{}
	for _, offering := range offerings {
		for key, requirement := range offering.Requirements {
			if requirement.Operator() == corev1.NodeSelectorOpIn {
				values[key] = append(values[key], requirement.Values()...)
				count[key]++
			}
		}
	}
	for key := range values {
		if count[key] == len(offerings) {
			result.Add(scheduling.NewRequirement(key, corev1.NodeSelectorOpIn, values[key]...))
		}
	}
	return result
}

func schedulable(reserved corev1.ResourceList) corev1.ResourceList {
	result := maps.Clone(reserved)
	delete(result, "pid")
	return result
}
