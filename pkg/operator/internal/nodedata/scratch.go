package nodedata

import (
	"slices"
	"strconv"
	"strings"

	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/drift"
)

// AnnotationScratch remembers a claim's Scratch for when its NodeClass has changed.
const AnnotationScratch = v1alpha1.Group + "/scratch-disk-sizes"

// Scratch holds the sizes of a node's scratch disks, such as "100Gi".
//
// A disk on the rack does not name its entry in the NodeClass, and the entries can be reordered with no drift. So the
// size is all that links the two. Where a scratch entry and another have one size, both disks count as data.
type Scratch []string

// String is the value of AnnotationScratch.
func (s Scratch) String() string { return strings.Join(s, " ") }

func (s Scratch) has(disk oxide.Disk) bool { return slices.Contains(s, sizeName(disk.Size)) }

func sizeName(bytes int64) string { return strconv.FormatInt(bytes/oxide.GiB, 10) + "Gi" }

// declaration is what a NodeClass says of its data disks.
type declaration struct {
	hash          string
	scratch, data []string
}

func declarationOf(nodeClass *v1alpha1.OxideNodeClass) declaration {
	var d declaration
	for _, disk := range nodeClass.Spec.DataDisks {
		if size := sizeName(disk.Size.Value()); disk.Scratch || disk.KubeletStorage {
			d.scratch = append(d.scratch, size)
		} else {
			d.data = append(d.data, size)
		}
	}
	if len(d.scratch) > 0 {
		d.hash = drift.SpecHash(nodeClass)
	}
	return d
}

// scratchOf lets a NodeClass call a disk scratch only while it describes the node. It can always take that back.
func (d declaration) scratchOf(claim *karpv1.NodeClaim) Scratch {
	sizes := strings.Fields(claim.Annotations[AnnotationScratch])
	if d.hash != "" && d.hash == claim.Annotations[v1alpha1.AnnotationHash] {
		sizes = slices.Compact(slices.Sorted(slices.Values(d.scratch)))
	}
	return slices.DeleteFunc(sizes, func(size string) bool { return slices.Contains(d.data, size) })
}
