package guest

import (
	"cmp"
	"errors"
	"maps"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

const (
	// The memory that Ubuntu 24.04 loses on a rack, fitted to published measurements.
	lostMiB, lostMiBPerGiB, lostMiBPerCPU = 116.8, 17.47, 0.38
	// A guest this small sets no bounce buffer aside for devices.
	smallGuest, bounceBufferMiB = 2 * rack.GiB, 64
	// BootPartitions is what a cloud image keeps of its disk.
	BootPartitions = rack.GiB
	// filesystemShare is what ext4 leaves of any disk.
	filesystemShare = 0.967

	defaultMaxPods = 110

	hugePage                      = 2 * rack.MiB
	hugePages corev1.ResourceName = "hugepages-2Mi"
)

var (
	defaultEviction = map[string]string{"memory.available": "100Mi", "nodefs.available": "10%"}
	signalOf        = map[corev1.ResourceName]string{
		corev1.ResourceMemory: "memory.available", corev1.ResourceEphemeralStorage: "nodefs.available",
	}
)

// Memory is what a guest's kernel reports of its instance's memory.
func Memory(instance rack.Instance) rack.Bytes {
	lost := lostMiB + lostMiBPerGiB*float64(instance.Memory)/float64(rack.GiB) + lostMiBPerCPU*float64(instance.CPUs)
	if instance.Memory <= smallGuest {
		lost -= bounceBufferMiB
	}
	return instance.Memory - rack.Bytes(lost*float64(rack.MiB)) - instance.Image.MemoryLoss
}

func (c *kubeletConfig) capacity(instance rack.Instance) corev1.ResourceList {
	storage := c.disk.Size
	if storage == 0 && len(instance.Disks) > 0 {
		storage = instance.Disks[0].Size - BootPartitions
	}
	pods := int64(cmp.Or(c.MaxPods, defaultMaxPods))
	if c.PodsPerCore > 0 {
		pods = min(pods, int64(c.PodsPerCore)*int64(instance.CPUs))
	}
	capacity := corev1.ResourceList{
		corev1.ResourceCPU:              *resource.NewQuantity(int64(instance.CPUs), resource.DecimalSI),
		corev1.ResourceMemory:           wholePages(Memory(instance)),
		corev1.ResourceEphemeralStorage: wholePages(rack.Bytes(float64(storage)*filesystemShare) - instance.Image.StorageLoss),
		corev1.ResourcePods:             *resource.NewQuantity(pods, resource.DecimalSI),
	}
	if pages := min(instance.Image.HugePages, Memory(instance)) / hugePage; pages > 0 {
		capacity[hugePages] = wholePages(pages * hugePage)
	}
	return capacity
}

func wholePages(size rack.Bytes) resource.Quantity {
	const page = 4096
	return *resource.NewQuantity(int64(max(size, 0))/page*page, resource.BinarySI)
}

// allocatable takes reservations and hard eviction thresholds off. The settings must have been validated.
func (c *kubeletConfig) allocatable(capacity corev1.ResourceList) corev1.ResourceList {
	// Naming one threshold turns the default of every other off.
	eviction := map[string]string{}
	if c.EvictionHard == nil || ptr.Deref(c.MergeDefaultEvictionSettings, false) {
		maps.Copy(eviction, defaultEviction)
	}
	maps.Copy(eviction, c.EvictionHard)

	allocatable := corev1.ResourceList{}
	for name, total := range capacity {
		left := total.DeepCopy()
		for _, value := range []string{c.KubeReserved[string(name)], c.SystemReserved[string(name)], eviction[signalOf[name]]} {
			if amount, err := threshold(value, total); err == nil {
				left.Sub(amount)
			}
		}
		if name == corev1.ResourceMemory {
			left.Sub(capacity[hugePages])
		}
		allocatable[name] = left
	}
	return allocatable
}

// threshold reads a quantity, or a percentage of a total.
func threshold(value string, total resource.Quantity) (resource.Quantity, error) {
	number, isShare := strings.CutSuffix(value, "%")
	if !isShare {
		return resource.ParseQuantity(value)
	}
	percent, err := strconv.ParseFloat(number, 32)
	if err != nil || percent < 0 || percent > 100 {
		return resource.Quantity{}, errors.New("not a percentage")
	}
	if value == "100%" {
		// The kubelet takes this for "no threshold".
		return resource.Quantity{}, nil
	}
	// The kubelet keeps the share in single precision.
	return *resource.NewQuantity(int64(float64(total.Value())*float64(float32(percent)/100)), resource.BinarySI), nil
}
