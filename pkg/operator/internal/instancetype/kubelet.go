package instancetype

import (
	"maps"
	"math"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

const (
	defaultMaxPods = 110
	signalMemory   = "memory.available"
	signalDisk     = "nodefs.available"
)

// defaultEvictionHard is the kubelet's own. It is spelled out because distributions differ,
// and because a kubelet that is given one signal drops the others.
var defaultEvictionHard = map[string]v1alpha1.Threshold{
	signalMemory:         "100Mi",
	signalDisk:           "10%",
	"nodefs.inodesFree":  "5%",
	"imagefs.available":  "15%",
	"imagefs.inodesFree": "5%",
}

// talosSystemReserved is what Talos keeps for itself if it is told nothing else.
var talosSystemReserved = corev1.ResourceList{
	corev1.ResourceCPU:              resource.MustParse("50m"),
	corev1.ResourceMemory:           resource.MustParse("384Mi"),
	corev1.ResourceEphemeralStorage: resource.MustParse("256Mi"),
	"pid":                           resource.MustParse("100"),
}

// Kubelet returns the settings that a node of the shape is given: the NodeClass's, over the defaults.
// The prediction is made from the same value.
func Kubelet(nodeClass *v1alpha1.OxideNodeClass, s Shape) v1alpha1.Kubelet {
	k := *nodeClass.Spec.Kubelet.DeepCopy()
	pods := int64(defaultMaxPods)
	if k.MaxPods != nil {
		pods = int64(*k.MaxPods)
	}
	if k.PodsPerCore != nil && *k.PodsPerCore > 0 {
		pods = min(pods, int64(*k.PodsPerCore)*s.CPUs)
	}
	k.MaxPods, k.PodsPerCore = new(int32(pods)), nil
	k.KubeReserved = over(defaultKubeReserved(s, pods), k.KubeReserved)
	k.EvictionHard = over(defaultEvictionHard, k.EvictionHard)
	if nodeClass.Spec.Bootstrap.Family == v1alpha1.FamilyTalos {
		k.SystemReserved = over(talosSystemReserved.DeepCopy(), k.SystemReserved)
	}
	return k
}

// defaultKubeReserved follows the number of pods, which is what the kubelet and the runtime grow with.
// A small node holds few, so there it is a share of the memory.
func defaultKubeReserved(s Shape, pods int64) corev1.ResourceList {
	const baseMiB, perPodMiB, perGiBMiB = 256, 11, 32
	const baseMilliCPU, perCPUMilliCPU = 60, 5
	return corev1.ResourceList{
		corev1.ResourceCPU:              *resource.NewMilliQuantity(baseMilliCPU+perCPUMilliCPU*s.CPUs, resource.DecimalSI),
		corev1.ResourceMemory:           bytesQuantity((baseMiB + min(perPodMiB*pods, perGiBMiB*s.MemoryGiB)) * mib),
		corev1.ResourceEphemeralStorage: bytesQuantity(oxide.GiB),
	}
}

func over[K comparable, V any](defaults, given map[K]V) map[K]V {
	merged := maps.Clone(defaults)
	maps.Copy(merged, given)
	return merged
}

// thresholdOf is how much of a capacity a hard eviction threshold keeps back.
func thresholdOf(threshold v1alpha1.Threshold, capacity resource.Quantity) resource.Quantity {
	text, isShare := strings.CutSuffix(string(threshold), "%")
	if !isShare {
		quantity, _ := resource.ParseQuantity(text) // The CRD admits only what parses.
		return quantity
	}
	percent, _ := strconv.ParseFloat(text, 32)
	if text == "100" { // The kubelet's way to turn a signal off.
		percent = 0
	}
	// The kubelet works in float32, and so keeps a few bytes more or less than the exact share.
	return bytesQuantity(int64(math.Ceil(float64(capacity.Value()) * float64(float32(percent)/100))))
}
