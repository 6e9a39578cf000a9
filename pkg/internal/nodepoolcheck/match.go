package nodepoolcheck

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpcloud "sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

// candidate is one offering of one instance type.
type candidate struct {
	*karpcloud.InstanceType
	offering *karpcloud.Offering
}

func candidatesOf(types []*karpcloud.InstanceType) []candidate {
	var all []candidate
	for _, instanceType := range types {
		for _, offering := range instanceType.Offerings {
			all = append(all, candidate{instanceType, offering})
		}
	}
	return all
}

// label is nil for one of the user's own, which any node can be given.
func (c candidate) label(key string) *scheduling.Requirement {
	return cmp.Or(c.offering.Requirements[key], c.Requirements[key])
}

func (c candidate) meets(r requirement) bool {
	has := c.label(r.Key)
	return has == nil || has.HasIntersection(r.Requirement) || (allowsUnset(has) && allowsUnset(r.Requirement))
}

func allowsUnset(r *scheduling.Requirement) bool {
	return r.Operator() == corev1.NodeSelectorOpNotIn || r.Operator() == corev1.NodeSelectorOpDoesNotExist
}

func meeting(candidates []candidate, required ...requirement) []candidate {
	return slices.DeleteFunc(slices.Clone(candidates), func(c candidate) bool {
		return slices.ContainsFunc(required, func(r requirement) bool { return !c.meets(r) })
	})
}

// match returns the candidates that meet all requirements, or else says why there are none: each requirement that
// nothing meets alone, and then a smallest set of the others that nothing meets together.
func match(required []requirement, candidates []candidate) ([]candidate, []Problem) {
	if len(candidates) == 0 {
		return nil, []Problem{{NoInstanceType, "its NodeClass leaves no instance type with room for pods",
			"Reserve less in the NodeClass's kubelet settings, give it a larger disk, or raise --max-instance-size."}}
	}
	var problems []Problem
	var possible []requirement
	for _, r := range required {
		if slices.ContainsFunc(candidates, func(c candidate) bool { return c.meets(r) }) {
			possible = append(possible, r)
			continue
		}
		problems = append(problems, Problem{NoInstanceType, "no instance type meets " + r.text,
			"Values that would work: " + valuesOf(r.Key, candidates) + "." + hint(r)})
	}
	matching := meeting(candidates, possible...)
	if len(matching) == 0 {
		problems = append(problems, conflict(possible, candidates))
	}
	return matching, problems
}

func conflict(required []requirement, candidates []candidate) Problem {
	without := func(i int) []requirement { return slices.Delete(slices.Clone(required), i, i+1) }
	for i := len(required) - 1; i >= 0; i-- {
		if len(meeting(candidates, without(i)...)) == 0 {
			required = without(i)
		}
	}
	var texts, fixes []string
	for i, r := range required {
		texts = append(texts, r.text)
		fixes = append(fixes, r.Key+": "+valuesOf(r.Key, meeting(candidates, without(i)...)))
	}
	return Problem{NoInstanceType, "no instance type meets " + strings.Join(texts, " together with "),
		"Change one of them. Values that would work with the rest: " + strings.Join(fixes, "; or ") + "."}
}

// hint explains the mistakes that habits from other clouds lead to.
func hint(r requirement) string {
	switch r.Key {
	case karpv1.CapacityTypeLabelKey:
		return " A rack has no spot capacity, and reserved needs reservedCapacity in the NodeClass."
	case corev1.LabelTopologyZone, corev1.LabelTopologyRegion:
		return " A rack is one zone, so the requirement can be removed."
	case corev1.LabelInstanceTypeStable:
		return " A type is named <vCPUs>-<GiB>, up to --max-instance-size."
	case v1alpha1.LabelInstanceMemory:
		return " The unit is GiB, not MiB."
	case v1alpha1.LabelCPUPlatform:
		return " A NodeClass with a cpuPlatform offers no other."
	}
	return ""
}

func valuesOf(key string, candidates []candidate) string {
	values := sets.New[string]()
	for _, c := range candidates {
		if has := c.label(key); has != nil && has.Operator() == corev1.NodeSelectorOpIn {
			values.Insert(has.Values()...)
		}
	}
	if values.Len() == 0 {
		return "none, as no node has the label"
	}
	return some(slices.SortedFunc(maps.Keys(values), byNumbers))
}

// byNumbers puts 4 before 16, and 2-4 before 2-16.
func byNumbers(a, b string) int {
	return slices.CompareFunc(strings.Split(a, "-"), strings.Split(b, "-"), func(a, b string) int {
		x, _ := strconv.Atoi(a)
		y, _ := strconv.Atoi(b)
		return cmp.Or(cmp.Compare(x, y), cmp.Compare(a, b))
	})
}

// some keeps a list short enough for an Event, and shows both of its ends.
func some(values []string) string {
	const shown = 12
	if len(values) <= 2*shown {
		return strings.Join(values, ", ")
	}
	return fmt.Sprintf("%s, ... %s (%d in all)", strings.Join(values[:shown], ", "), values[len(values)-1], len(values))
}

func unmetMinValues(pool *karpv1.NodePool, matching []candidate) []Problem {
	required, joined := requirementsOf(pool), scheduling.NewRequirements()
	for _, r := range required {
		joined.Add(r.Requirement)
	}
	var types karpcloud.InstanceTypes
	for _, c := range matching {
		types = append(types, c.InstanceType)
	}
	_, counts, _ := slices.Compact(types).SatisfiesMinValues(joined)
	var problems []Problem
	for _, r := range required {
		if count, unmet := counts[r.Key]; unmet && r.MinValues() != nil && *r.MinValues() > count {
			fix := "Remove minValues."
			if count > 1 {
				fix = fmt.Sprintf("Lower minValues to %d, or loosen the requirements.", count)
			}
			problems = append(problems, Problem{MinValuesUnmet,
				fmt.Sprintf("%s has minValues %d, and the instance types that the NodePool allows have %d", r.text, *r.MinValues(), count), fix})
		}
	}
	return problems
}

// lowLimits passes over a limit of zero, which is how a NodePool is turned off.
func lowLimits(pool *karpv1.NodePool, matching []candidate) []Problem {
	var problems []Problem
	for _, name := range slices.Sorted(maps.Keys(pool.Spec.Limits)) {
		limit := pool.Spec.Limits[name]
		of := func(c candidate) *resource.Quantity { return c.Capacity.Name(name, limit.Format) }
		least := of(slices.MinFunc(matching, func(a, b candidate) int { return of(a).Cmp(*of(b)) }))
		if limit.Sign() > 0 && limit.Cmp(*least) < 0 {
			problems = append(problems, Problem{LimitTooLow,
				fmt.Sprintf("its limit of %s %s is less than one node of any instance type that it allows", limit.String(), name),
				fmt.Sprintf("Raise limits.%s to %s or more, or allow smaller instance types.", name, least)})
		}
	}
	return problems
}
