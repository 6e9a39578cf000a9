package convert

import (
	"slices"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"
)

const (
	in           = corev1.NodeSelectorOpIn
	notIn        = corev1.NodeSelectorOpNotIn
	exists       = corev1.NodeSelectorOpExists
	doesNotExist = corev1.NodeSelectorOpDoesNotExist
	gt           = corev1.NodeSelectorOpGt
	lt           = corev1.NodeSelectorOpLt
	gte          = karpv1.NodeSelectorOpGte
	lte          = karpv1.NodeSelectorOpLte
)

// requirement is one of a NodePool's, or an expression of a pod's node affinity.
type requirement struct {
	key      string
	operator corev1.NodeSelectorOperator
	values   []string
}

func readRequirement(item field) requirement {
	r := requirement{key: item.get("key").text(), operator: corev1.NodeSelectorOperator(item.get("operator").text())}
	for _, value := range item.get("values").items() {
		r.values = append(r.values, value.text())
	}
	return r
}

// item writes the requirement in the style of the one that it replaces.
func (r requirement) item(like field) field {
	item := field{value: &yaml.Node{Kind: yaml.MappingNode, Style: like.value.Style}}
	item.set("key", scalar(r.key))
	item.set("operator", scalar(string(r.operator)))
	if len(r.values) > 0 {
		values := item.set("values", &yaml.Node{Kind: yaml.SequenceNode, Style: yaml.FlowStyle}).value
		for _, value := range r.values {
			values.Content = append(values.Content, quoted(value))
		}
	}
	return item
}

func (r requirement) isBound() bool {
	return slices.Contains([]corev1.NodeSelectorOperator{gt, lt, gte, lte}, r.operator)
}

// excludes reports whether the requirement is met by a node that lacks the label.
func (r requirement) excludes() bool { return r.operator == notIn || r.operator == doesNotExist }

// isKnown is false if a variable hides a value, or if the API server will refuse the requirement.
func (r requirement) isKnown() bool {
	if r.isBound() {
		return len(r.values) == 1 && !slices.ContainsFunc(r.values, func(v string) bool { _, ok := parseCount(v); return !ok })
	}
	return (r.operator == in || r.operator == exists || r.excludes()) && !slices.ContainsFunc(r.values, hasVariable)
}

func (r requirement) allows(value string) bool {
	return !r.isKnown() || scheduling.NewRequirement(r.key, r.operator, slices.Clone(r.values)...).Has(value)
}

// filter returns the shapes that the requirement allows.
func (r requirement) filter(shapes []shape) []shape {
	if !r.isKnown() {
		return shapes
	}
	allowed := scheduling.NewRequirement(r.key, r.operator, slices.Clone(r.values)...)
	return slices.DeleteFunc(slices.Clone(shapes), func(s shape) bool { return s.label(r.key) != "" && !allowed.Has(s.label(r.key)) })
}

// withNumbers returns a requirement on a label whose values are numbers, in order and each once.
func withNumbers(key string, operator corev1.NodeSelectorOperator, numbers ...int64) requirement {
	r := requirement{key: key, operator: operator}
	for _, n := range slices.Compact(slices.Sorted(slices.Values(numbers))) {
		r.values = append(r.values, itoa(n))
	}
	return r
}
