package instancetype

import (
	"math"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

const mib int64 = 1 << 20

// lossModel gives the MiB of an instance's memory that its kernel does not report.
type lossModel struct{ fixed, perGiB, perCPU float64 }

var (
	// usualLoss is a fit to Ubuntu 24.04 guests on a rack, and lossBound is just above every one of them.
	usualLoss = lossModel{fixed: 52.8, perGiB: 17.47, perCPU: 0.38}
	lossBound = lossModel{fixed: 76, perGiB: 18, perCPU: 0.5}
)

// Linux sets aside bounce buffers once some memory has addresses above 4 GiB.
const (
	bounceBufferMiB     = 64
	bounceBufferFromGiB = 3
)

// memory is the bytes that a guest reports.
func (m lossModel) memory(s Shape) int64 {
	lost := m.fixed + m.perGiB*float64(s.MemoryGiB) + m.perCPU*float64(s.CPUs)
	if s.MemoryGiB >= bounceBufferFromGiB {
		lost += bounceBufferMiB
	}
	return s.MemoryGiB*oxide.GiB - int64(math.Ceil(lost))*mib
}

// ExtraMemoryLoss returns the bytes to take off every shape, given the memory that a node of one shape reported.
// It is zero if the plain prediction held. Otherwise it is measured from the usual loss rather than from the
// prediction, whose margin grows with the shape and would hide part of the loss from smaller ones.
func ExtraMemoryLoss(s Shape, reported int64) int64 {
	if reported >= lossBound.memory(s) {
		return 0
	}
	return (usualLoss.memory(s) - reported + mib - 1) / mib * mib
}

func learnedLoss(nodeClass *v1alpha1.OxideNodeClass) int64 {
	if record := recordOf(nodeClass); record != nil && record.ExtraMemoryLoss != nil {
		return record.ExtraMemoryLoss.Value()
	}
	return 0
}

func guestMemory(nodeClass *v1alpha1.OxideNodeClass, s Shape) resource.Quantity {
	return bytesQuantity(lossBound.memory(s) - learnedLoss(nodeClass))
}

// A file system keeps some of its disk for itself, and a boot disk also has EFI and /boot partitions.
const (
	filesystemPercent = 94
	bootPartitions    = 1280 * mib
)

// guestStorage is the size of the file system that holds the kubelet's data.
func guestStorage(nodeClass *v1alpha1.OxideNodeClass) resource.Quantity {
	size, partitions := nodeClass.Spec.BootDisk.Size, bootPartitions
	for _, disk := range nodeClass.Spec.DataDisks {
		if disk.KubeletStorage {
			size, partitions = disk.Size, 0
		}
	}
	return bytesQuantity(size.Value()/mib*filesystemPercent/100*mib - partitions)
}

func bytesQuantity(n int64) resource.Quantity {
	return *resource.NewQuantity(max(n, 0), resource.BinarySI)
}
