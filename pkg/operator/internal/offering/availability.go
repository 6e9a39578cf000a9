package offering

import (
	"cmp"
	"slices"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/providerstatus"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/capacity"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/instancetype"
	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/operator/internal/launchtemplate"
)

// limits is all that decides what one NodePool can launch at one moment.
type limits struct {
	nodePool string
	template *launchtemplate.Template
	// falseLabels is set if the NodePool must launch nothing.
	falseLabels *capacity.Refusal
	// platforms are those of the NodeClass that the NodePool accepts.
	platforms []v1alpha1.CPUPlatform
	headroom  capacity.Headroom
	backoffs  capacity.Backoffs
	// lasting are the back-offs that removing a node is not expected to cure.
	lasting capacity.Backoffs
	// inUse are the shapes of the NodePool's nodes, and freedStorage is what removing one gives back.
	inUse        []instancetype.Shape
	freedStorage int64
}

// availability is the state of one shape's offerings.
type availability struct {
	// available has an entry for each offeringSpec.
	available []bool
	// slots is the capacity of the reserved offerings.
	slots int
	// short means that the quota has no room for the shape.
	short bool
}

func (l *limits) availability(shape instancetype.Shape, specs []offeringSpec) availability {
	a := availability{available: make([]bool, len(specs))}
	if l.falseLabels != nil {
		return a
	}
	count := l.headroom.Count(l.nodePool, l.template.Need(launchtemplate.NewSize(shape, anyPlatform)))
	a.short = count == 0
	for i, spec := range specs {
		a.available[i] = count > 0 && slices.Contains(l.platforms, spec.platform) &&
			l.template.Unavailable(l.backoffs, launchtemplate.NewSize(shape, spec.platform)) == nil
	}
	if slices.Contains(a.available, true) {
		if specs[0].reserved {
			a.slots = count
		}
		return a
	}
	// Available with no slots is what makes Karpenter remove a node before it launches the replacement.
	for i, spec := range specs {
		a.available[i] = spec.reserved && slices.Contains(l.platforms, spec.platform) && l.fitsAfterRemoval(launchtemplate.NewSize(shape, spec.platform))
	}
	return a
}

// reason says why an offering cannot be launched now. It is nil if it can.
func (l *limits) reason(shape instancetype.Shape, spec offeringSpec) *providerstatus.Reason {
	size := launchtemplate.NewSize(shape, spec.platform)
	if refusal := cmp.Or(l.falseLabels, l.headroom.Scarcity(l.nodePool, l.template.Need(size)), l.template.Unavailable(l.backoffs, size)); refusal != nil {
		return &providerstatus.Reason{Reason: refusal.Reason(), Message: refusal.Error()}
	}
	if !slices.Contains(l.platforms, spec.platform) {
		return &providerstatus.Reason{Reason: "PlatformNotAllowed", Message: "The NodePool's requirements rule out the CPU platform."}
	}
	return nil
}

// fitsAfterRemoval reports whether removing a node of the same shape would make room for a new one.
func (l *limits) fitsAfterRemoval(size launchtemplate.Size) bool {
	if l.falseLabels != nil || !slices.Contains(l.inUse, size.Shape()) {
		return false
	}
	need := l.template.Need(size)
	freed := need
	freed.Storage = l.freedStorage
	return l.headroom.FitsAfter(freed, need) && l.template.Unavailable(l.lasting, size) == nil
}
