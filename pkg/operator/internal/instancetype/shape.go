// Package instancetype lists the shapes that may be launched, and predicts what a node of each will offer.
//
// The rack has no instance types: an instance has any whole number of vCPUs and GiB. Karpenter needs a finite list with
// prices, and packs pods by each type's allocatable before any such node exists (pkg/cloudprovider/types.go). If that
// is too high, the pod does not fit its new node and Karpenter launches the same again. So the prediction errs low,
// and the kubelet is given the very reservations that it was made with.
package instancetype

import (
	"fmt"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

// Shape is the size of an instance.
type Shape struct {
	CPUs      int64
	MemoryGiB int64
}

// ParseShape reads a name such as 4-16. Each shape has one spelling.
func ParseShape(name string) (Shape, error) {
	cpus, memory, _ := strings.Cut(name, "-")
	var s Shape
	s.CPUs, _ = strconv.ParseInt(cpus, 10, 64)
	s.MemoryGiB, _ = strconv.ParseInt(memory, 10, 64)
	if s.CPUs < 1 || s.MemoryGiB < 1 || s.Name() != name {
		return Shape{}, fmt.Errorf("%q is not of the form <vCPU>-<GiB>, such as 4-16", name)
	}
	return s, nil
}

// Name is the instance type's name.
func (s Shape) Name() string { return oxide.InstanceType(s.CPUs, s.MemoryGiB) }

// Within reports whether s is no larger than limit in both vCPUs and memory.
func (s Shape) Within(limit Shape) bool {
	return s.CPUs <= limit.CPUs && s.MemoryGiB <= limit.MemoryGiB
}

// Prices are in thousandths, so that equal sums compare as equal. A sled has about 8 GiB for each thread,
// so a vCPU costs as much as 8 GiB. The part for each node makes one large node cheaper than two of half its size.
const (
	pricePerCPU  = 24
	pricePerGiB  = 3
	pricePerNode = 5
)

// Price ranks shapes by how much of the rack they take. It is not money.
func (s Shape) Price() float64 {
	return float64(pricePerCPU*s.CPUs+pricePerGiB*s.MemoryGiB+pricePerNode) / 1000
}

// Labels are the labels that follow from the shape alone.
func (s Shape) Labels() map[string]string {
	return map[string]string{
		corev1.LabelInstanceTypeStable:     s.Name(),
		corev1.LabelArchStable:             karpv1.ArchitectureAmd64,
		corev1.LabelOSStable:               string(corev1.Linux),
		v1alpha1.LabelInstanceCPU:          strconv.FormatInt(s.CPUs, 10),
		v1alpha1.LabelInstanceMemory:       strconv.FormatInt(s.MemoryGiB, 10),
		v1alpha1.LabelInstanceMemoryPerCPU: strconv.FormatInt(s.MemoryGiB/max(s.CPUs, 1), 10),
	}
}
