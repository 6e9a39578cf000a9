package nodepoolcheck

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

// foreignDomains are those in which other clouds and their Karpenter providers label nodes. Subdomains count too.
var foreignDomains = []string{
	"k8s.aws", "amazonaws.com", "aws.com",
	"azure.com",
	"k8s.gcp", "cloud.google.com", "gke.io",
	"k8s.oracle", "oraclecloud.com",
	"k8s.alibabacloud", "alibabacloud.com",
	"karpenter-ibm.sh", "ibm-cloud.kubernetes.io",
	"kwok.sh",
}

// IsForeignLabel reports whether a label is one that another cloud gives its nodes, and a rack does not.
func IsForeignLabel(key string) bool {
	domain := "." + karpv1.GetLabelDomain(key)
	return key == corev1.LabelWindowsBuild || slices.ContainsFunc(foreignDomains, func(foreign string) bool { return strings.HasSuffix(domain, "."+foreign) })
}

// equivalents are by the part of a foreign label that follows its domain.
var equivalents = map[string]string{
	"instance-cpu":      v1alpha1.LabelInstanceCPU,
	"sku-cpu":           v1alpha1.LabelInstanceCPU,
	"instance-size":     v1alpha1.LabelInstanceCPU,
	"instance-memory":   v1alpha1.LabelInstanceMemory,
	"sku-memory":        v1alpha1.LabelInstanceMemory,
	"instance-category": v1alpha1.LabelInstanceMemoryPerCPU,
	"instance-family":   v1alpha1.LabelInstanceMemoryPerCPU,
	"sku-family":        v1alpha1.LabelInstanceMemoryPerCPU,
	"sku-name":          corev1.LabelInstanceTypeStable,
	"capacityType":      karpv1.CapacityTypeLabelKey,
	"zone":              corev1.LabelTopologyZone,
	"zone-id":           corev1.LabelTopologyZone,
}

// Equivalent returns the label that does the job of a foreign one here, or "". Its values may differ.
func Equivalent(key string) string {
	if !IsForeignLabel(key) {
		return ""
	}
	return equivalents[nameOf(key)]
}

func nameOf(key string) string { return key[strings.LastIndex(key, "/")+1:] }

// FalseLabels lists the requirements with which Karpenter would launch nodes that do not meet them. The provider
// launches nothing for such a NodePool.
//
// Karpenter takes every label that it does not know for one of the user's own, and gives the node any value that the
// requirement allows (resolveCustomLabelsFromRequirements in pkg/controllers/provisioning/scheduling). A NodePool that
// asks for 16 vCPUs in AWS's words would get the cheapest shape, labelled 16. NotIn gets a random number, and rules out
// nothing. Only DoesNotExist is true of our nodes.
func FalseLabels(pool *karpv1.NodePool) []Problem {
	var problems []Problem
	labels := pool.Spec.Template.Labels
	for _, required := range requirementsOf(pool) {
		value, labelled := labels[required.Key]
		switch {
		case required.isForeign():
			problems = append(problems, Problem{ForeignLabel, required.text + " is on another cloud's label, which no instance type here has", foreignFix(required.Key)})
		case required.Key == v1alpha1.LabelSled && required.Operator() != corev1.NodeSelectorOpDoesNotExist:
			problems = append(problems, Problem{SledRequired, required.text + " cannot be met, because the rack chooses each node's sled",
				"Remove it. To keep nodes apart, set sledSpread in the NodeClass."})
		case labelled && !required.Has(value):
			// Each node would get the label, and so drift at once.
			problems = append(problems, Problem{LabelConflict, fmt.Sprintf("%s rules out its own label %s=%s", required.text, required.Key, value), "Remove one of the two."})
		}
	}
	return problems
}

func foreignFix(key string) string {
	ours := Equivalent(key)
	if ours == "" {
		return "Remove it. If pods only need the label to be there, set it in spec.template.metadata.labels."
	}
	return "Require " + ours + units[ours] + " instead; `kubectl oxide convert` rewrites manifests from AWS."
}

var units = map[string]string{
	v1alpha1.LabelInstanceCPU:          " (vCPUs)",
	v1alpha1.LabelInstanceMemory:       " (in GiB, not MiB)",
	v1alpha1.LabelInstanceMemoryPerCPU: " (GiB for each vCPU)",
}

// requirement is one of a NodePool's requirements, or one of its labels, which Karpenter treats as a requirement.
type requirement struct {
	*scheduling.Requirement
	// text is how the user wrote it. Karpenter's own form turns Gt 8191 into "Exists >=8192".
	text    string
	isLabel bool
}

// isForeign lets a NodePool set a foreign label for its pods' sake, unless it describes the instance.
func (r requirement) isForeign() bool {
	if !IsForeignLabel(r.Key) || r.Operator() == corev1.NodeSelectorOpDoesNotExist {
		return false
	}
	return !r.isLabel || (Equivalent(r.Key) != "" && (strings.HasPrefix(nameOf(r.Key), "instance-") || strings.HasPrefix(nameOf(r.Key), "sku-")))
}

func requirementsOf(pool *karpv1.NodePool) []requirement {
	var all []requirement
	for _, r := range pool.Spec.Template.Spec.Requirements {
		text := "the requirement " + r.Key + " " + string(r.Operator)
		if len(r.Values) > 0 {
			text += " [" + some(r.Values) + "]"
		} else if !slices.Contains([]corev1.NodeSelectorOperator{corev1.NodeSelectorOpExists, corev1.NodeSelectorOpDoesNotExist, corev1.NodeSelectorOpIn, corev1.NodeSelectorOpNotIn}, r.Operator) {
			continue // Karpenter panics on a bound without a value, which the CRD refuses.
		}
		all = append(all, requirement{Requirement: scheduling.NewRequirementWithFlexibility(r.Key, r.Operator, r.MinValues, slices.Clone(r.Values)...), text: text})
	}
	for _, key := range slices.Sorted(maps.Keys(pool.Spec.Template.Labels)) {
		value := pool.Spec.Template.Labels[key]
		all = append(all, requirement{scheduling.NewRequirement(key, corev1.NodeSelectorOpIn, value), "the label " + key + "=" + value, true})
	}
	return all
}
