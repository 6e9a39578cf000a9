package convert

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

func convertNodePool(o *object, target Target, classes map[string]bool) error {
	template := o.get("spec", "template")
	spec := template.get("spec")
	ref := spec.get("nodeClassRef")
	if !ref.is(yaml.MappingNode) {
		return errors.New("it has no spec.template.spec.nodeClassRef: if it is a patch, convert the output of kustomize build")
	}
	// The group is often given with a version, or left out along with the kind.
	forAWS := isAWSName(ref.get("group").text()) || cmp.Or(ref.get("kind").text(), "EC2NodeClass") == "EC2NodeClass"
	convertRequirements(o, spec.get("requirements"), forAWS)
	labels := template.get("metadata", "labels")
	for _, label := range labels.fields() {
		if t := translate(requirement{label.name(), in, []string{label.text()}}, forAWS); t.why != "" {
			o.drop(labels, note("This label belongs to AWS, and would be untrue of a node here."), label)
		}
	}
	if !forAWS {
		return nil
	}
	o.changed = true
	if o.get("spec", "replicas").exists() {
		warnOfGate(o, options.StaticCapacityFeatureGate)
	}
	remove(ref, "apiVersion")
	ref.set("group", scalar(v1alpha1.Group))
	ref.set("kind", scalar(v1alpha1.Kind))
	if name := ref.get("name").text(); !classes[name] {
		o.warn(fmt.Sprintf("Its NodeClass %s is not in the input. Convert the two together, so that it gets this cluster's startup taints.", name))
	}
	for _, key := range slices.Sorted(maps.Keys(target.NodeAnnotations)) {
		template.ensure("metadata", yaml.MappingNode).ensure("annotations", yaml.MappingNode).set(key, quoted(target.NodeAnnotations[key]))
	}
	return convertStartupTaints(o, spec, target.StartupTaints)
}

// convertRequirements leaves a NodePool able to launch, so each requirement is checked against those before it.
func convertRequirements(o *object, list field, forAWS bool) {
	shapes := offeredShapes()
	for _, item := range list.items() {
		old := readRequirement(item)
		t := translate(old, forAWS)
		if t.why == "" {
			shapes = old.filter(shapes)
			continue
		}
		r := remark{t.why, t.lacking || t.unreadable}
		var items []field
		for _, ours := range t.nearest {
			if isTooLarge(ours) {
				ours = largestFor(ours)
				r = warning(fmt.Sprintf("%s asks for more than %s, the default --max-instance-size, and is lowered to that.", old.key, largest))
			}
			if len(ours.filter(shapes)) == 0 {
				r = warning(fmt.Sprintf("No shape meets %s along with the requirements before it.", old.key))
				continue
			}
			shapes, items = ours.filter(shapes), append(items, ours.item(item))
		}
		if minValues := item.get("minValues"); minValues.exists() && len(items) > 0 {
			items[0].set("minValues", &yaml.Node{Kind: yaml.ScalarNode, Value: minValues.text()})
		}
		o.comment(list, r, item)
		list.replace(item, items...)
	}
	if forAWS {
		lowerMinValues(o, list, shapes)
	}
}

func isTooLarge(r requirement) bool {
	return (r.operator == in || r.operator == gt || r.operator == gte) && len(r.filter(offeredShapes())) == 0
}

func largestFor(r requirement) requirement {
	value := largest.label(r.key)
	if s, isShape := parseShape(r.values[0]); isShape {
		value = shape{min(s.cpus, largest.cpus), min(s.memory, largest.memory)}.String()
	}
	return requirement{r.key, in, []string{value}}
}

// lowerMinValues keeps a NodePool from asking for more variety than there is. Many types of AWS are one shape here.
func lowerMinValues(o *object, list field, shapes []shape) {
	for _, item := range list.items() {
		r := readRequirement(item)
		wanted, given := parseCount(item.get("minValues").text())
		values := map[string]bool{}
		for _, s := range shapes {
			values[s.label(r.key)] = true
		}
		isOurs := r.key == corev1.LabelTopologyZone || r.key == corev1.LabelArchStable || r.key == corev1.LabelOSStable ||
			r.key == karpv1.CapacityTypeLabelKey || largest.label(r.key) != ""
		if most := int64(max(len(values), 1)); given && isOurs && wanted > most {
			o.comment(list, note(fmt.Sprintf("minValues of %s is lowered from %d to the %d that the rack has.", r.key, wanted, most)))
			item.set("minValues", &yaml.Node{Kind: yaml.ScalarNode, Value: itoa(most)})
		}
	}
}

// convertStartupTaints matters because a node whose startup taint nobody lifts never takes a pod.
func convertStartupTaints(o *object, spec field, needed []corev1.Taint) error {
	taints := spec.get("startupTaints")
	for _, taint := range taints.items() {
		key := taint.get("key").text()
		i := slices.IndexFunc(needed, func(t corev1.Taint) bool { return t.Key == key })
		switch {
		case i >= 0:
			needed = slices.Delete(slices.Clone(needed), i, i+1)
		case isAWSName(key):
			o.drop(taints, note("The agent that lifts this taint runs only on AWS."), taint)
		default:
			o.comment(taints, warning("Nodes take no pods until something in this cluster lifts "+key+"."))
		}
	}
	for _, taint := range needed {
		node, err := nodeOf(taint)
		if err != nil {
			return err
		}
		taints = spec.ensure("startupTaints", yaml.SequenceNode)
		taints.value.Content = append(taints.value.Content, node)
		o.comment(taints, note(taint.Key+" is for this cluster's CNI, which lifts it."))
	}
	return nil
}
