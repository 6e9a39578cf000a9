package convert

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/apis/v1alpha1"
)

// selectorUse is what a selector does, which decides how far it may be bent.
type selectorUse int

const (
	// choosesOne limits where a pod goes.
	choosesOne selectorUse = iota
	// choosesAll picks every node that it matches, so to remove it would reach nodes that were kept clear.
	choosesAll
	// prefers does no harm if no node matches.
	prefers
)

// convertSelectors finds them by their keys, so that it also serves custom resources and charts' values in them.
func convertSelectors(o *object) {
	use := choosesOne
	if o.kind() == "DaemonSet" {
		use = choosesAll
	}
	var walk func(parent field)
	walk = func(parent field) {
		for _, f := range parent.fields() {
			switch f.name() {
			case "nodeSelector":
				convertNodeSelector(o, f, use)
			case "nodeAffinity":
				convertNodeAffinity(o, f, use)
			case "topologySpreadConstraints", "podAntiAffinity", "podAffinity":
				convertTopology(o, f, f)
			case "requests", "limits":
				warnOfResources(o, f)
			case "image":
				if registry, _, _ := strings.Cut(f.text(), "/"); strings.Contains(registry, ".dkr.ecr") {
					o.warn("Nodes have no IAM role with which to pull from " + registry + ". Copy the images, or add imagePullSecrets.")
				}
			default:
				walk(f)
			}
		}
		for _, item := range parent.items() {
			walk(item)
		}
	}
	walk(o.field)
}

// forSelector returns what to say of a pod's requirement, and whether it must stay. A NodePool is bent until it
// launches, but a pod that needs a GPU or an arm64 had better wait than run without.
func forSelector(r requirement, t translation, use selectorUse) (_ remark, stays bool) {
	switch {
	case use == prefers:
		return note(t.why), t.lacking || t.unreadable
	case t.lacking || t.unreadable:
		return warning(t.why + " No node will match " + r.key + " until you change it."), true
	case use == choosesAll && !r.excludes() && (len(t.nearest) == 0 || r.key == karpv1.CapacityTypeLabelKey):
		return warning(t.why + " It is kept, as removing it would select more nodes, so no node will match " + r.key + "."), true
	case slices.ContainsFunc(t.nearest, isTooLarge):
		return warning(fmt.Sprintf("%s asks for more than %s, the default --max-instance-size. No node will match until you raise that.", r.key, largest)), false
	case len(t.nearest) == 0 && !r.excludes():
		return warning(t.why + " The pods no longer ask for " + r.key + "."), false
	}
	return note(t.why), false
}

func convertNodeSelector(o *object, selector field, use selectorUse) {
	for _, label := range selector.fields() {
		old := requirement{label.name(), in, []string{label.text()}}
		t := translate(old, false)
		if t.why == "" || !label.is(yaml.ScalarNode) {
			continue
		}
		r, stays := forSelector(old, t, use)
		if stays {
			o.comment(selector, r)
			continue
		}
		o.drop(selector, r, label)
		for _, ours := range t.nearest {
			selector.set(ours.key, quoted(ours.values[len(ours.values)-1]))
		}
	}
}

func convertNodeAffinity(o *object, affinity field, use selectorUse) {
	// A term with no expression matches no node. One that has lost them all should match any, and so should the whole.
	required := affinity.get("requiredDuringSchedulingIgnoredDuringExecution")
	matchesAll := false
	for _, term := range required.get("nodeSelectorTerms").items() {
		emptied := convertExpressions(o, term.get("matchExpressions"), use)
		matchesAll = matchesAll || emptied && len(term.get("matchFields").items()) == 0
	}
	if matchesAll {
		o.drop(affinity, note("Nothing is left of one of the terms, so any node will do."), required)
	}
	preferred := affinity.get("preferredDuringSchedulingIgnoredDuringExecution")
	for _, term := range preferred.items() {
		if convertExpressions(o, term.get("preference", "matchExpressions"), prefers) {
			o.drop(preferred, note("Nothing is left of this preference."), term)
		}
	}
}

// convertExpressions reports whether it removed them all.
func convertExpressions(o *object, list field, use selectorUse) (emptied bool) {
	for _, item := range list.items() {
		old := readRequirement(item)
		t := translate(old, false)
		if t.why == "" {
			continue
		}
		r, stays := forSelector(old, t, use)
		if stays {
			o.comment(list, r)
			continue
		}
		var items []field
		for _, ours := range t.nearest {
			items = append(items, ours.item(item))
		}
		o.comment(list, r, item)
		list.replace(item, items...)
		o.changed, emptied = true, len(list.value.Content) == 0
	}
	return emptied
}

var zoneKeys = []string{corev1.LabelTopologyZone, corev1.LabelFailureDomainBetaZone}

// convertTopology looks at the spread constraints or the affinity terms below f, and comments above top.
func convertTopology(o *object, top, f field) {
	for _, child := range slices.Concat(f.fields(), f.items()) {
		convertTopology(o, top, child)
	}
	key := f.get("topologyKey")
	if isAWSName(key.text()) && strings.Contains(key.text(), "zone") {
		o.comment(top, note("No node here has "+key.text()+", so the standard label takes its place."))
		key.setText(corev1.LabelTopologyZone)
	}
	switch {
	case isAWSName(key.text()):
		o.comment(top, warning("No node here has the topologyKey "+key.text()+"."))
	case slices.Contains(zoneKeys, key.text()) && top.name() != "podAffinity":
		o.comment(top, warning("The rack is one zone, so pods cannot be spread over zones. Use "+v1alpha1.LabelSled+
			" if Nodes have that label, or else "+corev1.LabelHostname+" with a NodeClass whose sledSpread.policy is Required."))
	}
}

func warnOfResources(o *object, amounts field) {
	for _, amount := range amounts.fields() {
		if name := amount.name(); isAWSName(name) || strings.HasSuffix(name, "/gpu") || name == "habana.ai/gaudi" {
			o.comment(amounts, warning("No node here has "+name+", so the pods stay pending."))
		}
	}
}
